package redislock

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/protocol"
)

// A leaseState passes on what the protocol says of a lease to the Lease that was
// acquired and those nested in it: to their contexts, their errors and the hook.
type leaseState struct {
	core *protocol.Lease // guarded by the driver; it is apart so that the rest can be collected (see forgotten.go)
	lock *Lock
	root Lease

	downgraded atomic.Bool
	lateTx     lateTx

	// mu also guards parts of its Leases. It is never held while the driver, a hook or a
	// context's method is called: any of those may block.
	mu        sync.Mutex
	abandoned bool // fixed once root is unlocked
	nested    map[*Lease]struct{}
	lost      error    // never cleared
	closed    error    // set once Close or Shutdown has told it
	pending   *[]Event // until the hook has been told of the acquire, the events to follow that
	fence     int64
	wanted    *wanted   // nil until Wanted is called
	kept      *keptHold // nil without WithLinger
}

func newLeaseState(ctx context.Context, l *Lock) *leaseState {
	s := &leaseState{lock: l, root: Lease{caller: ctx, callerDone: ctx.Done()}}
	s.core, s.root.state = &protocol.Lease{Data: s}, s
	if l.cfg.hook != nil {
		s.pending = new([]Event)
	}
	return s
}

func (s *leaseState) driver() *driver.Driver { return s.lock.locker.driver }
func (s *leaseState) NewToken() string       { return s.lock.newToken() }

// kind is that of the lock, until Downgrade is called.
func (s *leaseState) kind() Kind {
	if s.downgraded.Load() {
		return KindShared
	}
	return s.lock.kind
}

// status is nil while the protocol's lease is held and renewed.
func (s *leaseState) status() error {
	var e *protocol.Error
	s.driver().Run(func(*protocol.Client) { e = s.core.Check() })
	err := s.errorFor(e)
	if err != nil {
		// Another goroutine may have found the loss and not yet ended the contexts. A
		// caller that sees the error must not then find its context alive.
		s.endContexts(err)
	}
	return err
}

// errorFor gives the same value for a loss or a Close each time, so that Do can tell when
// fn has returned it already.
func (s *leaseState) errorFor(e *protocol.Error) error {
	if e == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var kept *error
	switch e.Kind {
	case protocol.Lost:
		kept = &s.lost
	case protocol.Closed:
		kept = &s.closed
	default:
		kept = new(error)
	}
	if *kept == nil {
		*kept = s.lock.locker.explain(e, nil)
	}
	return *kept
}

func (s *leaseState) closedError() error {
	return s.errorFor(&protocol.Error{Kind: protocol.Closed, Key: s.lock.keys[0]})
}

func (s *leaseState) Ended(e *protocol.Error) {
	cause := s.errorFor(e)
	s.endContexts(cause)
	if e.Kind == protocol.Lost {
		s.post(EventLost, cause)
	}
}

// endContexts ends the context of every lease. It may be called again.
func (s *leaseState) endContexts(cause error) {
	var made []*Lease
	end := func(l *Lease) {
		l.wake()
		if l.cause == nil {
			l.cause = cause
		}
		if s.lost != nil && !l.unlocked {
			l.markLost()
		}
		if l.ctx != nil {
			made = append(made, l)
		}
	}
	s.mu.Lock()
	if s.lost != nil {
		s.wanted.stop()
	}
	end(&s.root)
	for l := range s.nested {
		end(l)
	}
	s.mu.Unlock()
	for _, l := range made {
		// Having ended a context and its children, cancel goes on to call methods of its parent.
		// That is the user's, and if it blocked here the watchdog would stop.
		if l.ctx.Err() == nil {
			go l.cancel(l.cause)
			<-l.ctx.Done()
		}
		_ = context.Cause(l.ctx) // waits for the children
	}
}

func (s *leaseState) RenewalFailed(e *protocol.Error) {
	if s.lock.cfg.hook != nil {
		s.post(EventRenewalFailed, s.errorFor(e))
	}
}

