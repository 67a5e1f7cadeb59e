package redislock_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestWaitersAreServedByPriorityAndThenInOrder(t *testing.T) {
	testenv.EachKind(t, testenv.Queued, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		lease := e.Take(kind(l, "k"))
		var waiters []*testenv.Attempt
		for _, p := range []int{0, 5, 0, 9, 5, 1} {
			waiters = append(waiters, e.Enqueue(e.Ctx, "k", kind(e.Locker(), "k", redislock.WithPriority(p))))
		}
		time.Sleep(time.Second) // a heartbeat rewrites the entries
		var shown []int
		for _, w := range e.Status(l, "k").Waiters {
			shown = append(shown, w.Priority)
		}
		require.Equal(e, []int{9, 5, 5, 1, 0, 0}, shown)
		for _, next := range []int{3, 1, 4, 5, 0, 2} {
			e.Unlock(lease)
			lease = e.Granted(waiters[next])
		}
		e.Unlock(lease)
		e.Empty()
	})
}

func TestPriorityHoldsBehindALongQueueOfItsOwnLocker(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		lease := e.Take(l.Mutex("k"))
		for range 300 {
			testenv.Start(e.Ctx, l.Mutex("k"), redislock.Forever)
		}
		e.Eventually("the queue", func() bool { return e.Status(l, "k").Waiting == 300 })
		urgent := e.Enqueue(e.Ctx, "k", l.Mutex("k", redislock.WithPriority(1)))
		time.Sleep(3500 * time.Millisecond) // longer than an entry lasts by itself
		e.Unlock(lease)
		e.Granted(urgent)
	})
}

func TestPriorityPassesAWaitingWriterButTryLockDoesNot(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		e.Take(e.Locker().Shared("k"))
		e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		reader := e.Locker().Shared("k", redislock.WithPriority(1))
		e.Refused(reader)
		e.Granted(testenv.Start(e.Ctx, reader, time.Minute))
	})
}

func TestBadWaitingOptionsAreInvalidBeforeAnythingIsSent(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		bad := [][]redislock.Option{
			{redislock.WithPriority(-1)}, {redislock.WithPriority(10)}, {redislock.WithDeadlockTimeout(-1)},
			{redislock.WithPriority(1), redislock.WithPolling(time.Second)},
		}
		if len(e.Nodes) > 1 {
			bad = append(bad, []redislock.Option{redislock.WithPriority(1)})
		}
		for i, opts := range bad {
			e.Only(l.Do(e.Ctx, fmt.Sprint(i), testenv.Nothing, opts...), redislock.ErrInvalid)
		}
		e.Only(l.Revoke(e.Ctx, "k", " "), redislock.ErrInvalid)
		require.Zero(e, links[0].Sent())
		require.NoError(e, l.Do(e.Ctx, "k", testenv.Nothing, redislock.WithPriority(0), redislock.WithPolling(time.Second)))
	})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestWantedClosesWhenSomeoneQueuesForAnyKey(t *testing.T) {
	testenv.EveryKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.HandOver("k", kind(e.Locker(), "k"), 0)
		wanted := lease.Wanted(0)
		require.Equal(e, wanted, lease.Wanted(-3))
		e.Refused(e.Locker().Mutex("k"))
		time.Sleep(400 * time.Millisecond)
		require.False(e, isClosed(wanted))
		testenv.Start(e.Ctx, e.Locker().Mutex("k"), redislock.Forever)
		e.Within(250*time.Millisecond, func() { testenv.Receive(e, wanted) })
		require.NoError(e, lease.Err())
	})
}

func TestWantedHeedsPrioritiesAndCostsNothingOutsideItsLease(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker(redislock.WithTTL(time.Hour), redislock.WithoutChecks())
		quiet := func() {
			e.Settle()
			before := links[0].Sent()
			time.Sleep(time.Second)
			require.Equal(e, before, links[0].Sent())
		}
		lease := e.Take(l.Mutex("k"))
		never := lease.Wanted(10)
		quiet()
		five, nine := lease.Wanted(5), lease.Wanted(9)
		for _, p := range []int{4, 5} {
			e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k", redislock.WithPriority(p)))
			time.Sleep(250 * time.Millisecond)
			require.Equal(e, p == 5, isClosed(five))
		}
		e.Unlock(lease)
		e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k", redislock.WithPriority(9)))
		late := lease.Wanted(0)
		quiet()
		require.False(e, isClosed(nine) || isClosed(never) || isClosed(late))
	})
}
