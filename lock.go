package redislock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Kind says whom a lock admits.
type Kind string

// The kinds of lock. Multi takes a mutex on each of its keys, and another
// library's lock looks like a mutex too.
const (
	KindMutex     Kind = "mutex"
	KindReentrant Kind = "reentrant"
	KindShared    Kind = "shared"
	KindSemaphore Kind = "semaphore"
	// KindForeign is what Inspect calls a value that is plainly not a lock.
	KindForeign Kind = "foreign"
)

// A Lock describes a lock. It holds nothing, never changes, and is safe to share.
// If it was given a bad argument, every use of it returns ErrInvalid.
//
// Locks of different kinds on one key exclude each other.
type Lock struct {
	locker  *Locker
	kind    Kind
	keys    []string // sorted, without duplicates
	permits int
	cfg     *config
	err     error
}

// Mutex describes a lock with one holder at a time. It is a plain string at key,
// so it also excludes any other client that locks key with SET NX.
func (l *Locker) Mutex(key string, opts ...Option) *Lock {
	return l.newLock(KindMutex, []string{key}, opts)
}

// Reentrant describes a lock with one owner at a time, who may lock it again.
// The owner is the context: locking with one that descends from the lease's nests
// without a round trip, under the outer lease's options. A lease has one nested
// lease at a time, so goroutines that share a context still exclude each other.
// Redis is released by the last Unlock. See WithOwner for re-entry across processes.
func (l *Locker) Reentrant(key string, opts ...Option) *Lock {
	return l.newLock(KindReentrant, []string{key}, opts)
}

// Shared describes the read side of a read-write lock, whose writer is Mutex(key).
// Readers queue behind a waiting writer, except that a read inside a read nests
// by context. Asking for one side while the context holds the other is ErrDeadlock.
func (l *Locker) Shared(key string, opts ...Option) *Lock {
	return l.newLock(KindShared, []string{key}, opts)
}

// Semaphore describes a lock with at most n holders. Callers that disagree on n
// take turns, as different kinds do, so neither limit is ever exceeded. A context
// that holds a permit needs Detach to take another. On a Redlock it is ErrInvalid,
// because majorities of permits need not intersect.
func (l *Locker) Semaphore(key string, n int, opts ...Option) *Lock {
	lock := l.newLock(KindSemaphore, []string{key}, opts)
	lock.permits = n
	lock.reject(atLeast("n", n, 1))
	if l.redlock {
		lock.reject(errors.New("a Redlock has no Semaphore"))
	}
	return lock
}

// Multi describes a mutex on each of up to 1,000 keys, taken all or not at all.
// Order and duplicates do not matter: keys are taken in sorted order, so Multi
// locks cannot deadlock each other, and earlier keys stay held while a later one
// is awaited. The one lease is lost if any key is.
func (l *Locker) Multi(keys []string, opts ...Option) *Lock {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	if len(keys) == 0 || len(keys) > maxKeys {
		return &Lock{err: invalidf("keys has %d keys; it needs 1 to %d", len(keys), maxKeys)}
	}
	return l.newLock(KindMutex, keys, opts)
}

func (l *Locker) newLock(kind Kind, keys []string, opts []Option) *Lock {
	cfg, err := l.configure(opts)
	lock := &Lock{locker: l, kind: kind, keys: keys, cfg: cfg}
	for _, key := range keys {
		lock.reject(checkName("key", key))
	}
	lock.reject(err)
	if err == nil && len(opts) > 0 && cfg.gaveOwner && kind != KindReentrant {
		lock.reject(fmt.Errorf("WithOwner needs a Reentrant lock, not a %s", kind))
	}
	return lock
}

// reject records the first bad argument.
func (l *Lock) reject(err error) {
	if err != nil && l.err == nil {
		l.err = invalidf("%.256q: %v", l.keys[0], err)
	}
}

func (l *Lock) owner() string {
	if l.kind == KindReentrant {
		return l.cfg.owner
	}
	return ""
}

// TryLock takes the lock if that needs no waiting, and otherwise returns ErrLocked.
// Except on a Redlock, it does not go ahead of those who wait.
func (l *Lock) TryLock(ctx context.Context) (*Lease, error) { return l.Lock(ctx, 0) }

// Lock takes the lock, queueing for it for at most wait, after which it returns
// ErrLocked. A wait of 0 or less is one try. The wait bounds only the queueing, so
// a free lock is granted however short it is; ctx bounds the whole call.
//
// While it waits, Lock rides out a failover. It returns ErrUnavailable after 30 s
// without an answer, and at once on an error that retrying cannot cure. A call
// that fails leaves nothing held.
//
// The caller must Unlock the lease. Cancelling ctx ends the lease's context but
// does not release the lock, since the work may still be running.
func (l *Lock) Lock(ctx context.Context, wait time.Duration) (*Lease, error) {
	if err := l.check(ctx); err != nil {
		return nil, err
	}
	began := time.Now()
	deadline := began.Add(min(max(wait, 0), longest))
	lease, err := l.nest(ctx, deadline)
	if lease != nil {
		return lease, nil
	}
	if err == nil {
		lease, err = l.gather(ctx, deadline)
	}
	l.announce(ctx, began, lease, err)
	return lease, err
}

func (l *Lock) check(ctx context.Context) error {
	switch {
	case l.err != nil:
		return l.err
	case l.locker == nil:
		return invalidf("Lock was not made by a Locker")
	default:
		return checkContext(ctx, l.keys[0])
	}
}

func checkContext(ctx context.Context, key string) error {
	if ctx == nil {
		return invalidf("%q: ctx is nil", key)
	}
	return nil
}

// Do takes the lock as Lock does, calls fn with the lease's context, and releases
// once fn has returned or panicked. It returns fn's error, joined with ErrLost if
// the lease was lost. A release that fails is no error, lest the caller repeat
// finished work; it goes to the hook.
func (l *Lock) Do(ctx context.Context, wait time.Duration, fn func(context.Context) error) error {
	if err := l.checkFunc(ctx, fn); err != nil {
		return err
	}
	lease, err := l.Lock(ctx, wait)
	if err != nil {
		return err
	}
	return lease.run(fn)
}

func (l *Lock) checkFunc(ctx context.Context, fn func(context.Context) error) error {
	if err := l.check(ctx); err != nil || fn != nil {
		return err
	}
	return invalidf("%q: fn is nil", l.keys[0])
}

func (l *Lease) run(fn func(context.Context) error) (err error) {
	defer func() {
		_ = l.Unlock(l.ctx) // Err reports a loss, even if fn itself has unlocked
		if lost := l.Err(); errors.Is(lost, ErrLost) {
			err = also(err, lost)
		}
	}()
	return fn(l.Context())
}

// also returns an error that matches both, without saying the same thing twice.
func also(err, other error) error {
	switch {
	case other == nil || errors.Is(err, other):
		return err
	case err == nil:
		return other
	default:
		return errors.Join(err, other)
	}
}
