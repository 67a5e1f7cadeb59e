package redislock

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/alarm"
	"github.com/redislock/redislock/internal/batch"
	"github.com/redislock/redislock/internal/work"
)

// A Locker makes locks on one Redis deployment. It is safe for concurrent use.
// Make one for the process and share it: its locks share pipelines, one watchdog
// and one subscription.
type Locker struct {
	nodes   []*batch.Node
	redlock bool
	cfg     *config

	clock      alarm.Clock
	work       work.Group // what Close waits for
	inbox      inbox
	notices    notices
	contention contention
	retrying   []atomic.Int64 // by node, the releases waiting to be tried again

	mu      sync.Mutex
	tenures map[*tenure]struct{} // held or being acquired; nil once closed
}

// New returns a Locker on one server, a Sentinel group or a Cluster. It sends
// nothing, so it succeeds while Redis is down. A Ring or MultiDBClient is
// ErrInvalid, since those move keys between servers.
func New(client redis.UniversalClient, opts ...Option) (*Locker, error) {
	return newLocker([]redis.UniversalClient{client}, false, opts)
}

func newLocker(clients []redis.UniversalClient, redlock bool, opts []Option) (*Locker, error) {
	l := &Locker{redlock: redlock, retrying: make([]atomic.Int64, len(clients)), tenures: map[*tenure]struct{}{}}
	l.inbox = inbox{locker: l, id: uuid.NewString(), waiters: map[string]*waiter{}}
	for i, client := range clients {
		node, err := batch.NewNode(client, &l.work)
		if err != nil && redlock {
			return nil, invalidf("client %d %v", i, err)
		} else if err != nil {
			return nil, invalidf("client %v", err)
		}
		l.nodes = append(l.nodes, node)
	}
	l.cfg = &config{ttl: defaultTTL, holder: describeProcess("")}
	var err error
	if l.cfg, err = l.configure(opts); err != nil {
		return nil, invalidf("%v", err)
	}
	return l, nil
}

// configure applies opts over the Locker's defaults.
func (l *Locker) configure(opts []Option) (*config, error) {
	if len(opts) == 0 {
		return l.cfg, nil
	}
	cfg, err := l.cfg.with(opts)
	if err != nil {
		return nil, err
	}
	for _, node := range l.nodes {
		if cfg.replicas > 0 && !node.CanWait() {
			return nil, fmt.Errorf("WithReplicas needs a *redis.Client or *redis.ClusterClient, not a %T", node.Client)
		}
	}
	return cfg, nil
}

// Do waits for the mutex at key, runs fn and releases. It is short for
// Mutex(key, opts...).Do(ctx, Forever, fn).
func (l *Locker) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	return l.Mutex(key, opts...).Do(ctx, Forever, fn)
}

// Close wakes waiters with ErrClosed, ends the contexts of leases, stops their
// renewal, and waits up to 5 s for pending clean-ups; what it could not clean up
// expires. It deletes no held key, since the work may still be running: Unlock
// still does. It leaves the Redis client open, and always returns nil.
func (l *Locker) Close() error {
	l.mu.Lock()
	tenures := l.tenures
	l.tenures = nil
	l.mu.Unlock()
	for t := range tenures {
		t.close()
	}
	l.inbox.close()
	for _, node := range l.nodes {
		node.Close()
	}
	l.work.Wait(releaseLimit)
	l.clock.Rest()
	return nil
}

// enrol reports false if the Locker is closed; otherwise Close will end t.
func (l *Locker) enrol(t *tenure) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tenures != nil {
		l.tenures[t] = struct{}{}
	}
	return l.tenures != nil
}

func (l *Locker) enrolled() []*tenure {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.tenures))
}

func (l *Locker) forget(t *tenure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.tenures, t)
}

func (l *Locker) closed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tenures == nil
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
