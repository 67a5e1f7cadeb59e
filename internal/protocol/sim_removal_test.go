package protocol_test

import (
	"cmp"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// A token that an operator or a loss of data has removed excludes nobody. These rules say
// what its holder may still do.
const (
	ruleStaysGone = "a lease whose token is gone from a majority never gains validity"
	ruleToldGone  = "a holder is soon told that its token is gone"
)

// A promise is the longest that a node has agreed to keep a token.
type promise struct {
	expiry time.Duration // by the node's clock
	seenAt time.Duration // when the node was last seen to have the token
}

// tokenEvidence is what is known of a claim's token on each node.
type tokenEvidence struct {
	promises [maxNodes]promise // of an origin; a removal does not erase them
	// goneFrom marks, for an origin, the nodes that lost the token if those left no majority.
	goneFrom [maxNodes]bool
	// confirmed marks the nodes whose latest word to this job was that they have the token.
	confirmed    [maxNodes]bool
	missingSince [maxNodes]time.Duration // when an audit first missed it there, or 0
}

// observeHeard is called on a token's origin when n's reply about it arrives, to a
// request that left at sent.
func (j *job) observeHeard(n *node, r *protocol.Request, reply *protocol.Reply, sent time.Duration) {
	c := j.claim(r.Key)
	if c.token != r.Token || reply.Status == protocol.Failed {
		return
	}
	c.confirmed[n.id] = reply.Status == protocol.Yes
	if reply.Place != 0 {
		c.placeHeardAt = min(c.placeHeardAt, j.process.time())
	}
	if p := &c.promises[n.id]; r.Op == protocol.OpAcquire && j.state == acquiring && reply.Status == protocol.No && p.seenAt < sent {
		*p = promise{} // the process now knows better than any message that is still on its way
	}
}

// checkPromised demands that all of a lease's validity comes from nodes that had its token.
func (j *job) checkPromised() {
	until := j.process.clock.when(j.lease.Until())
	if j.gone() {
		j.world.applies(ruleStaysGone, false)
	}
	for i := range j.claims {
		c, nodes := &j.origin.claims[i], 0
		for _, n := range j.world.nodes {
			if c.promises[n.id].expiry >= n.clock.read(until) {
				nodes++
			}
		}
		if nodes < j.world.quorum() {
			j.violate(ruleStaysGone, "is valid until %.6f, but only %d nodes have said so of %s", until.Seconds(), nodes, c.key.name)
		}
	}
}

// observeRemovals is called when something may have removed tokens from k. It looks for
// those that are left without a majority, and so must never return.
func (w *world) observeRemovals(k *key) {
	for _, j := range k.holders {
		// Requests do not say which of a token's sharers sent them.
		if w.nodeCount == 1 || !j.gone() || !j.valid() || len(j.origin.resumers) > 0 {
			continue
		}
		c, lost := j.claim(k.name), 0
		var from [maxNodes]bool
		for _, n := range w.nodes {
			if from[n.id] = n.hold(k, c.token) == nil && !j.mayRestore(n, c); from[n.id] {
				lost++
			}
		}
		if lost >= w.blocking() {
			c.goneFrom = from
		}
	}
}

// mayRestore reports whether j may rightly put its token on n, because it found it missing
// there while it had a majority, or may be about to.
func (j *job) mayRestore(n *node, c *claim) bool {
	return !c.confirmed[n.id] || j.process.links[n.id].carries(c.key.name, c.token)
}

// checkNotRestored is called when an acquire that is not a late one has put j's token on n.
// A token that came back node by node would be renewed, though a rival may have held the
// key meanwhile.
func (j *job) checkNotRestored(n *node, c *claim) {
	if c.goneFrom[n.id] && len(j.resumers) == 0 {
		j.violate(ruleStaysGone, "is put back on n%d", n.id)
	}
}

// checkToldGone demands that the first check or renewal which gets through ends a lease that has
// lost its majority. While half of an even number of nodes are frozen, renewals queue up for
// those and no new one is started, so the lease may only run out.
func (j *job) checkToldGone(k *key) {
	w, p, c := j.world, j.process, j.claim(k.name)
	if !j.gone() || !j.valid() || j.spec.NoWatchdog && w.noChecks || p.closed() {
		return
	}
	limit := 2*protocol.CheckInterval + 2*w.roundTrip()
	if w.noChecks {
		limit = j.spec.TTL/3 + min(j.spec.TTL/6, w.soon()) + w.roundTrip()
	}
	var lacking, reachable, overdue, answering int
	for _, l := range p.links {
		if w.now > l.failingUntil()+limit {
			answering++
		}
		if l.node.hold(k, c.token) != nil {
			c.missingSince[l.node.id] = 0
			continue
		}
		lacking++
		c.missingSince[l.node.id] = cmp.Or(c.missingSince[l.node.id], w.now)
		if l.failingUntil() < w.now {
			reachable++
		}
		if w.now > max(c.missingSince[l.node.id], l.failingUntil())+limit {
			overdue++
		}
	}
	j.seenWithoutMajority = j.seenWithoutMajority || lacking >= w.blocking()
	j.couldBeTold = j.couldBeTold || reachable >= w.blocking()
	if overdue >= w.blocking() && answering >= w.quorum() {
		j.violate(ruleToldGone, "has been missing from %d nodes that answer for over %v", overdue, limit)
	}
}
