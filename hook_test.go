package redislock_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestHookSeesEachAcquireAndItsEnd(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		lock := e.Locker(events.Option()).Reentrant("k")
		rival := e.Take(e.Locker().Mutex("k"))
		_, err := lock.Lock(e.Ctx, 2*time.Second)
		require.Equal(e, redislock.Event{Type: redislock.EventRefused, Kind: redislock.KindReentrant, Key: "k", Waited: 2 * time.Second, Err: err}, <-events)

		time.AfterFunc(3*time.Second, func() { _ = rival.Unlock(e.Ctx) })
		require.NoError(e, lock.Do(e.Ctx, time.Minute, func(ctx context.Context) error {
			time.Sleep(4 * time.Second)
			return lock.Do(ctx, 0, testenv.Nothing)
		}))
		acquired := <-events
		require.Equal(e, redislock.EventAcquired, acquired.Type)
		require.InDelta(e, 3*time.Second, acquired.Waited, float64(100*time.Millisecond))
		require.Equal(e, redislock.Event{Type: redislock.EventReleased, Kind: redislock.KindReentrant, Key: "k", Held: 4 * time.Second}, <-events)
		require.Empty(e, events.Types())
	})
}

func TestLossIsOneEventWhoeverFindsIt(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		lock := e.Locker(events.Option()).Mutex("k")
		for _, hold := range []time.Duration{0, time.Minute} { // Unlock finds it, or the watchdog
			lease := e.TakeAll(lock)
			e.Remove("k")
			time.Sleep(hold)
			e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
			time.Sleep(time.Second)
			require.Equal(e, []redislock.EventType{redislock.EventAcquired, redislock.EventLost}, events.Types())
		}
	})
}

func TestHookHasTheCallersValuesAndItsPanicLeaksNoLock(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		type traceKey struct{}
		l := e.Locker(redislock.WithHook(func(ctx context.Context, event redislock.Event) {
			if event.Type == redislock.EventAcquired {
				panic(ctx.Value(traceKey{}))
			}
		}))
		require.PanicsWithValue(e, "trace", func() { _ = l.Do(context.WithValue(e.Ctx, traceKey{}, "trace"), "k", testenv.Nothing) })
		e.Empty()
		require.NoError(e, l.Do(e.Ctx, "k", testenv.Nothing, redislock.WithHook(nil)))
	})
}

func TestHookThatEndsItsGoroutineHearsOfLaterLosses(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		lost := make(chan string, 3)
		l := e.Locker(redislock.WithHook(func(_ context.Context, event redislock.Event) {
			if event.Type == redislock.EventLost {
				lost <- event.Key
				runtime.Goexit()
			}
		}))
		for _, key := range []string{"a", "b", "c"} {
			e.TakeAll(l.Mutex(key))
			e.Remove(key)
			require.Equal(e, key, testenv.Receive(e, lost))
		}
	})
}
