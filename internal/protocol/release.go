package protocol

import (
	"cmp"
	"time"
)

// Nothing tells when an acquire that timed out has stopped travelling, so its release is
// repeated for OutageLimit, with pauses that grow between these.
const (
	minRepeatPause = time.Second
	maxRepeatPause = 4 * time.Second
)

// SuccessLinger is how long a Once's success is recorded at least, for those who were
// waiting. A waiter that hears nothing from Redis gives up sooner.
const SuccessLinger = OutageLimit + 5*time.Second

// A releaseReason is why a hold is removed.
type releaseReason uint8

const (
	unlocked  releaseReason = iota
	succeeded               // unlocked by a Once that is to be remembered
	unused                  // it was never given to the caller
	// retrying is between the tries of a waiter that won a minority. It leaves the queue
	// alone: waking a rival with each failed try would keep them all busy.
	retrying
)

// A removal sends a hold's release to each node that may have it, whatever the errors,
// until that node has answered or the hold must have expired.
type removal struct {
	reason      releaseReason
	started     Time
	keepUntil   Time // the key stays held until then
	repeatUntil Time // for a late acquire
	insistUntil Time // a failure that may pass is no vote until then
	caller      any
	listener    interface{ settled(*hold) } // told once, when removalSettled holds
	nodes       []nodeRemoval
	oneNode     [1]nodeRemoval
}

// A nodeRemoval is how far a removal has got on one node.
type nodeRemoval struct {
	request     *Request // queued or in flight
	sendAt      Time     // the next release is sent no sooner
	lastSent    Time
	vote        vote // on whether the hold was there
	lastFailure *Failure
	failures    int32 // in a row
	need        releaseNeed
	effect      releaseEffect
}

// A releaseNeed says why the latest release was sent to a node, or that none will follow.
type releaseNeed uint8

const (
	releaseOptional releaseNeed = iota // none was sent, or only as a precaution → required or given up
	releaseRequired                    // the node may have had the token or the entry → optional or given up
	releaseGivenUp                     // sending more is useless → optional, if an acquire lands after all
)

// A releaseEffect says what the releases so far have done on a node.
type releaseEffect uint8

const (
	releaseNotRun       releaseEffect = iota // → either of the others
	releaseMayHaveRun                        // so the next may find the token gone → unreplicated
	releaseUnreplicated                      // it ran, but too few replicas have it → may have run, once they do
)

// release starts to remove h, and to keep its key held for keepFor.
func (h *hold) release(reason releaseReason, keepFor time.Duration, caller any) {
	c := h.client
	h.withdrawRequests()
	if reason != retrying {
		h.stopWaiting()
	}
	if h.resumed && reason == unused {
		clear(h.nodes) // it is left to its first holder
	}
	m := &removal{reason: reason, started: c.now, keepUntil: c.now + keepFor, repeatUntil: c.now + OutageLimit, caller: caller}
	if m.nodes = m.oneNode[:]; len(h.nodes) > 1 {
		m.nodes = make([]nodeRemoval, len(h.nodes))
	}
	h.state, h.removal, h.lease, h.renewalErr = holdReleasing, m, nil, nil
	h.continueRelease()
}

// leavesQueue reports whether the ticket is no longer wanted, by h or by its successor.
func (h *hold) leavesQueue() bool { return h.waiter == nil || h.waiter.left }

// needsRelease reports whether a node may have a token or an entry that h must remove.
func (h *hold) needsRelease(n *nodeState) bool {
	return n.mayHold() || n.entry == entryPossible && h.leavesQueue()
}

// acquireLanded is called for an acquire that was in flight when the release began. It
// may have run after the release did, so what it may have left is released again.
func (h *hold) acquireLanded(node int) {
	r := &h.removal.nodes[node]
	r.sendAt = 0
	if r.need == releaseGivenUp {
		r.need = releaseOptional
	}
	if h.nodes[node].lastAcquireFailed() {
		h.removal.repeatUntil = h.client.now + OutageLimit
	}
	h.continueRelease()
}

