// Orders has several workers sell a limited stock, first without a lock and then
// with one. It uses REDIS_URL if that is set, and otherwise an embedded server.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/examples/internal/demo"
)

const (
	workers = 5
	stock   = 40
	ttl     = time.Second
	slowJob = 2500 * time.Millisecond
)

func main() {
	server := demo.Redis()
	fmt.Printf("%d workers sell a stock of %d.\n", workers, stock)

	sold := sellOut(server, false)
	fmt.Printf("Without the lock: sold %d, oversold by %d.\n", sold, sold-stock)

	sold = sellOut(server, true)
	fmt.Printf("With the lock:    sold %d, oversold by %d.\n", sold, sold-stock)
	if sold != stock {
		log.Fatal("the lock failed")
	}
}

// sellOut runs the workers until they see no stock, and returns how much they sold.
func sellOut(server *redis.Options, locked bool) int64 {
	ctx, key := context.Background(), "redislock-example:"+uuid.NewString()
	store := redis.NewClient(server)
	demo.Check(store.Set(ctx, key, stock, time.Minute).Err())
	defer store.Del(ctx, key)

	var sold atomic.Int64
	var wg sync.WaitGroup
	for range workers {
		// Each worker stands for a process, with its own client and Locker.
		rdb := redis.NewClient(server)
		locker := demo.Must(redislock.New(rdb, redislock.WithTTL(ttl)))
		left := stock
		sellOne := func(ctx context.Context) (err error) {
			if left, err = rdb.Get(ctx, key).Int(); err != nil || left == 0 {
				return err
			}
			time.Sleep(2 * time.Millisecond) // take the payment
			if locked && left == stock/2 {
				time.Sleep(slowJob)
				fmt.Printf("  One sale took %v under a TTL of %v. Its lease is still held: %t.\n", slowJob, ttl, ctx.Err() == nil)
			}
			sold.Add(1)
			return rdb.Set(ctx, key, left-1, time.Minute).Err()
		}
		wg.Go(func() {
			for left > 0 {
				if locked {
					demo.Check(locker.Do(ctx, key+":lock", sellOne))
				} else {
					demo.Check(sellOne(ctx))
				}
			}
			demo.Check(locker.Close())
		})
	}
	wg.Wait()
	return sold.Load()
}
