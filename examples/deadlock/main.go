// Deadlock shows two transfers that lock the same accounts in opposite orders. The library names
// the cycle, and ends one of the two waits. That transfer lets go and tries again.
//
// Taking both keys with one Multi would prevent the deadlock.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/examples/internal/demo"
)

func main() {
	report := func(_ context.Context, e redislock.Event) {
		if e.Type == redislock.EventDeadlock {
			fmt.Println("found:", e.Err)
		}
	}
	locker := demo.Must(redislock.New(redis.NewClient(demo.Redis()),
		redislock.WithPrefix("redislock-example:"), redislock.WithHook(report), redislock.WithDeadlockTimeout(time.Second)))
	balances := map[string]int{"alice": 100, "bob": 100}

	// This arranges the bad luck: each transfer has its first account before either goes on.
	var haveFirst sync.WaitGroup
	haveFirst.Add(2)

	transfer := func(from, to string, amount int) {
		meetTheOther := sync.OnceFunc(func() { haveFirst.Done(); haveFirst.Wait() })
		for {
			err := locker.Do(context.Background(), from, func(ctx context.Context) error {
				meetTheOther()
				return locker.Do(ctx, to, func(context.Context) error { // ctx tells the wait what it holds
					balances[from] -= amount
					balances[to] += amount
					fmt.Printf("%s paid %s %d\n", from, to, amount)
					return nil
				})
			})
			if !errors.Is(err, redislock.ErrDeadlock) {
				demo.Check(err)
				return
			}
			fmt.Printf("the transfer from %s gave way, and tries again\n", from)
		}
	}

	var transfers sync.WaitGroup
	transfers.Go(func() { transfer("alice", "bob", 10) })
	transfers.Go(func() { transfer("bob", "alice", 5) })
	transfers.Wait()
	fmt.Printf("alice has %d, bob has %d\n", balances["alice"], balances["bob"])
	demo.Check(locker.Close())
}
