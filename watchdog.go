package redislock

import (
	"context"
	"fmt"
	"time"

	"github.com/redislock/redislock/internal/batch"
)

// The watchdog is one alarm for each hold on the Locker's clock. It never waits
// for Redis, so a lease ends on time whatever the network is doing.

// end is when the holder must have stopped. The caller holds tenure.mu, as for
// renewing, watch and expire.
func (h *hold) end() time.Time {
	if t := h.tenure; t.lock.cfg.maxHold > 0 && !t.began.IsZero() {
		return earlier(h.until, t.began.Add(t.lock.cfg.maxHold))
	}
	return h.until
}

// renewing is true even without the watchdog while other keys are awaited.
func (h *hold) renewing() bool {
	return !h.tenure.lock.cfg.noWatchdog || h.tenure.began.IsZero()
}

// watch sets the alarm for whatever is next.
func (h *hold) watch() {
	if h.tenure.stopped {
		return
	}
	at := h.end()
	if h.renewing() {
		at = earlier(at, h.renewAt)
	}
	h.tenure.lock.locker.clock.Set(&h.alarm, at, h)
}

// expire loses the tenure if h has run out.
func (h *hold) expire(now time.Time) {
	switch t := h.tenure; {
	case now.Before(h.end()):
	case now.Before(h.until):
		t.lose(h.key, errMaxHold)
	case t.trouble != nil:
		t.lose(h.key, fmt.Errorf("%w: %w", errExpired, t.trouble))
	default:
		t.lose(h.key, errExpired)
	}
}

// Ring expires or renews h.
func (h *hold) Ring() {
	t, cfg := h.tenure, h.tenure.lock.cfg
	t.mu.Lock()
	now := time.Now()
	if !t.stopped {
		h.expire(now)
	}
	left := h.until.Sub(now)
	due := !t.stopped && h.renewing() && !now.Before(h.renewAt)
	if due {
		// Should this one get stuck, another connection gets its chance in time.
		h.renewAt = now.Add(min(cfg.renewInterval(), max(left/3, retryPause(cfg))))
	}
	h.watch()
	t.mu.Unlock()
	if due {
		h.renewInBackground(min(left, outageLimit))
	}
}

func (h *hold) renewInBackground(limit time.Duration) {
	l := h.tenure.lock
	var p *poll
	p = l.locker.newPoll(whenCertain, limit, func() { h.renewed(p.votes(), l.cfg.ttl) })
	h.renew(p, l.cfg.ttl)
}

func retryPause(cfg *config) time.Duration { return min(cfg.renewInterval()/4, maxBackoff) }

// renew asks every node to keep h for ttl more.
func (h *hold) renew(p *poll, ttl time.Duration) {
	t := h.tenure
	r := batch.NewRequest(renewScript, []string{h.key}, h.token, millis(ttl))
	r.Replicas = t.lock.cfg.replicas
	p.ask(r, func(node int, reply batch.Reply) vote {
		v := voteOf(reply)
		if v == (vote{}) {
			p.onAgreement(func() {
				if h.valid() {
					h.repair(node)
				}
			})
		}
		return v
	})
}

func (h *hold) valid() bool {
	h.tenure.mu.Lock()
	defer h.tenure.mu.Unlock()
	return !h.tenure.stopped && time.Now().Before(h.end())
}

// enough reports whether there is no point in asking about h again.
func (h *hold) enough(votes tally) bool { return votes.settled() || !h.valid() }

// renewed applies the outcome of a renewal.
func (h *hold) renewed(votes tally, ttl time.Duration) {
	t, cfg := h.tenure, h.tenure.lock.cfg
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if !t.stopped {
		h.expire(now) // an answer that comes too late revives nothing
	}
	until := votes.sent.Add(validity(ttl))
	switch {
	case t.stopped:
	case votes.denied():
		t.lose(h.key, errGone)
	case votes.agreed():
		if t.trouble = nil; until.After(h.until) {
			h.until = until
		}
		if ttl >= cfg.ttl {
			h.renewAt, h.claimed = votes.sent.Add(cfg.renewInterval()), false
		}
	default:
		t.trouble = votes.failure()
		h.renewAt = earlier(h.renewAt, now.Add(retryPause(cfg)))
		if !t.began.IsZero() {
			t.post(EventRenewalFailed, keyError(ErrUnavailable, h.key, t.trouble))
		}
	}
	h.watch()
}

// extend renews every hold now, and waits for the outcome.
func (t *tenure) extend(ctx context.Context, ttl time.Duration) error {
	return t.each(func(h *hold) error {
		votes, err := t.lock.locker.insist(ctx, h.key, whenCertain, false, func(p *poll) { h.renew(p, ttl) }, h.enough)
		if err == nil {
			h.renewed(votes, ttl)
		}
		return err
	})
}
