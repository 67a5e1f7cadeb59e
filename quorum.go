package redislock

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/alarm"
	"github.com/redislock/redislock/internal/batch"
)

// grace is how long the slowest nodes are given once a majority has answered.
const grace = 100 * time.Millisecond

// A vote is one node's reply: yes if n is positive, no if not, unless it failed.
type vote struct {
	n   int64
	err error
}

// voteOf reads a script's reply. A yes that replicas did not confirm is a failure.
func voteOf(r batch.Reply) vote {
	n, err := r.Int64()
	if n > 0 && r.Unreplicated {
		return vote{err: errUnreplicated}
	}
	return vote{n, err}
}

// A tally is the votes on one request. One server is a quorum of one.
type tally struct {
	sent                   time.Time // no node saw the request before this
	nodes, yes, no, failed int32
	lasting                int32 // of the failures, those that retrying will not cure
	high, low              int64 // the extreme replies
	cause, lastingCause    error
}

func (t tally) quorum() int32 { return t.nodes/2 + 1 }

// blocks reports whether that many nodes leave the rest short of a majority.
func (t tally) blocks(nodes int32) bool { return t.nodes-nodes < t.quorum() }

func (t tally) agreed() bool   { return t.yes >= t.quorum() }
func (t tally) denied() bool   { return t.blocks(t.no) }
func (t tally) answered() bool { return t.yes+t.no >= t.quorum() }
func (t tally) settled() bool  { return t.agreed() || t.denied() }
func (t tally) complete() bool { return t.yes+t.no+t.failed == t.nodes }

// failure says why there was no majority.
func (t tally) failure() error {
	cause := cmp.Or(t.cause, errNoAnswer)
	if t.blocks(t.lasting) {
		cause = t.lastingCause
	} else if t.lasting > 0 { // worth seeing, but no reason to give up
		cause = fmt.Errorf("%w (and on a minority: %s)", cause, t.lastingCause.Error())
	}
	if t.nodes == 1 {
		return cause
	}
	return fmt.Errorf("no majority of %d nodes (%d agreed, %d refused): %w", t.nodes, t.yes, t.no, cause)
}

// A closing rule says how long a poll waits for the slower nodes.
type closing uint8

const (
	whenCertain closing = iota // until the outcome cannot change
	whenLikely                 // the same, but only for grace after a majority answered
	whenAll                    // for every node, but only for grace after a majority answered
)

// A poll gathers votes until it can decide. It then gives requests that have not
// left yet a moment to do so, and withdraws them, so none pile up for a dead node.
type poll struct {
	locker  *Locker
	closing closing
	decide  func()        // called once; must not block
	done    chan struct{} // closed instead, if there is no decide
	limit   time.Duration
	calls   []batch.Call
	alarm   alarm.Alarm

	mu        sync.Mutex
	tally     tally
	decided   bool
	lingering bool
	ifAgreed  []func()
}

func (l *Locker) newPoll(c closing, limit time.Duration, decide func()) *poll {
	return &poll{locker: l, closing: c, decide: decide, limit: limit, tally: tally{sent: time.Now(), nodes: int32(len(l.nodes))}}
}

// votes returns the tally so far. Votes that come after the decision still count.
func (p *poll) votes() tally {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tally
}

// ask sends r to every node, and counts the vote that read makes of each reply.
func (p *poll) ask(r *batch.Request, read func(node int, r batch.Reply) vote) {
	p.calls = make([]batch.Call, len(p.locker.nodes))
	for i := range p.calls {
		p.calls[i].Request = r
		p.calls[i].Done = func(reply batch.Reply) { p.count(read(i, reply)) }
	}
	p.open()
	for i, node := range p.locker.nodes {
		node.Send(&p.calls[i])
	}
}

// open starts the time limit. It comes before the first count.
func (p *poll) open() { p.locker.clock.Set(&p.alarm, p.tally.sent.Add(p.limit), p) }

func (p *poll) count(v vote) {
	p.mu.Lock()
	t := &p.tally
	switch {
	case v.err != nil:
		t.failed++
		if !batch.Passing(v.err) {
			t.lasting++
			t.lastingCause = v.err
		} else if t.cause == nil {
			t.cause = v.err
		}
	case v.n > 0:
		t.yes++
	default:
		t.no++
	}
	t.high, t.low = max(t.high, v.n), min(t.low, v.n)

	certain := t.agreed() || t.denied() && t.answered() || t.blocks(t.failed)
	decide := !p.decided && (t.complete() || certain && p.closing != whenAll)
	p.decided = p.decided || decide
	if t.complete() {
		p.locker.clock.Clear(&p.alarm)
	} else if !p.lingering && (p.decided || t.answered() && p.closing != whenCertain) {
		p.lingering = true
		now := time.Now()
		p.locker.clock.Set(&p.alarm, earlier(t.sent.Add(p.limit), now.Add(max(grace, now.Sub(t.sent)))), p)
	}
	var due []func()
	if t.agreed() {
		due, p.ifAgreed = p.ifAgreed, nil
	}
	p.mu.Unlock()
	if decide {
		p.announce()
	}
	for _, f := range due {
		f()
	}
}

func (p *poll) announce() {
	if p.decide != nil {
		p.decide()
	} else {
		close(p.done)
	}
}

// onAgreement runs f at the first count from now on that finds a majority for yes.
func (p *poll) onAgreement(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ifAgreed = append(p.ifAgreed, f)
}

// Ring ends the poll with the votes it has.
func (p *poll) Ring() {
	p.mu.Lock()
	decide := !p.decided
	p.decided, p.lingering = true, true
	p.locker.clock.Clear(&p.alarm)
	p.mu.Unlock()
	if decide {
		p.announce()
	}
	for i := range p.calls {
		p.calls[i].Withdraw()
	}
}

// await starts a poll and waits for its tally. It reports false if ctx ended first.
func (l *Locker) await(ctx context.Context, c closing, limit time.Duration, start func(*poll)) (tally, bool) {
	p := l.newPoll(c, limit, nil)
	p.done = make(chan struct{})
	start(p)
	select {
	case <-p.done:
		return p.votes(), true
	case <-ctx.Done():
		p.Ring()
		return p.votes(), false
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
