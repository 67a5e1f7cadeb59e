package protocol

import (
	"cmp"
	"slices"
)

// Once an acquirer holds all its keys, two things can still come before the lease begins: the
// pause on a server that may have been replaced (server.go), and a renewal.

// allTaken waits for the pause, and then begins the lease or renews it first.
func (a *acquirer) allTaken() {
	c, l := a.client, a.lease
	for _, h := range l.holds {
		if end := h.pauseEnd(); c.now < end {
			a.paused = true
			c.timers.set(&a.timer, end)
			return
		}
	}
	// Without a watchdog, time spent waiting would come off the TTL. And no check has read a key
	// that was taken a while ago, which Redis may have dropped since.
	waited := a.paused || len(l.holds) > 1
	unchecked := c.policy.Checks && c.now-a.firstGrantAt > CheckInterval+3*c.RoundTrip()
	if waited && (l.spec.NoWatchdog || unchecked) {
		a.renewAll()
	} else {
		a.begin()
	}
}

// isPausing reports whether only the pause keeps the lease from beginning.
func (a *acquirer) isPausing() bool {
	return a.paused && a.state == acquirerTaking && a.next == len(a.lease.holds)
}

// reconsiderPause is called when the pause may have become shorter.
func (a *acquirer) reconsiderPause() {
	if a.isPausing() {
		a.client.timers.setNoLater(&a.timer, a.client.now)
	}
}

func (a *acquirer) renewAll() {
	a.state, a.renewFrom = acquirerRenewing, a.client.now
	a.outage = outage{since: a.client.now}
	for _, h := range a.lease.holds {
		if !a.hasWholeTTL(h) {
			h.renew()
		}
	}
	a.beginOnceRenewed()
}

func (a *acquirer) hasWholeTTL(h *hold) bool { return h.validUntil >= a.renewFrom+Validity(h.spec.TTL) }

func (a *acquirer) beginOnceRenewed() {
	c, limit := a.client, min(a.outage.limit(), max(a.deadline, a.renewFrom+quickLimit))
	// Renewals are answered in about the order they were sent, so look at the last first.
	for _, h := range slices.Backward(a.lease.holds) {
		switch {
		case a.hasWholeTTL(h):
			continue
		case c.now < limit:
			c.timers.set(&a.timer, limit)
		default:
			a.fail(&Error{Kind: Unavailable, Key: h.key, Cause: cmp.Or(h.renewalErr, ErrNoAnswer)}, c.grace())
		}
		return
	}
	a.begin()
}

func (a *acquirer) begin() {
	if slices.ContainsFunc(a.lease.holds, (*hold).checkExpiry) {
		return
	}
	a.state = acquirerFinished
	a.lease.begin()
	a.client.finish(a.call, nil)
}
