package redislock

import (
	"context"
	"slices"
	"time"
)

type leaseKey struct{}

// A leaseContext is a lease's context with the lease as a value. It does what
// context.WithValue would, without the memory for each lease.
type leaseContext Lease

func (c *leaseContext) Deadline() (time.Time, bool) { return c.ctx.Deadline() }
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

// Detach returns a context that carries no lease, for work that should queue for
// a lock like anyone else instead of nesting. It still ends when ctx does.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(ctx, leaseKey{}, nil)
}

// nest returns a lease inside the one that ctx holds on l's key, or says why there
// can be none. It returns neither if ctx does not hold the key.
func (l *Lock) nest(ctx context.Context, deadline time.Time) (*Lease, error) {
	for outer := LeaseFrom(ctx); outer != nil; outer = outer.outer {
		held := outer.tenure.lock
		i := slices.IndexFunc(l.keys, func(key string) bool {
			_, found := slices.BinarySearch(held.keys, key)
			return found
		})
		if held.locker != l.locker || i < 0 {
			continue
		}
		if lease, err := outer.admit(ctx, l, l.keys[i], deadline); lease != nil || err != nil {
			return lease, err
		}
	}
	return nil, nil
}

func (l *Lock) nestsIn(held *Lock) bool {
	return l.kind == held.kind && (l.kind == KindShared || l.kind == KindReentrant) &&
		(l.owner() == "" || l.owner() == held.owner())
}

// admit nests a lease of lock in l. It returns neither result if l is unlocked.
func (l *Lease) admit(ctx context.Context, lock *Lock, key string, deadline time.Time) (*Lease, error) {
	t := l.tenure
	t.mu.Lock()
	defer t.mu.Unlock()
	for !l.unlocked {
		if err := t.status(time.Now()); err != nil {
			return nil, also(err, ctx.Err())
		}
		switch {
		case !lock.nestsIn(t.lock):
			return nil, keyError(ErrDeadlock, key, nil)
		case ctx.Err() != nil && l.open > 0 && lock.kind != KindShared:
			return nil, keyError(ErrLocked, key, ctx.Err())
		case ctx.Err() != nil:
			return nil, stoppedError(key, ctx.Err())
		case l.open == 0 || lock.kind == KindShared:
			inner := &Lease{parent: l}
			inner.init(ctx, t)
			if t.nested == nil {
				t.nested = map[*Lease]struct{}{}
			}
			t.nested[inner] = struct{}{}
			l.open++
			return inner, nil
		case !time.Now().Before(deadline):
			return nil, keyError(ErrLocked, key, nil)
		}
		if l.turn == nil {
			l.turn = make(chan struct{})
		}
		turn := l.turn
		t.mu.Unlock()
		select {
		case <-turn:
		case <-ctx.Done():
		case <-time.After(time.Until(deadline)):
		}
		t.mu.Lock()
	}
	return nil, nil
}

// wake makes those who wait to nest in l look again. The caller holds tenure.mu.
func (l *Lease) wake() {
	if l.turn != nil {
		close(l.turn)
		l.turn = nil
	}
}

// finish accounts for l's Unlock, and reports whether it was the tenure's last. A
// lease keeps its turn until those nested in it are unlocked too, in whatever
// order. The caller holds tenure.mu.
func (l *Lease) finish() (last bool) {
	for l.wake(); l.unlocked && l.open == 0; l.wake() {
		if l.parent == nil {
			return true
		}
		delete(l.tenure.nested, l)
		l = l.parent
		l.open--
	}
	return false
}
