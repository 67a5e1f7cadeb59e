package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// exampleClient stands in for redis.NewClient.
func exampleClient() (*redis.Client, func()) {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() {
		_ = rdb.Close()
		server.Close()
	}
}

// exampleLocker stands in for redislock.New.
func exampleLocker(opts ...redislock.Option) (context.Context, *redislock.Locker, func()) {
	rdb, stop := exampleClient()
	locker, err := redislock.New(rdb, opts...)
	if err != nil {
		log.Fatal(err)
	}
	return context.Background(), locker, func() {
		_ = locker.Close()
		stop()
	}
}

func Example() {
	rdb, stop := exampleClient()
	defer stop()

	locker, err := redislock.New(rdb) // one server, Sentinel or Cluster
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	err = locker.Do(context.Background(), "order:123", func(ctx context.Context) error {
		fmt.Println("shipping")
		return ctx.Err() // ctx ends if the lock is lost
	})
	fmt.Println(err)
	// Output:
	// shipping
	// <nil>
}

func ExampleLock_Lock() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	lease, err := locker.Mutex("order:123").Lock(ctx, 5*time.Second)
	if err != nil {
		log.Fatal(err)
	}
	_, err = locker.Mutex("order:123").TryLock(ctx)
	fmt.Println(errors.Is(err, redislock.ErrLocked), err)
	fmt.Println(lease.Unlock(ctx))
	// Output:
	// true redislock: held by another: "order:123"
	// <nil>
}

func ExampleLocker_Reentrant() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	cart := locker.Reentrant("cart:4")
	err := cart.Do(ctx, time.Second, func(ctx context.Context) error {
		return cart.Do(ctx, 0, func(context.Context) error {
			fmt.Println("nested")
			return nil
		})
	})
	fmt.Println(err)
	// Output:
	// nested
	// <nil>
}

func ExampleLocker_Shared() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	read, write := locker.Shared("doc:2"), locker.Mutex("doc:2")
	for _, l := range []*redislock.Lock{read, read, write} {
		_, err := l.TryLock(ctx)
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
	// redislock: held by another: "doc:2"
}

func ExampleLocker_Semaphore() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	exports := locker.Semaphore("exports", 2)
	for range 3 {
		_, err := exports.TryLock(ctx)
		fmt.Println("admitted:", err == nil)
	}
	// Output:
	// admitted: true
	// admitted: true
	// admitted: false
}

func ExampleLocker_Multi() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	transfer := locker.Multi([]string{"account:9", "account:2"})
	err := transfer.Do(ctx, time.Second, func(context.Context) error {
		_, err := locker.Mutex("account:9").TryLock(context.Background())
		fmt.Println(err)
		return nil
	})
	fmt.Println(err)
	// Output:
	// redislock: held by another: "account:9"
	// <nil>
}

func ExampleLock_Lead() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	ctx, shutDown := context.WithCancel(ctx)
	err := locker.Mutex("scheduler").Lead(ctx, func(ctx context.Context) error {
		fmt.Println("leading")
		shutDown()
		<-ctx.Done() // a loss would end ctx too, and Lead would campaign again
		return nil
	})
	fmt.Println(err)
	// Output:
	// leading
	// context canceled
}

func ExampleWithMinHold() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	nightly := locker.Mutex("cron:report", redislock.WithMinHold(time.Hour))
	for _, host := range []string{"a", "b"} {
		err := nightly.Do(ctx, 0, func(context.Context) error {
			fmt.Println(host, "runs the job")
			return nil
		})
		if errors.Is(err, redislock.ErrLocked) {
			fmt.Println(host, "skips it")
		}
	}
	// Output:
	// a runs the job
	// b skips it
}

func ExampleWithHook() {
	ctx, locker, stop := exampleLocker(redislock.WithHook(func(_ context.Context, e redislock.Event) {
		fmt.Println(e.Type, e.Key)
	}))
	defer stop()

	_ = locker.Do(ctx, "order:123", func(context.Context) error { return nil })
	// Output:
	// acquired order:123
	// released order:123
}

func ExampleLease_Fence() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	var highest int64 // the storage keeps this beside the data
	for range 2 {
		_ = locker.Do(ctx, "ledger", func(ctx context.Context) error {
			fence, err := redislock.LeaseFrom(ctx).Fence(ctx)
			fmt.Println("newer than every earlier write:", fence > highest)
			highest = fence
			return err
		})
	}
	// Output:
	// newer than every earlier write: true
	// newer than every earlier write: true
}

