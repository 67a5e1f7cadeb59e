package redislock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// A tenure is what an acquire holds in Redis, a hold for each key. Its root lease
// and the leases nested in that one share it.
type tenure struct {
	lock *Lock
	root Lease

	mu      sync.Mutex // also guards parts of its holds and leases
	holds   []*hold    // fixed once began is set
	nested  map[*Lease]struct{}
	began   time.Time // zero while its keys are being gathered
	lost    error     // never cleared
	closed  bool
	stopped bool  // the watchdog is done with it
	trouble error // why the last renewal failed
	fence   int64
}

func (l *Lock) newTenure(ctx context.Context) *tenure {
	t := &tenure{lock: l}
	t.root.init(ctx, t)
	return t
}

func (t *tenure) key() string { return t.lock.keys[0] }

func (t *tenure) closedError() error { return keyError(ErrClosed, t.key(), nil) }

// adopt adds a granted hold and puts it under the watchdog. It reports false if
// the grant has already run out.
func (t *tenure) adopt(h *hold, until, renewAt time.Time) bool {
	if !time.Now().Before(until) {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	h.until, h.renewAt = until, renewAt
	t.holds = append(t.holds, h)
	h.watch()
	return true
}

// adoptGrant adopts a hold that a majority has just granted for the whole TTL.
func (t *tenure) adoptGrant(h *hold, votes tally) bool {
	cfg := t.lock.cfg
	return t.adopt(h, votes.sent.Add(validity(cfg.ttl)), votes.sent.Add(cfg.renewInterval()))
}

// settle begins the lease. It reports false if its context has already ended.
func (t *tenure) settle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if t.status(now) != nil || t.root.ctx.Err() != nil {
		return false
	}
	t.began = now
	if t.lock.cfg.maxHold > 0 {
		t.holds[0].watch()
	}
	return true
}

// status is nil while t is held. It reads the clock rather than trust that the
// watchdog has run. The caller holds mu.
func (t *tenure) status(now time.Time) error {
	for _, h := range t.holds {
		h.expire(now)
	}
	if t.lost == nil && t.closed {
		return t.closedError()
	}
	return t.lost
}

// lose ends t for good. The caller holds mu.
func (t *tenure) lose(key string, cause error) {
	if released := t.root.unlocked && t.root.open == 0; released || t.lost != nil {
		return
	}
	if t.began.IsZero() {
		t.lost = keyError(ErrUnavailable, key, fmt.Errorf("%w: %w", errSlipped, cause))
		t.end(t.lost)
		return
	}
	t.lost = keyError(ErrLost, key, cause)
	t.end(t.lost)
	t.post(EventLost, t.lost)
}

func (t *tenure) close() {
	t.mu.Lock()
	var claimed []*hold
	for _, h := range t.holds {
		if h.claimed && !t.stopped && !t.began.IsZero() {
			claimed = append(claimed, h)
		}
	}
	t.closed = true
	t.end(t.closedError())
	t.mu.Unlock()
	for _, h := range claimed {
		h.renewInBackground(releaseLimit) // its work may need the whole TTL to stop
	}
}

// end tells every lease, and stops renewal. The caller holds mu.
func (t *tenure) end(cause error) {
	t.root.cancel(cause)
	t.root.wake()
	for l := range t.nested {
		l.cancel(cause)
		l.wake()
	}
	t.stop()
}

// stop takes t from the watchdog. The caller holds mu.
func (t *tenure) stop() {
	t.stopped = true
	for _, h := range t.holds {
		t.lock.locker.clock.Clear(&h.alarm)
	}
	t.lock.locker.forget(t)
}

// each calls f for all holds at once, so that their requests share pipelines.
func (t *tenure) each(f func(*hold) error) error {
	if len(t.holds) == 1 {
		return f(t.holds[0])
	}
	errs := make([]error, len(t.holds))
	var wg sync.WaitGroup
	for i, h := range t.holds {
		wg.Go(func() { errs[i] = f(h) })
	}
	wg.Wait()
	var worst error
	for _, err := range errs {
		if worst == nil || errors.Is(err, ErrLost) {
			worst = err
		}
	}
	return worst
}

// release frees the keys, now that the last lease is unlocked. lost is what that
// lease already knew.
func (t *tenure) release(lost error) error {
	l := t.lock.locker
	held := time.Since(t.began)
	err := t.each(func(h *hold) error {
		votes, _ := l.await(context.Background(), whenCertain, releaseLimit, func(p *poll) { h.release(p, t.lock.cfg.minHold-held) })
		switch {
		case votes.denied():
			return keyError(ErrLost, h.key, errGone)
		case votes.agreed():
			return nil
		default:
			return keyError(ErrUnavailable, h.key, votes.failure())
		}
	})
	switch {
	case lost != nil:
		return lost // the hook has been told
	case err == nil:
		t.emit(EventReleased, held, nil)
	case errors.Is(err, ErrLost):
		t.emit(EventLost, held, err)
	default:
		t.emit(EventReleaseFailed, held, err)
	}
	return err
}
