package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestGoroutinesTakeTurnsToNestDuringShutdown(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker()
		lease := e.Take(l.Reentrant("k"))
		first := e.TakeWith(lease.Context(), l.Reentrant("k"))
		second := testenv.Start(lease.Context(), l.Reentrant("k"), redislock.Forever)
		go func() { _ = l.Shutdown(e.Ctx) }()
		e.Pending(second)
		e.Unlock(first)
		e.Unlock(e.Granted(second), lease)
	})
}

func TestQueuedOwnerEntersOnceItsOwnerHasTheLock(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		holder := e.TakeAll(e.Locker().Mutex("k"))
		queue := func(owner string) *testenv.Attempt {
			return e.Enqueue(e.Ctx, "k", e.Locker().Reentrant("k", redislock.WithOwner(owner)))
		}
		first, other, second := queue("x"), queue("y"), queue("x")
		e.Unlock(holder)
		select {
		case <-first.Done:
		case <-other.Done: // a Redlock has no order
			e.Unlock(e.Granted(other))
		}
		e.Granted(first)
		e.Within(time.Second, func() { e.Granted(second) })
	})
}

func TestWorkThatShutdownWaitsForCanNest(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		lease := e.Take(l.Reentrant("k"))
		shutdown := make(chan error, 1)
		go func() { shutdown <- l.Shutdown(e.Ctx) }()
		<-lease.Context().Done()
		require.NoError(e, l.Reentrant("k").Do(lease.Context(), 0, testenv.Nothing))
		nested := e.TakeWith(context.WithoutCancel(lease.Context()), l.Reentrant("k"))
		require.NoError(e, nested.Context().Err())

		require.NoError(e, l.Close())
		e.Only(context.Cause(nested.Context()), redislock.ErrClosed)
		e.Only(l.Reentrant("k").Do(context.WithoutCancel(nested.Context()), 0, testenv.Nothing), redislock.ErrClosed)
		e.Only(testenv.Receive(e, shutdown), redislock.ErrClosed)
	})
}
