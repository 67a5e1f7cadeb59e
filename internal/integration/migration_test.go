package integration_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// In each of these the slot is set to MIGRATING while the lock is held, and no key has moved.
// A script that deletes a key there cannot use it again.
func TestLocksOnASlotThatHasJustBegunToMigrate(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, false)
	run := func(name string, test func(e *testenv.Env, key string, migrate func())) {
		t.Run(name, func(t *testing.T) {
			key := c.KeyOn(t, 0, name)
			test(testenv.EnvWith(t, c.Client), key, func() { c.Migrate(t, key, 0, 1) })
		})
	}

	run("once", func(e *testenv.Env, key string, migrate func()) {
		ran, err := e.Locker().Once(e.Ctx, key, time.Hour, func(context.Context) error { migrate(); return nil })
		require.NoError(e, err)
		require.True(e, ran)
		ran, err = e.Locker().Once(e.Ctx, key, time.Hour, testenv.Nothing)
		require.NoError(e, err)
		require.False(e, ran)
	})
	kinds := map[string]testenv.Maker{"mutex": (*redislock.Locker).Mutex, "reentrant": (*redislock.Locker).Reentrant}
	for name, holder := range kinds {
		run("kept-"+name, func(e *testenv.Env, key string, migrate func()) {
			lease := e.Take(holder(e.Locker(), key, redislock.WithMinHold(time.Hour)))
			migrate()
			e.Unlock(lease)
			e.Refused(e.Locker().Mutex(key))
		})
		for next, waiter := range kinds {
			run(name+"-to-"+next, func(e *testenv.Env, key string, migrate func()) {
				lease := e.Take(holder(e.Locker(), key))
				waiting := e.Enqueue(e.Ctx, key, waiter(e.Locker(), key))
				migrate()
				e.Unlock(lease)
				e.Unlock(e.Granted(waiting))
			})
		}
	}
}

func TestLocksWorkWhileTheirSlotMigrates(t *testing.T) {
	t.Parallel()
	for _, target := range []string{"old primary", "new primary"} {
		t.Run(target, func(t *testing.T) {
			t.Parallel()
			c := testredis.StartCluster(t, false)
			to := 1
			if target == "new primary" {
				to = c.AddPrimary(t)
			}
			e := testenv.EnvWith(t, c.Client)
			tag := "{" + c.KeyOn(t, 0, "tag") + "}"
			l := e.Locker(redislock.WithTTL(testenv.ShortTTL))
			held, early, late := e.Take(l.Reentrant(tag+"held")), e.Take(l.Mutex(tag+"early")), e.Take(l.Mutex(tag+"late"))
			waiter := e.Enqueue(e.Ctx, late.Key(), e.Locker().Mutex(late.Key()))

			move, finish := c.Migrate(t, tag, 0, to)
			for _, lease := range []*redislock.Lease{early, late} { // before the keys have moved, and after
				time.Sleep(testenv.ShortTTL * 5 / 4)
				e.Refused(e.Locker().Mutex(held.Key()))
				require.False(t, e.Status(l, held.Key()).Free())
				require.NoError(t, l.Mutex(tag+"new").Do(e.Ctx, 0, testenv.Nothing))
				e.Unlock(lease)
				move()
			}
			require.Zero(t, e.Copies(early.Key()))
			next := e.Granted(waiter)
			finish()
			e.Fence(next)
			require.NoError(t, held.Extend(e.Ctx, time.Minute))
			e.Unlock(held, next)
		})
	}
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
