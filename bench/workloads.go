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

	allocations  metric = "allocations per lock"
	allocated    metric = "bytes allocated per lock"
	clientCost   metric = "client's CPU per lock, µs"
	serverCost   metric = "Redis's CPU per lock, µs"
	handOverRate metric = "hand-overs/s"
	idleCommands metric = "idle commands/s"
	idleCPU      metric = "Redis's CPU at rest, % of a core"
	joinTime     metric = "time to queue, s"
	takeTime     metric = "time to take, s"
	closeTime    metric = "Close, s"

	patientRate    metric = "locks/s with a 5 s timeout"
	rateKept       metric = "share of that rate"
	listTime       metric = "List, s"
	scanTime       metric = "SCAN, s"
	listOverScan   metric = "List over SCAN"
	longestScript  metric = "longest script, ms"
	inspectScript  metric = "in Inspect"
	resumeScript   metric = "in Resume"
	waiterScript   metric = "with a waiter"
	lowLimitScript metric = "with a lower limit"
)

func (m metric) moreIsBetter() bool {
	return m == rate || m == txRate || m == handOverRate || m == patientRate || m == rateKept
}

// reaches reports whether value is as good as bound.
func (m metric) reaches(value, bound float64) bool {
	if m.moreIsBetter() {
		return value >= bound
	}
	return value <= bound
}

type figures map[metric]float64

type workload struct {
	name, about string
	deployment
	sizes   []int    // what run is given: callers, clients or locks
	long    bool     // it takes too long to repeat by default
	once    bool     // one round has many samples, and is enough
	columns []metric // the first is compared with the baseline
	admits  func(library) bool
	run     func(lib library, addrs []string, size int) (figures, error)
}

type deployment struct {
	nodes, frozen int
	cluster       bool
	delay         time.Duration // of each reply
}

func (w workload) rounds() int {
	switch {
	case w.long:
		return *long
	case w.once:
		return min(1, *rounds)
	default:
		return *rounds
	}
}

func uncontended(l library) bool { return l.suits == everywhere || l.suits == freeKeysOnly }
func manyCallers(l library) bool { return uncontended(l) || l.suits == concurrency }
func contended(l library) bool   { return l.suits == everywhere || l.suits == contention }
func onQuorum(l library) bool    { return l.quorum }
func renewing(l library) bool    { return l.renews }
func onlyOurs(l library) bool    { return l.name == ours }
func thisLibrary(l library) bool { return l.name == ours || l.name == baseline }

var (
	loopback = deployment{nodes: 1}
	network  = deployment{nodes: 1, delay: 2 * time.Millisecond}

	rateColumns       = []metric{rate, clientCost, serverCost, errored}
	idleColumns       = []metric{idleCPU, idleCommands, errored}
	contentionColumns = []metric{rate, meanHold, medianWait, tailWait, commands, overlaps, errored}
)

