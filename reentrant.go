package redislock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/format"
)

// Reentrant describes a lock with one owner at a time, who may lock it again.
// The owner is the context: locking with one that descends from the lease's nests
// without a round trip, under the outer lease's options. A lease has one nested
// lease at a time, so goroutines that share a context still exclude each other.
// Redis is released by the last Unlock. See WithOwner for re-entry across processes.
func (l *Locker) Reentrant(key string, opts ...Option) *Lock {
	return l.newLock(format.Kind{Name: string(KindReentrant)}, opts, key)
}

func (l *Lock) owner() string {
	if l.kind == KindReentrant {
		return l.cfg.owner
	}
	return ""
}

type leaseKey struct{}

// A leaseContext is a lease's context with the lease as a value. It does what
// context.WithValue would, without the memory for each lease.
type leaseContext Lease

func (c *leaseContext) Deadline() (time.Time, bool) { return c.caller.Deadline() }
func (c *leaseContext) Done() <-chan struct{}       { return c.ctx.Done() }
func (c *leaseContext) Err() error                  { return c.ctx.Err() }
func (c *leaseContext) String() string              { return "redislock.Lease.Context" }

func (c *leaseContext) Value(key any) any {
	if key == (leaseKey{}) {
		return (*Lease)(c)
	}
	return c.ctx.Value(key)
}

// LeaseFrom returns the innermost lease that ctx descends from, or nil.
func LeaseFrom(ctx context.Context) *Lease {
	lease, _ := ctx.Value(leaseKey{}).(*Lease)
	return lease
}

// Held returns the innermost lease on key that ctx descends from, or nil. It counts only
// this Locker's leases that are neither unlocked nor lost, and does not ask Redis. Any
// key of a Multi finds its lease.
func (l *Locker) Held(ctx context.Context, key string) *Lease {
	if ctx == nil {
		return nil
	}
	for lease := LeaseFrom(ctx); lease != nil; lease = LeaseFrom(lease.caller) {
		if held := lease.state.lock; held.locker == l && held.has(l.cfg.prefix+key) && lease.Err() == nil {
			return lease
		}
	}
	return nil
}

// Detach returns a context that carries no lease, for work that should queue for
// a lock like anyone else instead of nesting. It still ends when ctx does.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(ctx, leaseKey{}, nil)
}

func (l *Lock) has(storedKey string) bool {
	_, found := slices.BinarySearch(l.keys, storedKey)
	return found
}

// nest returns a lease inside the one that ctx holds on l's key, or says why there
// can be none. It returns neither if ctx does not hold the key.
func (l *Lock) nest(ctx context.Context, deadline time.Time) (*Lease, error) {
	for outer := LeaseFrom(ctx); outer != nil; outer = LeaseFrom(outer.caller) {
		held := outer.state.lock
		i := slices.IndexFunc(l.keys, held.has)
		if held.locker != l.locker || i < 0 {
			continue
		}
		if lease, err := outer.admit(ctx, l, l.locker.userKey(l.keys[i]), deadline); lease != nil || err != nil {
			return lease, err
		}
	}
	return nil, nil
}

var errCannotNest = errors.New("this context already holds the key, and the lock cannot nest")

func (l *Lock) nestsIn(held *leaseState) bool {
	return l.kind == held.kind() && (l.kind == KindShared || l.kind == KindReentrant) &&
		(l.owner() == "" || l.owner() == held.lock.owner())
}

// admit nests a lease of lock in l. It returns neither result if l is unlocked.
func (l *Lease) admit(ctx context.Context, lock *Lock, key string, deadline time.Time) (*Lease, error) {
	for {
		inner, turn, err := l.tryAdmit(ctx, lock, key, deadline)
		if inner != nil {
			_ = l.state.status() // ends its context, if Close came just before it was nested
			l.state.remember()
			return inner.afterLateTx(ctx)
		}
		if turn == nil {
			return nil, err
		}
		ended := ctx.Done()
		if lock.locker.endedByShutdown(ctx) {
			ended = nil
		}
		select {
		case <-turn:
		case <-ended:
		case <-time.After(time.Until(deadline)):
		}
	}
}

// Shutdown ends a lease's context, but waits for its work. That may still have to nest.
// The cause alone does not tell: an errgroup can take its cause from another Locker's error.
func (l *Locker) endedByShutdown(ctx context.Context) bool {
	return l.isClosing() && errors.Is(context.Cause(ctx), ErrClosed)
}

// tryAdmit is one look for admit. It returns a channel if there is something to wait for.
func (l *Lease) tryAdmit(ctx context.Context, lock *Lock, key string, deadline time.Time) (*Lease, <-chan struct{}, error) {
	s := l.state
	status, done, ctxErr := s.status(), ctx.Done(), ctx.Err()
	if status == nil && lock.locker.endedByShutdown(ctx) {
		ctxErr = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch busy, ended := l.open > 0 && lock.kind != KindShared, cmp.Or(s.lost, status); {
	case l.unlocked:
		return nil, nil, nil
	case ended != nil:
		return nil, nil, also(ended, ctxErr)
	case !lock.nestsIn(s):
		return nil, nil, keyError(ErrDeadlock, key, errCannotNest)
	case busy && (ctxErr != nil || !time.Now().Before(deadline)):
		return nil, nil, keyError(ErrLocked, key, ctxErr)
	case ctxErr != nil:
		return nil, nil, stoppedError(key, ctxErr)
	case busy:
		if l.turn == nil {
			l.turn = make(chan struct{})
		}
		return nil, l.turn, nil
	}
	return l.addNested(ctx, done), nil, nil
}

// addNested returns a new lease inside l. done is ctx.Done(). The caller holds state.mu.
func (l *Lease) addNested(ctx context.Context, done <-chan struct{}) *Lease {
	s := l.state
	inner := &Lease{state: s, caller: ctx, callerDone: done, parent: l}
	if s.nested == nil {
		s.nested = map[*Lease]struct{}{}
	}
	s.nested[inner] = struct{}{}
	l.open++
	return inner
}

// wake makes those who wait to nest in l look again. The caller holds state.mu.
func (l *Lease) wake() {
	if l.turn != nil {
		close(l.turn)
		l.turn = nil
	}
}

// finished reports whether l and all that nest in it are unlocked. The caller holds state.mu.
func (l *Lease) finished() bool { return l.unlocked && l.open == 0 }

// finish accounts for l's Unlock, and reports whether it was the lock's last. A
// lease keeps its turn until those nested in it are unlocked too, in whatever
// order. The caller holds state.mu.
func (l *Lease) finish() (last bool) {
	for l.wake(); l.finished(); l.wake() {
		if l.parent == nil {
			return true
		}
		delete(l.state.nested, l)
		l = l.parent
		l.open--
	}
	return false
}
