package protocol_test

import (
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

const faultKindCount = 14

// faultKinds are the faults that last. Those of single pipelines and messages are where
// these are sent.
var faultKinds [faultKindCount]faultKind

type faultKind struct {
	name   string
	weight int
	inject fault
}

// A fault strikes the process or the node, or reports false if it cannot now.
type fault func(p *process, n *node, length time.Duration) bool

func init() { // the faults lead back to the table
	faultKinds = [...]faultKind{
		{"pauses", 4, pause},
		{"partitions", 4, partition},
		{"broken subscriptions", 2, breakSubscriptions},
		{"crashes", 1, crash},
		{"Shutdowns", 1, shutDown},
		{"Closes", 1, closeAtOnce},
		{"freezes", 4, freeze},
		{"spells of refused writes", 2, refuseWrites},
		{"restarts", 2, restart},
		{"empty restarts", 2, restartEmpty},
		{"failovers", 3, failOver},
		{"forced unlocks", 1, forceUnlock},
		{"revocations", 2, revokeAnyKey},
		{"deleted keys", 1, deleteAnyKey},
	}
}

func (w *world) scheduleFault() {
	w.after(w.upTo(2*w.faultEvery), nil, func() {
		if w.stormy {
			w.injectFault(w.randomProcess())
			w.scheduleFault()
		}
	})
}

func (w *world) injectFault(p *process) {
	length := w.between(pick(&w.dice, 2*ms, 200*ms, second), pick(&w.dice, 2*second, 6*second, 6*second, 12*second))
	if w.oneIn(60) {
		length = w.between(20*second, 70*second)
	}
	kind := w.intN(faultKindCount)
	for w.intN(4) >= faultKinds[kind].weight {
		kind = w.intN(faultKindCount)
	}
	n := pick(&w.dice, w.nodes...)
	switch {
	case !w.stormy || p.crashed:
	case w.onlyFault != nil:
		w.onlyFault(p, n, length)
	case faultKinds[kind].inject(p, n, length):
		w.counts[int(firstFault)+kind]++
		w.record(uint64(kind))
	}
}

func pause(p *process, _ *node, length time.Duration) bool {
	w := p.world
	w.log("", "FAULT p%d pauses for %v", p.id, length)
	p.pausedUntil = max(p.pausedUntil, w.now+length)
	w.disrupt(&p.trouble, p.pausedUntil+ms)
	return true
}

func partition(p *process, n *node, length time.Duration) bool {
	w := p.world
	for _, l := range p.links {
		if l.node == n || w.oneIn(2) {
			w.log("", "FAULT p%d is cut off from n%d for %v", p.id, l.node.id, length)
			l.cutUntil, l.cutRefuses = max(l.cutUntil, w.now+length), w.oneIn(2)
			if w.disrupt(&l.trouble, l.cutUntil); l.cutRefuses {
				l.breakSubscriptions()
			}
		}
	}
	return true
}

func breakSubscriptions(p *process, n *node, _ time.Duration) bool {
	w, l := p.world, p.links[n.id]
	w.log("", "FAULT p%d's subscriptions to n%d break", p.id, n.id)
	l.breakSubscriptions()
	return len(l.subscriptions) > 0
}

func crash(p *process, _ *node, _ time.Duration) bool {
	w := p.world
	w.log("", "FAULT p%d crashes", p.id)
	p.replace()
	p.crashed = true
	w.unsettle(&p.trouble, w.now+protocol.QueueEntryTTL)
	if w.oneIn(2) { // or else its machine is gone, and the servers still count it as listening
		for _, l := range p.links {
			l.subscriptions = nil
		}
	}
	return true
}

// replace starts the process that takes over p's workers.
func (p *process) replace() {
	if !p.stopping {
		p.stopping = true
		p.world.newProcess().startWorkers(p.workers)
	}
}

// shutDown closes p once its jobs are over, or when its patience ends.
func shutDown(p *process, _ *node, patience time.Duration) bool {
	w := p.world
	w.after(0, p, func() {
		w.log("", "p%d shuts down", p.id)
		p.replace()
		p.client.Shutdown()
		w.after(patience, p, p.close)
	})
	return true
}

func closeAtOnce(p *process, _ *node, _ time.Duration) bool {
	p.world.after(0, p, p.close)
	return true
}

func (p *process) close() {
	if !p.closed() {
		p.world.log("", "p%d closes", p.id)
		p.replace()
		p.closedAt = p.world.now
		p.client.Close()
	}
}

// fault starts one that takes n out until the given time, unless it has one already.
func (n *node) fault(what string, length time.Duration) bool {
	w := n.world
	if w.now < max(n.frozenUntil, n.downUntil, n.refusingUntil) || n.replica != nil {
		return false
	}
	w.log("", "FAULT n%d %s for %v", n.id, what, length)
	w.disrupt(&n.trouble, w.now+length)
	return true
}

func freeze(_ *process, n *node, length time.Duration) bool {
	if !n.fault("freezes", length) {
		return false
	}
	n.frozenUntil = n.world.now + length
	return true
}

func refuseWrites(_ *process, n *node, length time.Duration) bool {
	if !n.fault("refuses writes", length) {
		return false
	}
	n.refusingUntil, n.refusal = n.world.now+length, pick(&n.world.dice, cannotPersist, cannotPersist, notPermitted)
	return true
}

func restart(_ *process, n *node, length time.Duration) bool {
	w := n.world
	if !n.fault("is down", length) {
		return false
	}
	n.downUntil = w.now + length
	n.server.Started, n.life, n.promoted = n.clock.read(n.downUntil), n.life+1, false
	if w.guard > 0 {
		w.noteFailure(&n.trouble, n.downUntil+w.guard+2*second+w.guard/100)
	}
	for _, p := range w.processes {
		p.links[n.id].breakSubscriptions()
	}
	return true
}

func restartEmpty(p *process, n *node, length time.Duration) bool {
	w := n.world
	if !restart(p, n, length) {
		return false
	}
	n.loseData(n.emptyServer(), false)
	for _, other := range w.nodes {
		if w.oneIn(3) && restart(p, other, w.upTo(length)) {
			other.loseData(other.emptyServer(), false)
		}
	}
	return true
}

// failOver stalls replication, and then promotes the replica or lets it catch up.
func failOver(p *process, n *node, length time.Duration) bool {
	w := n.world
	if w.nodeCount > 1 || w.now < max(n.frozenUntil, n.downUntil, n.refusingUntil) || n.replica != nil {
		return false
	}
	stall := w.between(w.latency, 3*second)
	n.replica, n.acks = n.server.Clone(), w.intN(max(1, w.replicas))
	w.log("", "FAULT all but %d of n%d's replicas stall for %v", n.acks, n.id, stall)
	if w.replicas > 0 {
		w.disrupt(&n.trouble, w.now+stall)
	}
	w.after(stall, nil, func() {
		primary, replica, identity := n.server, n.replica, *n.identity("")
		if n.replica = nil; !w.oneIn(4) && restart(p, n, length) {
			n.promoted, n.demotedIdentity = true, identity
			n.loseData(replica, w.replicas > 0)
			// The replica's queue may have waiters that have left, and hands the lock to them.
			w.unsettle(&n.trouble, w.now+protocol.QueueEntryTTL)
			n.demote(primary)
		}
	})
	return true
}

// demote leaves some processes talking to the old primary, though the new one may be up.
func (n *node) demote(primary *model.Server) {
	w := n.world
	n.demoted, n.demotedWritesUntil = primary, w.now
	if w.replicas > 0 { // without them, two primaries grant the same key, and nothing is promised
		n.demotedWritesUntil += w.upTo(4 * second)
	}
	for _, p := range w.processes {
		if l := p.links[n.id]; w.oneIn(2) {
			l.demotedUntil = max(l.demotedUntil, n.downUntil+w.between(10*ms, 4*second))
			w.log("", "FAULT p%d talks to the old primary until %.6f", p.id, l.demotedUntil.Seconds())
			w.disrupt(&l.trouble, l.demotedUntil)
		}
	}
}

// loseData replaces n's keys. Unless leases are promised to be safe from that, it tells
// the checks which ones it has touched.
func (n *node) loseData(next *model.Server, safe bool) {
	w := n.world
	w.log("", "FAULT n%d loses data", n.id)
	for _, k := range w.keys {
		before, _ := n.state(k)
		after, _ := next.State(n.time(), k.name)
		for _, h := range slices.Concat(before, after) {
			j, changed := w.jobOf(h.Token), slices.Contains(before, h) != slices.Contains(after, h)
			j.wiped = j.wiped || changed && !safe
			if changed && !safe && w.guard == 0 {
				j.drops = append(j.drops, drop{n, n.downUntil, n.life})
			}
			j.revived = j.revived || changed && !safe && slices.Contains(after, h)
		}
	}
	next.Started, n.server = n.server.Started, next
	for _, k := range w.keys {
		n.observeKey(k)
		w.observeRemovals(k)
	}
	w.forgetFences()
}

func deleteAnyKey(p *process, _ *node, _ time.Duration) bool {
	w := p.world
	w.deleteFromMostNodes(pick(&w.dice, w.keys...))
	return true
}

// deleteFromMostNodes deletes k everywhere, or on all but one node of a Redlock.
func (w *world) deleteFromMostNodes(k *key) {
	nodes := w.nodes
	if w.nodeCount > 1 && w.oneIn(2) {
		spared := w.intN(w.nodeCount)
		nodes = slices.Concat(nodes[:spared], nodes[spared+1:])
	}
	w.deleteKey(k, nodes)
}

// deleteKey removes k's holds and tells nobody, as DEL or an eviction does.
func (w *world) deleteKey(k *key, nodes []*node) {
	for _, n := range nodes {
		w.log(k.name, "FAULT n%d loses the key", n.id)
		holds, _ := n.state(k)
		for _, h := range holds {
			w.jobOf(h.Token).removed = true
		}
		n.server.Delete(k.name)
		n.observeKey(k)
		k.nodes[n.id].byExpiry = true
	}
	w.observeRemovals(k)
}

func forceUnlock(p *process, _ *node, _ time.Duration) bool {
	w := p.world
	k := pick(&w.dice, w.keys...)
	w.unsettle(&p.trouble, w.now+second)
	w.after(0, p, func() { p.forceUnlock(k) })
	return true
}
