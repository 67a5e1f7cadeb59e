package protocol

import "time"

const (
	// urgentValidity is how little validity a hold has left when its renewal goes
	// ahead of the others.
	urgentValidity = 5 * time.Second
	// maxSilence is how long a renewal on a quick link may go unanswered before another
	// is sent. The connection it took may be dead, as when a NAT has forgotten it.
	maxSilence = time.Second
	// renewalBacklog is how many queued renewals show that a node is beyond its capacity.
	renewalBacklog = 1024
)

// renewing reports whether h is renewed automatically. A lease without a watchdog is still
// renewed until it begins, and while it is in doubt. A hold that was handed over gets its first
// renewal even after Close, because its work may need the whole TTL to stop.
func (h *hold) renewing() bool {
	return h.provisional || h.client.state != closed && (!h.spec.NoWatchdog || h.lease.state == leaseAcquiring || h.doubtedAt != 0)
}

// scheduleRenewal sets a held hold's timer for whatever is next. It never waits for a
// node, so a lease ends on time whatever the network is doing.
func (h *hold) scheduleRenewal() {
	c := h.client
	at := min(h.validUntil, h.lease.maxHoldEnd())
	switch {
	case h.renewing():
		at = min(at, h.renewAt, h.spreadAt)
	case c.state != closed:
		at = min(at, h.spreadAt)
	case !h.lease.reportsAfterClose:
		at = Never // A closed Client keeps no timer. Lease.Check still notices the expiry.
	}
	h.setDelaysExit(c.state == closed && h.provisional)
	c.timers.set(&h.timer, at)
}

// tend expires, renews or spreads a held hold.
func (h *hold) tend() {
	if h.checkExpiry() || h.client.now >= h.renewAt && h.renewing() && h.loseIfForgotten() {
		return
	}
	if h.client.now >= h.spreadAt && h.client.state != closed {
		h.spread()
	}
	if h.renewing() && h.client.now >= h.renewAt {
		if h.provisional {
			h.noteLength()
		}
		h.renew()
	} else {
		h.scheduleRenewal()
	}
}

// stopRenewing is called by Close.
func (h *hold) stopRenewing() {
	if h.provisional {
		h.renew()
		return
	}
	h.withdrawRequests()
	h.scheduleRenewal()
}

// renewal returns the command that makes h last for ttl.
func (h *hold) renewal(ttl time.Duration, urgency Urgency) Command {
	cmd := h.command(OpRenew, urgency)
	cmd.TTL, cmd.Since, cmd.LockKeyOnly = ttl, h.since, h.since == 0
	return cmd
}

// renew starts a renewal, unless the previous one is still queued: a second would only make
// the backlog longer. The next renewal is timed from when this one departs.
func (h *hold) renew() {
	c := h.client
	if r := h.round; r == nil || r.op != OpRenew || r.decided || !r.stillQueued() || r.started < h.doubtedAt {
		urgency := Normal
		if h.validUntil-c.now < urgentValidity {
			urgency = High
		}
		cmd := h.renewal(h.renewalTTL(), urgency)
		if a := h.lease.acquirer; a != nil {
			cmd.Caller = a.call.Caller
		}
		c.withdrawRound(r)
		h.round = c.startRound(h, h, &cmd)
	}
	h.renewAt = Never
	h.scheduleRenewal()
}

// renewalTTL is how long a renewal asks for. A hold in doubt may be on a server that missed its
// last renewal or Extend, so it asks for all that it still counts on. Without a watchdog it asks for no more.
func (h *hold) renewalTTL() time.Duration {
	if h.doubtedAt == 0 {
		return h.spec.TTL
	}
	left := h.validUntil - h.client.now
	if left += left - Validity(left); h.spec.NoWatchdog {
		return left
	}
	return max(left, h.spec.TTL)
}

// renewalDeparted plans another renewal, in case this one is never answered.
func (h *hold) renewalDeparted(r *Request) {
	h.mayLastFor(r.TTL)
	if h.state == holdHeld && r.round == h.round && !r.round.decided {
		c, interval := h.client, h.renewInterval()
		h.renewAt = min(h.renewAt, c.now+min(interval, max(3*c.RoundTrip(), min(interval/4, maxSilence))))
		h.scheduleRenewal()
	}
}

