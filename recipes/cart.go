package recipes

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// A Cart has the quantity of each product.
type Cart map[string]int

// UpdateCart applies change to a user's cart, which is in the same Redis as the lock. No
// update overwrites another, even if this process is paused past its lease.
func UpdateCart(ctx context.Context, locker *redislock.Locker, rdb redis.Cmdable, user string, change func(Cart) error) error {
	key := "{cart:" + user + "}" // the braces keep the cart and its lock in one Cluster slot
	return locker.Mutex(key+":lock").Do(ctx, 5*time.Second, func(ctx context.Context) error {
		cart := Cart{}
		stored, err := rdb.Get(ctx, key).Bytes()
		if err == nil {
			err = json.Unmarshal(stored, &cart)
		}
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		if err := change(cart); err != nil {
			return err
		}
		changed, err := json.Marshal(cart)
		if err != nil {
			return err
		}
		return redislock.LeaseFrom(ctx).Tx(ctx, func(tx redis.Pipeliner) error {
			tx.Set(ctx, key, changed, 30*24*time.Hour)
			return nil
		})
	})
}
