package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// Cached returns the value at key. Of all the callers that miss it, one loads it.
func Cached(ctx context.Context, locker *redislock.Locker, cache redis.Cmdable, key string, load func(context.Context) (string, error)) (string, error) {
	value, err := cache.Get(ctx, key).Result()
	if !errors.Is(err, redis.Nil) {
		return value, err
	}
	ran, err := locker.Once(ctx, "fill:"+key, 5*time.Second, func(ctx context.Context) (err error) {
		if value, err = load(ctx); err != nil {
			return err
		}
		return cache.Set(ctx, key, value, time.Hour).Err()
	})
	if ran || err != nil {
		return value, err
	}
	if value, err = cache.Get(ctx, key).Result(); errors.Is(err, redis.Nil) {
		return load(ctx) // it was filled a moment ago, and deleted since
	}
	return value, err
}
