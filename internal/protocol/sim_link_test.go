package protocol_test

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

const (
	// maxLateness is how long after it was sent a request may still run.
	maxLateness = 30 * second
	// replicaTimeout is how long WAIT waits.
	replicaTimeout = 300 * ms
)

var (
	refusedConnection = &protocol.Failure{Err: errors.New("connection refused")}
	resetConnection   = &protocol.Failure{Err: errors.New("connection reset"), MayHaveRun: true}
	timedOut          = &protocol.Failure{Err: errors.New("timed out"), MayHaveRun: true, TimedOut: true}
	cannotPersist     = &protocol.Failure{Err: errors.New("MISCONF")}
	readOnly          = &protocol.Failure{Err: errors.New("READONLY")}
	notPermitted      = &protocol.Failure{Err: errors.New("NOPERM"), Permanent: true}
)

// A link is the transport from one process to one node. Requests wait in it by urgency,
// leave in a limited number of pipelines, and are each answered once.
type link struct {
	world   *world
	process *process
	node    *node
	latency time.Duration
	trouble trouble

	queues          [protocol.Low + 1][]*protocol.Request
	queued          int
	inFlight, spare []*pipeline

	lastLateRun   time.Duration
	cutUntil      time.Duration
	cutRefuses    bool          // or else it swallows
	demotedUntil  time.Duration // until then it leads to the old primary
	subscriptions []subscription

	serverID    string        // the latest that the process has heard
	firstLife   int           // node.life, when it first heard one
	pausedUntil time.Duration // it may begin no lease until then
}

// A pipeline is some requests that travel together.
type pipeline struct {
	link     *link
	requests []*protocol.Request
	replies  []protocol.Reply
	sent     time.Duration

	stuckUntil time.Duration     // if it takes much longer than usual
	replyLost  *protocol.Failure // what the process gets in place of the replies
	late       bool              // the process has given up on it
	paidFor    bool              // the server has spent its cost

	arriveFunc, deliverFunc func() // made once, since pipelines are reused
}

func (l *link) oneWay() time.Duration { return l.latency + l.world.upTo(l.latency/2) }

// carries reports whether a request about token is queued or in flight.
func (l *link) carries(key, token string) bool {
	about := func(r *protocol.Request) bool { return r.Key == key && r.Token == token }
	return slices.ContainsFunc(slices.Concat(l.queues[:]...), about) ||
		slices.ContainsFunc(l.inFlight, func(p *pipeline) bool { return slices.ContainsFunc(p.requests, about) })
}

// flush sends what is queued, as far as pipelines are free.
func (l *link) flush() {
	for l.queued > 0 && len(l.inFlight) < l.world.pipelines {
		p := l.newPipeline()
		for urgency, queue := range l.queues {
			taken := 0
			for ; taken < len(queue) && len(p.requests) < l.world.pipelineSize; taken++ {
				if l.process.client.Depart(queue[taken]) {
					p.requests = append(p.requests, queue[taken])
				}
			}
			if l.queued -= taken; taken == len(queue) {
				l.queues[urgency] = queue[:0]
			} else {
				l.queues[urgency] = queue[taken:]
			}
		}
		if len(p.requests) == 0 {
			l.spare = append(l.spare, p)
			return
		}
		p.replies = slices.Grow(p.replies[:0], len(p.requests))[:len(p.requests)]
		l.inFlight = append(l.inFlight, p)
		p.send()
	}
}

func (l *link) newPipeline() (p *pipeline) {
	if last := len(l.spare) - 1; last >= 0 {
		p, l.spare = l.spare[last], l.spare[:last]
	} else {
		p = &pipeline{link: l}
		p.arriveFunc, p.deliverFunc = p.arrive, p.deliver
	}
	p.requests, p.sent, p.stuckUntil, p.replyLost, p.paidFor = p.requests[:0], l.world.now, 0, nil, false
	return p
}

func (p *pipeline) send() {
	l, w := p.link, p.link.world
	switch {
	case w.now < l.cutUntil && l.cutRefuses:
		p.fail(refusedConnection)
	case w.now < l.cutUntil && w.oneIn(2):
		p.fail(timedOut)
	case w.now < l.cutUntil:
		p.holdUntil(l.cutUntil + w.upTo(200*ms))
	case w.stormy && w.oneIn(w.glitchOdds):
		p.glitch()
	default:
		w.after(l.oneWay(), nil, p.arriveFunc)
	}
}

