package deadlock

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/waitgraph"
)

const (
	maxReads         = 2000 // in one traversal
	maxTicketsPerKey = 256
)

// A traversal reads the keys that some waits are for, then those that their holders wait for,
// and so on.
type traversal struct {
	driver  *driver.Driver
	next    []waitgraph.Wait    // that it has yet to follow
	tickets map[string][]string // to look for, by the key that they wait for
	locks   map[string]waitgraph.Lock
	reads   int
}

func newTraversal(d *driver.Driver, starts []waitgraph.Wait) *traversal {
	return &traversal{driver: d, next: starts, tickets: map[string][]string{}, locks: map[string]waitgraph.Lock{}}
}

func (t *traversal) done() bool { return len(t.next) == 0 || t.reads == maxReads }

// advance follows the next waits, all at once.
func (t *traversal) advance(ctx context.Context) {
	keys := t.keysToRead(t.next)
	keys = keys[:min(len(keys), maxReads-t.reads)]
	t.read(ctx, keys, protocol.Never)
	t.next = nil
	for _, key := range keys {
		for _, h := range t.locks[key].Holders {
			t.next = append(t.next, h.Waits...)
		}
	}
}

// keysToRead records the tickets of waits, and returns the keys where one is still to be looked for.
func (t *traversal) keysToRead(waits []waitgraph.Wait) []string {
	keys := map[string]bool{}
	for _, w := range waits {
		known := t.tickets[w.Key]
		if w.Ticket == "" || len(known) == maxTicketsPerKey || slices.Contains(known, w.Ticket) {
			continue
		}
		t.tickets[w.Key] = append(known, w.Ticket)
		lock, read := t.locks[w.Key]
		seen := slices.ContainsFunc(lock.Queue, func(q waitgraph.Waiter) bool { return q.Ticket == w.Ticket })
		if !read || len(lock.Holders) > 0 && !seen {
			keys[w.Key] = true
		}
	}
	return slices.Collect(maps.Keys(keys))
}

// again reads the keys on which t found stuck waits. It counts only the waiters that have been
// refreshed within maxAge.
func (t *traversal) again(ctx context.Context, maxAge time.Duration) *traversal {
	second := &traversal{driver: t.driver, tickets: t.tickets, locks: map[string]waitgraph.Lock{}}
	second.read(ctx, slices.Collect(maps.Keys(waitgraph.Stuck(t.locks))), maxAge)
	return second
}

// read takes a key that cannot be read for one whose holders wait for nothing.
func (t *traversal) read(ctx context.Context, keys []string, maxAge time.Duration) {
	var mu sync.Mutex
	t.reads += len(keys)
	forEach(ctx, t.driver, keys, func(ctx context.Context, key string) {
		lock, _ := driver.Ask(ctx, t.driver, format.ReadWaits(key, t.tickets[key], maxAge), driver.FewTries)
		mu.Lock()
		defer mu.Unlock()
		t.locks[key] = lock
	})
}
