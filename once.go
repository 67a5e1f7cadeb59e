package redislock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

// Once runs fn under the mutex at key, unless it has already succeeded there, in any
// process, within the last keep. For a cron job, put the tick in the key.
//
// Other callers wait for the outcome. If fn returns nil they all return false and nil,
// however short keep is. After an error, a panic, a loss or a crash, the next one runs fn.
// But a job that was revoked, and still succeeds before its key expires, is recorded.
//
// ran reports whether this call ran fn. err is then as for Do, but for one case: if fn succeeded
// and that could not be recorded, err is ErrUnavailable, and fn may be run again. Through an outage,
// Once tries to record it for as long as the lease is valid. The end of ctx, or Close, cuts that to 5 s.
//
// The success is a key in Redis, and is as durable as any lock. Until it expires, key
// looks held to other locks. WithMinHold does not apply. If fn unlocks its lease itself,
// nothing is recorded, and err is ErrNotHeld.
func (l *Locker) Once(ctx context.Context, key string, keep time.Duration, fn func(context.Context) error, opts ...Option) (ran bool, err error) {
	lease, err := l.Mutex(key, opts...).forOnce(keep).once(ctx, Forever, fn)
	return lease != nil, err
}

// Once is Locker.Once with a limit on the wait, and a result. Every caller within keep, and
// every one that was waiting, gets the bytes of the one success. A caller that has waited for
// wait gets ErrLocked. The wait does not limit fn, but ctx does, so give a job that must not be
// cut short a context without a deadline.
//
// The result becomes visible in the same step as the success. If it is over 1 MiB, the server refuses
// it, or it has been evicted, err is ErrNoResult and the job is not run again. The caller that
// ran it then gets the result as well. A success that Locker.Once recorded gives a nil result
// and no error. Any lock but a Mutex is ErrInvalid.
func (l *Lock) Once(ctx context.Context, wait, keep time.Duration, fn func(context.Context) ([]byte, error)) (result []byte, ran bool, err error) {
	switch err := l.check(ctx); {
	case err != nil:
		return nil, false, err
	case !l.plainMutex:
		return nil, false, invalidKeyf(l.key(), "Once needs a Mutex")
	case fn == nil:
		return nil, false, invalidKeyf(l.key(), "fn is nil")
	}
	lock, began := l.forOnce(keep), time.Now()
	lock.cfg.holder += format.ResultMark
	shared, leave := l.locker.results.join(ctx, l.keys[0])
	defer leave()
	lease, err := lock.once(ctx, wait, func(held context.Context) (err error) {
		if result, err = fn(held); err == nil && len(result) <= maxResult {
			LeaseFrom(held).offerResult(result)
		}
		return err
	})
	switch {
	case err != nil:
	case lease == nil:
		result, err = lock.readResult(ctx, began, shared)
	case len(result) > maxResult:
		err = keyError(ErrNoResult, l.key(), fmt.Errorf("%d bytes is over the limit of %d", len(result), maxResult))
	case !lease.state.resultStored():
		err = keyError(ErrNoResult, l.key(), errors.New("it could not be stored"))
	}
	return result, lease != nil, err
}

// forOnce returns a copy of a mutex for one call of Once.
func (l *Lock) forOnce(keep time.Duration) *Lock {
	lock, cfg := *l, *l.cfg
	lock.rejectLinger()
	cfg.MinHold = 0 // a failure must leave the key to the next caller
	cfg.PollEvery = min(cfg.PollEvery, format.SuccessLinger/2)
	lock.cfg, lock.plainMutex = &cfg, false
	lock.spec.Options, lock.spec.Remember = &cfg.Options, min(keep, longest)
	lock.reject(atLeast("keep", keep, time.Millisecond))
	return &lock
}

// once returns the lease under which it ran fn, now unlocked, or nil if it did not run it.
func (l *Lock) once(ctx context.Context, wait time.Duration, fn func(context.Context) error) (*Lease, error) {
	if err := l.checkFunc(ctx, fn); err != nil {
		return nil, err
	}
	lease, err := l.obtain(ctx, func() (*Lease, error) { return l.acquireUnlessDone(ctx, wait) })
	if errors.Is(err, errAlreadyDone) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return lease, lease.run(func(held context.Context) error {
		if err := fn(held); err != nil {
			return err
		}
		l.locker.recording.Add()
		defer l.locker.recording.Done()
		err := lease.state.unlock(ctx, lease, protocol.Succeeded)
		if errors.Is(err, ErrUnavailable) {
			return also(err, ctx.Err())
		}
		return err
	})
}

// maxEarlyLosses is how often a Once takes its lock again, after losing it before fn could start.
const maxEarlyLosses = 2

// acquireUnlessDone takes a Once's lock, or fails with errAlreadyDone.
func (l *Lock) acquireUnlessDone(ctx context.Context, wait time.Duration) (*Lease, error) {
	began := time.Now()
	for losses := 0; ; losses++ {
		lease, refused, err := l.acquire(ctx, max(wait, 0)-time.Since(began))
		if err != nil || losses == 0 && !refused && time.Since(began) < l.spec.Remember/2 {
			return lease, err
		}
		// The job may have succeeded, and a short keep may have run out, between two of this
		// waiter's looks. The record beside the key lasts longer.
		successes, err := query(lease.Context(), l.locker, format.ReadSuccess(l.keys[0], 0), driver.ThroughOutage)
		done := slices.ContainsFunc(successes, func(s *format.Success) bool { return s.Age <= time.Since(began) })
		lost := errors.Is(lease.Err(), ErrLost)
		if err == nil && !done && !lost && !l.locker.isClosing() {
			return lease, nil
		}
		lease.state.endContexts(context.Canceled)
		lease.state.release(ctx, protocol.Unused)
		switch {
		case done:
			return nil, keyError(ErrLocked, l.key(), errAlreadyDone)
		case l.locker.isClosing():
			return nil, keyError(ErrClosed, l.key(), nil)
		case !lost:
			return nil, err
		case losses == maxEarlyLosses:
			return nil, keyError(ErrUnavailable, l.key(), protocol.ErrLostEarly)
		}
	}
}
