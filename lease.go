package redislock

import (
	"context"
	"errors"
	"time"
)

// A Lease is one hold of a Lock. Any goroutine may use it, and unlock it.
type Lease struct {
	tenure *tenure
	ctx    context.Context // without the lease as a value; see Context
	cancel context.CancelCauseFunc
	outer  *Lease // the innermost lease of the context it was acquired with
	parent *Lease // the lease it nests in

	// Guarded by tenure.mu.
	turn     chan struct{} // closed to wake those who wait to nest in it
	open     int32         // nested leases that are not finished
	unlocked bool
	lost     error // what Unlock found
}

func (l *Lease) init(ctx context.Context, t *tenure) {
	l.tenure, l.outer = t, LeaseFrom(ctx)
	l.ctx, l.cancel = context.WithCancelCause(ctx)
}

// Context ends when the lease does, and before a rival can be granted the lock
// (unless Redis drops the key). Its context.Cause then matches ErrLost. It also
// ends with the context given to acquire, on Unlock, and on Close with ErrClosed.
func (l *Lease) Context() context.Context { return (*leaseContext)(l) }

// Key returns the lock's key; for Multi, the first in sorted order.
func (l *Lease) Key() string { return l.tenure.key() }

// Token returns what identifies this hold of Key in Redis, as ASCII text without
// spaces. Whoever has it can Resume the hold. Nested leases share it.
func (l *Lease) Token() string { return l.tenure.holds[0].token }

// Until returns the time up to which the lease is known to be valid. Renewals
// move it on.
func (l *Lease) Until() time.Time {
	t := l.tenure
	t.mu.Lock()
	defer t.mu.Unlock()
	until := t.holds[0].end()
	for _, h := range t.holds[1:] {
		until = earlier(until, h.end())
	}
	return until
}

// Err returns nil while the lease is held, ErrLost if it was lost, and otherwise
// ErrNotHeld after Unlock or ErrClosed after Close. It reads the clock, so it is
// right just after a pause too; it does not ask Redis.
func (l *Lease) Err() error {
	t := l.tenure
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !l.unlocked:
		return t.status(time.Now())
	case l.lost != nil:
		return l.lost
	default:
		return keyError(ErrNotHeld, t.key(), nil)
	}
}

// Extend makes the lease last at least ttl from now. It never shortens a lease,
// revives a lost one, or lifts WithMaxHold. On ErrUnavailable the lease is as
// valid as it was.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	if err := checkTTL("ttl", ttl); err != nil {
		return invalidf("%q: %v", l.Key(), err)
	}
	t, cfg := l.tenure, l.tenure.lock.cfg
	if ttl = min(ttl, longest); cfg.maxHold > 0 {
		ttl = min(ttl, max(0, cfg.maxHold-time.Since(t.began))+cfg.ttl)
	}
	return l.whileHeld(ctx, func() error { return t.extend(ctx, ttl) })
}

// whileHeld calls f if the lease is held, and prefers the lease's error to f's.
func (l *Lease) whileHeld(ctx context.Context, f func() error) error {
	if err := checkContext(ctx, l.Key()); err != nil {
		return err
	}
	if err := l.Err(); err != nil {
		return err
	}
	err := f()
	if ended := l.Err(); ended != nil {
		return ended
	}
	return err
}

// Unlock ends the lease's context and releases the lock. It works with a
// cancelled context and after Close, and returns within 5 s.
//
// It returns ErrLost if the lease ended before this call, and ErrNotHeld if it
// was already unlocked. On ErrUnavailable the lease was valid as far as this process
// knew; the release goes on in the background, and at worst the key expires.
func (l *Lease) Unlock(_ context.Context) error {
	t := l.tenure
	t.mu.Lock()
	if l.unlocked {
		t.mu.Unlock()
		return keyError(ErrNotHeld, t.key(), nil)
	}
	_ = t.status(time.Now()) // records a loss that the watchdog has yet to see
	lost := t.lost
	l.unlocked, l.lost = true, lost
	l.cancel(nil)
	last := l.finish()
	if last {
		t.stop()
	}
	t.mu.Unlock()
	if !last {
		return lost
	}
	err := t.release(lost)
	if errors.Is(err, ErrLost) {
		t.mu.Lock()
		l.lost = err
		t.mu.Unlock()
	}
	return err
}
