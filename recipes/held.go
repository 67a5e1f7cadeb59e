package recipes

import (
	"context"
	"time"

	"github.com/redislock/redislock"
)

// WithLock runs fn under the mutex at key, which it takes only if its caller has not. fn gets
// the lease on key, which need not be the innermost one that LeaseFrom would find. If the caller
// holds key as another kind of lock, such as a read lock, the error is ErrDeadlock.
func WithLock(ctx context.Context, locker *redislock.Locker, key string, fn func(context.Context, *redislock.Lease) error) error {
	if lease := locker.Held(ctx, key); lease != nil {
		status, err := locker.Inspect(ctx, key) // Held finds a lease of any kind
		if err != nil {
			return err
		}
		if status.Kind == redislock.KindMutex {
			return fn(ctx, lease)
		}
	}
	return locker.Mutex(key).Do(ctx, 10*time.Second, func(ctx context.Context) error {
		return fn(ctx, redislock.LeaseFrom(ctx))
	})
}
