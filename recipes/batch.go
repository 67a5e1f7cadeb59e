package recipes

import (
	"context"
	"time"

	"github.com/redislock/redislock"
)

const interactive = 5 // a priority; the batch has the default of 0

// EditCatalog is for work that a person is waiting for.
func EditCatalog(ctx context.Context, locker *redislock.Locker, edit func(context.Context) error) error {
	return locker.Mutex("catalog", redislock.WithPriority(interactive)).Do(ctx, 5*time.Second, edit)
}

// ReindexCatalog calls step until that reports that it is done. Between two steps it lets
// in any edits that are waiting.
func ReindexCatalog(ctx context.Context, locker *redislock.Locker, step func(context.Context) (done bool, err error)) error {
	for done := false; !done; {
		err := locker.Do(ctx, "catalog", func(ctx context.Context) (err error) {
			wanted := redislock.LeaseFrom(ctx).Wanted(interactive)
			for {
				if done, err = step(ctx); done || err != nil {
					return err
				}
				select {
				case <-wanted:
					return nil // unlocks, and queues again behind the edits
				case <-ctx.Done():
					return context.Cause(ctx)
				default:
				}
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}
