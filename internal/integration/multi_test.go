package integration_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestMultiHoldsEveryKeyAsAMutex(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		keys := []string{"c", "a", "b", "a"} // on a Cluster, in three slots
		lease := e.Take(e.Locker().Multi(keys))
		require.Equal(e, []string{"c", "a", "b", "a"}, keys)
		require.Equal(e, "a", lease.Key())
		for _, key := range keys {
			e.Refused(e.Locker().Mutex(key))
		}
		e.Unlock(lease)
		e.Empty()
	})
}

func TestMultiOfAThousandKeys(t *testing.T) {
	testenv.On(t, []string{"redis", "cluster"}, func(e *testenv.Env) {
		var keys []string
		for i := range 1000 {
			keys = append(keys, fmt.Sprint(i))
		}
		lease := e.Take(e.Locker().Multi(keys))
		// A busy machine takes the later keys so late that their times are recorded beside them.
		require.Len(e, slices.DeleteFunc(e.Keys(), func(key string) bool { return strings.HasSuffix(key, "redislock:waiters") }), 1000)
		require.NoError(e, lease.Extend(e.Ctx, time.Minute))
		e.Unlock(lease)
		e.Empty()
	})
}

func TestInterruptedMultiLeavesNothingHeld(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		y, both := e.TakeAll(e.Locker().Mutex("y")), e.Locker().Multi([]string{"x", "y"})
		_, err := both.TryLock(e.Ctx)
		e.Only(err, redislock.ErrLocked)
		require.ErrorContains(e, err, `"y"`)
		e.Within(0, func() { e.Eventually("x to be free", func() bool { return e.Copies("x") == 0 }) })

		ctx, cancel := context.WithCancel(e.Ctx)
		waiter := e.Enqueue(ctx, "y", both)
		cancel()
		require.ErrorIs(e, e.Failure(waiter), context.Canceled)
		e.Unlock(y)
		e.Empty()
	})
}

func TestMultiLocksInOppositeOrdersDoNotDeadlock(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		var wg sync.WaitGroup
		for _, keys := range [][]string{{"a", "b"}, {"b", "a"}, {"c", "b"}, {"c", "a"}} {
			lock := e.Locker().Multi(keys)
			wg.Go(func() {
				for range 5 {
					assert.NoError(e, lock.Do(e.Ctx, time.Minute, testenv.Nothing))
				}
			})
		}
		wg.Wait()
		e.Empty()
	})
}

func TestMultiIsLostWithAnyKey(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Multi([]string{"a", "b"}, redislock.WithRenewEvery(200*time.Millisecond)))
		e.Eventually("every node to grant", func() bool { return e.Copies("b") == len(e.Nodes) })
		e.Remove("b")
		e.Lost(lease)
		require.ErrorContains(e, lease.Err(), `"b"`)
		e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
		e.Empty()
	})
}

func TestMultiDoesNotPayForItsWaitAndRetakesAKeyLostMeanwhile(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		y := e.TakeAll(e.Locker().Mutex("y"))
		l := e.Locker(redislock.WithTTL(10*time.Second), redislock.WithoutWatchdog(), redislock.WithMaxHold(12*time.Second), events.Option())
		waiter := e.Enqueue(e.Ctx, "y", l.Multi([]string{"x", "y"}))
		time.Sleep(15 * time.Second)
		e.Remove("x")
		time.Sleep(15 * time.Second)
		e.Unlock(y)
		lease := e.Granted(waiter)
		require.Equal(e, 9898*time.Millisecond, time.Until(lease.Until()))
		require.Equal(e, 10*time.Second, e.Status(l, "x").Holders[0].Left)
		require.Equal(e, []redislock.EventType{redislock.EventAcquired}, events.Types())
		e.Within(9898*time.Millisecond, func() { e.Lost(lease) })
	})
}

func TestMultiGivesUpOnATTLTooShortForItsLink(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, ls := e.WarmLocker(redislock.WithTTL(time.Second))
		ls[0].Delay(300 * time.Millisecond)
		e.Within(20*time.Second, func() {
			e.Only(l.Multi([]string{"a", "b", "c"}).Do(e.Ctx, redislock.Forever, testenv.Nothing), redislock.ErrUnavailable)
		})
	})
}