// renewalIsFutile reports whether a renewal at the head of a backlog would be answered
// too late. When a node is overloaded, every renewal reaches the head at the last moment.
// Sending them all would lose every lease, while skipping some saves the rest.
func (h *hold) renewalIsFutile(r *Request) bool {
	n := &h.client.nodes[r.Node]
	return h.state == holdHeld && r.round == h.round && n.queuedRenewals > renewalBacklog &&
		h.validUntil-h.client.now < min(n.roundTrip*3/2, h.spec.TTL/4)
}

// renewalVoted counts a vote on any renewal of a held hold, however long ago it was sent.
func (h *hold) renewalVoted(r *round, request *Request) {
	t := r.tally()
	if request.vote.yes {
		h.nodes[request.Node].renewalConfirmed()
	}
	// With an even number of nodes, one half can fail a round before the other half denies it.
	if !r.decided && (t.certain() || t.denied()) || h.deniedBy(r, t) {
		if r.decided = true; h.checkExpiry() {
			return // An answer that comes after the lease has run out does not revive it.
		}
		h.renewed(r, t)
	}
	// Only a hold that a majority has just confirmed is put back on a node that lost it.
	// Otherwise one that was removed from every node could creep back, node by node.
	if h.state == holdHeld && t.agreed() && t.no > 0 && r.started >= h.confirmedAt {
		h.restoreAfter(r, request, t)
	}
}

// restoreAfter plans to put h back on the nodes that refused r, which a majority has
// confirmed. Each refusal counts once. If a frozen node's late vote made them count again,
// it would put back a token that an operator has removed since.
func (h *hold) restoreAfter(r *round, latest *Request, t tally) {
	justConfirmed := latest.vote.yes && t.yes == quorum(t.nodes)
	for i, request := range r.requests {
		if n := &h.nodes[i]; request.vote.no && n.wasGranted() && (justConfirmed || request == latest) {
			n.renewalRefused()
			h.spreadAt = h.client.now
		}
	}
	h.scheduleRenewal()
}

// deniedBy reports whether r shows that h is gone. On a Redlock, a round that is older than
// the last confirmed renewal proves nothing. For example, one node refused it before the
// hold had spread there, and another was frozen until its copy had expired.
func (h *hold) deniedBy(r *round, t tally) bool {
	return t.denied() && (t.nodes == 1 || r.started >= h.confirmedAt)
}

// renewed acts on the outcome of a renewal: the lease is lost, extended, or renewed again soon.
func (h *hold) renewed(r *round, t tally) {
	c, l, ttl := h.client, h.lease, r.requests[0].TTL
	switch {
	case h.deniedBy(r, t) && r.requests[0].Spec.Slot != nil:
		l.lose(h, ErrSlotGone)
		return
	case h.deniedBy(r, t):
		l.lose(h, ErrTokenGone)
		return
	case t.agreed():
		h.validUntil = max(h.validUntil, r.firstSent()+Validity(ttl))
		h.renewalErr, h.failures, h.everRenewed, h.confirmedAt = nil, 0, true, max(h.confirmedAt, r.started)
		if r.owner == h && r.started >= h.doubtedAt {
			h.doubtedAt = 0
		}
		if ttl >= h.spec.TTL && h.doubtedAt == 0 {
			h.renewAt, h.provisional = r.firstSent()+h.renewInterval(), false
			if h.round != nil && h.round != r && h.round.stillQueued() {
				c.withdrawRound(h.round)
				h.round = nil
			}
			if a := l.acquirer; a != nil && a.state == acquirerRenewing && !a.hasWholeTTL(h) {
				// The lease must begin with its whole TTL, and r left too early to give it that.
				h.renewAt = c.now
			}
		}
	case r.owner != h || h.validUntil >= r.started+Validity(ttl) && r != h.round:
		// Either this is an Extend, which reports its own failure, or a later renewal has succeeded.
	default:
		h.renewalErr, h.failures = t.failure(), min(h.failures+1, 100)
		if r == h.round {
			h.renewAt = min(h.renewAt, c.now+min(c.backoff(int(h.failures)), h.renewInterval()/4))
		}
		if l.state == leaseHeld {
			c.driver.RenewalFailed(l, &Error{Kind: Unavailable, Key: h.key, Cause: h.renewalErr})
		}
	}
	h.scheduleRenewal()
	if a := l.acquirer; a != nil && a.state == acquirerRenewing {
		a.step()
	}
}
