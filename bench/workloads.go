package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A metric is the heading of a column.
type metric string

const (
	rate       metric = "locks/s"
	medianWait metric = "median wait, ms"
	tailWait   metric = "p99 wait, ms"
	meanHold   metric = "hold, ms"
	handOver   metric = "median, µs"
	commands   metric = "commands per lock"
	overlaps   metric = "overlaps"
	errored    metric = "errors"
	lost       metric = "lost"
	heapBytes  metric = "heap bytes per lock"
	goroutines metric = "goroutines"
)

type figures map[metric]float64

type workload struct {
	name, about   string
	nodes, frozen int
	columns       []metric
	admits        func(library) bool
	run           func(lib library, addrs []string) (figures, error)
}

func uncontended(l library) bool { return !l.quorumOnly && !l.waitsOnly }
func contended(l library) bool   { return !l.quorumOnly }
func onQuorum(l library) bool    { return l.quorum }

var contentionColumns = []metric{rate, meanHold, medianWait, tailWait, commands, overlaps, errored}

var workloads = []workload{
	{"solo", "1 goroutine, free keys", 1, 0, []metric{rate, errored}, uncontended, freeKeys(1)},
	{"spread", "256 goroutines, distinct keys", 1, 0, []metric{rate, errored}, uncontended, freeKeys(256)},
	{"handoff", "from Unlock until another client holds", 1, 0, []metric{handOver, overlaps}, contended, handoff},
	{"hot", "8 clients × 4 goroutines, one key, 1 ms hold", 1, 0, contentionColumns, contended, oneKey(8, 4)},
	{"crowd", "32 clients × 10 goroutines, one key, 1 ms hold", 1, 0, contentionColumns, contended, oneKey(32, 10)},
	{"hold", "50,000 locks kept past a 6 s TTL", 1, 0, []metric{lost, heapBytes, goroutines, errored}, func(l library) bool { return l.renews }, holdMany},
	{"quorum", "5 nodes, 64 goroutines", 5, 0, []metric{rate, errored}, onQuorum, freeKeys(64)},
	{"frozen", "5 nodes, one stopped, 1 goroutine", 5, 1, []metric{rate, goroutines, errored}, onQuorum, freeKeys(1)},
}

const (
	ttl    = 30 * time.Second
	warmUp = 300 * time.Millisecond
)

// callers runs n goroutines, each with a context that ends some time after the
// trial should, so that a caller which a library never wakes counts as an error.
func callers(n int, overtime time.Duration, f func(ctx context.Context, i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), warmUp+*length+overtime)
			defer cancel()
			f(ctx, i)
		})
	}
	wg.Wait()
}

// watchGoroutines returns a function that reports the most there have been.
func watchGoroutines() func() float64 {
	var peak atomic.Int64
	go func() {
		for ; ; time.Sleep(20 * time.Millisecond) {
			peak.Store(max(peak.Load(), int64(runtime.NumGoroutine())))
		}
	}()
	return func() float64 { return float64(peak.Load()) }
}

// A window is the part of a trial that counts.
type window struct{ from, to time.Time }

func newWindow() window {
	from := time.Now().Add(warmUp)
	return window{from, from.Add(*length)}
}

func (w window) open() bool           { return time.Now().Before(w.to) }
func (w window) has(t time.Time) bool { return t.After(w.from) && t.Before(w.to) }

func freeKeys(n int) func(library, []string) (figures, error) {
	return func(lib library, addrs []string) (figures, error) {
		lock, err := lib.connect(addrs, ttl)
		if err != nil {
			return nil, err
		}
		var done, failed atomic.Int64
		w, peak := newWindow(), watchGoroutines()
		callers(n, 5*time.Second, func(ctx context.Context, caller int) {
			prefix := "order:" + strconv.Itoa(caller) + ":"
			for i := 0; w.open(); i++ {
				unlock, err := lock(ctx, prefix+strconv.Itoa(i))
				if err != nil || unlock() != nil {
					failed.Add(1)
				} else if w.has(time.Now()) {
					done.Add(1)
				}
			}
		})
		return figures{rate: float64(done.Load()) / length.Seconds(), errored: float64(failed.Load()), goroutines: peak()}, nil
	}
}

func connectMany(lib library, addrs []string, n int) (locks []locker, err error) {
	for range n {
		lock, err := lib.connect(addrs, ttl)
		if err != nil {
			return nil, err
		}
		locks = append(locks, lock)
	}
	return locks, nil
}

