package protocol

import (
	"cmp"
	"errors"
)

// This file has the two ways in which a lease ends and leaves its keys to expire: its holder
// abandons it, or forgets it.

// Abandon stops looking after the lease. Call it once, in place of Release. It returns the
// loss that Driver.Ended has reported, if any.
func (l *Lease) Abandon() (reported *Error) {
	c := l.client
	if _ = l.Check(); l.state == leaseHeld {
		c.held.remove(l)
		for _, h := range l.holds {
			if h.markLost(); h.provisional {
				r := &lastRenewal{hold: h}
				r.timer.owner = r
				r.timerFired()
			}
		}
	}
	l.state, l.ended = leaseReleased, cmp.Or(l.ended, c.now)
	l.endCalls()
	return l.loss
}

// A lastRenewal gets the whole TTL for a hold that was abandoned just after its hand-over. It is
// repeated until it is answered or the hold has run out, and Close waits for it.
type lastRenewal struct {
	timer timer
	hold  *hold
	round *round
}

func (r *lastRenewal) timerFired() {
	h, c := r.hold, r.hold.client
	c.withdrawRound(r.round)
	if h.setDelaysExit(c.now < h.validUntil); h.delaysExit {
		cmd := h.renewal(h.spec.TTL, High)
		r.round = c.startRound(r, h, &cmd)
		c.timers.set(&r.timer, min(h.validUntil, c.now+MaxBackoff))
	}
}

func (r *lastRenewal) voted(answered *round, _ *Request, _ *Reply) {
	if t := answered.tally(); t.agreed() || t.denied() {
		r.hold.client.timers.stop(&r.timer)
		r.hold.setDelaysExit(false)
	}
}

// A Forgettable is a Lease.Data that can tell when nobody is left to release the lease. Forgotten is
// called before each renewal, and must not call the Client.
type Forgettable interface{ Forgotten() bool }

// ErrForgotten is the cause of such a lease's loss.
var ErrForgotten = errors.New("forgotten without Unlock: its context has ended, and the program can no longer reach it")

// loseIfForgotten reports whether h's lease is forgotten, and if so loses it.
func (h *hold) loseIfForgotten() (forgotten bool) {
	l := h.lease
	if f, ok := l.Data.(Forgettable); !ok || l.state != leaseHeld || !f.Forgotten() {
		return false
	}
	l.lose(h, ErrForgotten)
	return true
}
