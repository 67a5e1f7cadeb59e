package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func slotOf(e *testenv.Env, lease *redislock.Lease) int {
	e.Helper()
	slot, err := lease.Slot(e.Ctx)
	require.NoError(e, err)
	return slot
}

func TestHolderIsToldBeforeASlotThatTheServerForgotIsGivenAgain(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"snapshot", "sentinel"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := replacements[name](t)
			take := func() *redislock.Lease { return r.Take(r.Locker().Semaphore("k", 3)) }
			remembered, forgotten, rival := take(), take(), take()
			require.Equal(t, 0, slotOf(r.Env, remembered))
			if name == "sentinel" {
				conn := r.Redis.(*redis.Client).Conn()
				require.NoError(t, conn.Set(r.Ctx, "marker", "", time.Minute).Err())
				require.EqualValues(t, 1, conn.Wait(r.Ctx, 1, time.Minute).Val())
				require.NoError(t, conn.Close())
			}
			r.forget()
			require.Equal(t, 1, slotOf(r.Env, forgotten))

			r.replace()
			require.Equal(t, 1, slotOf(r.Env, rival))
			require.ErrorIs(t, context.Cause(forgotten.Context()), redislock.ErrLost)
			require.ErrorContains(t, forgotten.Err(), "slot")
			require.NoError(t, remembered.Extend(r.Ctx, time.Minute))
		})
	}
}

func TestSlotWaitsForReplicas(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	lease := p.Take(p.Locker(redislock.WithReplicas(1)).Semaphore("k", 2))
	p.replication.Stall()
	for range 2 { // the second call finds the first one's claim
		ctx, cancel := context.WithTimeout(p.Ctx, time.Second)
		_, err := lease.Slot(ctx)
		cancel()
		p.Only(err, redislock.ErrUnavailable)
	}
	p.replication.Heal()
	require.Equal(t, 0, slotOf(p.Env, lease))
	require.Contains(t, p.replica.Client(t).HGet(p.Ctx, "k", lease.Token()).Val(), "&slot=0")
}

func TestSlotWorksWithFullMemory(t *testing.T) {
	t.Parallel()
	e := testenv.EnvOn(t, testredis.Start(t))
	lease := e.Take(e.Locker().Semaphore("k", 2))
	require.NoError(t, e.Redis.ConfigSet(e.Ctx, "maxmemory", "1").Err())
	require.Equal(t, 0, slotOf(e, lease))
	require.NoError(t, lease.Extend(e.Ctx, time.Minute))
}

func TestSlotWorksWhileItsKeyMigrates(t *testing.T) {
	t.Parallel()
	c := testredis.StartClusterWith(t, testredis.ClusterOptions{Primaries: 2})
	e := testenv.EnvWith(t, c.Client)
	pool := e.Locker().Semaphore("k", 3)
	before, moved, after := e.Take(pool), e.Take(pool), e.Take(pool)
	from := c.ShardOf(t, "k")
	move, finish := c.Migrate(t, "k", from, 1-from)
	require.Equal(t, 0, slotOf(e, before))
	move()
	require.Equal(t, 1, slotOf(e, moved))
	finish()
	require.Equal(t, 2, slotOf(e, after))
	require.NoError(t, before.Extend(e.Ctx, time.Minute))
}
