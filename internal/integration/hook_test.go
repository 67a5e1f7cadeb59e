package integration_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestLostFollowsAcquiredHoweverSlowTheHook(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		events := testenv.NewRecorder()
		l := e.Locker(redislock.WithTTL(100*time.Millisecond), redislock.WithoutWatchdog(),
			redislock.WithHook(func(_ context.Context, event redislock.Event) {
				if event.Type == redislock.EventAcquired {
					time.Sleep(time.Second)
				}
				events <- event
			}))
		e.Lost(e.Take(kind(l, "k")))
		require.NoError(e, l.Close())
		require.Equal(e, []redislock.EventType{redislock.EventAcquired, redislock.EventLost}, events.Types())
	})
}

func TestCloseWaitsForTheHookOfAWaiter(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		var finished atomic.Bool
		l := e.Locker(redislock.WithHook(func(context.Context, redislock.Event) {
			time.Sleep(time.Second)
			finished.Store(true)
		}))
		e.TakeAll(e.Locker().Mutex("k"))
		waiter := e.Enqueue(e.Ctx, "k", kind(l, "k"))
		require.NoError(e, l.Close())
		require.True(e, finished.Load())
		e.Only(e.Failure(waiter), redislock.ErrClosed)
	})
}
