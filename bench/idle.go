package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// These workloads measure what a Locker costs Redis while nothing happens.

// atRest measures the counted clients' commands and the server's CPU for d.
func atRest(admin *redis.Client, d time.Duration) (figures, error) {
	time.Sleep(*warmUp)
	cpuBefore, errBefore := serverCPU(admin)
	began := time.Now()
	sent := counter.during(window{began, began.Add(d)})
	cpuAfter, errAfter := serverCPU(admin)
	return figures{
		idleCommands: sent / d.Seconds(), idleCPU: 100 * (cpuAfter - cpuBefore) / time.Since(began).Seconds(),
	}, errors.Join(errBefore, errAfter)
}

// takeAll takes n locks.
func takeAll(n int, lock func(i int) *redislock.Lock) ([]*redislock.Lease, error) {
	const takers = 64
	leases, errs := make([]*redislock.Lease, n), make([]error, takers)
	callers(takers, 0, func(_ context.Context, taker int) {
		for i := taker; i < n && errs[taker] == nil; i += takers {
			leases[i], errs[taker] = lock(i).Lock(context.Background(), time.Minute)
		}
	})
	return leases, errors.Join(errs...)
}

// holdQuietly takes n locks that need no renewal during a trial.
func holdQuietly(admin *redis.Client, n int, lock func(l *redislock.Locker, i int) *redislock.Lock) ([]*redislock.Lease, error) {
	l, err := redislock.New(admin, redislock.WithTTL(time.Hour))
	if err != nil {
		return nil, err
	}
	return takeAll(n, func(i int) *redislock.Lock { return lock(l, i) })
}

func numbered(i int) string { return fmt.Sprint("order:", i) }

func numberedMutex(l *redislock.Locker, i int) *redislock.Lock { return l.Mutex(numbered(i)) }

func watchKeys(_ library, addrs []string, keys int) (figures, error) {
	if _, err := holdQuietly(newAdmin(addrs[0]), keys, numberedMutex); err != nil {
		return nil, err
	}
	return watch(addrs, keys)
}

func watchReaders(_ library, addrs []string, readers int) (figures, error) {
	reader := func(l *redislock.Locker, _ int) *redislock.Lock { return l.Shared(numbered(0)) }
	if _, err := holdQuietly(newAdmin(addrs[0]), readers, reader); err != nil {
		return nil, err
	}
	return watch(addrs, 1)
}

// watch measures a Locker that watches that many numbered keys, once it has seen each.
func watch(addrs []string, keys int) (figures, error) {
	counter = &commandCounter{}
	l, err := newLocker(clients(addrs, defaultPool))
	if err != nil {
		return nil, err
	}
	var failed atomic.Int64
	seen := make(chan struct{}, keys)
	for i := range keys {
		go func() {
			first := true
			for _, err := range l.Watch(context.Background(), numbered(i)) {
				if err != nil {
					failed.Add(1)
				}
				if first {
					first = false
					seen <- struct{}{}
				}
			}
		}()
	}
	for range keys {
		<-seen
	}
	f, err := atRest(newAdmin(addrs[0]), 3*time.Second)
	f[errored] = float64(failed.Load())
	return f, err
}

// nestedWaiters has n goroutines each hold a key of their own, and wait for one busy key with
// its context. Their leases are too long to need renewal, so only the waiting is measured.
func nestedWaiters(_ library, addrs []string, n int) (figures, error) {
	admin := newAdmin(addrs[0])
	if _, err := holdQuietly(admin, 1, func(l *redislock.Locker, _ int) *redislock.Lock { return l.Mutex("hot") }); err != nil {
		return nil, err
	}
	counter = &commandCounter{}
	l, err := newLocker(clients(addrs, defaultPool), redislock.WithTTL(time.Hour))
	if err != nil {
		return nil, err
	}
	var ended atomic.Int64
	for i := range n {
		go func() {
			_ = l.Do(context.Background(), numbered(i), func(ctx context.Context) error {
				_, err := l.Mutex("hot").Lock(ctx, redislock.Forever)
				return err
			})
			ended.Add(1)
		}()
	}
	queued := awaitQueue(l, "hot", n)
	time.Sleep(2 * time.Second) // deadlock detection leaves short waits alone
	f, err := atRest(admin, 5*time.Second)
	f[errored] = float64(ended.Load()) + float64(max(0, n-queued))
	return f, err
}

// waitedKeys has one goroutine wait for each of n busy keys.
func waitedKeys(_ library, addrs []string, n int) (figures, error) {
	admin := newAdmin(addrs[0])
	if _, err := holdQuietly(admin, n, numberedMutex); err != nil {
		return nil, err
	}
	counter = &commandCounter{}
	l, err := newLocker(clients(addrs, defaultPool))
	if err != nil {
		return nil, err
	}
	var ended atomic.Int64
	for i := range n {
		go func() {
			_, _ = numberedMutex(l, i).Lock(context.Background(), redislock.Forever)
			ended.Add(1)
		}()
	}
	time.Sleep(2 * time.Second)
	f, err := atRest(admin, 4*time.Second)
	f[errored] = float64(ended.Load())
	return f, err
}

// renewedLeases holds n leases, and measures a third of the TTL, in which each is renewed once.
func renewedLeases(_ library, addrs []string, n int) (figures, error) {
	counter = &commandCounter{}
	l, err := newLocker(clients(addrs, defaultPool), redislock.WithTTL(ttl))
	if err != nil {
		return nil, err
	}
	leases, err := takeAll(n, func(i int) *redislock.Lock { return numberedMutex(l, i) })
	if err != nil {
		return nil, err
	}
	time.Sleep(ttl / 6)
	f, err := atRest(newAdmin(addrs[0]), ttl/3)
	f[lost] = countLost(leases)
	return f, err
}

// awaitQueue returns how many wait for key, once that is n or after 30 s.
func awaitQueue(l *redislock.Locker, key string, n int) (queued int) {
	for began := time.Now(); queued < n && time.Since(began) < 30*time.Second; {
		time.Sleep(50 * time.Millisecond)
		if status, err := l.Inspect(context.Background(), key); err == nil {
			queued = status.Waiting
		}
	}
	return queued
}
