package redislock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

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

func TestWantedOfALostLeaseIgnoresTheNextHoldersWaiters(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Mutex("k"))
		e.Remove("k")
		testenv.Receive(e, lease.Context().Done())
		wanted := lease.Wanted(0)
		e.Take(e.Locker().Mutex("k"))
		e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		time.Sleep(time.Second)
		require.False(e, isClosed(wanted))
	})
}

func TestWantedAndWatchWorkThoughEveryRequestTakesSeconds(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		lease := e.Take(l.Mutex("k"))
		links.Delay(800 * time.Millisecond)
		time.Sleep(time.Minute) // the Locker learns how far away Redis is
		wanted := lease.Wanted(0)
		testenv.Start(e.Ctx, e.Locker().Mutex("k"), redislock.Forever)
		e.Within(10*time.Second, func() { testenv.Receive(e, wanted) })

		seen := testenv.Receive(e, watch(e.Ctx, l, "k"))
		require.NoError(e, seen.err)
		require.Len(e, seen.Holders, 1)
	})
}
