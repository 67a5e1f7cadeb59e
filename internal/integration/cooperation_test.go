package integration_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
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

func TestDowngradeThatTheACLRefusesLeavesTheMutexHeld(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "user shop on >secret ~shop:* &redislock:* +@all -rename")
	e := testenv.EnvWith(t, func(t testing.TB) *redis.Client {
		return testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "shop", Password: "secret"})
	})
	lease := e.Take(e.Locker().Mutex("shop:k"))
	e.Within(0, func() { e.Only(lease.Downgrade(e.Ctx), redislock.ErrUnavailable) })
	require.NoError(e, lease.Extend(e.Ctx, time.Minute))
	e.Refused(e.Locker().Shared("shop:k"))
	e.Unlock(lease)
	require.Positive(e, s.Client(t).PTTL(e.Ctx, "shop:k{shop:k}redislock:draft").Val(), "what the refused script left must expire")
}

// knowOfEachOther uses Wanted, a priority, Revoke, Lost, a Once's result and deadlock detection.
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
}

func giveReceipt(context.Context) ([]byte, error) { return []byte("receipt"), nil }

func revokeAndHearOfIt(e *testenv.Env, operator *redislock.Locker, lease *redislock.Lease) {
	require.NoError(e, operator.Revoke(e.Ctx, lease.Key(), e.Status(operator, lease.Key()).Holders[0].ID))
	e.Only(lease.Extend(e.Ctx, time.Minute), redislock.ErrLost)
	testenv.Receive(e, lease.Lost())
}

func TestRevokeDowngradeAndResultsOnAMigratingSlot(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, false)
	// migrate leaves the slot in mid-migration, with its keys on the source or on the target.
	run := func(name string, test func(e *testenv.Env, key string, migrate func() (finish func()))) {
		for where, moved := range map[string]bool{"source": false, "target": true} {
			t.Run(name+"-on-"+where, func(t *testing.T) {
				key := c.KeyOn(t, 0, name+where)
				test(testenv.EnvWith(t, c.Client), key, func() func() {
					move, finish := c.Migrate(t, key, 0, 1)
					if moved {
						move()
					}
					return finish
				})
			})
		}
	}

	run("downgrade", func(e *testenv.Env, key string, migrate func() func()) {
		lease, other := e.Take(e.Locker().Mutex(key)), e.Locker()
		finish, downgraded := migrate(), make(chan error, 1)
		go func() { downgraded <- lease.Downgrade(e.Ctx) }()
		for range 20 {
			e.Refused(other.Mutex(key))
			time.Sleep(10 * time.Millisecond)
		}
		finish()
		require.NoError(e, testenv.Receive(e, downgraded))
		e.Refused(other.Mutex(key))
		e.Unlock(e.Take(other.Shared(key)), lease)
		e.Unlock(e.Take(other.Mutex(key)))
	})
	for name, kind := range map[string]testenv.Maker{"mutex": (*redislock.Locker).Mutex, "shared": (*redislock.Locker).Shared} {
		run("revoke-"+name, func(e *testenv.Env, key string, migrate func() func()) {
			lease, other := e.Take(kind(e.Locker(), key)), e.Locker()
			defer migrate()()
			revokeAndHearOfIt(e, other, lease)
			e.Refused(other.Mutex(key))
			e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
			e.Unlock(e.Granted(testenv.Start(e.Ctx, other.Mutex(key), 5*time.Second)))
		})
	}
	run("record", func(e *testenv.Env, key string, migrate func() func()) {
		var finish func()
		result, ran, err := e.Locker().Mutex(key).Once(e.Ctx, 0, time.Hour, func(ctx context.Context) ([]byte, error) {
			finish = migrate()
			return giveReceipt(ctx)
		})
		e.Only(err, redislock.ErrNoResult)
		require.Equal(e, []any{"receipt", true}, []any{string(result), ran})
		finish()
		_, ran, err = e.Locker().Mutex(key).Once(e.Ctx, 0, time.Hour, giveReceipt)
		e.Only(err, redislock.ErrNoResult)
		require.False(e, ran)
	})
	run("read", func(e *testenv.Env, key string, migrate func() func()) {
		_, _, err := e.Locker().Mutex(key).Once(e.Ctx, 0, time.Hour, giveReceipt)
		require.NoError(e, err)
		defer migrate()()
		result, _, err := e.Locker().Mutex(key).Once(e.Ctx, 0, time.Hour, func(context.Context) ([]byte, error) {
			return nil, errors.New("the job ran again")
		})
		require.NoError(e, err)
		require.Equal(e, "receipt", string(result))
	})
}
