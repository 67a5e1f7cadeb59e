package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// These are the features by which holders and waiters know of each other, on the deployments
// that the root's tests lack.

func TestHoldersAndWaitersKnowOfEachOtherOnSentinel(t *testing.T) {
	t.Parallel()
	e := testenv.EnvWith(t, testredis.StartSentinel(t).Client)
	replicated := redislock.WithReplicas(1)
	knowOfEachOther(e, replicated)

	lease := e.Take(e.Locker(replicated).Mutex("k"))
	reader := e.Enqueue(e.Ctx, "k", e.Locker(replicated).Shared("k"))
	require.NoError(e, lease.Downgrade(e.Ctx))
	e.Unlock(e.Granted(reader))
	e.Refused(e.Locker().Mutex("k"))
	e.Unlock(lease)
}

// knowOfEachOther uses Wanted, a priority, Revoke, Lost, a Once's result, WithLinger and deadlock detection.
func knowOfEachOther(e *testenv.Env, opts ...redislock.Option) {
	x, y := e.Locker(opts...), e.Locker(opts...)
	batch := e.Take(x.Reentrant("shop:a"))
	wanted := batch.Wanted(5)
	routine := e.Enqueue(e.Ctx, "shop:a", y.Mutex("shop:a"))
	urgent := e.Enqueue(e.Ctx, "shop:a", y.Mutex("shop:a", redislock.WithPriority(5)))
	testenv.Receive(e, wanted)
	revokeAndHearOfIt(e, y, batch)
	e.Pending(urgent)
	e.Only(batch.Unlock(e.Ctx), redislock.ErrLost)
	e.Unlock(e.Granted(urgent))

	a, b := e.Granted(routine), e.Take(x.Mutex("shop:b"))
	survivor := testenv.Start(a.Context(), y.Mutex("shop:b"), redislock.Forever)
	victim := testenv.Start(b.Context(), x.Mutex("shop:a", redislock.WithDeadlockTimeout(0)), redislock.Forever)
	require.ErrorIs(e, e.Failure(victim), redislock.ErrDeadlock)
	require.Equal(e, "shop:b", e.Status(x, "shop:a").Holders[0].WaitsFor)
	e.Unlock(b)
	e.Unlock(e.Granted(survivor), a)

	for _, l := range []*redislock.Locker{x, y} {
		result, ran, err := l.Mutex("shop:job").Once(e.Ctx, 0, time.Hour, giveReceipt)
		require.NoError(e, err)
		require.Equal(e, []any{"receipt", l == x}, []any{string(result), ran})
	}

	document := x.Mutex("shop:document", redislock.WithLinger(time.Hour))
	edit := func() (token string) {
		lease := e.Granted(testenv.Start(e.Ctx, document, redislock.Forever))
		defer e.Unlock(lease)
		return lease.Token()
	}
	first := edit()
	require.Equal(e, first, edit())
	require.NoError(e, y.Do(e.Ctx, "shop:document", testenv.Nothing))
	require.NotEqual(e, first, edit())
}

func giveReceipt(context.Context) ([]byte, error) { return []byte("receipt"), nil }

func revokeAndHearOfIt(e *testenv.Env, operator *redislock.Locker, lease *redislock.Lease) {
	require.NoError(e, operator.Revoke(e.Ctx, lease.Key(), e.Status(operator, lease.Key()).Holders[0].ID))
	e.Only(lease.Extend(e.Ctx, time.Minute), redislock.ErrLost)
	testenv.Receive(e, lease.Lost())
}
