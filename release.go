package redislock

import (
	"context"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/alarm"
	"github.com/redislock/redislock/internal/batch"
)

const (
	// releaseLimit is how long Unlock and Close wait: inside the 5 s they promise.
	releaseLimit = 4500 * time.Millisecond
	// partingGrace is how long a call whose context has ended waits for its clean-up.
	partingGrace = 20 * time.Millisecond
	// maxRetrying bounds the memory that a failing node can tie up. Beyond it,
	// holds are left to expire.
	maxRetrying = 10_000
)

// A parting is why a hold is removed.
type parting uint8

const (
	unlocking parting = iota
	forGood           // it was never given to the caller
	// forNow is between the tries of a Redlock waiter. It leaves the queue alone:
	// waking a rival with each failed try would keep them all busy.
	forNow
)

// left reports whether a node may have something to remove.
func (t trace) left(why parting) bool {
	return t.flying > 0 || t.mayHold || t.mayWait && why != forNow
}

// release removes the hold from every node that may have it, and keeps the key
// held for keep. A node votes yes if the hold was there.
func (h *hold) release(p *poll, keep time.Duration) { h.remove(p, unlocking, keep) }

// abandon removes a hold that was never given to the caller. It waits a moment for
// the nodes that are answering, so that the caller does not run into its own
// leftovers. The rest goes on in the background.
func (h *hold) abandon(why parting) {
	h.mu.Lock()
	left := slices.ContainsFunc(h.traces, func(t trace) bool { return t.left(why) })
	h.mu.Unlock()
	if !left || h.found { // a Resume that fails leaves the hold to its first holder
		return
	}
	limit := grace
	if h.tenure.root.ctx.Err() != nil {
		limit = partingGrace
	}
	h.tenure.lock.locker.await(context.Background(), whenAll, limit, func(p *poll) { h.remove(p, why, 0) })
}

func (h *hold) releaseRequest(why parting, keep time.Duration) *batch.Request {
	switch {
	case why == forNow:
		return batch.NewRequest(releaseScript, []string{h.key}, h.token)
	case keep > 0:
		return queueRequest(releaseScript, h.key, h.token, h.ticket, millis(keep))
	case h.ticket != "":
		return queueRequest(releaseScript, h.key, h.token, h.ticket)
	default:
		return queueRequest(releaseScript, h.key, h.token)
	}
}

// remove starts a removal on each node, once the acquires in flight there have
// an outcome: one that overtook them would leave the key held.
func (h *hold) remove(p *poll, why parting, keep time.Duration) {
	r, began := h.releaseRequest(why, keep), p.tally.sent
	p.open()
	for node := range h.traces {
		m := &removal{hold: h, node: node, request: r, why: why, poll: p, began: began}
		h.tenure.lock.locker.work.Add()
		h.mu.Lock()
		h.released = true
		t := &h.traces[node]
		blocked := t.flying > 0
		skip := why != unlocking && (blocked || t.silent)
		if skip {
			m.poll = nil
		}
		if blocked {
			t.then = append(t.then, m.start)
		}
		h.mu.Unlock()
		if skip {
			p.count(vote{err: errNoAnswer})
		}
		if !blocked {
			m.start()
		}
	}
}

// A removal sends a release to one node until it is answered or the hold must
// have expired. Its steps run one after another, so it needs no mutex.
type removal struct {
	hold     *hold
	node     int
	request  *batch.Request
	poll     *poll // nil once it has voted
	began    time.Time
	failures int
	why      parting
	haunted  bool // an acquire that timed out may yet arrive
	unsure   bool // an earlier try may have run
	retried  bool // it is counted in Locker.retrying
}

func (m *removal) locker() *Locker { return m.hold.tenure.lock.locker }

func (m *removal) start() {
	m.hold.mu.Lock()
	t := m.hold.traces[m.node]
	m.hold.mu.Unlock()
	if m.haunted = t.timedOut; m.hold.found || t.left(m.why) {
		m.send()
	} else {
		m.finish(vote{})
	}
}

func (m *removal) send() {
	m.locker().nodes[m.node].Send(&batch.Call{Request: m.request, Done: m.replied})
}

func (m *removal) replied(reply batch.Reply) {
	v, l := voteOf(reply), m.locker()
	if v.err == nil {
		if m.unsure {
			v.n = 1 // what removed the token was most likely the earlier try
		}
		if m.finish(v); m.haunted {
			m.repeat(time.Second)
		}
		return
	}
	m.failures++
	m.unsure = m.unsure || batch.MayHaveRun(v.err)
	spent := time.Since(m.began)
	tired := m.failures >= quickTries || spent >= releaseLimit
	expired := spent > max(m.hold.tenure.lock.cfg.ttl, outageLimit) && time.Now().After(m.hold.until)
	if !batch.Passing(v.err) || expired || tired && l.closed() || l.retrying[m.node].Load() >= maxRetrying {
		m.finish(v)
		return
	}
	if tired {
		m.vote(v)
	}
	if !m.retried {
		m.retried = true
		l.retrying[m.node].Add(1)
	}
	l.clock.Set(&alarm.Alarm{}, time.Now().Add(backoff(m.failures)), alarm.Func(m.send))
}

// repeat sends the release again now and then, since nothing tells when a request
// that timed out has stopped travelling.
func (m *removal) repeat(pause time.Duration) {
	l := m.locker()
	l.clock.Set(&alarm.Alarm{}, time.Now().Add(pause), alarm.Func(func() {
		if l.closed() {
			return
		}
		l.nodes[m.node].Send(&batch.Call{Request: m.request, Done: func(reply batch.Reply) {
			if reply.Err() == nil && 2*pause < outageLimit {
				m.repeat(2 * pause)
			}
		}})
	}))
}

func (m *removal) vote(v vote) {
	if p := m.poll; p != nil {
		m.poll = nil
		p.count(v)
	}
}

func (m *removal) finish(v vote) {
	if m.retried {
		m.locker().retrying[m.node].Add(-1)
	}
	m.vote(v)
	m.locker().work.Done()
}
