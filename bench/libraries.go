package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"math"
	"net"
	"time"

	bsm "github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/redislock/redislock"
)

// A locker waits for a key.
type locker func(ctx context.Context, key string) (unlock func() error, err error)

// A library is one way to lock, with one set of options.
type library struct {
	name, family string
	// connect makes a client with connections of its own. They last as long as the process.
	connect func(addrs []string, ttl time.Duration) (locker, error)

	renews, quorum bool
	suits          situation
}

// A situation is where a setting makes a difference. It is measured only there.
type situation int

const (
	everywhere situation = iota
	contention
	concurrency
	manyNodes
	freeKeysOnly
	transactions
)

const (
	ours     = "redislock"
	baseline = "baseline" // ours, at the revision that -against names
	floor    = "floor"
	failFast = "redsync fail-fast"
)

var peers = []string{"redsync", "bsm", "rueidislock"}

// Sizes of go-redis's connection pool. Without pipelining, a caller needs a
// connection to itself for a whole round trip.
const defaultPool, largePool = 0, 256

var quickRetry = redsync.WithRetryDelay(time.Millisecond)

// With one key there is no next one to try, and a request that outlasts the default
// TryNextAfter of 20 ms leaves its caller waiting for a free key.
var oneRueidisKey = rueidislock.LockerOption{KeyMajority: 1, NoLoopTracking: true, TryNextAfter: 5 * time.Second}

var libraries = []library{
	{name: ours, family: ours, connect: connectOurs, renews: true, quorum: true},
	{name: baseline, family: baseline, connect: connectOurs, renews: true, quorum: true},
	{name: "redsync", family: "redsync", connect: connectRedsync(defaultPool), quorum: true},
	{name: "redsync 1 ms", family: "redsync", connect: connectRedsync(defaultPool, quickRetry), suits: contention},
	{name: "redsync pool 256", family: "redsync", connect: connectRedsync(largePool), suits: concurrency},
	{name: failFast, family: "redsync", connect: connectRedsync(defaultPool, redsync.WithFailFast(true)), quorum: true, suits: manyNodes},
	// bsm does not wait by default; 100 ms is the back-off in its example.
	{name: "bsm", family: "bsm", connect: connectBSM(defaultPool, 100*time.Millisecond)},
	{name: "bsm 1 ms", family: "bsm", connect: connectBSM(defaultPool, time.Millisecond), suits: contention},
	{name: "bsm pool 256", family: "bsm", connect: connectBSM(largePool, 100*time.Millisecond), suits: concurrency},
	{name: "rueidislock", family: "rueidislock", connect: connectRueidis(rueidislock.LockerOption{}), suits: contention},
	{name: "rueidislock 1 key", family: "rueidislock", connect: connectRueidis(oneRueidisKey), renews: true},
	{name: floor, family: floor, connect: connectFloor, suits: freeKeysOnly},
}

func clients(addrs []string, pool int) (all []redis.UniversalClient) {
	if onCluster {
		opts := &redis.ClusterOptions{Addrs: addrs, PoolSize: pool}
		if counter != nil {
			opts.Dialer = counter.dial
		}
		return []redis.UniversalClient{redis.NewClusterClient(opts)}
	}
	for _, addr := range addrs {
		opts := &redis.Options{Addr: addr, PoolSize: pool}
		if counter != nil {
			opts.Dialer = counter.dial
		}
		all = append(all, redis.NewClient(opts))
	}
	return all
}

func connectOurs(addrs []string, ttl time.Duration) (locker, error) {
	l, err := newLocker(clients(addrs, defaultPool), redislock.WithTTL(ttl))
	return mutexOf(l), err
}

func mutexOf(l *redislock.Locker) locker {
	return func(ctx context.Context, key string) (func() error, error) {
		lease, err := l.Mutex(key).Lock(ctx, redislock.Forever)
		return func() error { return lease.Unlock(ctx) }, err
	}
}

func newLocker(nodes []redis.UniversalClient, opts ...redislock.Option) (*redislock.Locker, error) {
	if len(nodes) == 1 {
		return redislock.New(nodes[0], opts...)
	}
	r, err := redislock.NewRedlock(nodes, opts...)
	if err != nil {
		return nil, err
	}
	return r.Locker, nil
}

func connectRedsync(pool int, opts ...redsync.Option) func([]string, time.Duration) (locker, error) {
	return func(addrs []string, ttl time.Duration) (locker, error) {
		var pools []redsyncredis.Pool
		for _, client := range clients(addrs, pool) {
			pools = append(pools, goredis.NewPool(client))
		}
		rs := redsync.New(pools...)
		opts := append([]redsync.Option{redsync.WithExpiry(ttl), redsync.WithTries(math.MaxInt)}, opts...)
		return func(ctx context.Context, key string) (func() error, error) {
			m := rs.NewMutex(key, opts...)
			return func() error {
				if ok, err := m.UnlockContext(ctx); !ok {
					return err
				}
				return nil
			}, m.LockContext(ctx)
		}, nil
	}
}

func connectBSM(pool int, retry time.Duration) func([]string, time.Duration) (locker, error) {
	return func(addrs []string, ttl time.Duration) (locker, error) {
		client, opts := bsm.New(clients(addrs, pool)[0]), &bsm.Options{RetryStrategy: bsm.LinearBackoff(retry)}
		return func(ctx context.Context, key string) (func() error, error) {
			lock, err := client.Obtain(ctx, key, ttl, opts)
			return func() error { return lock.Release(ctx) }, err
		}, nil
	}
}

func connectRueidis(opts rueidislock.LockerOption) func([]string, time.Duration) (locker, error) {
	return func(addrs []string, ttl time.Duration) (locker, error) {
		opts := opts
		opts.ClientOption, opts.KeyValidity = rueidis.ClientOption{InitAddress: addrs}, ttl
		if counter != nil {
			opts.ClientOption.DialCtxFn = func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
				return counter.dial(ctx, "tcp", addr)
			}
		}
		l, err := rueidislock.NewLocker(opts)
		return func(ctx context.Context, key string) (func() error, error) {
			held, release, err := l.WithContext(ctx, key)
			return func() error {
				defer release()
				return held.Err()
			}, err
		}, err
	}
}

// connectFloor is the least that any lock on go-redis sends.
func connectFloor(addrs []string, ttl time.Duration) (locker, error) {
	client := clients(addrs, defaultPool)[0]
	release := redis.NewScript(`return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0`)
	return func(ctx context.Context, key string) (func() error, error) {
		for token := rand.Text(); ; time.Sleep(time.Millisecond) {
			if ok, err := client.SetNX(ctx, key, token, ttl).Result(); ok || err != nil {
				return func() error { return release.Run(ctx, client, []string{key}, token).Err() }, err
			}
		}
	}, nil
}
