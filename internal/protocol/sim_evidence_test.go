package protocol_test

import (
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

// What the checks know. They see every server and every fault, but of a Client only what
// its driver sees.

// A trouble is what has gone wrong with a process, a link or a node. Faults have their
// length from the start, so its times may lie ahead.
type trouble struct {
	outages        []span        // in which no request got through
	failingUntil   time.Duration // some request fails or is slow until then
	unsettledUntil time.Duration // that, or anything else which may delay a lock
}

type span struct{ from, to time.Duration }

var noTrouble = trouble{failingUntil: longAgo, unsettledUntil: longAgo}

func (w *world) disrupt(t *trouble, until time.Duration) {
	t.outages = append(t.outages, span{w.now, until})
	w.noteFailure(t, until)
}

func (w *world) noteFailure(t *trouble, until time.Duration) {
	t.failingUntil = max(t.failingUntil, until)
	w.unsettle(t, until)
}

func (w *world) unsettle(t *trouble, until time.Duration) {
	t.unsettledUntil = max(t.unsettledUntil, until)
}

func (l *link) unsettledUntil() time.Duration {
	return max(l.trouble.unsettledUntil, l.node.trouble.unsettledUntil, l.process.trouble.unsettledUntil, l.pausedUntil)
}

func (l *link) failingUntil() time.Duration {
	return max(l.trouble.failingUntil, l.node.trouble.failingUntil, l.process.trouble.failingUntil, l.pausedUntil)
}

// failingNodes counts the nodes with which p has had failures since the given time.
func (p *process) failingNodes(since time.Duration) (count int) {
	for _, l := range p.links {
		if l.failingUntil() >= since-p.world.roundTrip() {
			count++
		}
	}
	return count
}

func (p *process) pausedSince(since time.Duration) bool { return p.trouble.failingUntil >= since }

// cutOff returns for how much of a span p could not reach a majority. An outage counts as
// longer by gap, the time until the next try. A node counts only from usableFrom, if given.
func (p *process) cutOff(during span, gap time.Duration, usableFrom []time.Duration) time.Duration {
	const samples = 64
	var reachable [samples]int
	step := (during.to - during.from) / samples
	for i, l := range p.links {
		var out [samples]bool
		mark := func(outages ...span) {
			for _, o := range outages {
				for s := 0; o.to+gap >= during.from && s < samples; s++ {
					at := during.from + time.Duration(s)*step
					out[s] = out[s] || o.from <= at+step && at <= o.to+gap
				}
			}
		}
		mark(l.trouble.outages...)
		mark(l.node.trouble.outages...)
		mark(p.trouble.outages...)
		if usableFrom != nil {
			mark(span{longAgo, usableFrom[i]})
		}
		for s := range samples {
			if !out[s] {
				reachable[s]++
			}
		}
	}
	var total time.Duration
	for _, nodes := range reachable {
		if nodes < p.world.quorum() {
			total += step
		}
	}
	return total
}

const maxNodes = 5

// A key is what is known of one key.
type key struct {
	name  string
	specs []*protocol.Spec // that random jobs use on it

	waiters        []*job // that are acquiring it
	holders        []*job // that were granted it, and may still count on it
	arrivals       int
	lastGrant      time.Duration
	highestFence   int64
	doneUntil      time.Duration // the latest that a node has recorded a Once's success
	absentWaiterAt time.Duration // when a Redlock's queue last had a waiter that would not answer
	nodes          [maxNodes]vacancy
}

// A vacancy is from when a key is free on a node, by that node's clock.
type vacancy struct {
	from     time.Duration
	byExpiry bool
}

func (w *world) key(name string) *key {
	k := w.keyByName[name]
	if k == nil {
		k = &key{name: name, doneUntil: longAgo, absentWaiterAt: longAgo}
		w.keyByName[name], w.keys = k, append(w.keys, k)
	}
	return k
}

// A claim is a job's interest in one key.
type claim struct {
	key     *key
	token   string                  // the latest that it has asked with
	renewed bool                    // with that token
	triedAt [maxNodes]time.Duration // when a node was last asked for it, or seen to have it
	tokenEvidence
	queueEvidence
}

// use starts the evidence afresh, for a new token.
func (c *claim) use(token string) {
	c.token, c.renewed = token, false
	c.tokenEvidence, c.queueEvidence = tokenEvidence{}, queueEvidence{arrivedFor: map[int64]int{}, placeHeardAt: protocol.Never}
}

// evidence is what is known of one job.
type evidence struct {
	// Of an origin's token, on some node:
	removed bool   // by an operator or a sharer, so it excludes nobody
	wiped   bool   // by a loss of data, which the lease may not survive
	drops   []drop // those of such losses that no option guards against
	revoked bool   // by an operator, which ends the lease but must not weaken its exclusion
	revived bool   // a failover has brought back an older hold

	asking      *key // the latest that it asked for
	askingSince time.Duration
	tries       int            // for that key
	rivals      map[int64]uint // a bit for each node on which each was in the way of a single try
	metRival    bool           // a refusal was due to something not its own

	slowestGrant        time.Duration // of the requests that granted it
	seenWithoutMajority bool          // by an audit, while it was valid
	couldBeTold         bool          // and then enough of the nodes that lacked it were answering
	extended            bool
	downgraded          bool          // from the call on
	overtaken           *job          // granted while this one had run out, but did not know yet
	overlapped          bool          // with a rival, after a drop that the promise does not cover
	until               time.Duration // when its validity ended or would have, once it is released
	keptUntil           time.Duration // by a minimum hold or a Once
}

func (j *job) claim(key string) *claim {
	for i := range j.claims {
		if j.claims[i].key.name == key {
			return &j.claims[i]
		}
	}
	panic("a request names a key that is not the job's")
}

func (j *job) observeStart() {
	for _, c := range j.claims {
		c.key.waiters = append(c.key.waiters, j)
	}
}

func (j *job) observeAnswer() {
	for _, c := range j.claims {
		i := slices.Index(c.key.waiters, j)
		c.key.waiters = slices.Delete(c.key.waiters, i, i+1)
	}
}

func (j *job) observeAsking(r *protocol.Request) {
	c := j.claim(r.Key)
	if c.token != r.Token {
		c.use(r.Token)
		j.letGo = j.world.now
	}
	if j.asking != c.key {
		j.asking, j.askingSince, j.tries = c.key, j.world.now, 0
	}
	if r.Node == 0 {
		j.tries++
	}
}

// observeYes is called on the origin of a token that p has asked for or renewed.
func (j *job) observeYes(p *process, took time.Duration) {
	if j.process == p && j.state == acquiring {
		j.slowestGrant = max(j.slowestGrant, took)
	}
	for _, resumer := range j.resumers {
		resumer.observeYes(p, took)
	}
}

func (j *job) observeRenewal(r *protocol.Request) {
	c := j.claim(r.Key)
	c.renewed = c.renewed || c.token == r.Token
}

// observe takes note of a script that n has run.
func (n *node) observe(k *key, r *protocol.Request, reply *protocol.Reply, late bool) {
	w := n.world
	holds, queue := n.observeKey(k)
	if r.Op <= protocol.OpAcquire {
		n.observeAcquire(k, r, reply, late)
	}
	if w.nodeCount > 1 {
		n.observeQueue(k, queue)
	} else {
		w.observeAdmissions(k, holds)
	}
	if r.Op == protocol.OpRelease || r.Op == protocol.OpQuery {
		w.observeRemovals(k)
	}
}

func (n *node) observeAcquire(k *key, r *protocol.Request, reply *protocol.Reply, late bool) {
	w, j := n.world, n.world.jobOf(r.Token)
	c := j.claim(k.name)
	c.triedAt[n.id] = w.now
	switch {
	case c.token != r.Token:
	case w.nodeCount == 1:
		c.observeArrival(r, reply)
	case reply.Status == protocol.Yes && late: // nobody can stop that, and it may restore the majority
		c.goneFrom = [maxNodes]bool{}
	case reply.Status == protocol.Yes:
		j.checkNotRestored(n, c)
	}
	if reply.Status == protocol.Yes || reply.Status == protocol.Restarted {
		return
	}
	holds, queue := n.state(k)
	if reply.Rival != 0 && j.wait == 0 {
		if j.rivals == nil {
			j.rivals = map[int64]uint{}
		}
		j.rivals[reply.Rival] |= 1 << n.id
	}
	j.metRival = j.metRival || len(queue) > 0 && w.jobOf(queue[0].Token) != j ||
		slices.ContainsFunc(holds, func(h model.Hold) bool { return w.jobOf(h.Token) != j })
}

func (n *node) observeKey(k *key) ([]model.Hold, []model.Waiter) {
	holds, queue := n.state(k)
	v := &k.nodes[n.id]
	if len(holds) == 0 {
		if now := n.time(); v.from > now {
			*v = vacancy{from: now}
		}
		return holds, queue
	}
	*v = vacancy{byExpiry: true}
	for i := range holds {
		h := &holds[i]
		v.from = max(v.from, h.Expiry)
		if c := n.world.jobOf(h.Token).claim(k.name); c.token == h.Token {
			c.promises[n.id] = promise{max(c.promises[n.id].expiry, h.Expiry), n.world.now}
		}
	}
	n.observeDone(k, &holds[0])
	return holds, queue
}

func (n *node) observeDone(k *key, h *model.Hold) {
	if strings.HasSuffix(h.Token, model.DoneSuffix) {
		k.doneUntil = max(k.doneUntil, n.clock.when(h.Expiry))
	}
}

// hold returns token's hold on n, or nil.
func (n *node) hold(k *key, token string) *model.Hold {
	holds, _ := n.state(k)
	for i := range holds {
		if holds[i].Token == token {
			return &holds[i]
		}
	}
	return nil
}
