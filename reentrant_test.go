package redislock_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestNestingNeedsNoRoundTrip(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, ls := e.WarmLocker(redislock.WithTTL(time.Hour))
		lock := l.Reentrant("cart:4")
		outer := e.Take(lock)
		other := e.TakeWith(outer.Context(), l.Mutex("other"))
		sent := ls[0].Requests()
		inner := e.TakeWith(other.Context(), lock)
		require.Same(e, inner, redislock.LeaseFrom(inner.Context()))
		require.Equal(e, outer.Token(), inner.Token())
		e.Unlock(inner)
		e.Only(inner.Unlock(e.Ctx), redislock.ErrNotHeld)
		require.Equal(e, sent, ls[0].Requests())
		require.NoError(e, outer.Context().Err())
		e.Refused(lock)
		e.Unlock(other, outer)
		e.Empty()
	})
}

func TestRedisIsReleasedByTheLastUnlockInAnyOrder(t *testing.T) {
	testenv.On(t, testenv.Linked, func(e *testenv.Env) {
		lock := e.Locker().Reentrant("k")
		for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			leases := []*redislock.Lease{e.Take(lock)}
			for i := range 2 {
				leases = append(leases, e.TakeWith(leases[i].Context(), lock))
			}
			for _, i := range order {
				e.Refused(lock)
				e.Unlock(leases[i])
			}
			e.Empty()
		}
	})
}

func TestGoroutinesThatShareAContextExcludeEachOther(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		lock := e.Locker().Reentrant("k")
		outer := e.Take(lock)
		var inside atomic.Int32
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				assert.NoError(e, lock.Do(outer.Context(), redislock.Forever, func(context.Context) error {
					assert.EqualValues(e, 1, inside.Add(1))
					time.Sleep(time.Millisecond)
					inside.Add(-1)
					return nil
				}))
			})
		}
		wg.Wait()

		middle := e.TakeWith(outer.Context(), lock)
		deepest := e.TakeWith(middle.Context(), lock)
		e.Unlock(middle)
		_, err := lock.Lock(outer.Context(), 10*time.Millisecond)
		e.Only(err, redislock.ErrLocked)
		sibling := testenv.Start(outer.Context(), lock, redislock.Forever)
		e.Pending(sibling)
		e.Unlock(deepest)
		e.Unlock(e.Granted(sibling), outer)
	})
}

func TestLossReachesNestedLeasesAndWaiters(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		lock := e.Locker().Reentrant("k")
		outer := e.Take(lock)
		ctx := context.WithoutCancel(outer.Context())
		inner := e.TakeWith(ctx, lock)
		sibling := testenv.Start(ctx, lock, redislock.Forever)
		e.Remove("k")
		e.Lost(inner)
		e.Only(e.Failure(sibling), redislock.ErrLost)
		e.Only(inner.Unlock(e.Ctx), redislock.ErrLost)
		e.Only(outer.Unlock(e.Ctx), redislock.ErrLost)
		e.Unlock(e.TakeWith(ctx, lock)) // an unlocked lease is as good as none
	})
}

func TestOwnerReentersAcrossProcessesAheadOfTheQueue(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		as := func(owner string) *redislock.Lock { return e.Locker().Reentrant("cart:4", redislock.WithOwner(owner)) }
		first := e.TakeAll(as("ann"))
		e.Refused(as("bob"))
		e.Refused(e.Locker().Reentrant("cart:4"))
		waiter := e.Enqueue(e.Ctx, "cart:4", as("bob"))
		second := e.Take(as("ann"))
		require.Len(e, e.Status(e.Locker(), "cart:4").Holders, 2)
		e.Unlock(first)
		e.Pending(waiter)
		e.Unlock(second)
		e.Unlock(e.Granted(waiter))
		e.Empty()
	})
}

func TestNestedLockNeedNotNameTheOwner(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker()
		outer := e.Take(l.Reentrant("k", redislock.WithOwner("ann")))
		inner := e.TakeWith(outer.Context(), l.Reentrant("k"))
		require.Equal(e, outer.Token(), inner.Token())
		e.Unlock(inner, outer)
		e.Empty()
	})
}

func TestResentReentryCountsOnce(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, ls := e.WarmLocker(redislock.WithOwner("ann"))
		outer := e.Take(l.Reentrant("cart:4"))
		ls.LoseReply("cart:4")
		inner := e.Take(l.Reentrant("cart:4"))
		require.Len(e, e.Status(l, "cart:4").Holders, 2)
		ls.LoseReply("cart:4")
		e.Unlock(inner)
		require.Zero(e, ls[0].Armed())
		require.Len(e, e.Status(l, "cart:4").Holders, 1)
		e.Unlock(outer)
		e.Empty()
	})
}

func TestHeldFindsTheLeaseOnAKey(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker()
		outer := e.Take(l.Reentrant("a"))
		both := e.TakeWith(outer.Context(), l.Multi([]string{"b", "c"}))
		inner := e.TakeWith(both.Context(), l.Reentrant("a"))
		ctx := inner.Context()
		require.Same(e, inner, l.Held(ctx, "a"))
		require.Same(e, both, l.Held(ctx, "c"))
		require.Nil(e, l.Held(ctx, "d"))
		require.Nil(e, l.Held(redislock.Detach(ctx), "a"))
		require.Nil(e, e.Locker().Held(ctx, "a"))
		e.Unlock(inner)
		require.Same(e, outer, l.Held(ctx, "a"))
		require.NoError(e, l.ForceUnlock(e.Ctx, "b"))
		require.Nil(e, l.Held(ctx, "c"))
	})
}

// Another Locker may be on another Redis, where the same name is another lock.
func TestLeaseOfAnotherLockerDoesNotNest(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		outer := e.Take(e.Locker().Reentrant("k"))
		_, err := e.Locker().Reentrant("k").TryLock(outer.Context())
		e.Only(err, redislock.ErrLocked)
	})
}

func TestNestedWaitEndsWithAContextWhoseCauseIsAnotherLockersErrClosed(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		lock := e.Locker().Reentrant("k")
		outer := e.Take(lock)
		inner := e.TakeWith(outer.Context(), lock)
		ctx, cancel := context.WithCancelCause(outer.Context())
		waiter := testenv.Start(ctx, lock, redislock.Forever)
		e.Pending(waiter)

		cancel(redislock.ErrClosed)
		require.ErrorIs(e, e.Failure(waiter), context.Canceled)
		e.Unlock(inner)
		_, err := lock.TryLock(ctx)
		require.ErrorIs(e, err, context.Canceled)
		e.Unlock(outer)
	})
}
