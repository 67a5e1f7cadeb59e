package protocol

import (
	"slices"
	"time"
)

// One server is a quorum of one, so most of a Redlock follows from counting votes (round.go).
// This file has the steps that only a Redlock ever takes: noticing that rivals have split the
// nodes, giving a minority's grants back, and spreading a hold to the nodes that lack it.
//
// A few shared steps also have a branch for it:
//
//   - ask.go: a SET NX does not look for a queue, a waiter does not ask for its place back,
//     and a minority's grants are given back after repeated failures too.
//   - waiter.go and queue.go: a message only wakes a waiter, and waiters are kept in ticket order.
//   - renew.go: a refusal from an old round does not lose the lease (deniedBy).
//   - client.go: one node that says that the hold was revoked does lose it.
//   - server.go: two nodes that lead to one server have one vote.
//   - leasecalls.go: a fence takes a second round, which records it on a majority.

const (
	// A hold that won only some nodes tries the others after firstSpreadDelay, when most
	// holds are over, and then every spreadInterval.
	firstSpreadDelay = 100 * time.Millisecond
	spreadInterval   = 700 * time.Millisecond
)

// split reports whether no one rival is seen to have a majority.
func (r *round) split() bool {
	for i := range r.requests {
		same := 0
		for j := range r.requests {
			if v := r.requests[j].vote; v.no && v.rival == r.requests[i].vote.rival {
				same++
			}
		}
		if IsMajority(same, len(r.requests)) {
			return false
		}
	}
	return true
}

// returnPartialGrants frees the minority that granted the next key, so that a rival
// can complete its majority.
func (a *acquirer) returnPartialGrants(h *hold) {
	if a.state == acquirerTaking && a.client.policy.Redlock && slices.ContainsFunc(h.nodes, func(n nodeState) bool { return n.mayHold() }) {
		a.replace(a.next, a.client.driver.NewToken(a.lease), retrying)
	}
	a.step()
}

// spread asks for the hold on the nodes that lack it, so that it survives the failure
// of one that has it. A node's vote counts from the next renewal.
func (h *hold) spread() {
	c := h.client
	// A Resume can still fail, as when the first holder unlocks during a pause. It then releases
	// nothing, so a copy that it had made would stay until its TTL ran out.
	if h.resumed && h.lease.state == leaseAcquiring {
		h.spreadAt = c.now + firstSpreadDelay
		return
	}
	h.spreadAt = Never
	for i := range h.nodes {
		n, node := &h.nodes[i], &c.nodes[i]
		if n.wasGranted() {
			n.spreading = nil
			continue
		}
		h.spreadAt = c.now + c.jitter(spreadInterval)
		// One hold at a time finds out whether a node that is down has come back.
		if n.acquiresInFlight > 0 || node.failing && c.now < node.probedAt+firstSpreadDelay {
			continue
		}
		node.probedAt = c.now
		r := &Request{Command: h.command(OpAcquire, Normal), Node: i, hold: h}
		r.TTL, r.Ticket, r.LockKeyOnly = max(h.validUntil-c.now, time.Millisecond), h.ticket, n.entry == entryAbsent || n.spreading != nil
		r.Identify, n.spreading = c.identification(), r
		c.send(r)
	}
}