var workloads = []workload{
	{
		name: "net1", about: "2 ms round trip, 1 goroutine, free keys",
		deployment: network, run: freeKeys, sizes: []int{1}, admits: uncontended, columns: rateColumns,
	},
	{
		name: "net16", about: "2 ms round trip, 16 goroutines, distinct keys",
		deployment: network, run: freeKeys, sizes: []int{16}, admits: uncontended, columns: rateColumns,
	},
	{
		name: "net256", about: "2 ms round trip, 256 goroutines, distinct keys",
		deployment: network, run: freeKeys, sizes: []int{256}, admits: manyCallers, columns: rateColumns,
	},
	{
		name: "nethot", about: "2 ms round trip, 8 clients × 4 goroutines, one key, 1 ms hold",
		deployment: network, run: oneKey(4), sizes: []int{8}, admits: contended, columns: contentionColumns,
	},
	{
		name: "solo", about: "loopback, 1 goroutine, free keys",
		deployment: loopback, run: freeKeys, sizes: []int{1}, admits: uncontended, columns: []metric{rate, clientCost, serverCost, allocations, errored},
	},
	{
		name: "spread", about: "loopback, 256 goroutines, distinct keys",
		deployment: loopback, run: freeKeys, sizes: []int{256}, admits: manyCallers, columns: []metric{rate, clientCost, serverCost, allocations, allocated, errored},
	},
	{
		name: "handoff", about: "loopback, from Unlock until another client holds",
		deployment: loopback, run: handoff, sizes: []int{2}, admits: contended, columns: []metric{handOver, overlaps, errored},
	},
	{
		name: "hot", about: "loopback, 8 clients × 4 goroutines, one key, 1 ms hold",
		deployment: loopback, run: oneKey(4), sizes: []int{8}, admits: contended, columns: contentionColumns,
	},
	{
		name: "crowd", about: "loopback, 32 clients × 10 goroutines, one key, 1 ms hold",
		deployment: loopback, run: oneKey(10), sizes: []int{32}, admits: contended, columns: contentionColumns,
	},
	{
		name: "quorum", about: "Redlock on 5 nodes, 64 goroutines",
		deployment: deployment{nodes: 5}, run: freeKeys, sizes: []int{64}, admits: onQuorum, columns: rateColumns,
	},
	{
		name: "frozen", about: "Redlock on 5 nodes, one stopped, 1 goroutine",
		deployment: deployment{nodes: 5, frozen: 1}, run: freeKeys, sizes: []int{1}, admits: onQuorum, columns: []metric{rate, goroutines, errored},
	},
	{
		name: "cluster", about: "Cluster of 3 shards, 256 goroutines, distinct keys",
		deployment: deployment{nodes: 3, cluster: true}, run: freeKeys, sizes: []int{256}, admits: manyCallers, columns: []metric{rate, clientCost, errored},
	},
	{
		name: "restart", about: "Redis restarts without its data under 12 holders, at each library's default settings", once: true,
		run: overlapAfter(restartEmpty), sizes: []int{12}, admits: hasDefaults, columns: overlapColumns,
	},
	{
		name: "deleted", about: "the keys of 12 holders are deleted, at each library's default settings", once: true,
		run: overlapAfter(deleteKeys), sizes: []int{12}, admits: hasDefaults, columns: overlapColumns,
	},
	{
		name: "narrow", about: "4,000 callers on 4 Lockers share 1 MB/s, with a 300 ms read timeout", long: true,
		deployment: loopback, run: narrowLink, sizes: []int{4000}, admits: thisLibrary, columns: []metric{rate, patientRate, rateKept, lost},
	},
	{
		name: "watchkeys", about: "1,000 held keys are watched", long: true,
		deployment: loopback, run: watchKeys, sizes: []int{1000}, admits: thisLibrary, columns: idleColumns,
	},
	{
		name: "watchreaders", about: "one key with 20,000 readers is watched", long: true,
		deployment: loopback, run: watchReaders, sizes: []int{20_000}, admits: thisLibrary, columns: idleColumns,
	},
	{
		name: "list", about: "List finds 100 locks among 1,000,000 keys", long: true,
		deployment: loopback, run: listAmongKeys, sizes: []int{1_000_000}, admits: thisLibrary, columns: []metric{listOverScan, listTime, scanTime, errored},
	},
	{
		name: "huge", about: "a full weighted semaphore with 50,000 or 100,000 holders", long: true,
		deployment: loopback, run: hugeLock, sizes: []int{50_000, 100_000}, admits: thisLibrary,
		columns: []metric{longestScript, inspectScript, resumeScript, waiterScript, lowLimitScript, errored},
	},
	{
		name: "nested", about: "20,000 goroutines each hold a key and wait for one other", long: true,
		deployment: loopback, run: nestedWaiters, sizes: []int{20_000}, admits: thisLibrary, columns: idleColumns,
	},
	{
		name: "sizewaits", about: "one goroutine waits for each of 1,000 keys", long: true,
		deployment: loopback, run: waitedKeys, sizes: []int{1000}, admits: thisLibrary, columns: idleColumns,
	},
	{
		name: "sizeleases", about: "100,000 leases with a 30 s TTL on one server", long: true,
		deployment: loopback, run: renewedLeases, sizes: []int{100_000}, admits: thisLibrary, columns: []metric{idleCPU, lost},
	},
	{
		name: "sizeshard", about: "100,000 leases with a 30 s TTL on one shard of a Cluster", long: true,
		deployment: deployment{nodes: 1, cluster: true}, run: renewedLeases, sizes: []int{100_000}, admits: thisLibrary, columns: []metric{idleCPU, lost},
	},
	{
		name: "hold", about: "50,000 locks kept past a 6 s TTL", long: true,
		deployment: loopback, run: holdMany, sizes: []int{50_000}, admits: renewing, columns: []metric{heapBytes, lost, goroutines, errored},
	},
	{
		name: "waiters", about: "1,000 to 100,000 goroutines wait for one key", long: true,
		deployment: loopback, run: manyWaiters, sizes: []int{1000, 10_000, 100_000}, admits: thisLibrary,
		columns: []metric{handOverRate, idleCommands, idleCPU, joinTime, errored},
	},
	{
		name: "million", about: "1,000,000 leases with a 30 s TTL, through a 5 s freeze of Redis", long: true,
		deployment: loopback, run: manyLeases, sizes: []int{1_000_000}, admits: thisLibrary,
		columns: []metric{heapBytes, lost, idleCPU, takeTime, closeTime, errored},
	},
}