func TestMultiKeepsWaitingThoughAKeyIsLostAgainAndAgainBeforeItsFirstRenewal(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		y := e.Take(e.Locker().Mutex("y"))
		waiter := e.Enqueue(e.Ctx, "y", e.Locker().Multi([]string{"x", "y"}))
		for range 5 {
			e.Remove("x")
			time.Sleep(10*time.Second + 100*time.Millisecond)
			e.Pending(waiter)
		}
		e.Unlock(y)
		e.Granted(waiter)
	})
}

func TestDeadlockOfALargeMultiIsReportedInTime(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		y := e.Locker()
		held, keys := e.Take(y.Mutex("z")), append(keysNamed("k", 900), "z")
		e.Within(4*time.Second, func() {
			multi := e.Enqueue(e.Ctx, "z", e.Locker(redislock.WithDeadlockTimeout(0)).Multi(keys))
			testenv.Start(held.Context(), y.Mutex("k0"), redislock.Forever)
			require.ErrorIs(e, e.Failure(multi), redislock.ErrDeadlock)
		})
	})
}

func TestWaitingMultiRidesOutAnyNumberOfShortOutages(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		last := e.TakeAll(e.Locker().Mutex("b"))
		l, ls := e.LinkedLocker(redislock.WithTTL(testenv.ShortTTL))
		waiter := e.Enqueue(e.Ctx, "b", l.Multi([]string{"a", "b"}))
		for _, fail := range []func(){ls.Cut, ls.Stall, ls.Cut, ls.Stall, ls.Cut} {
			fail()
			time.Sleep(2 * testenv.ShortTTL) // long enough to lose the first key
			ls.Heal()
			time.Sleep(5 * time.Second)
			e.Pending(waiter)
		}
		e.Unlock(last)
		lease := e.Granted(waiter)
		e.Refused(e.Locker().Mutex("a"))
		e.Unlock(lease)
	})
}

func TestWaitingMultiGivesUpAfter30SecondsOfOneOutage(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		for _, ttl := range []time.Duration{testenv.ShortTTL, 20 * time.Second, 30 * time.Second} {
			keys := []string{fmt.Sprint(ttl, "a"), fmt.Sprint(ttl, "b")}
			e.TakeAll(e.Locker().Mutex(keys[1]))
			l, ls := e.LinkedLocker(redislock.WithTTL(ttl))
			waiter := e.Enqueue(e.Ctx, keys[1], l.Multi(keys))
			ls.Cut()
			began := time.Now()
			e.Only(e.Failure(waiter), redislock.ErrUnavailable)
			require.InDelta(e, 31, time.Since(began).Seconds(), 1.5, "with a TTL of %v", ttl)
		}
	})
}

func TestMultiTakesFreeKeysInAFewRoundTrips(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		const roundTrip = 10 * time.Millisecond
		l, ls := e.WarmLocker()
		e.Unlock(e.TakeAll(l.Mutex("connect")))
		ls.Delay(roundTrip / 2)
		var keys []string
		for i := range 300 {
			keys = append(keys, fmt.Sprint(i))
		}
		e.Within(8*roundTrip, func() { e.Take(l.Multi(keys)) })
		e.Refused(e.Locker().Mutex("299"))
	})
}

func TestMultisThatEachWinSomeKeysDoNotDeadlock(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		// Each finds a different key busy at first, so it could sit on those that the others need.
		keys, holder := []string{"a", "b", "c", "d"}, e.Locker()
		var wg sync.WaitGroup
		for i, key := range keys {
			lease := e.TakeAll(holder.Mutex(key))
			l, ls := e.LinkedLocker()
			ls.Delay(time.Duration(1+i) * time.Millisecond)
			wg.Go(func() {
				time.Sleep(time.Duration(len(keys)-i) * 50 * time.Millisecond)
				assert.NoError(e, lease.Unlock(e.Ctx))
				for range 3 {
					assert.NoError(e, l.Multi(keys).Do(e.Ctx, 20*time.Second, testenv.Nothing))
				}
			})
		}
		wg.Wait()
		e.Empty()
	})
}
