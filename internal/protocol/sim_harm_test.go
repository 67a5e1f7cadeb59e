package protocol_test

import (
	"errors"
	"math/bits"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// The rules on needless harm that are checked when a call or a lease ends.
const (
	ruleLoss      = "no lease is lost without need"
	ruleTrueError = "an error is true"
	ruleCalls     = "a call ends once, and on time"
)

// handOverWindow is how long after its grant, plus a round trip, a lease that was handed
// over is as safe as any other.
const handOverWindow = 20 * ms

// gone reports whether something other than j has taken its token from a node, or renamed it.
func (j *job) gone() bool { return j.origin.removed || j.origin.wiped || j.origin.revoked }

// checkEnd is called when a lease is told to stop.
func (j *job) checkEnd(err *protocol.Error) {
	w, p := j.world, j.process
	switch {
	case j.state != holding && (j.state != releasing || w.now > j.letGo) || j.loss != nil:
		j.violate(ruleTold, "is told %s while it is not held", describeError(err))
	case err.Kind == protocol.Closed && p.stopping:
	case err.Kind != protocol.Lost:
		j.violate(ruleTrueError, "ends with %s", describeError(err))
	case j.lease.Until() > p.time():
		j.violate(ruleTold, "is lost, but Until is %v ahead", j.lease.Until()-p.time())
	case errors.Is(err.Cause, protocol.ErrMaxHold):
		if j.spec.MaxHold == 0 || p.time() < p.clock.read(j.granted)+j.spec.MaxHold {
			j.violate(ruleLoss, "is lost before its maximum hold")
		}
	case errors.Is(err.Cause, protocol.ErrRevoked):
		if w.counts[revokedLeases]++; !j.origin.revoked {
			j.violate(ruleTrueError, "is %s, but nobody revoked it", describeError(err))
		}
	case j.gone() || w.overloaded:
	case !errors.Is(err.Cause, protocol.ErrExpired):
		j.violate(ruleLoss, "is %s, but nothing removed its token", describeError(err))
	case !j.spec.NoWatchdog:
		j.checkExpiry(j.claim(err.Key))
	}
}

// checkExpiry demands that a lease which ran out could not be renewed for half of its validity.
func (j *job) checkExpiry(c *claim) {
	w, p, ttl := j.world, j.process, j.spec.TTL
	until := p.clock.when(j.lease.Until())
	if p.closed() && (until-p.closedAt > ttl/2 || p.failingNodes(until-ttl) > 0) {
		return // Close stops renewals, but leaves what the last one gave
	}

	// A Redlock's node is no use until the token is on it. checkSpread sees to it that this is soon.
	var usableFrom []time.Duration
	for i := 0; w.nodeCount > 1 && i < w.nodeCount; i++ {
		usableFrom = append(usableFrom, w.now)
		if h := w.nodes[i].hold(c.key, c.token); h != nil {
			usableFrom[i] = w.nodes[i].clock.when(h.Since)
		}
	}
	gap := min(ttl/12, second) + 2*w.roundTrip()
	validity := span{until - protocol.Validity(ttl), until}
	cutOff := p.cutOff(validity, gap, usableFrom)
	if validity.from < j.granted { // validity counts from when the request left, however long it hung
		cutOff += j.slowestGrant
	}
	if cutOff >= protocol.Validity(ttl)/2 {
		return
	}
	// Trouble that begins within the window of a hand-over needs only half of the hand-over's validity.
	window := span{j.granted - protocol.QueueEntryTTL, j.granted + handOverWindow + w.roundTrip()}
	if w.nodeCount == 1 && p.cutOff(window, 0, nil) > 0 &&
		p.cutOff(span{j.granted, until}, gap, nil) >= (until-j.granted)/2 {
		return
	}
	j.violate(ruleLoss, "ran out, though it was cut off for only %v of its TTL of %v", cutOff, ttl)
}

// checkWholeTTL demands that a lease which nobody renews has not paid for its wait.
func (j *job) checkWholeTTL() {
	w, p := j.world, j.process
	if !j.spec.NoWatchdog || j.spec.MaxHold > 0 || p.failingNodes(w.now-j.spec.TTL) > 0 {
		return
	}
	if left := j.lease.Until() - p.time(); left < protocol.Validity(j.spec.TTL)-2*w.roundTrip() {
		j.violate(ruleLoss, "begins with only %v of its TTL", left)
	}
}

// checkUnlock is called with the result of a Release.
func (j *job) checkUnlock(err *protocol.Error) {
	w, p := j.world, j.process
	if j.seenWithoutMajority {
		w.applies(ruleToldGone, !j.couldBeTold)
	}
	w.applies(ruleLoss, j.gone() || w.overloaded)
	w.applies(ruleStranded, w.nodes[0].releasableSince(j.origin, j.keepEnd(j.letGo) > j.letGo) == protocol.Never)
	limit := j.letGo + 5*second
	if j.result == protocol.Succeeded {
		limit = max(limit, j.until+ms)
	}
	if w.applies(ruleCalls, p.pausedSince(j.letGo)) && w.now > limit {
		j.violate(ruleCalls, "takes %v to unlock", w.now-j.letGo)
	}
	switch lost := j.until <= j.letGo; {
	case lost != (j.loss != nil):
		j.violate(ruleTold, "had run out at Unlock: %t; was told so: %t", lost, !lost)
	case lost && (err == nil || err.Kind != protocol.Lost):
		j.violate(ruleTrueError, "was lost, but Unlock says %s", describeError(err))
	case lost || err == nil:
	case err.Kind == protocol.Lost:
		if !j.gone() {
			j.violate(ruleTrueError, "was valid at Unlock, which says %s", describeError(err))
		}
	case errors.Is(err.Cause, protocol.ErrNotRemembered) && (w.now >= j.until || j.gone()):
	default:
		j.checkUnavailable(err, j.letGo, 1)
	}
}

// checkUnavailable demands that so many nodes have failed since the given time.
func (j *job) checkUnavailable(err *protocol.Error, since time.Duration, nodes int) {
	j.world.counts[unavailables]++
	if failing := j.process.failingNodes(since); err.Kind != protocol.Unavailable || failing < nodes {
		j.violate(ruleTrueError, "gets %s, with %d nodes failing", describeError(err), failing)
	}
}

// checkRefusal is called with the error of an Acquire or a Resume.
func (j *job) checkRefusal(err *protocol.Error) {
	w, p := j.world, j.process
	cancelled, deadline := j.cancelled != protocol.Never, p.clock.when(p.clock.read(j.started)+min(j.wait, forever/2))-time.Microsecond
	gaveUp := !cancelled && w.now < deadline
	switch {
	case cancelled && w.now > j.cancelled+21*ms && !p.pausedSince(j.cancelled):
		j.violate(ruleCalls, "returns %v after it was cancelled", w.now-j.cancelled)
	case w.now > max(deadline, j.askingSince)+second+100*w.roundTrip() && p.failingNodes(j.started) == 0 && w.cost == 0:
		j.violate(ruleCalls, "returns %v after its wait ended", w.now-deadline)
	}

	var truthful bool
	switch err.Kind {
	case protocol.Locked:
		w.counts[refusals]++
		excused := !j.metRival && p.failingNodes(j.started) > 0
		truthful = !gaveUp && (!w.applies(ruleTrueError, excused) || j.metRival) && (j.wait > 0 || cancelled || j.lostFairly())
	case protocol.Unavailable:
		j.checkOutage(err, gaveUp)
		return
	case protocol.NotHeld:
		truthful = j.origin != j && (!w.applies(ruleTrueError, j.gone()) || !j.origin.valid())
	case protocol.Closed:
		truthful = p.stopping
	case protocol.Canceled:
		truthful = cancelled
	case protocol.AlreadyDone:
		w.counts[onceSkips]++
		// The news of a success reaches all who wait when it arrives, and it may have been delayed.
		since, doneUntil := j.started-w.roundTrip(), j.claims[0].key.doneUntil
		delayed := slices.ContainsFunc(p.links, func(l *link) bool { return l.unsettledUntil() >= since })
		truthful = j.spec.Remember > 0 && (doneUntil >= since || delayed && doneUntil > longAgo)
	}
	if !truthful {
		j.violate(ruleTrueError, "gets %s", describeError(err))
	}
}

// lostFairly reports whether one rival was in the way on a majority, or else a split vote
// was tried again a few times.
func (j *job) lostFairly() bool {
	for _, nodes := range j.rivals {
		if bits.OnesCount(nodes) >= j.world.quorum() {
			return true
		}
	}
	return j.world.nodeCount == 1 || len(j.claims) > 1 || j.tries >= 4
}

// checkOutage is called when an acquire is Unavailable, perhaps before its wait is over.
func (j *job) checkOutage(err *protocol.Error, gaveUp bool) {
	w, p := j.world, j.process
	switch {
	case errors.Is(err.Cause, protocol.ErrLostEarly):
		if gaveUp && w.nodeCount == 1 && j.claim(err.Key).renewed {
			j.violate(ruleTrueError, "gives up its wait over a key that it could renew")
		}
		if !j.gone() {
			j.checkUnavailable(err, j.started, 1)
		}
		return
	case j.deadlineEnded && w.roundTrip() >= 25*ms && errors.Is(err.Cause, protocol.ErrNoAnswer):
		return // the deadline was too short for this link
	case j.origin != j || errors.Is(err.Cause, protocol.ErrPaused): // the other nodes may have refused
		j.checkUnavailable(err, j.started, 1)
	default:
		j.checkUnavailable(err, j.started, w.blocking())
	}
	backlogged := w.cost > 0 && w.now-j.started > protocol.Validity(protocol.OutageLimit)
	if gaveUp && p.lastPermanentError < j.started && !backlogged {
		// A node that has restarted is no use to a waiter until the restart guard is over.
		cutOff := p.cutOff(span{w.now - protocol.OutageLimit, w.now}, w.readTimeout+second+w.guard, nil)
		if cutOff < protocol.OutageLimit*3/4 {
			j.violate(ruleTrueError, "gives up its wait with %s, after an outage of %v", describeError(err), cutOff)
		}
	}
}
