//go:build !baseline

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislock/redislock"
)

const visitorWait metric = "visitor's longest wait, ms"

func init() {
	oursOrFloor := func(l library) bool { return l.name == ours || l.name == floor }
	workloads = append(workloads, workload{
		name: "linger", about: "2 ms round trip, 1 goroutine takes one key again and again, WithLinger",
		deployment: network, run: sameKey(0), sizes: []int{1}, admits: oursOrFloor, columns: []metric{rate, errored},
	}, workload{
		name: "lingerwork", about: "the same, with 1 ms of work",
		deployment: network, run: sameKey(time.Millisecond), sizes: []int{1}, admits: oursOrFloor, columns: []metric{rate, errored},
	}, workload{
		name: "lingervisit", about: "the same, and another client comes for the key 10 times", once: true,
		deployment: network, run: visitLingeringKey, sizes: []int{10},
		admits: onlyOurs, columns: []metric{visitorWait, overlaps},
	})
	targets = append(targets,
		target{"linger", rate, floor, 100}, target{"linger", errored, "", 0},
		target{"lingerwork", rate, floor, 4}, target{"lingerwork", errored, "", 0},
		target{"lingervisit", visitorWait, "", 300}, target{"lingervisit", overlaps, "", 0},
	)
}

// connectLingering is lib.connect, but gives our library WithLinger.
func connectLingering(lib library, addrs []string) (locker, error) {
	if lib.name != ours {
		return lib.connect(addrs, ttl)
	}
	l, err := newLocker(clients(addrs, defaultPool), redislock.WithTTL(ttl), redislock.WithLinger(time.Second))
	return mutexOf(l), err
}

func sameKey(hold time.Duration) func(library, []string, int) (figures, error) {
	return func(lib library, addrs []string, _ int) (figures, error) {
		lock, err := connectLingering(lib, addrs)
		if err != nil {
			return nil, err
		}
		var done, failed float64
		for w := newWindow(*length); w.open(); {
			unlock, err := lock(context.Background(), "document")
			if err == nil && hold > 0 {
				work(hold)
			}
			if err != nil || unlock() != nil {
				failed++
			} else if w.has(time.Now()) {
				done++
			}
		}
		return figures{rate: done / length.Seconds(), errored: failed}, nil
	}
}

func visitLingeringKey(lib library, addrs []string, visits int) (figures, error) {
	owner, ownerErr := connectLingering(lib, addrs)
	visitor, err := lib.connect(addrs, ttl)
	if err = errors.Join(err, ownerErr); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var inside, overlapped atomic.Int64
	edit := func(lock locker) (waited time.Duration, err error) {
		asked := time.Now()
		unlock, err := lock(ctx, "document")
		if waited = time.Since(asked); err != nil {
			return waited, err
		}
		if inside.Add(1) > 1 {
			overlapped.Add(1)
		}
		work(time.Millisecond)
		inside.Add(-1)
		return waited, unlock()
	}
	var over atomic.Bool
	var editing sync.WaitGroup
	editing.Go(func() {
		for ownerErr == nil && !over.Load() {
			_, ownerErr = edit(owner)
		}
	})
	var longest, waited time.Duration
	for i := 0; i < visits && err == nil; i++ {
		time.Sleep(*warmUp + rand.N(150*time.Millisecond)) // out of step with the owner's polls
		waited, err = edit(visitor)
		longest = max(longest, waited)
	}
	over.Store(true)
	editing.Wait()
	return figures{visitorWait: longest.Seconds() * 1e3, overlaps: float64(overlapped.Load())}, errors.Join(err, ownerErr)
}
