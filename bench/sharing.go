//go:build !baseline

package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock"
)

const (
	evenAfterStart metric = "even after the start, s"
	evenAfterJoin  metric = "after a join, s"
	evenAfterLeave metric = "after a leave, s"
	evenAfterCrash metric = "after a crash, s beyond the TTL"
	joinMoves      metric = "keys moved by the join, over the fewest"
	idleMoves      metric = "keys moved at rest"

	slotScript   metric = "median script, ms"
	slotCommands metric = "commands per Slot"
)

func init() {
	workloads = append(workloads, workload{
		name: "shards", about: "`Spread` of 1,000 keys over 10 instances, of which one more joins, one leaves and one crashes",
		deployment: loopback, sizes: []int{1000}, once: true, admits: onlyOurs, run: spreadShards,
		columns: []metric{evenAfterStart, evenAfterJoin, evenAfterLeave, evenAfterCrash, joinMoves, idleMoves, overlaps},
	}, workload{
		name: "slot", about: "`Slot` among 1,024 holders, all of which have one",
		deployment: loopback, sizes: []int{1024}, once: true, admits: onlyOurs, run: slotAmongHolders,
		columns: []metric{slotScript, slotCommands, errored},
	})
	targets = append(targets, []target{
		{"shards", evenAfterStart, "", 2}, {"shards", evenAfterJoin, "", 2}, {"shards", evenAfterLeave, "", 2}, {"shards", evenAfterCrash, "", 2},
		{"shards", joinMoves, "", 2}, {"shards", idleMoves, "", 0}, {"shards", overlaps, "", 0},
		{"slot", slotScript, "", 3}, {"slot", slotCommands, "", 1}, {"slot", errored, "", 0},
	}...)
}

// A shardLog records which instance works on each key.
type shardLog struct {
	mu               sync.Mutex
	owners           map[string]int
	starts, overlaps int
}

func (s *shardLog) work(ctx context.Context, instance int, key string) {
	s.mu.Lock()
	if _, taken := s.owners[key]; taken {
		s.overlaps++
	}
	s.owners[key] = instance
	s.starts++
	s.mu.Unlock()
	<-ctx.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.owners, key)
}

// untilEven returns the seconds until the instances from first to last share all the keys
// evenly, or a minute if they do not.
func (s *shardLog) untilEven(keys, first, last int) float64 {
	began := time.Now()
	for ; time.Since(began) < time.Minute; time.Sleep(5 * time.Millisecond) {
		loads := map[int]int{}
		s.mu.Lock()
		for _, instance := range s.owners {
			loads[instance]++
		}
		served := len(s.owners)
		s.mu.Unlock()
		working, counts := slices.Sorted(maps.Keys(loads)), slices.Collect(maps.Values(loads))
		if served == keys && len(working) == last-first+1 && working[0] == first && slices.Max(counts)-slices.Min(counts) <= 1 {
			break
		}
	}
	return time.Since(began).Seconds()
}

// takeStarts returns how many keys have been started on since the last call.
func (s *shardLog) takeStarts() (starts float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	starts, s.starts = float64(s.starts), 0
	return starts
}

func spreadShards(_ library, addrs []string, n int) (figures, error) {
	const instances, ttl = 10, 5 * time.Second
	var keys []string
	for i := range n {
		keys = append(keys, numbered(i))
	}
	log := &shardLog{owners: map[string]int{}}
	var joins, leaves, crashes []func()
	for i := range instances + 1 {
		nodes := clients(addrs, defaultPool)
		l, err := newLocker(nodes, redislock.WithTTL(ttl))
		if err != nil {
			return nil, err
		}
		ctx, leave := context.WithCancel(context.Background())
		defer leave()
		joins = append(joins, func() {
			_ = l.Spread(ctx, "group", keys, func(ctx context.Context, key string) error {
				log.work(ctx, i, key)
				return nil
			})
		})
		leaves, crashes = append(leaves, leave), append(crashes, func() { _ = nodes[0].Close(); leave() })
	}

	for _, join := range joins[:instances] {
		go join()
	}
	f := figures{evenAfterStart: log.untilEven(n, 0, instances-1)}
	log.takeStarts()
	time.Sleep(ttl)
	f[idleMoves] = log.takeStarts()
	go joins[instances]()
	f[evenAfterJoin] = log.untilEven(n, 0, instances)
	f[joinMoves] = log.takeStarts() / float64(n/(instances+1))
	leaves[0]()
	f[evenAfterLeave] = log.untilEven(n, 1, instances)
	crashes[1]()
	f[evenAfterCrash] = max(0, log.untilEven(n, 2, instances)-ttl.Seconds())
	log.mu.Lock()
	defer log.mu.Unlock()
	f[overlaps] = float64(log.overlaps)
	return f, nil
}

// slotAmongHolders has the last permit of a semaphore taken again and again, and reads from the
// server's slow log what each Slot cost.
func slotAmongHolders(_ library, addrs []string, n int) (figures, error) {
	const key, rounds = "pool", 101
	ctx, admin := context.Background(), newAdmin(addrs[0])
	l, err := redislock.New(admin, redislock.WithTTL(time.Hour))
	if err != nil {
		return nil, err
	}
	pool := l.Semaphore(key, n)
	leases, err := takeAll(n-1, func(int) *redislock.Lock { return pool })
	for _, lease := range leases {
		_, slotErr := lease.Slot(ctx)
		err = errors.Join(err, slotErr)
	}
	// Closing stops these leases' checks, which would fill the log.
	err = errors.Join(err, l.Close(), admin.ConfigSet(ctx, "slowlog-log-slower-than", "0").Err(), admin.ConfigSet(ctx, "slowlog-max-len", "10000").Err())
	if err != nil {
		return nil, err
	}
	if l, err = redislock.New(admin); err != nil {
		return nil, err
	}

	f := figures{}
	var times, sent []float64
	for range rounds {
		err := l.Semaphore(key, n).Do(ctx, 0, func(ctx context.Context) error {
			err := admin.SlowLogReset(ctx).Err()
			if slot, err := redislock.LeaseFrom(ctx).Slot(ctx); err != nil || slot != n-1 {
				f[errored]++
			}
			entries, logErr := admin.SlowLogGet(ctx, -1).Result()
			var took, scripts float64
			for _, entry := range entries {
				if slices.Contains(entry.Args, key) && (entry.Args[0] == "evalsha" || entry.Args[0] == "eval") {
					took, scripts = max(took, entry.Duration.Seconds()*1e3), scripts+1
				}
			}
			times, sent = append(times, took), append(sent, scripts)
			return errors.Join(err, logErr)
		})
		if err != nil {
			return nil, err
		}
	}
	f[slotScript], f[slotCommands] = quantile(times, 0.5), quantile(sent, 0.5)
	return f, nil
}
