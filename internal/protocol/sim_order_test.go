package protocol_test

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

// The rules on waiting. Only the trouble of the waiter itself excuses them.
const (
	ruleOrder  = "waiters are served in order"
	ruleServed = "every waiter is served"
)

// queueEvidence is what is known of a claim's way through its key's queue.
type queueEvidence struct {
	arrived      int           // among the requests for the key: its latest until it is queued
	place        int64         // that the server gave it, or 0
	arrivedFor   map[int64]int // what arrived was, for each place that it has been given
	placeHeardAt protocol.Time // when its process first heard of a place, or Never
	admitted     bool          // the server gave it a hold, and has not refused it since
	givenBack    bool          // its token is being released
}

// observeArrival is called when the one server has run an acquire for c.
func (c *claim) observeArrival(r *protocol.Request, reply *protocol.Reply) {
	c.key.arrivals++
	// A request that left before the place was known cannot ask for it back.
	startsAgain := reply.Place != 0 && reply.Place != c.place && r.Sent <= c.placeHeardAt
	// A late copy of such a request can get a new place after the entry has expired. The process
	// never hears of that one, and rightly asks for its first place back.
	if earlier, isBack := c.arrivedFor[reply.Place]; isBack {
		c.arrived = earlier
	} else if c.place == 0 || startsAgain {
		c.arrived = c.key.arrivals
	}
	switch {
	case reply.Status == protocol.GrantedAheadOfQueue: // it is given back, unless the reply is lost
		c.admitted = true
	case reply.Status != protocol.Yes && r.Op == protocol.OpAcquire: // SET NX is refused by its own token too
		c.admitted = false
	}
	if reply.Place != 0 {
		c.place, c.arrivedFor[reply.Place] = reply.Place, c.arrived
	}
}

// observeAdmissions checks the order of the holds that a script has just added to k.
func (w *world) observeAdmissions(k *key, holds []model.Hold) {
	var admitted []*job
	for i := range holds {
		j := w.jobOf(holds[i].Token)
		if j.state != acquiring {
			continue
		}
		if c := j.claim(k.name); !c.admitted && c.token == strings.TrimSuffix(holds[i].Token, model.ClaimSuffix) {
			c.admitted, admitted = true, append(admitted, j)
		}
	}
	for _, j := range admitted {
		joinsOwnHold := strings.HasPrefix(j.spec.Kind, "reentrant:") && len(holds) > 1
		if !joinsOwnHold && !j.revoked { // one that is refused for being revoked can still have an earlier claim
			j.checkOrder(k)
		}
	}
}

// checkOrder demands that a new holder has passed nobody with a higher priority, or with the
// same who reached the server before it. So light holders cannot starve a heavy waiter either.
func (j *job) checkOrder(k *key) {
	w, winner := j.world, j.claim(k.name)
	contended, waived := false, false
	priority := j.spec.QueuePriority
	if j.wait == 0 { // it may pass nobody
		priority = 0
	}
	for _, other := range k.waiters {
		c := other.claim(k.name)
		if c.place == 0 || c.admitted || c.givenBack || !other.waitsFor(k) || other.spec.PollEvery > 0 {
			continue
		}
		contended = true
		p := other.process
		troubled := max(p.links[0].unsettledUntil(), p.deafUntil) >= w.now-w.soon()
		switch {
		case troubled && !other.isQueued(k): // it has yet to get its place back
			waived = true
		case other.revoked: // it had its turn, and an operator took that away
			waived = true
		case other.spec.QueuePriority > priority:
			j.violate(ruleOrder, "is granted %s ahead of %v, whose priority is higher", k.name, other)
		case other.spec.QueuePriority < priority:
			w.counts[waitersOutranked]++
		case winner.place != 0 && winner.place <= c.place && c.place-winner.place < 1000:
			// Places count microseconds from the model's clock, which shows whole milliseconds.
			// So one that was dropped from the queue can come back behind one of the same millisecond.
		case c.arrived < winner.arrived:
			j.violate(ruleOrder, "is granted %s ahead of %v", k.name, other)
		}
	}
	if contended {
		w.applies(ruleOrder, waived)
	}
}

