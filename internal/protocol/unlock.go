package protocol

import (
	"cmp"
	"errors"
	"time"
)

// ReleaseLimit is how long a Release waits for its verdict, unless it records a success, and
// how long releases go on after Close. It is inside the 5 s that callers are promised.
const ReleaseLimit = 4500 * time.Millisecond

// A Result is how the work under a lease ended.
type Result uint8

// The results.
const (
	Unlocked  Result = iota // the key stays held for what is left of MinHold
	Succeeded               // a Once's work succeeded, which is to be remembered
	Unused                  // the caller gave up just as the lease was granted
)

// An unlocker is a Release that waits for its holds' verdicts.
type unlocker struct {
	timer   timer
	lease   *Lease
	call    *Call
	pending int
}

// Release frees the lease's keys. Call it once. The call finishes with Lost if the lease
// ended first, or with Unavailable while the release goes on in the background.
//
// A success that is not recorded means that the job runs again. So that call rides out an outage for
// as long as the lease would have been valid. Cancel makes it as brief as any other.
//
// It returns the loss that Driver.Ended has reported, if any; it reports none later.
func (l *Lease) Release(call *Call, result Result) (reported *Error) {
	c := l.client
	_ = l.Check()
	reason, keepFor, limit := unlocked, l.began+l.spec.MinHold-c.now, ReleaseLimit
	insistUntil := Time(0)
	switch {
	case result == Unused:
		reason, keepFor, limit = unused, 0, cancelGrace
	case result == Succeeded && (l.loss == nil || errors.Is(l.loss.Cause, ErrTokenGone)):
		// If the token was revoked the key is still taken for this work, and the script records it.
		reason, keepFor, insistUntil = succeeded, l.spec.Remember, l.Until()
		limit, call.cancel = max(limit, insistUntil-c.now), &call.unlocker
	}
	if l.state == leaseHeld {
		c.held.remove(l)
		for _, h := range l.holds {
			h.noteLength()
		}
	}
	l.state, l.ended, l.Data = leaseReleased, cmp.Or(l.ended, c.now), nil
	l.endCalls()

	u := &call.unlocker
	u.lease, u.call = l, call
	for _, h := range l.holds {
		h.release(reason, keepFor, call.Caller)
		if h.removal.insistUntil = insistUntil; !h.removalSettled() {
			h.removal.listener = u
			u.pending++
		}
	}
	if u.timer.owner = u; u.pending == 0 {
		u.timerFired()
	} else {
		c.timers.set(&u.timer, c.now+limit)
	}
	return l.loss
}

func (u *unlocker) cancel(bool) {
	c, m := u.lease.client, u.lease.holds[0].removal // a Once has one key
	m.insistUntil = 0
	c.timers.setNoLater(&u.timer, max(c.now, m.started+ReleaseLimit))
}

func (u *unlocker) settled(*hold) {
	if u.pending--; u.pending == 0 {
		u.lease.client.timers.stop(&u.timer)
		u.timerFired()
	}
}

// timerFired finishes the call with the votes that have come.
func (u *unlocker) timerFired() {
	err := u.lease.loss
	for _, h := range u.lease.holds {
		m := h.removal
		m.listener, m.caller = nil, nil
		switch t := h.removalTally(); {
		case m.reason == unused || t.agreed() || err != nil && err.Kind == Lost:
		case t.denied():
			err = &Error{Kind: Lost, Key: h.key, Cause: ErrTokenGone}
		case err == nil:
			for i := range m.nodes {
				if f := m.nodes[i].lastFailure; f != nil {
					t.cause = cmp.Or(t.cause, f.Err)
				}
			}
			err = &Error{Kind: Unavailable, Key: h.key, Cause: t.failure()}
		}
	}
	u.lease.client.finish(u.call, err)
}
