package redislock

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// A Hook is told what happens to locks; the library logs nothing itself. ctx has
// the values of the context given to acquire, and may have ended.
//
// A Hook must be safe for concurrent use. Losses, failed renewals and deadlocks may come
// later, in order, from a goroutine of their own, so a slow Hook delays no renewal.
// Other events come before the call that causes them returns. Close waits for the
// Hook, so a Hook that closes the Locker should do so in a new goroutine.
type Hook func(ctx context.Context, e Event)

// An EventType says what happened.
type EventType string

// Each EventAcquired is followed by exactly one of EventReleased, EventLost and
// EventReleaseFailed, provided that the lease is unlocked, abandoned or lost. Nested
// leases have none of these, and with WithLinger they come once for each hold.
const (
	EventAcquired EventType = "acquired"
	// EventRefused is an acquire that failed, for any reason but ErrInvalid. A Once
	// whose job is already done is refused with ErrLocked.
	EventRefused  EventType = "refused"
	EventReleased EventType = "released"
	EventLost     EventType = "lost"
	// EventRenewalFailed is a renewal that will be tried again. These are dropped
	// while a Hook is more than 1,000 events behind.
	EventRenewalFailed EventType = "renewal_failed"
	EventReleaseFailed EventType = "release_failed"
	// EventDeadlock is a wait that is part of a cycle: it holds a key that the others need,
	// and they hold the key that it needs. It comes once for each such wait, within 4 s while
	// the Locker has up to 100 long waits that hold other keys. Its Err matches ErrDeadlock and
	// gives the keys, hosts and PIDs. The wait goes on until WithDeadlockTimeout ends one of them.
	//
	// Each key of a long cycle adds a round trip to that time. A cycle is not seen if one of its
	// waits polls. It may be missed if over 128 waits under one lease are for holders that wait too.
	EventDeadlock EventType = "deadlock"
)

// An Event is one thing that happened to a lock.
type Event struct {
	Type   EventType
	Kind   Kind          // empty for a Resume that found no hold
	Key    string        // for Multi, the first in sorted order
	Waited time.Duration // how long the acquire took; for acquired, refused and deadlock
	Held   time.Duration // how long the lease has been held; for the others
	Err    error         // the cause; nil for acquired and released
}

// LogValue makes an Event a group in log/slog, without the fields that do not apply.
func (e Event) LogValue() slog.Value {
	attrs := []slog.Attr{slog.String("type", string(e.Type)), slog.String("kind", string(e.Kind)), slog.String("key", e.Key)}
	if e.Type == EventAcquired || e.Type == EventRefused || e.Type == EventDeadlock {
		attrs = append(attrs, slog.Duration("waited", e.Waited))
	} else {
		attrs = append(attrs, slog.Duration("held", e.Held))
	}
	if e.Err != nil {
		attrs = append(attrs, slog.String("err", e.Err.Error()))
	}
	return slog.GroupValue(attrs...)
}

// obtain calls acquire, and tells the hook how that went.
func (l *Lock) obtain(ctx context.Context, acquire func() (*Lease, error)) (*Lease, error) {
	hook := l.cfg.hook
	if hook == nil {
		return acquire()
	}
	// Counted from here, or a Close that wakes this waiter could return before its hook.
	l.locker.driver.Work.Add()
	defer l.locker.driver.Work.Done()
	began := time.Now()
	lease, err := acquire()
	switch {
	case lease == nil:
		hook(ctx, Event{Type: EventRefused, Kind: l.kind, Key: l.key(), Waited: time.Since(began), Err: err})
	case lease.parent == nil:
		l.announce(lease, time.Since(began))
	}
	return lease, err
}

// announce tells the hook of a lease that Redis has granted.
func (l *Lock) announce(lease *Lease, waited time.Duration) {
	if l.cfg.hook == nil {
		return
	}
	told := false
	defer func() {
		if lease.state.announced(); !told { // the hook panicked, so the caller will never have the lease
			_ = lease.Unlock(lease.caller)
		}
	}()
	l.cfg.hook(lease.Context(), Event{Type: EventAcquired, Kind: l.kind, Key: l.key(), Waited: waited})
	told = true
}

const maxNotices = 1000

// notices are the events that wait for a goroutine of their own.
type notices struct {
	mu    sync.Mutex
	queue []func() // the first is being delivered
}

// post calls tell, which gives an event of that type to a hook, without waiting for it.
func (l *Locker) post(what EventType, tell func()) {
	n := &l.notices
	n.mu.Lock()
	defer n.mu.Unlock()
	if what == EventRenewalFailed && len(n.queue) > maxNotices {
		return
	}
	if n.queue = append(n.queue, tell); len(n.queue) == 1 {
		l.driver.Work.Go(l.deliver)
	}
}

// deliver gives the first notice to its hook, and leaves the next to a new goroutine. A hook
// may end this one with runtime.Goexit, as t.Fatal does.
func (l *Locker) deliver() {
	n := &l.notices
	n.mu.Lock()
	tell := n.queue[0]
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.queue[0], n.queue = nil, n.queue[1:]; len(n.queue) > 0 {
			l.driver.Work.Go(l.deliver)
		}
	}()
	tell()
}