func ExampleLocker_Inspect() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	lease, _ := locker.Mutex("report:8", redislock.WithMetadata("run 41")).TryLock(ctx)
	status, _ := locker.Inspect(ctx, "report:8")
	fmt.Println(status.Kind, status.Holders[0].Metadata, status.Waiting)

	_ = locker.ForceUnlock(ctx, "report:8")
	status, _ = locker.Inspect(ctx, "report:8")
	fmt.Println(status.Free(), errors.Is(lease.Err(), redislock.ErrLost))
	// Output:
	// mutex run 41 0
	// true true
}

func ExampleLocker_Resume() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	first, _ := locker.Mutex("export:3").TryLock(ctx)
	token := first.Token() // send it along with the job
	first.Abandon()

	lease, err := locker.Resume(ctx, "export:3", token) // in the process that finishes the job
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(lease.Unlock(ctx))
	// Output: <nil>
}

func ExampleNewRedlock() {
	var clients []redis.UniversalClient
	for range 3 {
		rdb, stop := exampleClient() // three independent servers
		defer stop()
		clients = append(clients, rdb)
	}
	locker, err := redislock.NewRedlock(clients)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = locker.Close() }()

	fmt.Println(locker.Do(context.Background(), "order:123", func(context.Context) error { return nil }))
	// Output: <nil>
}

func ExampleLocker_Once() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	for _, result := range []error{errors.New("disk full"), nil, nil} { // three hosts
		ran, err := locker.Once(ctx, "report:2026-03-01", 24*time.Hour, func(context.Context) error { return result })
		fmt.Println(ran, err)
	}
	// Output:
	// true disk full
	// true <nil>
	// false <nil>
}

func ExampleWithWeight() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	_ = locker.Semaphore("gpu", 8, redislock.WithWeight(6)).Do(ctx, 0, func(context.Context) error {
		for _, weight := range []int{4, 2} {
			fmt.Println(weight, locker.Semaphore("gpu", 8, redislock.WithWeight(weight)).Do(ctx, 0, func(context.Context) error { return nil }))
		}
		return nil
	})
	// Output:
	// 4 redislock: held by another: "gpu"
	// 2 <nil>
}

func ExampleLocker_List() {
	ctx, locker, stop := exampleLocker(redislock.WithPrefix("shop:"), redislock.WithMetadata("checkout"))
	defer stop()

	_ = locker.Do(ctx, "order:7", func(ctx context.Context) error {
		for status, err := range locker.List(ctx, "order:") {
			if err != nil {
				return err
			}
			fmt.Println(status.Key, status.Kind, status.Holders[0].Metadata)
		}
		return nil
	})
	// Output: order:7 mutex checkout
}

func ExampleLocker_Watch() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	leader, _ := locker.Mutex("leader", redislock.WithMetadata("10.0.0.7:8080")).TryLock(ctx)

	for status, err := range locker.Watch(ctx, "leader") {
		if err != nil {
			continue // an outage; the watch goes on
		}
		if status.Free() {
			fmt.Println("no leader")
			break
		}
		fmt.Println("the leader is", status.Holders[0].Metadata)
		_ = leader.Unlock(ctx)
	}
	// Output:
	// the leader is 10.0.0.7:8080
	// no leader
}

func ExampleLocker_Shutdown() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	leading := make(chan struct{})
	go func() {
		_ = locker.Mutex("leader").Lead(ctx, func(ctx context.Context) error {
			close(leading)
			<-ctx.Done()
			fmt.Println("stopping, still under the lock")
			return nil
		})
	}()
	<-leading

	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	fmt.Println(locker.Shutdown(ctx)) // the next leader can start now
	// Output:
	// stopping, still under the lock
	// <nil>
}

func ExampleEvent_LogValue() {
	e := redislock.Event{Type: redislock.EventLost, Kind: redislock.KindMutex, Key: "order:7", Held: time.Minute, Err: redislock.ErrLost}
	fmt.Println(slog.Any("lock", e).Value.Resolve())
	// Output: [type=lost kind=mutex key=order:7 held=1m0s err=redislock: lease lost]
}
