package protocol

import "time"

// A hold is one token on one key, from the first request for it to its removal.
type hold struct {
	timer      timer
	client     *Client
	lease      *Lease // nil once it is being released
	spec       *Spec
	key, token string
	nodes      []nodeState
	oneNode    [1]nodeState
	round      *round  // the latest round that asked for it or renewed it, while that matters
	ticket     uint64  // its name in the queue, or 0 if it never asked to join
	waiter     *waiter // nil once that ticket is no longer wanted

	state        holdState
	asked        bool  // some request has named it, or the token that it replaced
	resumed      bool  // it was taken elsewhere, so any node may have it
	provisional  bool  // it was handed over, and does not have its whole TTL yet
	resultStored bool  // by its release, on some node
	everRenewed  bool  // a renewal has succeeded, so its TTL is long enough for the link
	delaysExit   bool  // it is counted in Client.holdsDelayingExit
	failures     uint8 // how many renewals have failed in a row

	// Until the hold is granted, since is when its token was made. From then on it is 0,
	// unless the grant came so much later that the token cannot tell the time of it.
	since             Time
	validUntil        Time
	confirmedAt       Time // when the latest renewal that a majority confirmed was started
	doubtedAt         Time // when it was put in doubt, or 0 once a renewal since then has succeeded
	renewAt, spreadAt Time
	renewalErr        error // why the last renewal failed
	goneBy            Time  // when it will have expired everywhere; 0 if it was never granted

	removal *removal // while it is being released
}

type holdState uint8

// The states of a hold. Any but the last two also leads to holdReleasing.
const (
	holdReady     holdState = iota // → asking, when it is its turn and any backoff is over
	holdAsking                     // → held, waiting, or ready to try again
	holdWaiting                    // in the queue → held by a hand-over, or asking when woken
	holdHeld                       // → lost
	holdLost                       // its lease is lost, and the token is left to expire
	holdReleasing                  // → released
	holdReleased
)

func (l *Lease) newHold(key, token string) *hold {
	h := &l.firstHold
	if len(l.holds) > 0 {
		h = new(hold)
	}
	*h = hold{client: l.client, lease: l, spec: l.spec, key: key, token: token, since: l.client.now, spreadAt: Never}
	h.timer.owner, h.nodes = h, h.oneNode[:]
	if n := len(l.client.nodes); n > 1 {
		h.nodes = make([]nodeState, n)
	}
	return h
}

func (h *hold) timerFired() {
	switch h.state {
	case holdAsking:
		h.askTimedOut()
	case holdHeld:
		h.tend()
	case holdReleasing:
		h.continueRelease()
	}
}

// voted passes a vote to whichever of asking and renewing is under way.
func (h *hold) voted(r *round, request *Request, reply *Reply) {
	switch {
	case h.state == holdAsking && r == h.round:
		h.askVoted(reply)
	case h.state == holdHeld && r.op == OpRenew:
		h.renewalVoted(r, request)
	}
	if r == h.round && h.state == holdHeld && r.tally().complete() {
		h.round = nil
	}
}

// command returns the fields that every request about h has.
func (h *hold) command(op Op, urgency Urgency) Command {
	return Command{Op: op, Urgency: urgency, Key: h.key, Token: h.token, Spec: h.spec}
}

// acquireAnswered records what an acquire may have left on its node.
func (h *hold) acquireAnswered(r *Request, reply *Reply) {
	n := &h.nodes[r.Node]
	n.acquiresInFlight--
	switch reply.Status {
	case Failed:
		n.acquireFailed(r, reply.Failure)
		if reply.Failure.MayHaveRun {
			h.mayLastFor(r.TTL)
		}
		if r.Op == OpSetNX && reply.Failure.TimedOut && h.lease != nil && h.lease.acquirer != nil {
			h.lease.acquirer.lateSetNXUntil = h.client.now + OutageLimit
		}
	case Yes, GrantedAheadOfQueue:
		n.acquireGranted(r)
		h.mayLastFor(r.TTL)
	default:
		queued := r.Enqueue && reply.Status != Restarted && (reply.Status != Done || h.spec.Remember == 0)
		n.acquireRefused(r, queued)
	}

	switch {
	case h.state == holdReleasing:
		h.acquireLanded(r.Node)
	case (h.state == holdWaiting || h.state == holdReady) && h.lease.acquirer.refused && n.wasGranted():
		// A slow node has granted the hold after the majority refused it.
		h.lease.acquirer.returnPartialGrants(h)
	}
}

// mayLastFor notes a request that may keep the hold for ttl. It allows for the
// request running long after it was sent, as on a server that was frozen.
func (h *hold) mayLastFor(ttl time.Duration) {
	h.goneBy = max(h.goneBy, h.client.now+ttl+OutageLimit)
}

// withdrawRequests takes back whatever would ask for h or renew it, and has not left yet.
func (h *hold) withdrawRequests() {
	h.client.withdrawRound(h.round)
	h.round = nil
	for i := range h.nodes {
		if n := &h.nodes[i]; n.spreading != nil {
			h.client.withdraw(n.spreading)
			n.spreading = nil
		}
	}
}

func (h *hold) markLost() {
	h.state = holdLost
	h.client.timers.stop(&h.timer)
	h.withdrawRequests()
	h.setDelaysExit(false)
}

// setDelaysExit records whether h has work left that Close should wait for.
func (h *hold) setDelaysExit(delaysExit bool) {
	switch {
	case delaysExit && !h.delaysExit:
		h.client.holdsDelayingExit++
	case !delaysExit && h.delaysExit:
		h.client.holdsDelayingExit--
	}
	h.delaysExit = delaysExit
}