// glitch makes this one pipeline go wrong.
func (p *pipeline) glitch() {
	l, w := p.link, p.link.world
	w.counts[glitches]++
	w.disrupt(&l.trouble, w.now+w.roundTrip())
	switch w.intN(8) {
	case 0:
		p.fail(pick(&w.dice, refusedConnection, resetConnection))
	case 1:
		p.fail(timedOut)
	case 2:
		p.holdUntil(w.now + w.between(ms, w.readTimeout))
	case 3:
		p.holdUntil(w.now + w.upTo(maxLateness))
	case 4: // it runs now, and again later
		p.runLate(w.now + w.between(ms, maxLateness))
		fallthrough
	case 5:
		p.replyLost = timedOut
		w.after(l.oneWay(), nil, p.arriveFunc)
	default:
		p.replyLost = resetConnection
		w.after(l.oneWay(), nil, p.arriveFunc)
	}
}

// holdUntil delays p on its way to the server, perhaps for longer than the process waits.
func (p *pipeline) holdUntil(at time.Duration) {
	w := p.link.world
	switch {
	case p.late:
		p.runLate(at)
	case at >= p.sent+w.readTimeout:
		p.runLate(at)
		p.fail(timedOut)
	default:
		p.stick(at + w.roundTrip())
		w.at(at, nil, p.arriveFunc)
	}
}

// runLate lets a copy of p reach the server, with nobody waiting for the replies.
func (p *pipeline) runLate(at time.Duration) {
	if at <= p.sent+maxLateness {
		late := &pipeline{link: p.link, requests: slices.Clone(p.requests), replies: slices.Clone(p.replies), sent: p.sent, late: true, paidFor: p.paidFor}
		p.link.world.at(at, nil, late.arrive)
	}
}

func (p *pipeline) arrive() {
	l, n, w := p.link, p.link.node, p.link.world
	switch {
	case w.now < l.demotedUntil:
	case w.now < n.frozenUntil:
		p.holdUntil(n.frozenUntil + w.upTo(ms))
		return
	case w.now < n.downUntil:
		if !p.late {
			p.fail(cmp.Or(p.replyLost, pick(&w.dice, refusedConnection, resetConnection)))
		}
		return
	case w.cost > 0 && !p.paidFor:
		p.paidFor, n.busyUntil = true, max(n.busyUntil, w.now)+n.costOf(p.requests)
		if p.late || n.busyUntil >= p.sent+w.readTimeout {
			p.holdUntil(n.busyUntil)
		} else {
			w.at(n.busyUntil, nil, p.arriveFunc)
		}
		return
	}

	if p.late {
		w.log("", "p%d's requests of %.6f reach n%d", l.process.id, p.sent.Seconds(), n.id)
		w.counts[lateRuns]++
		l.lastLateRun = w.now
		w.unsettle(&l.trouble, w.now+lateCleanUp)
	}
	back := l.oneWay()
	for i, r := range p.requests {
		if n.run(l, r, &p.replies[i], p.late); p.replies[i].Unreplicated {
			back = replicaTimeout
		}
	}
	switch {
	case p.late:
	case p.replyLost != nil:
		p.fail(p.replyLost)
	case w.now < l.cutUntil:
		p.fail(timedOut)
	default:
		if back == replicaTimeout {
			p.stick(w.now + back)
		}
		w.after(back, l.process, p.deliverFunc)
	}
}

// fail answers each of p's requests with f.
func (p *pipeline) fail(f *protocol.Failure) {
	l, w := p.link, p.link.world
	for i := range p.replies {
		p.replies[i] = protocol.Reply{Failure: f}
	}
	at := w.now + l.oneWay()
	if f.TimedOut {
		at = max(at, p.sent+w.readTimeout)
		p.stick(at)
	}
	w.noteFailure(&l.trouble, at)
	w.at(at, l.process, p.deliverFunc)
}

// stick notes that p is not back before until. With every pipeline stuck, the process is
// as good as cut off.
func (p *pipeline) stick(until time.Duration) {
	l, w := p.link, p.link.world
	p.stuckUntil = until
	w.noteFailure(&l.trouble, until)
	for _, other := range l.inFlight {
		until = min(until, other.stuckUntil)
	}
	if len(l.inFlight) == w.pipelines && until > w.now {
		w.disrupt(&l.trouble, until)
	}
}

func (p *pipeline) deliver() {
	l, w := p.link, p.link.world
	for i, r := range p.requests {
		reply := &p.replies[i]
		if w.tracing {
			w.log(r.Key, "  p%d hears from n%d of %s: %s", l.process.id, l.node.id, describeRequest(r), describeReply(reply))
		}
		l.process.reply(r, reply, p.sent)
	}
	i, last := slices.Index(l.inFlight, p), len(l.inFlight)-1
	l.inFlight[i] = l.inFlight[last]
	l.inFlight, l.spare = l.inFlight[:last], append(l.spare, p)
}
