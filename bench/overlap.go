package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	bsm "github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

const (
	longestOverlap metric = "longest overlap, ms"
	medianOverlap  metric = "median overlap, ms"
	rivalDelay     metric = "median time until the rival holds, ms"
)

var overlapColumns = []metric{longestOverlap, medianOverlap, overlaps, rivalDelay, errored}

// A holder waits for a key. The channel is closed once the library has told it that the lock is
// gone, or the time for which the library vouched is over.
type holder func(ctx context.Context, key string) (ended <-chan struct{}, unlock func(), err error)

// withDefaults connects each library with no options.
var withDefaults = map[string]func(addr string) (holder, error){
	ours: holdOurs, baseline: holdOurs, "redsync": neverFailing(holdRedsync), "bsm": neverFailing(holdBSM), "rueidislock": holdRueidis,
}

func neverFailing(connect func(addr string) holder) func(string) (holder, error) {
	return func(addr string) (holder, error) { return connect(addr), nil }
}

func hasDefaults(l library) bool { return withDefaults[l.name] != nil }

func holdOurs(addr string) (holder, error) {
	l, err := redislock.New(redis.NewClient(&redis.Options{Addr: addr}))
	return func(ctx context.Context, key string) (<-chan struct{}, func(), error) {
		lease, err := l.Mutex(key).Lock(ctx, redislock.Forever)
		if err != nil {
			return nil, nil, err
		}
		return lease.Context().Done(), func() { _ = lease.Unlock(ctx) }, nil
	}, err
}

func holdRedsync(addr string) holder {
	rs := redsync.New(goredis.NewPool(redis.NewClient(&redis.Options{Addr: addr})))
	return func(ctx context.Context, key string) (<-chan struct{}, func(), error) {
		m := rs.NewMutex(key)
		err := m.LockContext(ctx)
		return closedAt(m.Until()), func() { _, _ = m.UnlockContext(ctx) }, err
	}
}

// holdBSM takes redsync's TTL, since bsm has no default.
func holdBSM(addr string) holder {
	const ttl = 8 * time.Second
	client := bsm.New(redis.NewClient(&redis.Options{Addr: addr}))
	return func(ctx context.Context, key string) (<-chan struct{}, func(), error) {
		until := time.Now().Add(ttl)
		lock, err := client.Obtain(ctx, key, ttl, nil)
		return closedAt(until), func() { _ = lock.Release(ctx) }, err
	}
}

func holdRueidis(addr string) (holder, error) {
	l, err := rueidislock.NewLocker(rueidislock.LockerOption{ClientOption: rueidis.ClientOption{InitAddress: []string{addr}}})
	return func(ctx context.Context, key string) (<-chan struct{}, func(), error) {
		held, unlock, err := l.WithContext(ctx, key)
		if err != nil {
			return nil, nil, err
		}
		return held.Done(), unlock, nil
	}, err
}

func closedAt(t time.Time) <-chan struct{} {
	c := make(chan struct{})
	time.AfterFunc(time.Until(t), func() { close(c) })
	return c
}

// insist asks again after a refusal or a failure, for the libraries that give up.
func (h holder) insist(ctx context.Context, key string) (<-chan struct{}, func(), error) {
	for ; ; time.Sleep(100 * time.Millisecond) {
		if ended, unlock, err := h(ctx, key); err == nil || ctx.Err() != nil {
			return ended, unlock, err
		}
	}
}

func restartEmpty(s *testredis.Server) error { return s.Restart() }

func deleteKeys(s *testredis.Server) error {
	ctx, admin := context.Background(), newAdmin(s.Addr)
	keys, err := admin.Keys(ctx, "*").Result()
	// A queue is left alone. It is not a string, as each library's lock is.
	keys = slices.DeleteFunc(keys, func(key string) bool { return admin.Type(ctx, key).Val() != "string" })
	return errors.Join(err, admin.Del(ctx, keys...).Err(), admin.Close())
}

// A rivalry is a holder and a rival for one key, each with a client of its own.
type rivalry struct {
	key     string
	connect func() (holder, error)

	told, granted time.Time // the holder and the rival
	neverWoken    bool      // the rival
}

// The rivals are in one of these states when the fault strikes.
const (
	waiting = iota
	idle
	notStarted
	rivalStates
)

// run takes the key, calls ready, and returns once the rival has it and the holder knows.
func (r *rivalry) run(ctx context.Context, state int, ready func(), struck <-chan struct{}) error {
	defer ready()
	hold, err := r.connect()
	if err != nil {
		return err
	}
	ended, _, err := hold.insist(ctx, r.key)
	if err != nil {
		return err
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() {
		select {
		case <-ended:
		case <-ctx.Done():
		}
		r.told = time.Now()
	})

	if state == notStarted {
		ready()
		<-struck
	}
	rival, err := r.connect()
	if err != nil {
		return err
	}
	if state == idle {
		_, unlock, err := rival.insist(ctx, r.key+":earlier")
		if err != nil {
			return err
		}
		unlock()
		ready()
		<-struck
	}
	ready()
	_, _, err = rival.insist(ctx, r.key)
	r.granted, r.neverWoken = time.Now(), err != nil
	return nil
}

// overlapAfter measures for how long a rival holds a key while its holder has not been told.
func overlapAfter(fault func(*testredis.Server) error) func(library, []string, int) (figures, error) {
	return func(lib library, _ []string, holders int) (figures, error) {
		server, err := testredis.Launch()
		if err != nil {
			return nil, err
		}
		defer server.Close()
		time.Sleep(settled)
		ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()

		rivalries, failures, struck := make([]rivalry, holders), make([]error, holders), make(chan struct{})
		var ready, running sync.WaitGroup
		for i := range rivalries {
			r := &rivalries[i]
			r.key, r.connect = "order:"+strconv.Itoa(i), func() (holder, error) { return withDefaults[lib.name](server.Addr) }
			ready.Add(1)
			running.Go(func() { failures[i] = r.run(ctx, i%rivalStates, sync.OnceFunc(ready.Done), struck) })
			time.Sleep(time.Second / time.Duration(holders+1)) // so that their timers are not in step
		}
		ready.Wait()
		time.Sleep(300 * time.Millisecond) // for the last rival to begin its wait
		began := time.Now()
		err = fault(server)
		close(struck)
		running.Wait()

		var overlap, delay []time.Duration
		f := figures{}
		for _, r := range rivalries {
			if r.told.Before(began) {
				err = fmt.Errorf("the lock on %s ended before the fault", r.key)
			} else if r.neverWoken {
				f[errored]++
				continue
			} else if r.told.After(r.granted) {
				f[overlaps]++
			}
			overlap, delay = append(overlap, max(0, r.told.Sub(r.granted))), append(delay, r.granted.Sub(began))
		}
		if len(overlap) == 0 {
			return nil, errors.Join(append(failures, err, errors.New("no rival got its key"))...)
		}
		f[longestOverlap], f[medianOverlap] = slices.Max(overlap).Seconds()*1e3, quantile(overlap, 0.5).Seconds()*1e3
		f[rivalDelay] = quantile(delay, 0.5).Seconds() * 1e3
		return f, errors.Join(append(failures, err)...)
	}
}
