package redislock_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func ExampleLease_Slot() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	accounts := []string{"ann", "bob", "cat"}
	pool := locker.Semaphore("accounts", len(accounts))

	borrow := func() *redislock.Lease {
		lease, err := pool.Lock(ctx, time.Minute)
		if err != nil {
			log.Fatal(err)
		}
		slot, err := lease.Slot(ctx)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("using", accounts[slot])
		return lease
	}
	first, second := borrow(), borrow()
	_ = first.Unlock(ctx)
	third := borrow()
	_, _ = second.Unlock(ctx), third.Unlock(ctx)
	// Output:
	// using ann
	// using bob
	// using ann
}

// takeSlot takes a permit, and requires it to get that slot.
func takeSlot(e *testenv.Env, lock *redislock.Lock, want int) *redislock.Lease {
	e.Helper()
	return requireSlot(e, e.Take(lock), want)
}

func requireSlot(e *testenv.Env, lease *redislock.Lease, want int) *redislock.Lease {
	e.Helper()
	slot, err := lease.Slot(e.Ctx)
	require.NoError(e, err)
	require.Equal(e, want, slot)
	return lease
}

func TestSlotIsTheLowestThatIsFree(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		const metadata = "x&slot=0" // which must stay text
		l := e.Locker(redislock.WithMetadata(metadata))
		pool := l.Semaphore("k", 4)
		silent := e.Take(pool)
		a, b, c := takeSlot(e, pool, 0), takeSlot(e, pool, 1), takeSlot(e, pool, 2)
		require.NoError(e, a.Extend(e.Ctx, time.Hour))
		waiter := e.Enqueue(e.Ctx, "k", pool)
		e.Unlock(b)
		d := requireSlot(e, e.Granted(waiter), 1)
		requireSlot(e, silent, 3)
		requireSlot(e, b, 1)
		e.Refused(pool)
		for _, holder := range e.Status(l, "k").Holders {
			require.Equal(e, metadata, holder.Metadata)
		}
		e.Unlock(a, c, d, silent)
		e.Empty()
	})
}

func TestSlotIsNeverInUseTwice(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		var inUse [5]atomic.Bool
		var callers sync.WaitGroup
		for range 15 {
			pool := e.Locker().Semaphore("k", len(inUse))
			callers.Go(func() {
				for range 4 {
					assert.NoError(e, pool.Do(e.Ctx, redislock.Forever, func(ctx context.Context) error {
						var rival sync.WaitGroup
						var again int
						rival.Go(func() { again, _ = redislock.LeaseFrom(ctx).Slot(ctx) })
						slot, err := redislock.LeaseFrom(ctx).Slot(ctx)
						rival.Wait()
						assert.Equal(e, slot, again)
						assert.False(e, inUse[slot].Swap(true))
						time.Sleep(time.Millisecond)
						inUse[slot].Store(false)
						return err
					}))
				}
			})
		}
		callers.Wait()
		e.Empty()
	})
}

func TestSlotLastsAsLongAsItsHold(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker()
		pool := l.Semaphore("k", 9)
		revoked := takeSlot(e, pool, 0)
		require.NoError(e, l.Revoke(e.Ctx, "k", e.Status(l, "k").Holders[0].ID))
		e.Unlock(takeSlot(e, l.Semaphore("k", 9, redislock.WithMinHold(10*time.Second)), 1))
		takeSlot(e, l.Semaphore("k", 9, redislock.WithTTL(10*time.Second), redislock.WithoutWatchdog()), 2)
		first := e.Locker()
		token := takeSlot(e, first.Semaphore("k", 9), 3).Token()
		require.NoError(e, first.Close())
		resumed, err := l.Resume(e.Ctx, "k", token, redislock.WithWeight(2))
		require.NoError(e, err)
		requireSlot(e, resumed, 3)
		takeSlot(e, pool, 4)

		early, late := e.Take(pool), e.Take(pool)
		time.Sleep(11 * time.Second) // nothing sweeps the two holds that expire
		requireSlot(e, early, 1)
		requireSlot(e, late, 2)
		e.Only(revoked.Unlock(e.Ctx), redislock.ErrLost)
		takeSlot(e, pool, 0)
		time.Sleep(time.Minute)
		takeSlot(e, pool, 5)
	})
}

func TestSlotSurvivesALostReply(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, links := e.WarmLocker()
		pool := l.Semaphore("k", 3)
		takeSlot(e, pool, 0)
		lease := e.Take(pool)
		links.LoseReply(lease.Token())
		requireSlot(e, lease, 1)
		require.Zero(e, links[0].Armed())
		takeSlot(e, pool, 2)
	})
}

func TestSlotNeedsItsHold(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		unlocked := e.Take(l.Semaphore("k", 2))
		e.Unlock(unlocked)
		_, err := unlocked.Slot(e.Ctx)
		e.Only(err, redislock.ErrNotHeld)

		removed := e.Take(l.Semaphore("k", 2))
		e.Remove("k")
		_, err = removed.Slot(e.Ctx)
		e.Only(err, redislock.ErrLost)
		e.Lost(removed)
		e.Empty()

		revoked := e.Take(l.Semaphore("k", 2))
		require.NoError(e, l.Revoke(e.Ctx, "k", e.Status(l, "k").Holders[0].ID))
		_, err = revoked.Slot(e.Ctx)
		e.Only(err, redislock.ErrLost)
		require.ErrorContains(e, err, "revoked")
	})
}

func TestSlotRefusesOtherHoldsWithoutAsking(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		heavy := e.Take(l.Semaphore("heavy", 5, redislock.WithWeight(2)))
		resumed, err := l.Resume(e.Ctx, "heavy", heavy.Token())
		require.NoError(e, err)
		light := e.Take(l.Semaphore("heavy", 5))
		leases := []*redislock.Lease{heavy, resumed, e.Take(l.Mutex("m")), e.Take(l.Shared("s")), e.Take(l.Reentrant("r"))}
		sent := links[0].Sent()
		for _, lease := range leases {
			_, err := lease.Slot(e.Ctx)
			e.Only(err, redislock.ErrInvalid)
		}
		_, err = light.Slot(nil) //nolint:staticcheck // the bad argument under test
		e.Only(err, redislock.ErrInvalid)
		require.Equal(e, sent, links[0].Sent())
		requireSlot(e, light, 0)
	})
}

func TestSlotAmongManyHolders(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		pool := e.Locker().Semaphore("k", 9999)
		last, refused := e.Take(pool), e.Take(pool)
		add := func(from, to int) {
			var fields []string
			for i := from; i < to; i++ {
				fields = append(fields, fmt.Sprintf("%036d", i), fmt.Sprintf("9999999999999 1 n=9999&w=1&meta=%s&slot=%d", strings.Repeat("x", 480), i))
			}
			require.NoError(e, e.Redis.HSet(e.Ctx, "k", fields).Err())
		}
		add(0, 2046)
		requireSlot(e, last, 2046)
		add(2047, 4000)
		_, err := refused.Slot(e.Ctx)
		e.Only(err, redislock.ErrInvalid)
		require.ErrorContains(e, err, "2,048")
		require.NoError(e, refused.Err())
	})
}
