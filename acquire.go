package redislock

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// heartbeat is how often a waiter asks again. That keeps its place, and finds
	// within a second whatever no message announced.
	heartbeat = 800 * time.Millisecond
	// minNap limits a waiter to a few requests a second, however short the TTL it waits out.
	minNap = 250 * time.Millisecond
	// patience is how long a place outlives its last heartbeat, and so how long
	// dead waiters can hold up the queue.
	patience = 3 * time.Second
	// claimDelay is when a lease that was handed over first renews. Most contended
	// holds are over by then, and save the request.
	claimDelay = 100 * time.Millisecond
)

// gather takes each of l's keys in turn, or none.
func (l *Lock) gather(ctx context.Context, deadline time.Time) (*Lease, error) {
	for {
		lease, err := l.begin(ctx, func(t *tenure) error {
			token := l.newToken()
			for _, key := range l.keys {
				if err := t.seize(t.newHold(key, token), deadline); err != nil {
					return err
				}
			}
			if l.cfg.noWatchdog && len(l.keys) > 1 {
				return t.extend(t.root.ctx, l.cfg.ttl) // earlier keys must not pay for the wait
			}
			return nil
		})
		if !errors.Is(err, errSlipped) || !time.Now().Before(deadline) {
			return lease, err
		}
	}
}

// seize is the one wait loop. It adds h, or a successor with a new token, to t, or
// leaves nothing behind.
func (t *tenure) seize(h *hold, deadline time.Time) (err error) {
	ctx, l := t.root.ctx, t.lock.locker
	w := l.inbox.join(time.Now().Before(deadline))
	defer func() {
		l.inbox.leave(w)
		if err != nil {
			h.abandon(true)
		}
	}()

	var (
		o       outage
		refused bool // by the latest request that had an outcome
		splits  int  // refusals in a row on which some nodes said yes
	)
	for ctx.Err() == nil {
		if h.released {
			// A release may still be on its way to some node, and would undo a new
			// grant of the same token there.
			h = t.newHold(h.key, t.lock.newToken())
		}
		stay := time.Now().Before(deadline)
		votes, ok := l.await(ctx, whenLikely, o.left(), func(p *poll) { h.acquire(p, w, stay) })
		if !ok {
			break
		}
		nap := heartbeat
		if votes.agreed() {
			if t.adoptGrant(h, votes) {
				return nil
			}
			votes.cause = errLate
		}
		if refused = votes.answered() && !votes.agreed(); refused {
			if !stay {
				return keyError(ErrLocked, h.key, nil)
			}
			o = outage{}
			l.inbox.listen(w)
			if expiry := time.Duration(-votes.low) * time.Millisecond; expiry > 0 && expiry < nap {
				nap = max(minNap, expiry+time.Millisecond)
			}
			if l.redlock {
				h.abandon(false)
				if nap = jitter(nap); votes.yes == 0 {
					splits = 0
				} else {
					// Rivals may have split the nodes, and then no release will wake anyone.
					splits++
					nap = min(nap, backoff(2*splits))
				}
			}
		} else {
			unreplicated := errors.Is(votes.cause, errUnreplicated)
			patient := time.Now().Before(deadline)
			if !o.endure(votes, patient) || unreplicated && !patient {
				return keyError(ErrUnavailable, h.key, o.cause)
			}
			if unreplicated || l.redlock && o.failures%quickTries == 0 {
				h.abandon(!l.redlock) // others may be able to use what this waiter cannot
			}
			nap = backoff(o.failures)
		}
		if stay {
			nap = min(nap, time.Until(deadline))
		}
		if w.sleep(ctx, nap) && refused && t.claim(h, votes.sent) {
			return nil
		}
	}
	if refused {
		return keyError(ErrLocked, h.key, ctx.Err())
	}
	return o.interrupted(h.key, ctx.Err())
}

// claim starts on a hold that was handed over, without a round trip. Redis keeps
// it for patience after the request that last saw the waiter queued, which was
// sent at asked. It reports false if the waiter has to ask after all.
func (t *tenure) claim(h *hold, asked time.Time) bool {
	cfg := t.lock.cfg
	if t.lock.locker.redlock || cfg.noWatchdog || cfg.replicas > 0 || cfg.ttl < patience || time.Since(asked) > patience/2 {
		return false
	}
	return t.adopt(h, asked.Add(validity(patience)), time.Now().Add(min(claimDelay, cfg.renewInterval())))
}

// errSlipped is the cause when a key was lost before its lease began.
var errSlipped = errors.New("a key was lost while others were being taken")

// begin returns a lease on the holds that take adds to a new tenure. If take
// fails or is cut short, they are released.
func (l *Lock) begin(ctx context.Context, take func(*tenure) error) (*Lease, error) {
	l.locker.work.Add()
	defer l.locker.work.Done()
	t := l.newTenure(ctx)
	if !l.locker.enrol(t) {
		t.root.cancel(nil)
		return nil, t.closedError()
	}
	err := ctx.Err()
	if err != nil {
		err = stoppedError(t.key(), err)
	} else if err = take(t); err == nil && t.settle() {
		return &t.root, nil
	}

	t.mu.Lock()
	lost, closed := t.lost, t.closed
	t.stop()
	t.mu.Unlock()
	t.root.cancel(nil)
	_ = t.each(func(h *hold) error { h.abandon(true); return nil })
	switch {
	case closed:
		return nil, t.closedError()
	case lost != nil && ctx.Err() == nil:
		return nil, keyError(ErrUnavailable, t.key(), fmt.Errorf("%w: %s", errSlipped, lost.Error()))
	case err == nil || lost != nil:
		return nil, stoppedError(t.key(), ctx.Err())
	default:
		return nil, err
	}
}