// isQueued reports whether the one server has a live entry for j.
func (j *job) isQueued(k *key) bool {
	n := j.world.nodes[0]
	_, queue := n.state(k)
	return slices.ContainsFunc(queue, func(e model.Waiter) bool { return j.world.jobOf(e.Token) == j && e.Deadline > n.time() })
}

// waitsFor reports whether j has no reason to leave k's queue.
func (j *job) waitsFor(k *key) bool {
	p := j.process
	skipped := j.spec.Remember > 0 && k.doneUntil >= j.started
	return j.asking == k && j.cancelled == protocol.Never && !p.stopping && !p.crashed && !skipped &&
		j.world.now-j.started < protocol.Validity(j.wait)
}

// checkServed demands that j does not go on waiting for a key that is free, or is its own.
// It reports whether the rule is waived, because j cannot reach a majority or has so long
// that a queue entry could expire.
func (j *job) checkServed(k *key) (waived bool) {
	if j.revoked { // it has to wait until its own revoked hold has run out
		return true
	}
	w, p := j.world, j.process
	limit := j.servingLimit(k)
	working, available := 0, 0
	for _, l := range p.links {
		if l.failingUntil() < w.now-limit {
			working++
		}
		if min(j.availableFor(k, l.node), w.now-l.failingUntil(), w.now-j.askingSince) > limit {
			available++
		}
	}
	if available >= w.quorum() {
		j.violate(ruleServed, "still waits, though it could have had %s for over %v", k.name, limit)
	}
	return working < w.quorum() || limit >= protocol.QueueEntryTTL
}

// availableFor returns how long k has been free on n, or handed to j.
func (j *job) availableFor(k *key, n *node) time.Duration {
	c := j.claim(k.name)
	if c.admitted && len(j.claims) == 1 {
		if h := cmp.Or(n.hold(k, c.token), n.hold(k, c.token+model.ClaimSuffix)); h != nil {
			return n.time() - h.Since - ms // the model rounds it down
		}
	}
	return n.time() - k.nodes[n.id].from
}

// servingLimit is how long j may take to get a key that is available.
func (j *job) servingLimit(k *key) time.Duration {
	w, p := j.world, j.process
	limit := w.soon() + j.spec.PollEvery*3/2
	if w.nodeCount > 1 {
		if w.now < k.absentWaiterAt+protocol.QueueEntryTTL+limit { // a release wakes only the first waiter
			limit += protocol.QueueEntryTTL
		}
		if p.failingNodes(w.now-limit) > 0 {
			limit += w.readTimeout // a round that a silent node could still decide waits for it
		}
		return limit
	}
	hearsMessages := w.pubSub < uncounted && j.spec.PollEvery == 0 && max(p.deafUntil, p.links[0].unsettledUntil()) < w.now-2*limit
	onlyExpired := k.nodes[0].byExpiry && k.nodes[0].from <= w.nodes[0].time() // which no message announces
	if hearsMessages && !onlyExpired {
		return 4 * w.roundTrip()
	}
	return limit
}

// observeQueue notes whether n's queue for k has a waiter that would not answer a wake-up.
func (n *node) observeQueue(k *key, queue []model.Waiter) {
	w := n.world
	if slices.ContainsFunc(queue, func(e model.Waiter) bool {
		j := w.jobOf(e.Token)
		p := j.process
		return p.crashed || p.links[n.id].unsettledUntil() >= j.started && j.state != acquiring ||
			max(p.links[n.id].unsettledUntil(), p.deafUntil) >= w.now-w.soon()
	}) {
		k.absentWaiterAt = w.now
	}
}

// checkListening demands that a waiter's broken subscription is mended, where the server
// can tell that nobody listens.
func (j *job) checkListening(k *key) {
	w, l := j.world, j.process.links[0]
	if w.nodeCount > 1 || w.pubSub > sharded || j.claim(k.name).place == 0 || len(j.claims) > 1 || j.spec.PollEvery > 0 {
		return
	}
	if s := l.subscription(w.topic(k.name)); s != nil && s.deafSince > 0 && w.now > max(s.deafSince, j.started, l.unsettledUntil())+2*w.soon() {
		j.violate(ruleServed, "has not been listening since %.6f", s.deafSince.Seconds())
	}
}
