package redislock_test

import (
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
