package protocol

// A query repeats one Command on every node until enough of them have answered.
type query struct {
	timer   timer
	group   *queryGroup
	index   int // in the group
	cmd     Command
	hold    *hold  // that it is about, if any
	round   *round // nil while it backs off, and once it has ended
	outage  outage
	answers Answers // of the nodes that have sent their last page
	pages   Answers // of the others
	ended   bool
}

// A queryGroup is the queries of one call, which run at once so that they share pipelines.
type queryGroup struct {
	client  *Client
	call    *Call
	queries []*query
	pending int
	lease   *Lease // that it is a call on, if any
	waits   bool   // it rides out an outage
	next    func() // what follows their success, if the call is not finished by it
}

func (c *Client) newQueryGroup(call *Call) *queryGroup {
	g := &queryGroup{client: c, call: call}
	call.cancel = g
	return g
}

func (g *queryGroup) start(h *hold, cmd Command) {
	cmd.Caller = g.call.Caller
	q := &query{group: g, index: len(g.queries), cmd: cmd, hold: h}
	q.timer.owner = q
	g.queries = append(g.queries, q)
	if g.pending++; cmd.Op == OpQuery {
		g.call.Answers = append(g.call.Answers, nil)
	}
	q.send()
}

func (q *query) send() {
	c := q.group.client
	q.outage.asked(c.now)
	if q.cmd.Op == OpQuery {
		q.answers, q.pages = make(Answers, len(c.nodes)), make(Answers, len(c.nodes))
	}
	q.round = c.startRound(q, q.hold, &q.cmd)
	c.timers.set(&q.timer, q.outage.limit())
}

func (q *query) voted(r *round, request *Request, reply *Reply) {
	if q.cmd.Op == OpRenew && q.hold.state == holdHeld {
		q.hold.renewalVoted(r, request)
	}
	if r != q.round {
		return
	}
	switch {
	case !request.vote.yes:
	case q.cmd.Op == OpQuery && !q.addPage(request.Node, reply.Fields):
		return
	case q.cmd.Op == OpFence && q.cmd.Fence == 0:
		q.group.call.Fence = max(q.group.call.Fence, reply.Fence)
	}
	c, t := q.group.client, r.tally()
	if (q.cmd.Op == OpFence || q.cmd.Op == OpDowngrade) && q.hold.state == holdHeld && q.hold.deniedBy(r, t) && !q.hold.checkExpiry() {
		q.hold.lease.lose(q.hold, ErrTokenGone)
	}
	switch {
	case q.ended: // with its lease
	case t.complete() || t.blocks(t.failed) || q.hold != nil && q.enough(t):
		q.decide(t)
	case q.enough(t): // but the rest may have more to show, or to remove
		c.timers.set(&q.timer, min(c.graceEnd(r), q.roundEnd(t)))
	case t.failed > t.permanent:
		c.timers.setNoLater(&q.timer, min(c.now+c.grace(), q.roundEnd(t)))
	default:
		c.timers.setNoLater(&q.timer, q.roundEnd(t))
	}
}

// addPage reports whether a node's answer is complete. If not it asks for the next page, and the
// node has not voted yet.
func (q *query) addPage(node int, page []string) (complete bool) {
	c, first := q.group.client, q.cmd.Query
	q.pages[node] = append(q.pages[node], page)
	var next *Query
	if first.NextPage != nil {
		next = first.NextPage(q.pages[node])
	}
	switch next {
	case nil:
		q.answers[node] = q.pages[node]
		return true
	case first:
		q.pages[node] = nil
	}
	r := &Request{Command: q.cmd, Node: node, round: q.round}
	r.Query, q.outage.since, q.round.requests[node] = next, c.now, r
	c.send(r)
	return false
}

// roundEnd is when to stop waiting for a round whose answers are not yet enough.
func (q *query) roundEnd(t tally) Time {
	if t.answered() {
		return min(q.round.started+quickLimit, q.outage.limit())
	}
	return q.outage.limit()
}

func (q *query) enough(t tally) bool {
	switch q.cmd.Op {
	case OpQuery:
		return t.answered() && (t.yes == t.nodes || q.cmd.Query.Enough == nil || q.cmd.Query.Enough(q.answers))
	case OpRelease:
		return t.answered()
	default:
		return t.agreed() || q.hold.state != holdHeld
	}
}

func (q *query) timerFired() {
	if q.round == nil {
		q.send()
		return
	}
	c, t := q.group.client, q.round.tally()
	if end := q.roundEnd(t); c.now < end && !q.enough(t) {
		c.askFailedAgain(q.round)
		c.timers.set(&q.timer, end)
		return
	}
	c.cutShort(q.round)
	q.decide(t)
}

func (q *query) decide(t tally) {
	g, c := q.group, q.group.client
	if !q.enough(t) {
		c.withdrawRound(q.round)
		if q.round = nil; q.outage.failed(c.now, t, g.waits) {
			c.timers.set(&q.timer, c.now+c.backoff(q.outage.failures))
		} else {
			g.stop(&Error{Kind: Unavailable, Key: q.cmd.Key, Cause: q.outage.cause})
		}
		return
	}
	if q.cmd.Op == OpQuery {
		g.call.Answers[q.index] = q.answers
	}
	q.end()
	if g.pending--; g.pending > 0 {
		return
	}
	if next := g.next; next != nil && q.hold.state == holdHeld {
		g.next = nil
		next()
	} else {
		g.finish(nil)
	}
}

// end stops q. Its requests that have not left are taken back from nodes that are not
// keeping up, where they would pile up; the other nodes still get theirs.
func (q *query) end() {
	c := q.group.client
	for i := 0; q.round != nil && i < len(q.round.requests); i++ {
		if n := &c.nodes[i]; n.slow || n.failing || q.round.stillQueued() || c.now-n.answeredAt > slowNodeGrace+n.roundTrip {
			c.withdraw(q.round.requests[i])
		}
	}
	q.round, q.ended = nil, true
	c.timers.stop(&q.timer)
}

// stop finishes the call without waiting for its queries.
func (g *queryGroup) stop(err *Error) {
	for _, q := range g.queries {
		g.client.withdrawRound(q.round)
		q.end()
	}
	g.finish(err)
}

func (g *queryGroup) finish(err *Error) {
	if g.lease != nil {
		g.lease.forgetCall(g)
	}
	g.client.finish(g.call, err)
}

func (g *queryGroup) cancel(deadlinePassed bool) {
	for _, q := range g.queries {
		if !q.ended {
			g.stop(g.client.interrupted(&q.outage, q.round, q.cmd.Key, deadlinePassed))
			return
		}
	}
	g.finish(nil) // AwaitEnd has no query
}