// giveUpAt is when a release can no longer matter, or nobody is left to send it.
func (h *hold) giveUpAt() Time {
	m, c := h.removal, h.client
	at := max(h.goneBy, m.started+2*QueueEntryTTL)
	if c.state == closed {
		at = min(at, max(c.closedAt, m.started)+ReleaseLimit)
	}
	return at
}

// continueRelease sends what is due, and ends the removal if nothing is left to do.
func (h *hold) continueRelease() {
	c, m := h.client, h.removal
	giveUpAt := h.giveUpAt()
	wakeAt, delaysExit, open := Never, false, false
	for i := range h.nodes {
		n, r := &h.nodes[i], &m.nodes[i]
		needed := h.needsRelease(n)
		precaution := c.state != closed && (r.effect == releaseUnreplicated || n.order == orderUnsettled && r.lastSent < m.repeatUntil)
		switch {
		case c.now >= giveUpAt || r.need == releaseGivenUp:
			if r.request != nil && r.request.state == unsent {
				c.withdraw(r.request)
				r.request = nil
			}
			needed = false
			r.decide(vote{failure: cmp.Or(r.lastFailure, noAnswer)})
		case r.request != nil:
			wakeAt = min(wakeAt, giveUpAt)
		case !needed && !precaution:
			if r.effect == releaseUnreplicated { // Close has ended the repeats of a Once's success, which did find the hold
				r.decide(vote{failure: unreplicated})
			}
			if n.acquiresInFlight == 0 {
				r.decide(vote{no: true}) // it never had the hold
			}
		case c.now < r.sendAt:
			wakeAt = min(wakeAt, r.sendAt, giveUpAt)
		default:
			r.request = &Request{Command: h.command(OpRelease, Normal), Node: i, hold: h}
			r.request.Caller, r.request.Done = m.caller, m.reason == succeeded
			c.send(r.request)
			wakeAt = min(wakeAt, giveUpAt)
		}
		delaysExit = delaysExit || needed || r.request != nil && r.need == releaseRequired || n.acquiresInFlight > 0
		open = open || r.request != nil || n.acquiresInFlight > 0
	}
	h.setDelaysExit(delaysExit)
	c.timers.set(&h.timer, wakeAt)
	if !open && wakeAt == Never {
		h.state = holdReleased
	}
	if listener := m.listener; listener != nil && h.removalSettled() {
		m.listener, m.caller = nil, nil
		listener.settled(h)
	}
}

// decide keeps the first vote.
func (r *nodeRemoval) decide(v vote) {
	if r.vote == (vote{}) {
		r.vote = v
	}
}

// releaseDeparted fills in what depends on when the release leaves.
func (h *hold) releaseDeparted(request *Request) {
	m, n, now := h.removal, &h.nodes[request.Node], h.client.now
	r := &m.nodes[request.Node]
	request.TTL = max(0, m.keepUntil-now)
	request.Confirm = h.spec.Replicas > 0 && (r.effect != releaseNotRun || m.reason >= unused)
	r.lastSent, r.need = now, releaseOptional
	if h.needsRelease(n) {
		r.need = releaseRequired
	}
	n.tokenCleared()
	if request.LockKeyOnly = !h.leavesQueue(); !request.LockKeyOnly {
		request.Ticket, n.entry = h.ticket, entryAbsent
	}
}

