package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/redislock/redislock"
)

// WithWorkerID calls work with a 10-bit ID that no other instance has, as a Snowflake generator
// needs. If the ID is lost, work's context ends, and work is called again with a new one.
func WithWorkerID(ctx context.Context, locker *redislock.Locker, work func(ctx context.Context, id int) error) error {
	return locker.Semaphore("worker-ids", 1024).Lead(ctx, func(ctx context.Context) error {
		for {
			id, err := redislock.LeaseFrom(ctx).Slot(ctx)
			if err != nil && !errors.Is(err, redislock.ErrUnavailable) {
				return err
			}
			select {
			case <-time.After(time.Second): // the ID's last owner may have had a clock that was ahead
			case <-ctx.Done():
				return ctx.Err()
			}
			if err == nil {
				return work(ctx, id)
			}
		}
	})
}
