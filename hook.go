package redislock

import (
	"context"
	"sync"
	"time"
)

// A Hook is told what happens to locks; the library logs nothing itself. ctx has
// the values of the context given to acquire, and may have ended.
//
// A Hook must be safe for concurrent use. Losses and failed renewals may come
// later, in order, from a goroutine of their own, so a slow Hook delays no renewal.
// Other events come before the call that causes them returns. Close waits for the
// Hook, so a Hook that closes the Locker should do so in a new goroutine.
type Hook func(ctx context.Context, e Event)

// An EventType says what happened.
type EventType string

// Each EventAcquired is followed by exactly one of EventReleased, EventLost and
// EventReleaseFailed, provided that the lease is unlocked or lost. Nested leases
// have none of these.
const (
	EventAcquired EventType = "acquired"
	// EventRefused is an acquire that failed, for any reason but ErrInvalid.
	EventRefused  EventType = "refused"
	EventReleased EventType = "released"
	EventLost     EventType = "lost"
	// EventRenewalFailed is a renewal that will be tried again. These are dropped
	// while a Hook is more than 1,000 events behind.
	EventRenewalFailed EventType = "renewal_failed"
	EventReleaseFailed EventType = "release_failed"
)

// An Event is one thing that happened to a lock.
type Event struct {
	Type   EventType
	Kind   Kind
	Key    string        // for Multi, the first in sorted order
	Waited time.Duration // how long the acquire took; for acquired and refused
	Held   time.Duration // how long the lease has been held; for the others
	Err    error         // the cause; nil for acquired and released
}

// announce tells the hook how an acquire went.
func (l *Lock) announce(ctx context.Context, began time.Time, lease *Lease, err error) {
	if l.cfg.hook == nil {
		return
	}
	e := Event{Type: EventRefused, Kind: l.kind, Key: l.keys[0], Waited: time.Since(began), Err: err}
	told := false
	if lease != nil {
		e.Type, ctx = EventAcquired, lease.Context()
		defer func() {
			if !told { // the hook panicked, so the caller will never have the lease
				_ = lease.Unlock(ctx)
			}
		}()
	}
	l.cfg.hook(ctx, e)
	told = true
}

// emit calls the hook on this goroutine.
func (t *tenure) emit(what EventType, held time.Duration, err error) {
	if hook := t.lock.cfg.hook; hook != nil {
		hook(t.root.Context(), Event{Type: what, Kind: t.lock.kind, Key: t.key(), Held: held, Err: err})
	}
}

const maxNotices = 1000

// notices are the events that wait for a goroutine of their own.
type notices struct {
	mu    sync.Mutex
	queue []func() // the first is being delivered
}

// post emits an event without waiting for the hook.
func (t *tenure) post(what EventType, err error) {
	if t.lock.cfg.hook == nil {
		return
	}
	n, held := &t.lock.locker.notices, time.Since(t.began)
	n.mu.Lock()
	defer n.mu.Unlock()
	if what == EventRenewalFailed && len(n.queue) > maxNotices {
		return
	}
	n.queue = append(n.queue, func() { t.emit(what, held, err) })
	if len(n.queue) == 1 {
		t.lock.locker.work.Go(n.deliver)
	}
}

func (n *notices) deliver() {
	n.mu.Lock()
	for len(n.queue) > 0 {
		next := n.queue[0]
		n.mu.Unlock()
		next()
		n.mu.Lock()
		n.queue[0], n.queue = nil, n.queue[1:]
	}
	n.mu.Unlock()
}
