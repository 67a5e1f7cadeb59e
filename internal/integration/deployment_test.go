package integration_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// failOver checks that Lockers carry on through the crash of the primary that has
// the three keys.
func failOver(e *testenv.Env, primary *testredis.Server, replicated, recent, later string) {
	l := e.Locker(redislock.WithTTL(time.Hour))
	survivor := e.Take(l.Mutex(replicated))
	waiter := e.Enqueue(e.Ctx, replicated, e.Locker().Mutex(replicated))
	before := e.Fence(survivor)
	e.Unlock(e.Take(l.Mutex(later, redislock.WithReplicas(1)))) // the replica now has all of that
	doubtful := e.Take(l.Mutex(recent))
	primary.Kill()

	require.NoError(e, l.Do(e.Ctx, later, testenv.Nothing))
	require.NoError(e, survivor.Extend(e.Ctx, time.Hour))
	if doubtful.Extend(e.Ctx, time.Hour) == nil {
		e.Refused(l.Mutex(recent))
	} else {
		e.Lost(doubtful)
	}
	e.Pending(waiter)
	e.Unlock(survivor)
	require.Greater(e, e.Fence(e.Granted(waiter)), before)
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	s := testredis.StartSentinel(t)
	failOver(testenv.EnvWith(t, s.Client), s.Primary, "a", "b", "c")
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, true)
	failOver(testenv.EnvWith(t, c.Client), c.Primaries[0], c.KeyOn(t, 0, "a"), c.KeyOn(t, 0, "b"), c.KeyOn(t, 0, "c"))
}

func TestDemotedPrimaryIsUnavailableNeverLocked(t *testing.T) {
	testenv.EachKind(t, []string{"redis"}, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		e.Take(kind(l, "held"))
		nobody := testredis.Start(e.T)
		nobody.Kill()
		require.NoError(e, e.Redis.Do(e.Ctx, "replicaof", "127.0.0.1", nobody.Port).Err())
		for _, key := range []string{"held", "free"} {
			_, err := kind(l, key).TryLock(e.Ctx)
			e.Only(err, redislock.ErrUnavailable)
			require.ErrorContains(e, err, "READONLY")
		}
		before := e.Redis.Info(e.Ctx, "errorstats").Val()
		waiter := testenv.Start(e.Ctx, kind(l, "free"), time.Minute)
		e.Eventually("the waiter to be turned away", func() bool { return e.Redis.Info(e.Ctx, "errorstats").Val() != before })
		require.NoError(e, e.Redis.Do(e.Ctx, "replicaof", "no", "one").Err())
		e.Granted(waiter)
	})
}

func TestLoadingServerIsUnavailableAndIsWaitedFor(t *testing.T) {
	t.Parallel()
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		lock := e.Locker().Mutex("k")
		m.SetError("LOADING Redis is loading the dataset in memory")
		e.Only(lock.Do(e.Ctx, 0, testenv.Nothing), redislock.ErrUnavailable)
		time.AfterFunc(10*time.Second, func() { m.SetError("") })
		require.NoError(e, lock.Do(e.Ctx, time.Minute, testenv.Nothing))
	})
}

func TestHandOverReachesASubscriptionOnAnotherClusterNode(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, false)
	e := testenv.EnvWith(t, c.Client)
	l := e.Locker()
	scripts := &scriptCounter{pipelineSizes: make(pipelineSizes, 1000)}
	client := c.Client(t)
	client.OnNewNode(func(node *redis.Client) { node.AddHook(scripts) })
	other := e.LockerOn(client)
	for i := range c.Primaries {
		// A hand-over that is heard needs no request. One can still coincide with a
		// heartbeat, but an unheard one always needs it.
		key := c.KeyOn(t, i, "k")
		e.Eventually("a hand-over without a request", func() bool {
			lease := e.Take(l.Mutex(key))
			waiter := e.Enqueue(e.Ctx, key, other.Mutex(key))
			sent := scripts.Load()
			e.Unlock(lease)
			next := e.Granted(waiter)
			defer e.Unlock(next)
			return scripts.Load() == sent
		})
	}
}

func TestFrozenClusterPrimaryDoesNotHoldUpTheOthers(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, false)
	for _, primary := range c.Primaries {
		require.NoError(t, primary.Client(t).ConfigSet(t.Context(), "cluster-node-timeout", "600000").Err())
	}
	e := testenv.EnvWith(t, c.Client)
	l := e.Locker(redislock.WithTTL(testenv.ShortTTL), redislock.WithRenewEvery(100*time.Millisecond))
	stuck, fine := e.Take(l.Mutex(c.KeyOn(t, 0, "k"))), e.Take(l.Mutex(c.KeyOn(t, 1, "k")))
	require.NoError(t, c.Primaries[0].Freeze())
	e.Lost(stuck)
	time.Sleep(testenv.ShortTTL)
	e.Unlock(fine)
	require.NoError(t, c.Primaries[0].Thaw())
}

// scriptCounter is a go-redis hook that counts lone commands.
type scriptCounter struct {
	pipelineSizes
	atomic.Int32
}

func (s *scriptCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" {
			s.Add(1)
		}
		return next(ctx, cmd)
	}
}
