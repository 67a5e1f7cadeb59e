package deadlocks

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// These tests have far more waits, keys or distance than a ring has.

// waitUnder starts a wait under a lease, and unlocks that lease when the wait has ended.
func waitUnder(e *testenv.Env, held *redislock.Lease, wanted *redislock.Lock, done chan<- error) {
	go func() {
		err := wanted.Do(held.Context(), redislock.Forever, testenv.Nothing)
		_ = held.Unlock(e.Ctx)
		done <- err
	}()
}

// victims counts how many of n waits end in ErrDeadlock. The others must succeed.
func victims(e *testenv.Env, done <-chan error, n int) (count int) {
	for range n {
		if err := testenv.Receive(e, done); err != nil {
			require.ErrorIs(e, err, redislock.ErrDeadlock)
			count++
		}
	}
	return count
}

func TestAllCyclesAmongManyReadersAreBrokenInTime(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		const readers, timeout = 16, 4 * time.Second // by which every detector has seen every reader
		var waits []func()
		done := make(chan error, readers)
		for i := range readers {
			// Each detector's rounds come just before those of the victim ahead of it, so it cannot profit by that one's end.
			l, side := e.Locker(redislock.WithDeadlockTimeout(timeout-time.Duration(2*i)*time.Millisecond)), 2*i/readers
			held := e.Take(l.Shared(fmt.Sprint(side)))
			waits = append(waits, func() { waitUnder(e, held, l.Mutex(fmt.Sprint(1-side)), done) })
		}
		e.Within(timeout+promised, func() {
			for _, wait := range waits {
				wait()
				time.Sleep(time.Millisecond)
			}
			require.Equal(e, readers/2, victims(e, done, readers), "only the side whose time runs out first has to give up")
		})
	})
}

func TestCycleIsFoundBehindMoreWaitsThanANoteLists(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		e.Take(e.Locker().Mutex("busy"))
		x, y := e.Locker(redislock.WithDeadlockTimeout(0)), e.Locker()
		xHolds, yHolds := e.Take(x.Mutex("a")), e.Take(y.Mutex("b"))
		for range 130 {
			testenv.Start(xHolds.Context(), x.Mutex("busy"), redislock.Forever)
			testenv.Start(yHolds.Context(), y.Mutex("busy"), redislock.Forever)
		}
		time.Sleep(2 * time.Second)
		done := make(chan error, 2)
		waitUnder(e, xHolds, x.Mutex("b"), done)
		waitUnder(e, yHolds, y.Mutex("a"), done)
		e.Within(2*promised, func() { require.Equal(e, 1, victims(e, done, 2)) })
	})
}

// It takes longer to go round this ring than a note lasts.
func TestLongRingFarFromRedisIsFound(t *testing.T) { findRing(t, 15, 600*time.Millisecond) }

func TestRingIsFoundThoughEveryRequestTakesOverASecond(t *testing.T) {
	findRing(t, 3, 1100*time.Millisecond)
}

func findRing(t *testing.T, size int, roundTrip time.Duration) {
	t.Helper()
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		var waits []func()
		done := make(chan error, size)
		for i := range size {
			l, links := e.LinkedLocker(redislock.WithDeadlockTimeout(0))
			held := e.Take(l.Mutex(fmt.Sprint(i)))
			waits = append(waits, func() {
				links.Delay(roundTrip / 2)
				waitUnder(e, held, l.Mutex(fmt.Sprint((i+1)%size)), done)
			})
		}
		for _, wait := range waits {
			wait()
		}
		select {
		case err := <-done:
			require.ErrorIs(e, err, redislock.ErrDeadlock)
		case <-time.After(promised + time.Duration(2*size+12)*roundTrip): // the first traversal may start before all notes are written
			e.Fatal("the cycle was not found")
		}
	})
}

func TestChangingWaitsUnderAHugeMultiSendAFewHundredRequestsASecond(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		keys := make([]string, 1000)
		for i := range keys {
			keys[i] = fmt.Sprint(i)
		}
		e.Take(e.Locker().Mutex("busy"))
		l := e.Locker(redislock.WithTTL(time.Hour))
		held := e.Take(l.Multi(keys))
		began := time.Now()
		for range 40 {
			testenv.Start(held.Context(), l.Mutex("busy"), 2*time.Second)
			time.Sleep(100 * time.Millisecond)
		}
		var hsets float64 // each note is one
		_, err := fmt.Sscanf(e.Redis.InfoMap(e.Ctx, "commandstats").Item("Commandstats", "cmdstat_hset"), "calls=%f", &hsets)
		require.NoError(e, err)
		require.Less(e, hsets, float64(len(keys))+300*time.Since(began).Seconds())

		testenv.Start(held.Context(), l.Mutex("busy"), redislock.Forever)
		e.Eventually("every key to have its note", func() bool { return len(e.Redis.Keys(e.Ctx, "*redislock:waits").Val()) == len(keys) })
	})
}

// A countingContext counts how often its values are looked up.
type countingContext struct {
	context.Context
	lookups *atomic.Int64
}

func (c countingContext) Value(key any) any {
	c.lookups.Add(1)
	return c.Context.Value(key)
}

func TestFreeKeyUnderALongChainOfLeasesCostsTheDetectorNothing(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		var lookups atomic.Int64
		l, ctx := e.Locker(), e.Ctx
		for i := range 100 {
			ctx = countingContext{e.TakeWith(ctx, l.Mutex(fmt.Sprint(i))).Context(), &lookups}
		}
		cost := func(wait time.Duration) int64 {
			lookups.Store(0)
			lease, err := l.Mutex("last").Lock(ctx, wait)
			require.NoError(e, err)
			e.Unlock(lease)
			return lookups.Load()
		}
		require.Less(e, cost(redislock.Forever), cost(0)+10)
	})
}
