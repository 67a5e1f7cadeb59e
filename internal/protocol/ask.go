package protocol

import (
	"cmp"
	"errors"
	"time"
)

const (
	// SinceTolerance is how much older than its grant a mutex's token may be, and still
	// tell when the mutex was taken.
	SinceTolerance = 500 * time.Millisecond
	// maxSplits is how often a round that nobody won is tried again.
	maxSplits = 5
)

// A refusal is what the nodes that said no to the latest round said besides.
type refusal struct {
	expiry              time.Duration
	place               int64
	again, aheadOfQueue bool
	othersQueue         bool
}

// ask sends every node a request for h.
func (h *hold) ask() {
	c, a := h.client, h.lease.acquirer
	cmd := h.command(OpAcquire, Low)
	cmd.TTL, cmd.Caller, cmd.Guarded = h.spec.TTL, a.call.Caller, h.spec.RestartGuard > 0
	cmd.Since = h.sinceIfTakenNow()
	switch {
	case h.resumed:
		cmd = h.renewal(h.spec.TTL, Normal)
		cmd.Caller, cmd.Guarded = a.call.Caller, h.spec.RestartGuard > 0
	case h.maySetNX():
		cmd.Op, cmd.LockKeyOnly = OpSetNX, c.policy.Redlock
	case a.state == acquirerTaking && a.mayWait() && (h.spec.PollEvery == 0 || a.refusal.othersQueue):
		// A queue would starve a waiter that polls, so that joins it too. It stays only while
		// someone who does not poll is there, or the queue would starve other libraries.
		cmd.Enqueue = true
		if h.waiter == nil {
			c.addWaiter(h) // now, because a message can overtake the reply
		}
	}
	cmd.Identify = c.identification()
	if w := h.waiter; w != nil {
		cmd.Ticket = w.ticket
		if cmd.Woken = w.queue != nil && a.woken; w.queue != nil && !c.policy.Redlock {
			cmd.Place = w.place
		}
		if w.queue != nil && cmd.Enqueue && (h.spec.PollEvery == 0 || a.woken) {
			cmd.Urgency = High // it was woken, and the key may be standing idle for it
		} else if w.queue != nil {
			cmd.Urgency = Normal
		}
	}
	c.withdrawRound(h.round)
	a.woken, a.refusal = false, refusal{}
	a.outage.asked(c.now)
	h.state, h.asked = holdAsking, true
	h.round = c.startRound(h, h, &cmd)
	c.timers.set(&h.timer, a.outage.limit())
}

// sinceIfTakenNow returns the time, if h is a mutex whose token is too old to tell it, or else 0.
func (h *hold) sinceIfTakenNow() Time {
	if now := h.client.now; h.spec.Kind == MutexKind && now-h.since > SinceTolerance {
		return now
	}
	return 0
}

// maySetNX reports whether a bare SET NX is worth sending. It needs nodes that are known
// to run scripts: where the ACL denies them, the lock could be taken but not released.
func (h *hold) maySetNX() bool {
	c, known := h.client, 0
	for i := range c.nodes {
		if c.nodes[i].runsScripts {
			known++
		}
	}
	return h.spec.Kind == MutexKind && !h.asked && h.spec.RestartGuard == 0 && IsMajority(known, len(c.nodes)) &&
		h.sinceIfTakenNow() == 0 && !c.contention.recent(h.key, c.now)
}

func (h *hold) askVoted(reply *Reply) {
	c, a, t := h.client, h.lease.acquirer, h.round.tally()
	if reply.Status == Done && h.spec.Remember > 0 { // one node's word is enough: the job did succeed
		a.fail(&Error{Kind: AlreadyDone, Key: h.key}, 0)
		if q := c.queues[h.key]; q != nil {
			q.jobDone()
		}
		return
	}
	f := &a.refusal
	f.expiry, f.place, f.othersQueue = max(f.expiry, reply.Expiry), cmp.Or(reply.Place, f.place), reply.OthersQueue
	f.again, f.aheadOfQueue = f.again || reply.Status == Again, f.aheadOfQueue || reply.Status == GrantedAheadOfQueue
	switch {
	case t.certain():
		h.decideAsk()
	case t.answered() && !h.resumed:
		c.timers.set(&h.timer, min(c.graceEnd(h.round), a.outage.limit()))
	case t.failed > t.permanent:
		c.timers.setNoLater(&h.timer, c.now+c.grace())
	}
}

// askTimedOut is called when the slower nodes have had their time.
func (h *hold) askTimedOut() {
	c, limit := h.client, h.lease.acquirer.outage.limit()
	if c.now < limit && (h.resumed || !h.round.tally().answered()) {
		c.askFailedAgain(h.round)
		c.timers.set(&h.timer, limit)
		return
	}
	c.cutShort(h.round)
	h.decideAsk()
}

