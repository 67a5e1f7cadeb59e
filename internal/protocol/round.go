package protocol

import (
	"cmp"
	"fmt"
	"time"
)

// slowNodeGrace is the least that the slowest nodes are given once a majority has answered.
const slowNodeGrace = 100 * time.Millisecond

// A vote is what one node said. The zero value is none yet.
type vote struct {
	yes, no bool
	failure *Failure
	rival   int64
}

// voteOf counts a yes that replicas did not confirm as a failure.
func voteOf(reply *Reply) vote {
	switch {
	case reply.Status == Failed:
		return vote{failure: reply.Failure}
	case reply.Status == Restarted:
		return vote{failure: restarted}
	case reply.Status == Yes && reply.Unreplicated:
		return vote{failure: unreplicated}
	default:
		return vote{yes: reply.Status == Yes, no: reply.Status != Yes, rival: reply.Rival}
	}
}

// A tally is the votes on one question.
type tally struct {
	nodes, yes, no, failed int
	permanent, restarted   int // of the failures
	cause, permanentCause  error
}

func (t *tally) count(v vote) {
	t.nodes++
	switch {
	case v.yes:
		t.yes++
	case v.no:
		t.no++
	case v.failure == nil:
	case v.failure.Permanent:
		t.failed++
		t.permanent++
		t.permanentCause = v.failure.Err
	default:
		t.failed++
		t.cause = cmp.Or(t.cause, v.failure.Err)
		if v.failure == restarted {
			t.restarted++
		}
	}
}

func (t tally) blocks(nodes int) bool { return Blocks(nodes, t.nodes) }

func (t tally) agreed() bool   { return IsMajority(t.yes, t.nodes) }
func (t tally) denied() bool   { return t.blocks(t.no) }
func (t tally) answered() bool { return IsMajority(t.yes+t.no, t.nodes) }
func (t tally) complete() bool { return t.yes+t.no+t.failed == t.nodes }

// certain reports whether the votes still to come could change nothing.
func (t tally) certain() bool {
	return t.agreed() || t.denied() && t.answered() || t.blocks(t.failed) || t.complete()
}

// failure says why there was no majority.
func (t tally) failure() error {
	cause := cmp.Or(t.cause, ErrNoAnswer)
	if t.blocks(t.permanent) {
		cause = t.permanentCause
	} else if t.permanent > 0 { // worth seeing, but no reason to give up
		cause = fmt.Errorf("%w (and on a minority: %s)", cause, t.permanentCause.Error())
	}
	if t.nodes == 1 {
		return cause
	}
	return fmt.Errorf("no majority of %d nodes (%d agreed, %d refused): %w", t.nodes, t.yes, t.no, cause)
}

// A round is one Command sent to every node.
type round struct {
	owner      roundOwner
	requests   []*Request // the latest to each node
	started    Time
	answeredAt Time // when a majority had, or 0
	op         Op
	decided    bool
}

type roundOwner interface {
	// voted is called after each reply, also once the round is decided.
	voted(*round, *Request, *Reply)
}

// startRound sends cmd to every node. h is the hold that it is about, if any.
func (c *Client) startRound(owner roundOwner, h *hold, cmd *Command) *round {
	all := new(struct { // one allocation for the usual case
		round
		pointer [1]*Request
		request [1]Request
	})
	r, requests := &all.round, all.request[:]
	r.owner, r.op, r.started, r.requests = owner, cmd.Op, c.now, all.pointer[:]
	if n := len(c.nodes); n > 1 {
		requests, r.requests = make([]Request, n), make([]*Request, n)
	}
	for i := range requests {
		request := &requests[i]
		request.Command, request.Node, request.hold, request.round = *cmd, i, h, r
		r.requests[i] = request
		c.send(request)
	}
	return r
}

// askFailedAgain repeats r's request to the nodes that failed it. Otherwise one reset
// connection would leave the outcome to a node that is frozen, until that times out. It
// stops after quickLimit, or two nodes that time out in turn would keep r open for ever.
func (c *Client) askFailedAgain(r *round) {
	for i, old := range r.requests {
		if f := old.vote.failure; f == nil || f.Permanent || c.now >= r.started+quickLimit {
			continue
		}
		again := &Request{Command: old.Command, Node: i, hold: old.hold, round: r}
		if again.Op == OpSetNX {
			again.Op = OpAcquire // which finds a grant whose reply was lost
		}
		r.requests[i] = again
		c.send(again)
	}
}

// grace is how long nodes that are working need to answer.
func (c *Client) grace() time.Duration { return max(slowNodeGrace, 2*c.RoundTrip()) }

func (r *round) tally() (t tally) {
	for _, request := range r.requests {
		t.count(request.vote)
	}
	return t
}

// firstSent is a time before which no node that voted yes had seen the request.
func (r *round) firstSent() Time {
	sent := Never
	for _, request := range r.requests {
		if request.vote.yes {
			sent = min(sent, request.Sent)
		}
	}
	return sent
}

// stillQueued reports whether too few requests have left the process to make a majority.
func (r *round) stillQueued() bool {
	queued := 0
	for _, request := range r.requests {
		if request.state == unsent {
			queued++
		}
	}
	return Blocks(queued, len(r.requests))
}

// graceEnd is when to stop waiting for the slower nodes, now that a majority has
// answered. A node that let the last grace pass gets none.
func (c *Client) graceEnd(r *round) Time {
	r.answeredAt = cmp.Or(r.answeredAt, c.now)
	for i := range r.requests {
		if r.requests[i].state != answered && !c.nodes[i].slow {
			return r.answeredAt + max(slowNodeGrace, r.answeredAt-r.started)
		}
	}
	return c.now
}

// cutShort notes the nodes that r is decided without.
func (c *Client) cutShort(r *round) {
	for i := range r.requests {
		c.nodes[i].slow = c.nodes[i].slow || r.requests[i].state != answered
	}
}

// withdrawRound takes back the requests that have not left, so that none pile up for
// a node that is frozen. r may be nil.
func (c *Client) withdrawRound(r *round) {
	for i := 0; r != nil && i < len(r.requests); i++ {
		c.withdraw(r.requests[i])
	}
}
