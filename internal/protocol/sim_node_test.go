package protocol_test

import (
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

// A node is one server.
type node struct {
	world  *world
	id     int
	clock  clock
	server *model.Server
	// replica is what a failover would promote while replication is stalled. At other
	// times it is nil, and the replica has everything.
	replica *model.Server
	acks    int // how many other replicas keep up meanwhile
	// demoted is the old primary after a failover. It accepts writes until it learns of that.
	demoted            *model.Server
	demotedWritesUntil time.Duration
	trouble            trouble

	life            int  // how often its server has been replaced
	promoted        bool // the last time was a failover
	demotedIdentity protocol.Server

	frozenUntil, downUntil, refusingUntil time.Duration
	refusal                               *protocol.Failure
	busyUntil                             time.Duration // with the work that it has been sent

	running           *key // that the present script is about
	commands, tickets int  // that it has been sent, checks aside
}

func (w *world) newNode() *node {
	n := &node{world: w, id: len(w.nodes), clock: w.newClock(24*time.Hour + w.upTo(second)), trouble: noTrouble}
	n.server = n.emptyServer()
	return n
}

func (n *node) emptyServer() *model.Server {
	server := model.NewServer(n.world.nodeCount == 1, 0)
	server.Budget = n.world.budget
	return server
}

func (n *node) time() time.Duration { return n.clock.read(n.world.now) }

func (n *node) state(k *key) ([]model.Hold, []model.Waiter) { return n.server.State(n.time(), k.name) }

// run runs a request that came over l. It is late if nobody waits for the reply.
func (n *node) run(l *link, r *protocol.Request, reply *protocol.Reply, late bool) {
	w, p := n.world, l.process
	n.running = w.keyByName[r.Key]
	if w.now < l.demotedUntil {
		*reply = n.runDemoted(p, r)
		return
	}
	if w.now < n.refusingUntil {
		*reply = protocol.Reply{Failure: n.refusal}
		return
	}
	if r.Op != protocol.OpCheck {
		n.commands++
	}
	if r.Heartbeat != nil {
		n.tickets += len(r.Heartbeat.Tickets)
	}
	revoked := n.releasesRevoked(r)
	if *reply = n.runOn(n.server, p, r); r.Identify != protocol.IdentifyNot {
		reply.Server = n.identity(r.Key)
	}
	reply.Unreplicated = n.replica != nil && n.acks < r.Replicas() && wrote(r, reply)
	w.record(uint64(r.Op)<<16 | uint64(reply.Status)<<12 | uint64(p.id)<<3 | uint64(n.id))
	if w.tracing {
		w.log(r.Key, "  n%d runs p%d's %s: %s", n.id, p.id, describeRequest(r), describeReply(reply))
	}
	if revoked {
		n.checkRevokedRelease(r)
	}
	n.observe(n.running, r, reply, late)
}

// runOn runs a request on one of n's servers. The only queries that are simulated inspect and revoke.
func (n *node) runOn(server *model.Server, p *process, r *protocol.Request) protocol.Reply {
	if r.Op == protocol.OpCheck {
		holds, _ := server.State(n.time(), r.Key)
		if r.Token == "" || slices.ContainsFunc(holds, func(h model.Hold) bool { return h.Token == r.Token }) {
			return protocol.Reply{Status: protocol.Yes}
		}
		return protocol.Reply{Status: protocol.No}
	}
	if r.Op != protocol.OpQuery {
		return server.Run(n.time(), p.id, r, n)
	}
	if isInspection(r) {
		return n.inspectPage(server, r)
	}
	if token := r.Query.Args[0]; server.Revoke(n.time(), r.Key, token) {
		n.world.jobOf(token).revoked = true
	}
	return protocol.Reply{Status: protocol.Yes, Fields: []string{}}
}

// wrote reports whether WAIT has anything to wait for after a request.
func wrote(r *protocol.Request, reply *protocol.Reply) bool {
	return reply.Status == protocol.Yes || r.Confirm || r.Enqueue
}

// runDemoted answers from the old primary's data. No replica acknowledges its writes, and
// once it is a replica itself it can only refuse a busy key, and be inspected.
func (n *node) runDemoted(p *process, r *protocol.Request) (reply protocol.Reply) {
	w := n.world
	w.counts[demotedAnswers]++
	holds, _ := n.demoted.State(n.time(), r.Key)
	switch {
	case w.now < n.demotedWritesUntil || isInspection(r):
		reply = n.runOn(n.demoted, p, r)
		reply.Unreplicated = r.Replicas() > 0 && wrote(r, &reply)
		if identity := n.demotedIdentity; r.Identify != protocol.IdentifyNot {
			identity.Key, reply.Server = r.Key, &identity
		}
	case r.Identify != protocol.IdentifyNot:
		reply.Failure = readOnly
	case r.Op == protocol.OpAcquire && !r.Enqueue && r.Spec.Kind == protocol.MutexKind && len(holds) > 0 && w.jobOf(holds[0].Token) != w.jobOf(r.Token):
		reply.Status = protocol.No
	default:
		reply.Failure = readOnly
	}
	if holds, _ = n.demoted.State(n.time(), r.Key); len(holds) > 0 {
		n.observeDone(n.running, &holds[0])
	}
	if r.Op == protocol.OpAcquire && reply.Place != 0 { // a place that it can ask the new primary for
		if c := w.jobOf(r.Token).claim(r.Key); c.token == r.Token {
			c.observeArrival(r, &reply)
		}
	}
	if reply.Status == protocol.No && r.Op >= protocol.OpRenew && r.Op != protocol.OpCheck && n.hold(n.running, r.Token) != nil {
		w.jobOf(r.Token).wiped = true // a client cannot tell this from the true primary's word
	}
	if w.tracing {
		w.log(r.Key, "  n%d's old primary runs p%d's %s: %s", n.id, p.id, describeRequest(r), describeReply(&reply))
	}
	return reply
}

// costOf is how long the server is busy with some requests.
func (n *node) costOf(requests []*protocol.Request) (cost time.Duration) {
	for _, r := range requests {
		if cost += n.world.cost; r.Heartbeat != nil {
			cost += n.world.cost * time.Duration(len(r.Heartbeat.Tickets))
		}
	}
	return cost
}
