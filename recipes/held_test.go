package recipes_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testredis"
	"github.com/redislock/redislock/recipes"
)

func TestWithLockTakesAKeyOnlyIfItsCallerHasNot(t *testing.T) {
	t.Parallel()
	rdb := testredis.Start(t).Client(t)
	lock := newLocker(t, rdb)
	err := lock.Multi([]string{"a", "b"}).Do(t.Context(), 0, func(ctx context.Context) error {
		outer := redislock.LeaseFrom(ctx)
		require.NoError(t, recipes.WithLock(ctx, lock, "c", func(ctx context.Context, inner *redislock.Lease) error {
			require.Equal(t, inner.Token(), rdb.Get(ctx, "c").Val())
			return recipes.WithLock(ctx, lock, "b", func(_ context.Context, lease *redislock.Lease) error {
				require.Same(t, outer, lease)
				return nil
			})
		}))
		require.ElementsMatch(t, []string{"a", "b"}, rdb.Keys(ctx, "*").Val())

		require.NoError(t, lock.ForceUnlock(t.Context(), "b"))
		err := recipes.WithLock(context.WithoutCancel(ctx), lock, "b", func(context.Context, *redislock.Lease) error {
			t.Error("it ran under a lease that was lost")
			return nil
		})
		require.ErrorIs(t, err, redislock.ErrLost)
		return nil
	})
	require.ErrorIs(t, err, redislock.ErrLost)
}

func TestWithLockDoesNotTakeASharedHoldForAnExclusiveOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locker := fleet(t, 1)[0].lock
		for _, lock := range []*redislock.Lock{locker.Shared("k"), locker.Semaphore("k", 2), locker.Mutex("k")} {
			err := lock.Do(t.Context(), 0, func(ctx context.Context) error {
				_ = redislock.LeaseFrom(ctx).Downgrade(ctx) // which only the mutex can
				return recipes.WithLock(ctx, locker, "k", func(context.Context, *redislock.Lease) error { return nil })
			})
			require.ErrorIs(t, err, redislock.ErrDeadlock)
		}
	})
}
