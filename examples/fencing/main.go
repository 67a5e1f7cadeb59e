// Fencing shows a store that refuses the late write of a holder that was paused.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/examples/internal/demo"
)

// A store checks the fence and writes in one step. In SQL that is
//
//	UPDATE ledger SET value = $1, fence = $2 WHERE id = $3 AND fence <= $2
type store struct {
	mu    sync.Mutex
	fence int64
	value string
}

func (s *store) write(fence int64, value string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fence < s.fence {
		return false
	}
	s.fence, s.value = fence, value
	return true
}

func main() {
	const key = "redislock-example:ledger"
	ctx, ledger := context.Background(), &store{}
	lock := demo.Must(redislock.New(redis.NewClient(demo.Redis())))

	// A paused process renews nothing. WithoutWatchdog stands in for that.
	a := demo.Must(lock.Mutex(key, redislock.WithTTL(time.Second), redislock.WithoutWatchdog()).Lock(ctx, time.Minute))
	fenceA := demo.Must(a.Fence(ctx))
	fmt.Println("A holds the lock with fence", fenceA, "and is paused")

	b := demo.Must(lock.Mutex(key).Lock(ctx, time.Minute))
	fenceB := demo.Must(b.Fence(ctx))
	fmt.Println("B holds the lock with fence", fenceB, "and writes; accepted:", ledger.write(fenceB, "B"))
	demo.Check(b.Unlock(ctx))

	fmt.Println("A wakes and writes; accepted:", ledger.write(fenceA, "A"))
	fmt.Println("A unlocks:", a.Unlock(ctx))
	if ledger.value != "B" {
		log.Fatal("the stale write got through")
	}
	demo.Check(lock.Close())
}
