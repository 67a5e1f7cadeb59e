package redislock_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestShutdownRenewsWhileTheWorkStopsAndThenHandsOn(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker(redislock.WithTTL(testenv.ShortTTL))
		lease := e.TakeAll(l.Reentrant("k"))
		own := e.Enqueue(e.Ctx, "k", l.Mutex("k"))
		next := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		done := make(chan error, 1)
		go func() { done <- l.Shutdown(e.Ctx) }()

		e.Only(e.Failure(own), redislock.ErrClosed)
		testenv.Receive(e, lease.Context().Done())
		e.Only(context.Cause(lease.Context()), redislock.ErrClosed)
		e.Only(l.Do(e.Ctx, "other", testenv.Nothing), redislock.ErrClosed)
		e.Only(l.Reentrant("k").Do(e.Ctx, 0, testenv.Nothing), redislock.ErrClosed)
		time.Sleep(testenv.ShortTTL * 5 / 4)
		require.NoError(e, lease.Err())
		require.NoError(e, lease.Extend(e.Ctx, testenv.ShortTTL))
		require.Empty(e, done)
		e.Pending(next)

		e.Within(10*time.Millisecond, func() {
			e.Unlock(lease)
			require.NoError(e, testenv.Receive(e, done))
			e.Unlock(e.Granted(next))
		})
		_, err := l.Inspect(e.Ctx, "k")
		e.Only(err, redislock.ErrClosed)
		require.NoError(e, l.Shutdown(e.Ctx))
		e.Empty()
	})
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		lease := e.Take(l.Mutex("stuck"))
		ctx, cancel := context.WithTimeout(e.Ctx, time.Minute)
		defer cancel()
		e.Within(time.Minute, func() { require.ErrorIs(e, l.Shutdown(ctx), context.DeadlineExceeded) })
		e.Only(lease.Err(), redislock.ErrClosed)
		time.Sleep(31 * time.Second)
		require.Empty(e, e.Keys())
	})
}

func TestCloseCutsAShutdownShort(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		e.Take(l.Mutex("stuck"))
		time.AfterFunc(time.Minute, func() { _ = l.Close() })
		e.Within(time.Minute, func() { e.Only(l.Shutdown(e.Ctx), redislock.ErrClosed) })
	})
}

func TestShutdownDoesNotWaitForALostLease(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		e.Take(l.Mutex("left to expire", redislock.WithoutWatchdog()))
		e.Within(30*time.Second, func() { require.NoError(e, l.Shutdown(e.Ctx)) })
	})
}

func TestShutdownHandsLeadershipOn(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		first := campaign(e.Ctx, l.Mutex("leader"))
		testenv.Receive(e, first.terms)
		second := campaign(e.Ctx, e.Locker().Mutex("leader"))
		e.Settle()
		e.Within(10*time.Millisecond, func() {
			require.NoError(e, l.Shutdown(e.Ctx))
			testenv.Receive(e, second.terms)
		})
		e.Only(testenv.Receive(e, first.result), redislock.ErrClosed)
	})
}
