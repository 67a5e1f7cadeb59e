package redislock

import (
	"context"
	"errors"
	"time"
)

// gather takes each of l's keys in turn, or none. If one is lost while a later one
// is awaited it starts over, but not for ever: the TTL may be too short to keep.
func (l *Lock) gather(ctx context.Context, deadline time.Time) (*Lease, error) {
	for round := 1; ; round++ {
		lease, err := l.begin(ctx, func(t *tenure) error {
			token := l.newToken()
			for _, key := range l.keys {
				s := seeker{hold: t.newHold(key, token), deadline: deadline}
				if err := s.seek(); err != nil {
					return err
				}
			}
			if l.cfg.noWatchdog && len(l.keys) > 1 {
				return t.extend(t.root.ctx, l.cfg.ttl) // earlier keys must not pay for the wait
			}
			return nil
		})
		if !errors.Is(err, errSlipped) || round == quickTries || !time.Now().Before(deadline) {
			return lease, err
		}
	}
}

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
	var err error
	if ctx.Err() == nil {
		if err = take(t); err == nil && t.settle() {
			return &t.root, nil
		}
	}

	t.mu.Lock()
	lost, closed := t.lost, t.closed
	t.stop()
	t.mu.Unlock()
	_ = t.each(func(h *hold) error { h.abandon(forGood); return nil })
	t.root.cancel(nil)
	switch {
	case closed:
		return nil, t.closedError()
	case lost != nil:
		return nil, also(lost, ctx.Err())
	case err != nil:
		return nil, err
	default:
		return nil, stoppedError(t.key(), ctx.Err())
	}
}
