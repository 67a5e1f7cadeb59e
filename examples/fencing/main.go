// Fencing shows a store that refuses the late write of a holder that was paused.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/examples/internal/demo"
)

var errStale = errors.New("a later holder has the account")

// An account stands in for a row in a database. Each method is one statement.
type account struct {
	mu      sync.Mutex
	fence   int64
	balance int
}

// read stamps the fence, which shuts earlier holders out from now on. Stamping only
// at the write is too late: a paused holder could wake and write between its
// successor's read and write, and the successor would then overwrite that.
//
//	UPDATE accounts SET fence = $1 WHERE id = $2 AND fence <= $1 RETURNING balance
func (a *account) read(fence int64) (balance int, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if fence < a.fence {
		return 0, errStale
	}
	a.fence = fence
	return a.balance, nil
}

// write succeeds only if no later holder has read the account.
//
//	UPDATE accounts SET balance = $3 WHERE id = $2 AND fence = $1
func (a *account) write(fence int64, balance int) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if fence != a.fence {
		return errStale
	}
	a.balance = balance
	return nil
}

func main() {
	const key = "redislock-example:account"
	ctx, savings := context.Background(), &account{balance: 1000}
	locker := demo.Must(redislock.New(redis.NewClient(demo.Redis())))

	// A paused process renews nothing. WithoutWatchdog stands in for that.
	a := demo.Must(locker.Mutex(key, redislock.WithTTL(time.Second), redislock.WithoutWatchdog()).Lock(ctx, time.Minute))
	fenceA := demo.Must(a.Fence(ctx))
	seenByA := demo.Must(savings.read(fenceA))
	fmt.Println("A holds the lock with fence", fenceA, "reads", seenByA, "and is paused")

	b := demo.Must(locker.Mutex(key).Lock(ctx, time.Minute))
	fenceB := demo.Must(b.Fence(ctx))
	seenByB := demo.Must(savings.read(fenceB))
	fmt.Println("B holds the lock with fence", fenceB, "and reads", seenByB)

	err := savings.write(fenceA, seenByA-100)
	if err == nil {
		log.Fatal("the stale write got through")
	}
	fmt.Println("A wakes to withdraw 100, and is refused:", err)
	fmt.Println("A unlocks:", a.Unlock(ctx))

	demo.Check(savings.write(fenceB, seenByB-200))
	demo.Check(b.Unlock(ctx))
	fmt.Println("B withdraws 200, which leaves", savings.balance)
	demo.Check(locker.Close())
}
