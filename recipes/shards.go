package recipes

import (
	"context"
	"log/slog"
	"time"

	"github.com/redislock/redislock"
)

// ConsumeShards calls consume for this instance's share of the shards, until ctx ends.
// consume should go on until its context ends. If it fails, it is called again.
func ConsumeShards(ctx context.Context, locker *redislock.Locker, shards []string, consume func(ctx context.Context, shard string) error) error {
	return locker.Spread(ctx, "consumers", shards, func(ctx context.Context, shard string) error {
		for ctx.Err() == nil { // returning sooner would stop this instance's other shards too
			if err := consume(ctx, shard); err != nil && ctx.Err() == nil {
				slog.ErrorContext(ctx, "shard failed", "shard", shard, "err", err)
			}
			select {
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
		return nil
	}, redislock.WithTTL(10*time.Second))
}