func handoff(lib library, addrs []string) (figures, error) {
	locks, err := connectMany(lib, addrs, 2)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), *length+time.Minute)
	defer cancel()
	type grant struct {
		unlock func() error
		at     time.Time
		err    error
	}
	unlock, err := locks[0](ctx, "hot")
	var delays []time.Duration
	var early float64
	for turn, w := 1, newWindow(); err == nil && (w.open() || len(delays) < 10); turn++ {
		granted := make(chan grant, 1)
		go func() {
			unlock, err := locks[turn%2](ctx, "hot")
			granted <- grant{unlock, time.Now(), err}
		}()
		spin(3*time.Millisecond + rand.N(2*time.Millisecond))
		released := time.Now()
		err = unlock()
		g := <-granted
		unlock, err = g.unlock, errors.Join(err, g.err)
		if g.at.Before(released) {
			early++
		}
		if released.After(w.from) {
			delays = append(delays, g.at.Sub(released))
		}
	}
	if err != nil {
		return nil, err
	}
	return figures{handOver: quantile(delays, 0.5).Seconds() * 1e6, overlaps: early}, nil
}

// spin waits without a timer, which would wake in step with a waiter's 1 ms retry.
func spin(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
		runtime.Gosched()
	}
}

func oneKey(clients, each int) func(library, []string) (figures, error) {
	return func(lib library, addrs []string) (figures, error) {
		counter = &plainCommands{}
		locks, err := connectMany(lib, addrs, clients)
		if err != nil {
			return nil, err
		}
		var done, failed, inside, overlapped, holds, held atomic.Int64
		waits := make([][]time.Duration, clients*each)
		w := newWindow()
		var sent float64
		var counting sync.WaitGroup
		counting.Go(func() { sent, err = commandsDuring(w, addrs) })
		callers(clients*each, time.Minute, func(ctx context.Context, i int) {
			for w.open() {
				asked := time.Now()
				unlock, err := locks[i%clients](ctx, "hot")
				if err != nil {
					failed.Add(1)
					continue
				}
				// A wait that outlasts the window counts too, or starving would pay.
				if now := time.Now(); now.After(w.from) {
					waits[i] = append(waits[i], now.Sub(asked))
					if w.has(now) {
						done.Add(1)
					}
				}
				if inside.Add(1) > 1 {
					overlapped.Add(1)
				}
				held.Add(int64(work(time.Millisecond)))
				holds.Add(1)
				inside.Add(-1)
				if unlock() != nil {
					failed.Add(1)
				}
			}
		})
		counting.Wait()
		all := slices.Concat(waits...)
		return figures{
			rate: float64(done.Load()) / length.Seconds(), commands: sent / float64(max(1, done.Load())),
			medianWait: quantile(all, 0.5).Seconds() * 1e3, tailWait: quantile(all, 0.99).Seconds() * 1e3,
			meanHold: float64(held.Load()) / float64(holds.Load()) / 1e6, overlaps: float64(overlapped.Load()), errored: float64(failed.Load()),
		}, err
	}
}

// work holds a lock for d, and returns how long that really took. time.Sleep would
// not do: network traffic in this process makes it run up to a millisecond over, so
// libraries would hold for different times.
func work(d time.Duration) time.Duration {
	began := time.Now()
	for left := d - time.Since(began); left > 0; left = d - time.Since(began) {
		timeout := unix.NsecToTimeval(left.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal may cut it short
	}
	return time.Since(began)
}

func holdMany(lib library, addrs []string) (figures, error) {
	const locks, takers, ttl = 50_000, 50, 6 * time.Second
	lock, err := lib.connect(addrs, ttl)
	if err != nil {
		return nil, err
	}
	// Some libraries end a lock with the context it was taken under, so the taking is
	// bounded from outside. A lock that is not had by then counts as an error.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	taking, stop := context.WithTimeout(ctx, 30*time.Second)
	defer stop()
	unlocks := make(chan func() error, locks)
	before := heapInUse()
	go func() {
		defer stop()
		callers(takers, 0, func(_ context.Context, taker int) {
			for i := taker; i < locks && taking.Err() == nil; i += takers {
				if unlock, err := lock(ctx, "order:"+strconv.Itoa(i)); err == nil {
					unlocks <- unlock
				}
			}
		})
	}()
	<-taking.Done()
	peak := watchGoroutines()
	time.Sleep(ttl + ttl/3)
	taken := len(unlocks)
	f := figures{errored: float64(locks - taken), goroutines: peak(), heapBytes: (heapInUse() - before) / float64(max(1, taken))}
	var failed atomic.Int64
	callers(takers, 0, func(_ context.Context, taker int) {
		for i := taker; i < taken; i += takers {
			if unlock := <-unlocks; unlock() != nil {
				failed.Add(1)
			}
		}
	})
	f[lost] = float64(failed.Load())
	return f, nil
}

func heapInUse() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func quantile[T time.Duration | float64](values []T, q float64) T {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}
