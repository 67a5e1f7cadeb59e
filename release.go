package redislock

import (
	"time"

	"github.com/redislock/redislock/internal/alarm"
	"github.com/redislock/redislock/internal/batch"
)

const (
	// releaseLimit is how long Unlock and Close wait: inside the 5 s they promise.
	releaseLimit = 4500 * time.Millisecond
	// maxRetrying bounds the memory that a failing node can tie up. Beyond it,
	// holds are left to expire.
	maxRetrying = 10_000
)

// release removes the hold from every node that may have it, and keeps the key
// held for keep. A node votes yes if the hold was there.
func (h *hold) release(p *poll, keep time.Duration) {
	args := append(make([]string, 0, 3), h.token)
	if h.ticket != "" || keep > 0 {
		args = append(args, h.ticket)
	}
	if keep > 0 {
		args = append(args, millis(keep))
	}
	h.remove(p, queueRequest(releaseScript, h.key, args...), true)
}

// abandon releases a hold that was never given to the caller. Between the tries
// of a Redlock waiter it leaves the queue alone: waking a rival with each failed
// try would keep them all busy.
//
// It waits a moment for the nodes that are answering, so that the caller does not
// run into its own leftovers. The rest goes on in the background.
func (h *hold) abandon(leave bool) {
	if h.found {
		return // a Resume that fails leaves the hold to its first holder
	}
	done := make(chan struct{})
	p := h.tenure.lock.locker.newPoll(whenAll, grace, func(tally) { close(done) })
	if leave {
		h.release(p, 0)
	} else {
		h.remove(p, batch.NewRequest(releaseScript, []string{h.key}, h.token), false)
	}
	<-done
}

// remove starts a removal on each node, once the acquires in flight there have
// an outcome: one that overtook them would leave the key held.
func (h *hold) remove(p *poll, r *batch.Request, leave bool) {
	began := p.tally.sent
	p.open()
	for node := range h.traces {
		m := &removal{hold: h, node: node, request: r, leave: leave, poll: p, began: began}
		h.tenure.lock.locker.work.Add()
		h.mu.Lock()
		h.released = true
		t := &h.traces[node]
		blocked := t.flying > 0
		skip := p.closing == whenAll && (blocked || t.silent)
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
	leave    bool
	poll     *poll // nil once it has voted
	failures int
	unsure   bool // an earlier try may have run
	retried  bool // it is counted in Locker.retrying
	began    time.Time
	alarm    alarm.Alarm
}

func (m *removal) start() {
	m.hold.mu.Lock()
	t := m.hold.traces[m.node]
	m.hold.mu.Unlock()
	if m.hold.found || t.mayHold || t.mayWait && m.leave {
		m.send()
	} else {
		m.finish(vote{})
	}
}

func (m *removal) send() {
	m.hold.tenure.lock.locker.nodes[m.node].Send(&batch.Call{Request: m.request, Done: m.replied})
}

func (m *removal) replied(reply batch.Reply) {
	v := voteOf(reply)
	if v.err == nil {
		if m.unsure {
			v.n = 1 // what removed the token was most likely the earlier try
		}
		m.finish(v)
		return
	}
	lock := m.hold.tenure.lock
	l := lock.locker
	m.failures++
	m.unsure = m.unsure || batch.MayHaveRun(v.err)
	spent := time.Since(m.began)
	tired := m.failures >= quickTries || spent >= releaseLimit
	if !batch.Passing(v.err) || spent > max(lock.cfg.ttl, outageLimit) || tired && l.closed() || l.retrying.Load() >= maxRetrying {
		m.finish(v)
		return
	}
	if tired {
		m.vote(v)
	}
	if !m.retried {
		m.retried = true
		l.retrying.Add(1)
	}
	l.clock.Set(&m.alarm, time.Now().Add(backoff(m.failures)), alarm.Func(m.send))
}

func (m *removal) vote(v vote) {
	if p := m.poll; p != nil {
		m.poll = nil
		p.count(v)
	}
}

func (m *removal) finish(v vote) {
	l := m.hold.tenure.lock.locker
	if m.retried {
		l.retrying.Add(-1)
	}
	m.vote(v)
	l.work.Done()
}
