package check

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

const (
	// trialTTL is how long a lock of a trial stays if the trial is killed.
	trialTTL = 20 * time.Second
	// stepLimit bounds one step of a trial, and messageLimit the wait for a wake-up.
	stepLimit    = 10 * time.Second
	messageLimit = 2 * time.Second
)

// A trial uses real locks on one primary, as two rival programs would.
type trial struct {
	node          *redis.Client
	inCluster     bool
	holder, rival *redislock.Locker
}

// A step is one thing that locks must be able to do, given a key that is free.
type step struct {
	topic   string
	run     func(t *trial, ctx context.Context, key string) error
	worked  string
	verdict verdict // if it does not work
	meaning string
}

var steps = []step{
	{"take", (*trial).take, "a mutex was granted, and refused to a rival", failed, "locks do not work here"},
	{"renew", (*trial).renew, "a renewal moved the key's expiry", failed, "every lock is lost after its TTL"},
	{"release", (*trial).release, "a release removed the key", failed, "every lock stays until it expires"},
	{"hand-over", (*trial).handOver, "a waiter got the lock after its holder", failed, "waiting for a lock does not work"},
	{"share", (*trial).share, "two readers got in, and kept a writer out", failed, "do not use shared locks, semaphores or reentrant locks here"},
	{"wake-up", (*trial).wakeUp, "a script's message reached a subscriber", warning, "waiters must poll, which is slower and costs Redis more"},
	{"wait", (*trial).wait, "WAIT is answered", warning, "--replicas and WithReplicas cannot work"},
}