// makeContext gives l its context, which a lease that is never asked for one does without.
func (s *leaseState) makeContext(l *Lease) {
	s.mu.Lock()
	made, cause := l.ctx != nil, l.cause
	s.mu.Unlock()
	if !made {
		parent := l.caller
		if cause != nil {
			parent = context.WithoutCancel(parent) // or its later end would hide the cause
		}
		ctx, cancel := context.WithCancelCause(parent)
		s.mu.Lock()
		if cause = l.cause; l.ctx == nil {
			l.ctx, l.cancel = ctx, cancel
		} else {
			defer cancel(nil) // another goroutine has made one meanwhile
		}
		s.mu.Unlock()
	}
	if cause != nil {
		l.cancel(cause)
	}
}

// unlockedWith reports whether l is unlocked, and the loss that it had met by then.
func (s *leaseState) unlockedWith(l *Lease) (unlocked bool, lost error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.unlocked && l.wasLost {
		lost = s.lost
	}
	return l.unlocked, lost
}

// unlock ends l, and releases the lock if no other lease shares it.
func (s *leaseState) unlock(ctx context.Context, l *Lease, result protocol.Result) error {
	_ = s.status() // records a loss that the watchdog has yet to see
	s.mu.Lock()
	if l.unlocked {
		s.mu.Unlock()
		return keyError(ErrNotHeld, l.Key(), nil)
	}
	lost := s.lost
	if l.unlocked = true; lost != nil {
		l.markLost()
	}
	if l.cause == nil {
		l.cause = cmp.Or(lost, context.Canceled)
	}
	cancel, kept, last := l.cancel, s.kept, l.finish()
	if last {
		s.wanted.stop()
	} else {
		s.lateTx.leaveRunning()
	}
	s.mu.Unlock()
	if cancel != nil {
		cancel(l.cause)
	}
	if !last {
		kept.leaseUnlocked(l)
		return lost
	}

	hook := s.lock.cfg.hook
	if hook != nil {
		s.driver().Work.Add()
		defer s.driver().Work.Done()
	}
	e := s.event(EventReleased, nil)
	outcome, reported := s.release(ctx, result)
	kept.leaseUnlocked(l)
	if e.Err = s.errorFor(outcome); errors.Is(e.Err, ErrLost) {
		e.Type = EventLost
		s.mu.Lock()
		l.markLost()
		s.mu.Unlock()
	} else if e.Err != nil {
		e.Type = EventReleaseFailed
	}
	if hook != nil && reported == nil {
		hook(s.root.Context(), e)
	}
	return e.Err
}

// release frees the keys, unless they were abandoned. It also returns a loss that the hook has
// already heard of, so that it is not reported twice.
func (s *leaseState) release(ctx context.Context, result protocol.Result) (outcome, reported *protocol.Error) {
	if s.abandoned {
		s.driver().Run(func(*protocol.Client) { reported = s.core.Abandon() })
		return reported, reported
	}
	o := s.driver().Await(ctx, result == protocol.Succeeded, func(_ *protocol.Client, call *protocol.Call) { reported = s.core.Release(call, result) })
	return o.Err, reported
}

func (s *leaseState) event(what EventType, err error) Event {
	return Event{Type: what, Kind: s.lock.kind, Key: s.lock.key(), Held: s.driver().Now() - s.core.Began(), Err: err}
}

// post tells the hook in the background, but not before it has been told of the acquire.
func (s *leaseState) post(what EventType, err error) {
	if s.lock.cfg.hook == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.event(what, err); s.pending != nil {
		*s.pending = append(*s.pending, e)
	} else {
		s.postNow(e)
	}
}

func (s *leaseState) postNow(e Event) {
	s.lock.locker.post(e.Type, func() { s.lock.cfg.hook(s.root.Context(), e) })
}

// announced is called once the hook has been told of the acquire.
func (s *leaseState) announced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range *s.pending {
		s.postNow(e)
	}
	s.pending = nil
}

// keepFence returns the first number other than 0 that it was given.
func (s *leaseState) keepFence(fence int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fence = cmp.Or(s.fence, fence)
	return s.fence
}
