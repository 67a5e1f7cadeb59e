package redislock_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestHookSeesEachAcquireAndItsEnd(t *testing.T) {
	on(t, fakes, func(e *env) {
		events := newRecorder()
		lock := e.locker(events.option()).Reentrant("k")
		rival := e.take(e.locker().Mutex("k"))
		_, err := lock.Lock(e.ctx, 2*time.Second)
		require.Equal(e, redislock.Event{Type: redislock.EventRefused, Kind: redislock.KindReentrant, Key: "k", Waited: 2 * time.Second, Err: err}, <-events)

		time.AfterFunc(3*time.Second, func() { _ = rival.Unlock(e.ctx) })
		require.NoError(e, lock.Do(e.ctx, time.Minute, func(ctx context.Context) error {
			time.Sleep(4 * time.Second)
			return lock.Do(ctx, 0, nothing)
		}))
		acquired := <-events
		require.Equal(e, redislock.EventAcquired, acquired.Type)
		require.InDelta(e, 3*time.Second, acquired.Waited, float64(100*time.Millisecond))
		require.Equal(e, redislock.Event{Type: redislock.EventReleased, Kind: redislock.KindReentrant, Key: "k", Held: 4 * time.Second}, <-events)
		require.Empty(e, events.types())
	})
}

func TestLossIsOneEventWhoeverFindsIt(t *testing.T) {
	on(t, fakes, func(e *env) {
		events := newRecorder()
		lock := e.locker(events.option()).Mutex("k")
		for _, hold := range []time.Duration{0, time.Minute} { // Unlock finds it, or the watchdog
			lease := e.takeAll(lock)
			e.remove("k")
			time.Sleep(hold)
			e.only(lease.Unlock(e.ctx), redislock.ErrLost)
			time.Sleep(time.Second)
			require.Equal(e, []redislock.EventType{redislock.EventAcquired, redislock.EventLost}, events.types())
		}
	})
}

func TestHookHasTheCallersValuesAndItsPanicLeaksNoLock(t *testing.T) {
	on(t, single, func(e *env) {
		type traceKey struct{}
		l := e.locker(redislock.WithHook(func(ctx context.Context, event redislock.Event) {
			if event.Type == redislock.EventAcquired {
				panic(ctx.Value(traceKey{}))
			}
		}))
		require.PanicsWithValue(e, "trace", func() { _ = l.Do(context.WithValue(e.ctx, traceKey{}, "trace"), "k", nothing) })
		e.empty()
		require.NoError(e, l.Do(e.ctx, "k", nothing, redislock.WithHook(nil)))
	})
}
