package redislock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// A Lease is one hold of a Lock. Any goroutine may use it, and unlock it.
//
// A lease that a panic or an early return has forgotten is lost, and its key expires. That takes
// both that the context given to acquire has ended, and that the garbage collector has found the
// lease, its contexts and its nested leases unreachable. It never happens once Token or Lost has
// been called, nor while Wanted is polling.
type Lease struct {
	state  *leaseState
	caller context.Context // that it was acquired with
	parent *Lease          // the lease it nests in

	// Guarded by state.mu.
	callerDone <-chan struct{} // caller's Done, or nil if the lease never counts as forgotten
	ctx        context.Context // nil until Context is called, and then fixed
	cancel     context.CancelCauseFunc
	cause      error         // why its context has ended, if that was not caller's doing
	turn       chan struct{} // closed to wake those who wait to nest in it
	lost       chan struct{} // nil until Lost is called
	open       int32         // nested leases that are not finished
	unlocked   bool
	wasLost    bool // before it was unlocked
}

// Context ends when the lease does, and before a rival can be granted the lock
// (unless Redis drops the key). Its context.Cause then matches ErrLost. It also ends
// with the context given to acquire, on Unlock, and with ErrClosed on Close or Shutdown.
func (l *Lease) Context() context.Context {
	l.state.makeContext(l)
	return (*leaseContext)(l)
}

// Key returns the lock's key; for Multi, the first in sorted order.
func (l *Lease) Key() string { return l.state.lock.key() }

// Token returns what identifies this hold of Key in Redis, as ASCII text without
// spaces. Whoever has it can Resume the hold. Nested leases share it. Since another process
// may now rely on the hold, the lease no longer counts as forgotten when this one drops it.
func (l *Lease) Token() string {
	l.neverForget()
	return l.state.core.Token()
}

// Until returns the time up to which the lease is known to be valid. Renewals move it
// on. Once the lock is lost or released, it is not in the future.
func (l *Lease) Until() time.Time {
	var until protocol.Time
	d := l.state.driver()
	d.Run(func(*protocol.Client) { until = l.state.core.Until() })
	return d.TimeAt(until)
}

// Err returns nil while the lease is held, during Shutdown too, ErrLost if it was lost,
// and otherwise ErrNotHeld after Unlock or Abandon, or ErrClosed after Close. It reads the
// clock, so it is right just after a pause too; it does not ask Redis.
func (l *Lease) Err() error {
	status := l.state.status()
	if unlocked, lost := l.state.unlockedWith(l); unlocked {
		return cmp.Or(lost, keyError(ErrNotHeld, l.Key(), nil))
	}
	return status
}

// whileHeld makes a call if the lease is held, and prefers the lease's error to the call's.
func (l *Lease) whileHeld(ctx context.Context, start func(*protocol.Lease, *protocol.Call)) (protocol.Outcome, error) {
	if err := cmp.Or(checkContext(ctx, l.Key()), l.Err()); err != nil {
		return protocol.Outcome{}, err
	}
	o, err := l.state.lock.locker.call(ctx, l.Key(), func(_ *protocol.Client, call *protocol.Call) { start(l.state.core, call) })
	return o, cmp.Or(l.Err(), err)
}

// Unlock ends the lease's context and releases the lock. It works with a
// cancelled context and after Close, and returns within 5 s.
//
// It returns ErrLost if the lease ended before this call, and ErrNotHeld if it
// was already unlocked. On ErrUnavailable the lease was valid as far as this process
// knew; the release goes on in the background, and at worst the key expires.
func (l *Lease) Unlock(ctx context.Context) error { return l.state.unlock(ctx, l, protocol.Unlocked) }

// run calls fn and then unlocks, also on a panic. It returns fn's error, joined with a loss.
func (l *Lease) run(fn func(context.Context) error) (err error) {
	defer func() {
		_ = l.Unlock(l.caller) // a loss is recorded, even if fn itself has unlocked
		if _, lost := l.state.unlockedWith(l); errors.Is(lost, ErrLost) {
			err = also(err, lost)
		}
	}()
	return fn(l.Context())
}
