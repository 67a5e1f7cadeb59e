package redislock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/deadlock"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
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
	locker *Locker
	kind   Kind
	keys   []string // as stored: with the prefix, sorted, without duplicates
	oneKey [1]string
	cfg    *config
	spec   protocol.Spec
	err    error

	plainMutex bool // Mutex made it, not Multi, Once or Resume
}

// Mutex describes a lock with one holder at a time. It is a plain string at key,
// so it also excludes any other client that locks key with SET NX.
func (l *Locker) Mutex(key string, opts ...Option) *Lock {
	lock := l.newLock(format.Kind{Name: string(KindMutex)}, opts, key)
	lock.plainMutex = true
	return lock
}

// Shared describes the read side of a read-write lock, whose writer is Mutex(key).
// Readers queue behind a waiting writer, except that a read inside a read nests
// by context. Asking for one side while the context holds the other is ErrDeadlock.
func (l *Locker) Shared(key string, opts ...Option) *Lock {
	return l.newLock(format.Kind{Name: string(KindShared)}, opts, key)
}

// Semaphore describes a lock with n permits, of which a hold takes one unless
// WithWeight says more. Callers may disagree on n, as during a rollout: a hold is
// admitted while the permits in use, its own included, fit the lowest n among it and the
// present holders. A context that holds a permit needs Detach to take another.
//
// On a Redlock it is ErrInvalid, because majorities of permits need not intersect.
func (l *Locker) Semaphore(key string, n int, opts ...Option) *Lock {
	lock := l.newLock(format.Kind{Name: string(KindSemaphore), Permits: n}, opts, key)
	lock.reject(atLeast("n", n, 1))
	switch w := lock.cfg.weight; {
	case l.redlock:
		lock.reject(errors.New("a Redlock has no Semaphore"))
	case w > n:
		lock.reject(fmt.Errorf("WithWeight: %d is over the semaphore's %d permits", w, n))
	case w > 1 && int64(n) > maxWeighted:
		lock.reject(fmt.Errorf("WithWeight: a semaphore with weights has at most %d permits", int64(maxWeighted)))
	}
	return lock
}

// Multi describes a mutex on each of up to 1,000 keys, taken all or not at all.
// Order and duplicates do not matter. Free keys take two round trips. While one is
// awaited, only those before it in sorted order stay held, so Multi locks cannot
// deadlock each other. The one lease is lost if any key is.
func (l *Locker) Multi(keys []string, opts ...Option) *Lock {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	if len(keys) == 0 || len(keys) > maxKeys {
		return &Lock{err: invalidf("keys has %d keys; it needs 1 to %d", len(keys), maxKeys)}
	}
	lock := l.newLock(format.Kind{Name: string(KindMutex)}, opts, keys...)
	lock.rejectLinger()
	return lock
}

func (l *Locker) newLock(s format.Kind, opts []Option, keys ...string) *Lock {
	lock := &Lock{locker: l, kind: Kind(s.Name), cfg: l.cfg}
	lock.keys = lock.oneKey[:0]
	for _, key := range keys {
		lock.keys = append(lock.keys, l.cfg.prefix+key)
		lock.reject(checkName("key", key))
		if owner, isHelper := format.HelperOf(lock.keys[len(lock.keys)-1]); isHelper {
			lock.reject(fmt.Errorf("key %.256q is where the lock %.256q keeps its own data", key, owner))
		}
	}
	if len(opts) > 0 {
		lock.reject(lock.configure(opts))
	}
	s.Owner, s.Weight = lock.owner(), lock.cfg.weight
	lock.spec = protocol.Spec{Options: &lock.cfg.Options, Kind: s.String()}
	if lock.kind != KindMutex {
		lock.spec.Holder = lock.cfg.holder
	}
	return lock
}

// configure applies opts over the Locker's defaults.
func (l *Lock) configure(opts []Option) error {
	cfg, err := l.locker.configure(opts)
	switch {
	case err != nil:
		return err
	case cfg.gave.prefix:
		return errors.New("WithPrefix is for New and NewRedlock, not for one lock")
	case cfg.gave.noChecks:
		return errors.New("WithoutChecks is for New and NewRedlock, not for one lock")
	case l.kind == "": // Resume does not know the kind yet
	case cfg.gave.linger && l.kind != KindMutex:
		return errLingerNeedsMutex
	case cfg.gave.owner && l.kind != KindReentrant:
		return fmt.Errorf("WithOwner needs a Reentrant lock, not a %s", l.kind)
	case cfg.gave.weight && l.kind != KindSemaphore:
		return errors.New("WithWeight needs a Semaphore")
	}
	l.cfg = cfg
	return nil
}

// reject records the first bad argument.
func (l *Lock) reject(err error) {
	if err != nil && l.err == nil {
		l.err = &KeyError{l.key(), invalidf("%.256q: %v", l.key(), err)}
	}
}

