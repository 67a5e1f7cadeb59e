// Reentrant shows a function that locks being called by another that holds the lock.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/examples/internal/demo"
)

func main() {
	locker := demo.Must(redislock.New(redis.NewClient(demo.Redis())))
	cart := locker.Reentrant("redislock-example:cart")

	addItem := func(ctx context.Context, item string) error {
		return cart.Do(ctx, time.Second, func(context.Context) error {
			fmt.Println("added", item)
			return nil
		})
	}

	demo.Check(cart.Do(context.Background(), time.Second, func(ctx context.Context) error {
		_, err := cart.TryLock(redislock.Detach(ctx))
		fmt.Println("without the lease's context:", err)
		return addItem(ctx, "a gift card") // ctx holds the cart, so this nests
	}))
	demo.Check(locker.Close())
}