// decideAsk acts on the votes that have come.
func (h *hold) decideAsk() {
	c, a, r := h.client, h.lease.acquirer, h.round
	t := r.tally()
	r.decided, h.state = true, holdReady
	c.timers.stop(&h.timer)
	switch {
	case t.agreed() && c.now < r.firstSent()+Validity(h.spec.TTL):
		h.granted(r)
	case a.state == acquirerBatching:
		a.batchAnswered() // on its own, the key is asked for with the care that follows
	case t.agreed():
		t.cause = ErrGrantedLate
		h.askFailed(t)
	case h.resumed && t.denied():
		a.fail(&Error{Kind: NotHeld, Key: h.key}, 0)
	case h.resumed || !t.answered():
		h.askFailed(t)
	default:
		h.refused(r)
	}
}

func (h *hold) granted(r *round) {
	if h.resumed {
		for i := range h.nodes {
			h.nodes[i].token = tokenPossible
			if r.requests[i].vote.yes {
				h.nodes[i].token = tokenGranted
			}
		}
	}
	sent := r.firstSent()
	h.markHeld(sent+Validity(h.spec.TTL), sent+h.spec.renewInterval())
}

// markHeld puts a granted hold under the watchdog.
func (h *hold) markHeld(validUntil, renewAt Time) {
	c := h.client
	h.state, h.validUntil, h.renewAt = holdHeld, validUntil, renewAt
	if !h.resumed {
		h.since = h.sinceIfTakenNow()
	}
	if len(h.nodes) > 1 {
		h.spreadAt = c.now + firstSpreadDelay
	}
	h.stopWaiting()
	h.scheduleRenewal()
	h.lease.acquirer.keyGranted()
}

// refused decides how to go on when a majority has answered, and has not granted h.
func (h *hold) refused(r *round) {
	c, a := h.client, h.lease.acquirer
	a.refused, a.outage, a.askAt, a.call.Refused = true, outage{}, 0, true
	if r.op == OpSetNX { // only the script can queue it, or tell a key that is free after all
		if a.refusal.aheadOfQueue {
			a.replace(a.next, c.driver.NewToken(a.lease), unused)
		}
		a.step()
		return
	}
	c.contention.note(h.key, c.now)
	if a.splits++; !r.split() {
		a.splits = 0
	}
	// If rivals have split the nodes, nobody will release, and no message will come.
	retrySplit := a.splits > 0 && a.splits <= maxSplits
	switch {
	case r.requests[0].Enqueue:
		h.state, a.askAt = holdWaiting, a.deadline
		if c.now < a.lateSetNXUntil {
			// A late SET NX gives the waiter the key but leaves it in the queue, so no
			// heartbeat would notice. Only an acquire finds the waiter's own token.
			a.askAt = min(a.askAt, c.now+heartbeatInterval)
		}
		c.join(h.waiter, r, a.refusal)
		if h.spec.PollEvery > 0 {
			a.askAt = h.nextPoll()
		}
	case a.refusal.again, a.refusal.othersQueue && a.mayWait():
	case a.mayWait():
		h.stopWaiting()
		a.askAt = h.nextPoll()
	case retrySplit:
		a.askAt = Never
	default:
		a.fail(&Error{Kind: Locked, Key: h.key}, c.grace())
		return
	}
	if a.woken {
		a.askAt = 0
	} else if retrySplit { // long enough, beside a round trip, for one rival to get ahead
		a.askAt = min(a.askAt, c.now+c.upTo(max(c.RoundTrip(), 2*time.Millisecond)<<min(a.splits, 4)))
	}
	a.returnPartialGrants(h)
}

func (h *hold) nextPoll() Time {
	return min(h.lease.acquirer.deadline, h.client.now+h.spec.PollEvery/2+h.client.upTo(h.spec.PollEvery))
}

// askFailed backs off after a round without a usable answer. The token stays, so that
// the next request finds a grant whose reply was lost.
func (h *hold) askFailed(t tally) {
	c, a := h.client, h.lease.acquirer
	a.refused = false
	if IsMajority(t.yes+t.no+t.restarted, t.nodes) && t.restarted > 0 && a.mayWait() {
		a.outage.since = c.now // they are answering, and will be old enough in time
	}
	unreplicated := errors.Is(t.cause, ErrUnreplicated)
	if !a.outage.failed(c.now, t, a.mayWait()) || unreplicated && !a.mayWait() {
		a.fail(&Error{Kind: Unavailable, Key: h.key, Cause: a.outage.cause}, c.grace())
		return
	}
	a.askAt = c.now + c.backoff(a.outage.failures)
	if a.mayWait() {
		a.askAt = min(a.askAt, a.deadline)
	}
	if !h.resumed && (unreplicated || t.yes > 0 && t.nodes > 1 && a.outage.failures%quickTries == 0) {
		a.replace(a.next, c.driver.NewToken(a.lease), unused) // others may be able to use what it cannot
	}
	a.step()
}

// contention remembers when keys were last refused, so that a busy key is not sent a
// SET NX in vain. Keys may share an entry: it is only a guess.
type contention [256]Time

func (c *contention) entry(key string) *Time {
	var sum uint8
	for i := range len(key) {
		sum = sum*31 + key[i]
	}
	return &c[sum]
}

func (c *contention) note(key string, now Time) { *c.entry(key) = now }

func (c *contention) recent(key string, now Time) bool {
	noted := *c.entry(key)
	return noted != 0 && now-noted < QueueEntryTTL
}