func (h *hold) releaseAnswered(request *Request, reply *Reply) {
	c, m := h.client, h.removal
	r := &m.nodes[request.Node]
	r.request = nil
	if reply.Status == Failed {
		h.releaseFailed(request.Node, reply.Failure)
	} else {
		h.releaseVoted(r, reply)
		r.effect = releaseMayHaveRun
		if reply.Unreplicated {
			r.effect = releaseUnreplicated
		}
		switch n := &h.nodes[request.Node]; {
		case h.needsRelease(n): // an acquire has landed meanwhile
		case r.effect == releaseUnreplicated:
			r.failures++
			r.sendAt = c.now + c.backoff(int(r.failures))
		default:
			r.failures = 0
			r.sendAt = min(m.repeatUntil, c.now+min(c.now-m.started+minRepeatPause, maxRepeatPause))
		}
		if q := c.queues[h.key]; q != nil && reply.Status == Yes && m.reason != retrying {
			q.releasedHere()
		}
	}
	h.continueRelease()
}

func (h *hold) releaseVoted(r *nodeRemoval, reply *Reply) {
	// A token that is gone is a loss only if nothing else explains it. An earlier try whose
	// reply was lost would have removed it. And on a server that froze just after Unlock it
	// expires, though the work ended while the lease was valid.
	explained := r.effect != releaseNotRun || h.client.now >= h.validUntil
	switch {
	case h.removal.reason != succeeded:
		r.decide(vote{yes: reply.Status == Yes || explained, no: reply.Status != Yes && !explained})
	case reply.Status == Yes && reply.Unreplicated:
		if r.lastFailure = unreplicated; r.failures+1 >= quickTries {
			r.decide(vote{failure: unreplicated})
		}
	case reply.Status != Yes && r.effect != releaseNotRun && h.recordMayHaveExpired():
		r.decide(vote{yes: true})
	case reply.Status != Yes && explained:
		r.decide(vote{failure: &Failure{Err: ErrNotRemembered}})
	default:
		r.decide(voteOf(reply))
	}
}

// recordMayHaveExpired reports whether it is too late for Redis to remember a success that an earlier
// try recorded, but too soon for the token to have gone in any other ordinary way.
func (h *hold) recordMayHaveExpired() bool {
	now := h.client.now
	return now < h.validUntil && now >= max(h.removal.keepUntil, h.removal.started+SuccessLinger)
}

func (h *hold) releaseFailed(node int, f *Failure) {
	c, n, r := h.client, &h.nodes[node], &h.removal.nodes[node]
	r.failures++
	r.lastFailure = f
	if f.MayHaveRun && r.effect == releaseNotRun {
		r.effect = releaseMayHaveRun
	}
	r.sendAt, r.lastSent = c.now+c.backoff(int(r.failures)), 0
	if r.need == releaseRequired {
		n.tokenMayRemain()
	}
	outOfTries := f.Permanent || r.failures >= quickTries && c.now >= h.removal.insistUntil
	if outOfTries {
		r.decide(vote{failure: f})
	}
	switch {
	case f.Permanent && !n.wasGranted() && !h.resumed && !n.reached():
		r.need = releaseGivenUp // what refuses the release, such as the ACL, refused the acquire too
	case outOfTries && c.state == closed && (f.Permanent || !h.mayBlockOthers()):
		r.need = releaseGivenUp
	}
}

// mayBlockOthers reports whether the nodes that may still have h leave a rival short of a majority.
func (h *hold) mayBlockOthers() bool {
	remaining := 0
	for i := range h.nodes {
		if h.nodes[i].mayHold() || h.removal.nodes[i].request != nil {
			remaining++
		}
	}
	return h.goneBy > 0 && Blocks(remaining, len(h.nodes))
}

func (h *hold) removalTally() (t tally) {
	for i := range h.removal.nodes {
		t.count(h.removal.nodes[i].vote)
	}
	return t
}

// removalSettled reports whether there is no more reason for a caller to wait. Unlock
// waits for its verdict. A clean-up waits only for the nodes that are answering.
func (h *hold) removalSettled() bool {
	if h.removal.reason <= succeeded {
		return h.removalTally().certain()
	}
	for i := range h.nodes {
		r := &h.removal.nodes[i]
		if r.request != nil && r.failures == 0 && !h.nodes[i].lastAcquireFailed() && !h.client.nodes[i].slow {
			return false
		}
	}
	return true
}