// try runs a trial on node, one of client's primaries. Each step has a random key that
// begins with prefix, so that one failure does not cause the next.
func (r *report) try(node *redis.Client, client redis.UniversalClient, prefix string, replicas int) {
	t := &trial{node: node}
	_, t.inCluster = client.(*redis.ClusterClient)
	for _, locker := range []**redislock.Locker{&t.holder, &t.rival} {
		l, err := redislock.New(client, redislock.WithTTL(trialTTL), redislock.WithReplicas(replicas), redislock.WithMetadata("redislock check"))
		if err != nil {
			r.addf(failed, "take", "%v", err)
			return
		}
		defer func() { _ = l.Close() }()
		*locker = l
	}
	for i, s := range steps {
		key, ok := keyOn(node, client, prefix)
		if !ok {
			r.addf(unknown, s.topic, "no key was found for this primary; a {hash tag} in the prefix puts all keys on one")
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
		err := s.run(t, ctx, key)
		cancel()
		if err == nil {
			r.addf(good, s.topic, "%s", s.worked)
			continue
		}
		r.addf(s.verdict, s.topic, "%s: %v", s.meaning, err)
		ctx, cancel = context.WithTimeout(context.Background(), messageLimit)
		node.Del(ctx, key) // a release may be what failed
		cancel()
		if i == 0 { // the other steps take locks too
			return
		}
	}
}

// keyOn returns a random key that node serves.
func keyOn(node *redis.Client, client redis.UniversalClient, prefix string) (string, bool) {
	ctx, cancel := context.WithTimeout(context.Background(), stepLimit)
	defer cancel()
	cluster, isCluster := client.(*redis.ClusterClient)
	for range 100_000 { // enough for a primary with one slot
		key := prefix + "redislock:" + rand.Text()
		if !isCluster {
			return key, true
		}
		if primary, err := cluster.MasterForKey(ctx, key); err == nil && primary.Options().Addr == node.Options().Addr {
			return key, true
		} else if ctx.Err() != nil {
			break
		}
	}
	return "", false
}

// holding calls fn while lock is held. A failed release is the release step's to report.
func holding(ctx context.Context, lock *redislock.Lock, fn func(*redislock.Lease) error) error {
	lease, err := lock.TryLock(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = lease.Unlock(ctx) }()
	return fn(lease)
}

// refused returns nil only if lock is refused because it is held. If it is granted, the error is harm.
func refused(ctx context.Context, lock *redislock.Lock, harm string) error {
	err := holding(ctx, lock, func(*redislock.Lease) error { return errors.New(harm) })
	if errors.Is(err, redislock.ErrLocked) {
		return nil
	}
	return err
}

func (t *trial) take(ctx context.Context, key string) error {
	// A free mutex is a bare SET, which would hide that nothing else can work.
	if err := t.node.Eval(ctx, "return 1", []string{key}).Err(); err != nil {
		return fmt.Errorf("scripts cannot be run: %w", err)
	}
	return holding(ctx, t.holder.Mutex(key), func(*redislock.Lease) error {
		return refused(ctx, t.rival.Mutex(key), "a mutex was granted to two holders")
	})
}

func (t *trial) renew(ctx context.Context, key string) error {
	return holding(ctx, t.holder.Mutex(key), func(lease *redislock.Lease) error {
		if err := lease.Extend(ctx, 2*trialTTL); err != nil {
			return err
		}
		left, err := t.node.PTTL(ctx, key).Result()
		if err == nil && left <= trialTTL {
			return errors.New("the key's expiry did not move")
		}
		return err
	})
}

func (t *trial) release(ctx context.Context, key string) error {
	return holding(ctx, t.holder.Mutex(key), func(lease *redislock.Lease) error {
		if err := lease.Unlock(ctx); err != nil {
			return err
		}
		n, err := t.node.Exists(ctx, key).Result()
		if n > 0 {
			return errors.New("the key is still there")
		}
		return err
	})
}

func (t *trial) handOver(ctx context.Context, key string) error {
	return holding(ctx, t.holder.Mutex(key), func(lease *redislock.Lease) error {
		waited := make(chan error, 1)
		go func() {
			waited <- t.rival.Do(ctx, key, func(context.Context) error {
				if lease.Err() == nil {
					return errors.New("the waiter got in beside the holder")
				}
				return nil
			})
		}()
		for {
			s, err := t.holder.Inspect(ctx, key)
			if err != nil {
				return err
			}
			if s.Waiting > 0 {
				if err := lease.Unlock(ctx); err != nil {
					return err
				}
				return <-waited
			}
			select {
			case err := <-waited:
				return err
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
}

func (t *trial) share(ctx context.Context, key string) error {
	return holding(ctx, t.holder.Shared(key), func(*redislock.Lease) error {
		return holding(ctx, t.rival.Shared(key), func(*redislock.Lease) error {
			return refused(ctx, t.rival.Mutex(key), "a writer got in beside two readers; SET NX overwrites a hash here, as on Kvrocks")
		})
	})
}

// wakeUp sends a message the way a release does. A hand-over's speed would not show
// that wake-ups are missing, since waiters then poll quickly.
func (t *trial) wakeUp(ctx context.Context, key string) error {
	// A sharded channel must be in the key's slot. Redis 6.2 has none.
	channel := "redislock:" + key
	if !strings.Contains(key, "}") {
		channel = "redislock:{" + key + "}"
	}
	if t.inCluster && t.message(ctx, t.node.SSubscribe(ctx, channel), "SPUBLISH", channel, key) == nil {
		return nil
	}
	return t.message(ctx, t.node.Subscribe(ctx, channel), "PUBLISH", channel, key)
}

func (t *trial) message(ctx context.Context, sub *redis.PubSub, publish, channel, key string) error {
	defer func() { _ = sub.Close() }()
	if _, err := sub.ReceiveTimeout(ctx, messageLimit); err != nil {
		return fmt.Errorf("subscribing: %w", err)
	}
	if err := t.node.Eval(ctx, "return redis.call(ARGV[1], ARGV[2], '')", []string{key}, publish, channel).Err(); err != nil {
		return fmt.Errorf("publishing from a script: %w", err)
	}
	if _, err := sub.ReceiveTimeout(ctx, messageLimit); err != nil {
		return fmt.Errorf("a script's message did not arrive: %w", err)
	}
	return nil
}

func (t *trial) wait(ctx context.Context, _ string) error {
	_, err := t.node.Do(ctx, "wait", 0, 1).Int()
	return err
}
