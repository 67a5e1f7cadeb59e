package main

import (
	"context"
	"errors"
	"log"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"

	"github.com/redislock/redislock"
)

// These workloads are for this library alone. They return without tidying up, since
// an overloaded Locker may take long over that and the process is about to end.

// manyWaiters queues n goroutines behind a holder and measures them idle. Then the
// key goes round, and each holder joins the queue again, which keeps its length.
func manyWaiters(_ library, addrs []string, n int) (figures, error) {
	ctx, admin := context.Background(), newAdmin(addrs[0])
	counter = &commandCounter{}
	l, err := newLocker(clients(addrs, defaultPool))
	if err != nil {
		return nil, err
	}
	// The first holder has a Locker of its own, so that the trial starts even if the waiters' one is swamped.
	other, err := redislock.New(admin, redislock.WithTTL(time.Hour))
	if err != nil {
		return nil, err
	}
	first, err := other.Mutex("hot").TryLock(ctx)
	if err != nil {
		return nil, err
	}
	var done, failed atomic.Int64
	began := time.Now()
	for range n {
		go func() {
			for {
				lease, err := l.Mutex("hot").Lock(ctx, redislock.Forever)
				if err == nil {
					err = lease.Unlock(ctx)
				}
				if err == nil {
					done.Add(1)
				} else if failed.Add(1) == 1 {
					log.Print("the first error of a waiter: ", err)
				}
			}
		}()
	}
	queued := awaitQueue(other, "hot", n)
	joined := time.Since(began)
	f, err := atRest(admin, 3*time.Second)
	f[joinTime] = joined.Seconds()

	if first.Unlock(ctx) != nil {
		failed.Add(1)
	}
	time.Sleep(*warmUp)
	began, before := time.Now(), done.Load()
	time.Sleep(3 * *length) // it has one round, not three
	f[handOverRate] = float64(done.Load()-before) / time.Since(began).Seconds()
	f[errored] = float64(failed.Load()) + float64(max(0, n-queued))
	return f, err
}

// manyLeases takes n leases, freezes the server while they are being renewed, holds
// them until any that was not renewed since must have run out, and closes the Locker.
func manyLeases(_ library, addrs []string, n int) (figures, error) {
	const takers, takeLimit, freeze = 256, time.Minute, 5 * time.Second
	ctx, admin := context.Background(), newAdmin(addrs[0])
	l, err := newLocker(clients(addrs, defaultPool), redislock.WithTTL(ttl))
	if err != nil {
		return nil, err
	}
	leases := make([]*redislock.Lease, n)
	before, began := heapInUse(), time.Now()
	callers(takers, 0, func(_ context.Context, taker int) {
		for i := taker; i < n && time.Since(began) < takeLimit; i += takers {
			leases[i], _ = l.Mutex("order:" + strconv.Itoa(i)).TryLock(ctx)
		}
	})
	f := figures{takeTime: time.Since(began).Seconds()}
	time.Sleep(time.Until(began.Add(ttl / 3)))
	if err := freezeFor(admin, freeze); err != nil {
		return nil, err
	}
	// By the last third of the TTL the backlog is gone, and every lease is renewed once.
	time.Sleep(ttl - ttl/3)
	cpuBefore, errBefore := serverCPU(admin)
	began = time.Now()
	time.Sleep(ttl / 3)
	cpuAfter, errAfter := serverCPU(admin)
	f[idleCPU] = 100 * (cpuAfter - cpuBefore) / time.Since(began).Seconds()
	f[heapBytes] = (heapInUse() - before) / float64(n)

	stored, errStored := admin.DBSize(ctx).Result()
	for _, lease := range leases {
		if lease == nil {
			f[errored]++
		} else if lease.Err() != nil {
			f[lost]++
		}
	}
	f[lost] = max(f[lost], float64(n)-f[errored]-float64(stored))

	began = time.Now()
	if l.Close() != nil {
		f[errored]++
	}
	f[closeTime] = time.Since(began).Seconds()
	return f, errors.Join(errBefore, errAfter, errStored)
}

// freezeFor stops the trial's server, which is a child of the parent process, for d.
func freezeFor(admin *redis.Client, d time.Duration) error {
	info := admin.InfoMap(context.Background(), "server")
	pid, err := strconv.Atoi(info.Item("Server", "process_id"))
	if err != nil {
		return errors.Join(info.Err(), err)
	}
	if err := unix.Kill(pid, unix.SIGSTOP); err != nil {
		return err
	}
	time.Sleep(d)
	return unix.Kill(pid, unix.SIGCONT)
}
