package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/redislock/redislock"
)

func ExampleWithDeadlockTimeout() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	alice, err := locker.Mutex("alice").TryLock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	bob, err := locker.Mutex("bob").TryLock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	transfer := func(context.Context) error { return nil }

	// Each holder waits for the other's key. A wait knows from its context what it holds.
	other := make(chan error)
	go func() { other <- errors.Join(locker.Do(bob.Context(), "alice", transfer), bob.Unlock(ctx)) }()

	// Both waits get EventDeadlock. Only one that has a timeout may be ended.
	reports := make(chan redislock.Event, 1)
	report := func(_ context.Context, e redislock.Event) {
		if e.Type == redislock.EventDeadlock {
			reports <- e // e.Err names the keys, hosts and PIDs of the cycle
		}
	}
	err = locker.Do(alice.Context(), "bob", transfer, redislock.WithDeadlockTimeout(time.Second), redislock.WithHook(report))
	fmt.Println("deadlocked while waiting for", (<-reports).Key)
	fmt.Println("gave up:", errors.Is(err, redislock.ErrDeadlock))
	fmt.Println(alice.Unlock(ctx), <-other)
	// Output:
	// deadlocked while waiting for bob
	// gave up: true
	// <nil> <nil>
}

func ExampleWithPriority() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	holder, err := locker.Mutex("index").TryLock(ctx)
	if err != nil {
		log.Fatal(err)
	}

	var waiters sync.WaitGroup
	queue := func(name string, priority int) {
		waiters.Go(func() {
			err := locker.Do(ctx, "index", func(context.Context) error {
				fmt.Println(name)
				return nil
			}, redislock.WithPriority(priority))
			if err != nil {
				log.Fatal(err)
			}
		})
		<-holder.Wanted(priority) // it is in the queue now
	}
	queue("the batch, which came first", 0)
	queue("the user's request", 5)

	if err := holder.Unlock(ctx); err != nil {
		log.Fatal(err)
	}
	waiters.Wait()
	// Output:
	// the user's request
	// the batch, which came first
}

func ExampleLease_Wanted() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	batch, err := locker.Mutex("index").TryLock(ctx)
	if err != nil {
		log.Fatal(err)
	}

	request := make(chan error)
	go func() {
		request <- locker.Do(ctx, "index", func(context.Context) error {
			fmt.Println("the request is served")
			return nil
		}, redislock.WithPriority(5))
	}()

	select {
	case <-batch.Wanted(1): // another batch, with priority 0, would have to wait
		fmt.Println("the batch gives way")
	case <-batch.Context().Done():
	case <-time.After(time.Minute): // its work
	}
	fmt.Println(batch.Unlock(ctx), <-request)
	// Output:
	// the batch gives way
	// the request is served
	// <nil> <nil>
}

func ExampleLocker_Revoke() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	stuck, err := locker.Mutex("backup", redislock.WithRenewEvery(100*time.Millisecond)).TryLock(ctx)
	if err != nil {
		log.Fatal(err)
	}

	status, err := locker.Inspect(ctx, "backup")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(locker.Revoke(ctx, "backup", status.Holders[0].ID))

	<-stuck.Context().Done() // at its next renewal
	_, err = locker.Mutex("backup").TryLock(ctx)
	fmt.Println("while the holder stops:", err)

	fmt.Println("lost:", errors.Is(stuck.Unlock(ctx), redislock.ErrLost))
	_, err = locker.Mutex("backup").Lock(ctx, 5*time.Second)
	fmt.Println("once it has unlocked:", err)
	// Output:
	// <nil>
	// while the holder stops: redislock: held by another: "backup"
	// lost: true
	// once it has unlocked: <nil>
}

func ExampleLease_Downgrade() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	lease, err := locker.Mutex("catalog").TryLock(ctx)
	if err != nil {
		log.Fatal(err)
	}

	// The writing is done, and the holder goes on to read what it wrote.
	fmt.Println(lease.Downgrade(ctx))

	_, err = locker.Shared("catalog").TryLock(ctx)
	fmt.Println("a reader:", err)
	_, err = locker.Mutex("catalog").TryLock(ctx)
	fmt.Println("a writer:", err)
	// Output:
	// <nil>
	// a reader: <nil>
	// a writer: redislock: held by another: "catalog"
}

func ExampleLease_Lost() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	// The lease outlives the request that took it, and so its context is of no use.
	request, endRequest := context.WithCancel(ctx)
	lease, err := locker.Mutex("session").TryLock(request)
	if err != nil {
		log.Fatal(err)
	}
	endRequest()
	fmt.Println("context:", lease.Context().Err(), "- lease:", lease.Err())

	if err := locker.ForceUnlock(ctx, "session"); err != nil {
		log.Fatal(err)
	}
	<-lease.Lost()
	fmt.Println("lost:", errors.Is(lease.Err(), redislock.ErrLost))
	// Output:
	// context: context canceled - lease: <nil>
	// lost: true
}

func ExampleLock_Once() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	charge := func(context.Context) ([]byte, error) {
		fmt.Println("charging the card")
		return []byte("receipt 1042"), nil
	}
	for range 2 { // the client sends its request again
		receipt, ran, err := locker.Mutex("payment:7f3a").Once(ctx, 5*time.Second, 24*time.Hour, charge)
		fmt.Println(string(receipt), ran, err)
	}
	// Output:
	// charging the card
	// receipt 1042 true <nil>
	// receipt 1042 false <nil>
}