// key returns the first key, as the user knows it.
func (l *Lock) key() string { return l.locker.userKey(l.keys[0]) }

func (l *Lock) newToken() string { return format.NewToken(string(l.kind), l.owner(), l.cfg.holder) }

// TryLock takes the lock if that needs no waiting, and otherwise returns ErrLocked.
// Except on a Redlock, it does not go ahead of those who wait. After a restart or a failover of
// Redis it may take 2 s to return a lease; see WithoutChecks.
func (l *Lock) TryLock(ctx context.Context) (*Lease, error) { return l.Lock(ctx, 0) }

// Lock takes the lock, queueing for it for at most wait, after which it returns
// ErrLocked. A wait of 0 or less is one try. The wait bounds only the queueing, so
// a free lock is granted however short it is; ctx bounds the whole call.
//
// While it waits, Lock rides out a failover. It returns ErrUnavailable after 30 s
// without an answer, and at once on an error that retrying cannot cure. A call
// that fails holds nothing, though Redis may take another round trip to hear of that.
//
// The caller must Unlock or Abandon the lease. Cancelling ctx ends the lease's context but
// does not release the lock, since the work may still be running.
func (l *Lock) Lock(ctx context.Context, wait time.Duration) (*Lease, error) {
	if err := l.check(ctx); err != nil {
		return nil, err
	}
	return l.obtain(ctx, func() (*Lease, error) {
		lease, _, err := l.acquire(ctx, wait)
		return lease, err
	})
}

// acquire gets a lease from the context's hold, from one that lingers, or from Redis. It also
// reports whether Redis said that a key was busy.
func (l *Lock) acquire(ctx context.Context, wait time.Duration) (lease *Lease, refused bool, err error) {
	wait = min(max(wait, 0), longest)
	if LeaseFrom(ctx) != nil {
		deadline := time.Now().Add(wait)
		if lease, err := l.nest(ctx, deadline); lease != nil || err != nil {
			return lease, false, err
		}
		wait = max(time.Until(deadline), 0)
	}
	if l.plainMutex && l.cfg.mayLinger() {
		if line, place := l.locker.lines.join(l); line != nil {
			lease, err := line.takeTurn(ctx, l, place, wait)
			return lease, false, err
		}
	}
	l.locker.lines.makeWay(ctx, l.keys)
	return l.ask(ctx, wait)
}

// ask takes a new hold in Redis.
func (l *Lock) ask(ctx context.Context, wait time.Duration) (lease *Lease, refused bool, err error) {
	token := l.newToken()
	return l.begin(ctx, wait, func(c *protocol.Client, core *protocol.Lease, call *protocol.Call) {
		c.Acquire(core, call, &l.spec, l.keys, token, wait)
	})
}

// begin returns the lease that start asks the protocol for.
func (l *Lock) begin(ctx context.Context, wait time.Duration, start func(*protocol.Client, *protocol.Lease, *protocol.Call)) (lease *Lease, refused bool, err error) {
	if err := l.stopped(ctx); err != nil {
		return nil, false, err
	}
	s := newLeaseState(ctx, l)
	if wait > deadlock.Delay && (len(l.keys) > 1 || LeaseFrom(ctx) != nil) {
		defer l.reportWait(ctx, s)()
	}
	o := l.locker.driver.Await(ctx, true, func(c *protocol.Client, call *protocol.Call) { start(c, s.core, call) })
	if o.Err != nil {
		return nil, o.Refused, l.locker.explain(o.Err, o.Interrupted)
	}
	if err := ctx.Err(); err != nil { // the grant raced with it, and is passed on
		s.release(ctx, protocol.Unused)
		return nil, o.Refused, stoppedError(l.key(), err)
	}
	return &s.root, o.Refused, nil
}

// stopped returns nil unless the Locker is closing or ctx has ended.
func (l *Lock) stopped(ctx context.Context) error {
	if err := ctx.Err(); l.locker.isClosing() {
		return keyError(ErrClosed, l.key(), err)
	} else if err != nil {
		return stoppedError(l.key(), err)
	}
	return nil
}

func (l *Lock) check(ctx context.Context) error {
	switch {
	case l.err != nil:
		return l.err
	case l.locker == nil:
		return invalidf("Lock was not made by a Locker")
	default:
		return checkContext(ctx, l.key())
	}
}

func checkContext(ctx context.Context, key string) error {
	if ctx == nil {
		return invalidKeyf(key, "ctx is nil")
	}
	return nil
}

// Do takes the lock as Lock does, calls fn with the lease's context, and releases
// once fn has returned or panicked. It returns fn's error, joined with ErrLost if
// the lease was lost. A release that fails is no error, lest the caller repeat
// finished work; it goes to the hook.
//
// ErrLocked does not prove that fn did not run, since fn may return that of another lock.
// KeyError says which key it is about.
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
	return invalidKeyf(l.key(), "fn is nil")
}
