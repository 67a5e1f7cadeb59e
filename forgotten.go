package redislock

import (
	"context"
	"weak"

	"github.com/redislock/redislock/internal/protocol"
)

// A lease that a panic or an early return has forgotten would be renewed for ever. The garbage
// collector can tell: each Lease and each of their contexts points to the leaseState, and the Locker
// reaches that only through the protocol's lease. So once the contexts have ended, a renewal makes
// that one pointer weak, and a later renewal may find it nil. A short lease never gets that far.
//
// The pointer is polled because a cleanup would run outside a testing/synctest bubble.

// Forgotten is called before each renewal, under the driver's mutex.
func (s *leaseState) Forgotten() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.root.unlocked && !s.root.mayBeForgotten() {
		return false
	}
	for l := range s.nested {
		if !l.unlocked && !l.mayBeForgotten() {
			return false
		}
	}
	s.core.Data = &weakState{weak.Make(s), s.core, s.lock, s.root.caller}
	return false
}

// mayBeForgotten reports whether only a pointer to l can still show that the program relies on it.
// A program that has kept just the Done channel has seen it closed. The caller holds state.mu.
func (l *Lease) mayBeForgotten() bool { return isClosed(l.callerDone) }

// neverForget is called when the program gets a way to rely on l without a pointer to it.
func (l *Lease) neverForget() {
	l.state.mu.Lock()
	for outer := l; outer != nil; outer = outer.parent {
		outer.callerDone = nil
	}
	l.state.mu.Unlock()
	l.state.remember()
}

// remember undoes Forgotten, until the next renewal.
func (s *leaseState) remember() { s.driver().Run(func(*protocol.Client) { s.core.Data = s }) }

// A weakState stands in for a leaseState in the protocol's lease, and lets it be collected.
type weakState struct {
	state weak.Pointer[leaseState]

	// What it takes to tell the hook.
	core   *protocol.Lease
	lock   *Lock
	caller context.Context
}

func (w *weakState) Forgotten() bool  { return w.state.Value() == nil }
func (w *weakState) NewToken() string { return w.lock.newToken() }

func (w *weakState) Ended(e *protocol.Error) {
	s := w.state.Value()
	if s == nil {
		s = &leaseState{core: w.core, lock: w.lock}
		s.root = Lease{state: s, caller: w.caller}
	}
	s.Ended(e)
}

func (w *weakState) RenewalFailed(e *protocol.Error) {
	if s := w.state.Value(); s != nil {
		s.RenewalFailed(e)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
