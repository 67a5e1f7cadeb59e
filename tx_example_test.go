package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

func ExampleLease_Tx() {
	rdb, stop := exampleClient()
	defer stop()
	locker, err := redislock.New(rdb)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	deposit := func(ctx context.Context) error {
		var balance *redis.IntCmd
		err := redislock.LeaseFrom(ctx).Tx(ctx, func(tx redis.Pipeliner) error {
			balance = tx.IncrBy(ctx, "{alice}:balance", 10)
			tx.RPush(ctx, "{alice}:history", "deposit of 10")
			return nil
		})
		if err == nil {
			fmt.Println("balance:", balance.Val())
		}
		return err
	}

	ctx := context.Background()
	fmt.Println(locker.Do(ctx, "{alice}:lock", deposit))

	err = locker.Do(ctx, "{alice}:lock", func(ctx context.Context) error {
		rdb.Del(ctx, "{alice}:lock") // as if it had expired during a long pause
		return deposit(ctx)
	})
	fmt.Println(errors.Is(err, redislock.ErrLost), rdb.Get(ctx, "{alice}:balance").Val())
	// Output:
	// balance: 10
	// <nil>
	// true 10
}