const ttl = 30 * time.Second

// callers runs n goroutines, each with a context that ends some time after the
// trial should, so that a caller which a library never wakes counts as an error.
func callers(n int, overtime time.Duration, f func(ctx context.Context, i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), *warmUp+*length+overtime)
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

func newWindow(d time.Duration) window {
	from := time.Now().Add(*warmUp)
	return window{from, from.Add(d)}
}

func (w window) seconds() float64     { return w.to.Sub(w.from).Seconds() }
func (w window) open() bool           { return time.Now().Before(w.to) }
func (w window) has(t time.Time) bool { return t.After(w.from) && t.Before(w.to) }

func freeKeys(lib library, addrs []string, n int) (figures, error) {
	lock, err := lib.connect(addrs, ttl)
	if err != nil {
		return nil, err
	}
	var done, failed atomic.Int64
	w, peak := newWindow(*length), watchGoroutines()
	used := watchUsage(w, newAdmin(addrs[0]))
	overtime := time.Second
	if len(addrs) > 1 {
		overtime = 5 * time.Second // a library may wait for a frozen node
	}
	callers(n, overtime, func(ctx context.Context, caller int) {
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
	before, after, err := used()
	locks := float64(max(1, done.Load()))
	return figures{
		rate: float64(done.Load()) / w.seconds(), errored: float64(failed.Load()), goroutines: peak(),
		allocations: float64(after.heap.Mallocs-before.heap.Mallocs) / locks, allocated: float64(after.heap.TotalAlloc-before.heap.TotalAlloc) / locks,
		clientCost: 1e6 * (after.clientCPU - before.clientCPU) / locks, serverCost: 1e6 * (after.serverCPU - before.serverCPU) / locks,
	}, err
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

func handoff(lib library, addrs []string, clients int) (figures, error) {
	locks, err := connectMany(lib, addrs, clients)
	if err != nil {
		return nil, err
	}
	var turns atomic.Int64
	w := newWindow(*length)
	ctx := whenStalled(w, &turns)
	type grant struct {
		unlock func() error
		at     time.Time
		err    error
	}
	unlock, err := locks[0](ctx, "hot")
	if err != nil {
		return nil, err
	}
	var delays []time.Duration
	var early float64
	for err == nil && (w.open() || len(delays) < 10) {
		next, granted := locks[int(turns.Add(1))%clients], make(chan grant, 1)
		go func() {
			unlock, err := next(ctx, "hot")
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
		if released.After(w.from) || err != nil {
			delays = append(delays, g.at.Sub(released))
		}
	}
	f := figures{handOver: quantile(delays, 0.5).Seconds() * 1e6, overlaps: early}
	if ctx.Err() != nil { // a waiter was never woken
		f[errored], err = 1, nil
	}
	return f, err
}

// spin waits without a timer, which would wake in step with a waiter's 1 ms retry.
func spin(d time.Duration) {
	for began := time.Now(); time.Since(began) < d; {
		runtime.Gosched()
	}
}

func oneKey(each int) func(library, []string, int) (figures, error) {
	return func(lib library, addrs []string, clients int) (figures, error) {
		counter = &commandCounter{}
		locks, err := connectMany(lib, addrs, clients)
		if err != nil {
			return nil, err
		}
		var done, failed, inside, overlapped, holds, held atomic.Int64
		waits := make([][]time.Duration, clients*each)
		w := newWindow(2 * *length) // or a starved caller's wait would be cut short by the end of the load
		var sent float64
		var counting sync.WaitGroup
		counting.Go(func() { sent = counter.during(w) })
		stalled := whenStalled(w, &holds)
		callers(clients*each, *length+time.Minute, func(ctx context.Context, i int) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			context.AfterFunc(stalled, cancel)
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
			rate: float64(done.Load()) / w.seconds(), commands: sent / float64(max(1, done.Load())),
			medianWait: quantile(all, 0.5).Seconds() * 1e3, tailWait: quantile(all, 0.99).Seconds() * 1e3,
			meanHold: float64(held.Load()) / float64(holds.Load()) / 1e6, overlaps: float64(overlapped.Load()), errored: float64(failed.Load()),
		}, nil
	}
}

// whenStalled returns a context that ends once w is over and a second has passed
// without progress. Whoever still waits by then has been forgotten.
func whenStalled(w window, progress *atomic.Int64) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		time.Sleep(time.Until(w.to))
		for seen := int64(-1); seen != progress.Load(); time.Sleep(time.Second) {
			seen = progress.Load()
		}
	}()
	return ctx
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

func holdMany(lib library, addrs []string, locks int) (figures, error) {
	const takers, ttl = 50, 6 * time.Second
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
