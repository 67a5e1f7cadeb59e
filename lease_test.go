package redislock_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestLostClosesForALossAndForNothingElse(t *testing.T) {
	testenv.EachKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		ctx, cancel := context.WithTimeout(e.Ctx, time.Second)
		defer cancel()
		unlocked, removed, closed := e.TakeWith(ctx, kind(l, "a")), e.TakeWith(ctx, kind(l, "b")), e.TakeWith(ctx, kind(l, "c"))
		channels := []<-chan struct{}{unlocked.Lost(), removed.Lost(), closed.Lost()}
		time.Sleep(time.Minute)
		e.Unlock(unlocked)
		require.False(e, slices.ContainsFunc(channels, isClosed))

		e.Remove("b")
		e.Within(10*time.Second, func() { testenv.Receive(e, channels[1]) })
		e.Only(removed.Err(), redislock.ErrLost)

		require.NoError(e, l.Close())
		until := closed.Until()
		testenv.Receive(e, channels[2])
		require.WithinDuration(e, until, time.Now(), 0)
		require.False(e, isClosed(unlocked.Lost()))
	})
}

func TestLostIsClosedIfTheLossCameFirstOrUnlockFindsIt(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		expired, outer := e.Take(l.Mutex("a", redislock.WithoutWatchdog())), e.TakeAll(l.Reentrant("b"))
		nested := e.TakeWith(outer.Context(), l.Reentrant("b"))
		e.Unlock(nested)
		time.Sleep(time.Minute)
		require.True(e, isClosed(expired.Lost()))
		lost := outer.Lost()
		e.Remove("b")
		e.Only(outer.Unlock(e.Ctx), redislock.ErrLost)
		require.True(e, isClosed(lost))
		require.False(e, isClosed(nested.Lost()))
	})
}
