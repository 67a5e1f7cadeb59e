package main

import (
	"context"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

const (
	txRate        metric = "transactions/s"
	txAllocations metric = "allocations per transaction"
	connections   metric = "connections opened"
	unserved      metric = "application's commands that failed"

	// bareWatch does not look at the lock, so it is the least that a transaction under WATCH costs.
	bareWatch = "go-redis Watch"
	// checkedWatch reads the token before it writes, as a program without Tx would have to.
	checkedWatch = "go-redis Watch and GET"
)

func init() {
	for _, name := range []string{bareWatch, checkedWatch} {
		libraries = append(libraries, library{name: name, family: name, suits: transactions})
	}
	admits := func(l library) bool { return thisLibrary(l) || l.suits == transactions }
	atRest := []metric{txRate, txAllocations, errored}
	workloads = append(workloads, workload{
		name: "txsolo", about: "loopback, 1 goroutine writes under its lock",
		deployment: loopback, run: writeUnderLocks(time.Minute), sizes: []int{1}, admits: admits, columns: atRest,
	}, workload{
		name: "txnet", about: "2 ms round trip, 8 goroutines write, each under its lock",
		deployment: network, run: writeUnderLocks(time.Minute), sizes: []int{8}, admits: admits, columns: atRest,
	}, workload{
		name: "txoverload", about: "10 ms round trip, 150 goroutines write with 200 ms deadlines through a pool of 10",
		deployment: deployment{nodes: 1, delay: 10 * time.Millisecond}, run: writeUnderLocks(200 * time.Millisecond), sizes: []int{150},
		admits: admits, columns: []metric{txRate, connections, unserved},
	})
	targets = append(targets,
		target{"txsolo", txRate, bareWatch, 0.9}, target{"txsolo", txAllocations, bareWatch, 1.5}, target{"txsolo", errored, "", 0},
		target{"txnet", txRate, bareWatch, 0.9}, target{"txnet", errored, "", 0},
		target{"txoverload", txRate, bareWatch, 0.5}, target{"txoverload", connections, bareWatch, 1}, target{"txoverload", unserved, "", 0},
	)
}

// increment adds one to counter in a transaction that watches lease's key.
func increment(ctx context.Context, lib library, client *redis.Client, lease *redislock.Lease, counter string) error {
	queue := func(p redis.Pipeliner) error { return p.Incr(ctx, counter).Err() }
	if thisLibrary(lib) {
		return lease.Tx(ctx, queue)
	}
	return client.Watch(ctx, func(tx *redis.Tx) error {
		if lib.name == checkedWatch && tx.Get(ctx, lease.Key()).Val() != lease.Token() {
			return redislock.ErrLost
		}
		_, err := tx.TxPipelined(ctx, queue)
		return err
	}, lease.Key())
}

// writeUnderLocks has each caller hold a lock and write again and again, each time with a new
// deadline. The application shares the client, and sends a command of its own now and then.
func writeUnderLocks(deadline time.Duration) func(library, []string, int) (figures, error) {
	return func(lib library, addrs []string, n int) (figures, error) {
		var dials, done, failed, starved atomic.Int64
		client := redis.NewClient(&redis.Options{Addr: addrs[0], PoolSize: 10, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, network, addr)
		}})
		l, err := redislock.New(client, redislock.WithTTL(time.Hour))
		if err != nil {
			return nil, err
		}
		leases := make([]*redislock.Lease, n)
		for i := range leases {
			if leases[i], err = l.Mutex("lock:" + strconv.Itoa(i)).TryLock(context.Background()); err != nil {
				return nil, err
			}
		}
		dials.Store(0)
		inTime := func(f func(context.Context) error) bool {
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			return f(ctx) == nil
		}

		w := newWindow(*length)
		used := watchUsage(w, newAdmin(addrs[0]))
		var background sync.WaitGroup
		background.Go(func() {
			for time.Sleep(time.Until(w.from)); w.open(); time.Sleep(50 * time.Millisecond) {
				if !inTime(func(ctx context.Context) error { return client.Ping(ctx).Err() }) {
					starved.Add(1)
				}
			}
		})
		callers(n, 0, func(_ context.Context, i int) {
			for counter := "counter:" + strconv.Itoa(i); w.open(); {
				if !inTime(func(ctx context.Context) error { return increment(ctx, lib, client, leases[i], counter) }) {
					failed.Add(1)
				} else if w.has(time.Now()) {
					done.Add(1)
				}
			}
		})
		background.Wait()
		before, after, err := used()
		return figures{
			txRate: float64(done.Load()) / w.seconds(), errored: float64(failed.Load()), connections: float64(dials.Load()), unserved: float64(starved.Load()),
			txAllocations: float64(after.heap.Mallocs-before.heap.Mallocs) / float64(max(1, done.Load())),
		}, err
	}
}
