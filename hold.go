package redislock

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/alarm"
	"github.com/redislock/redislock/internal/batch"
)

// A hold is one token on one key, from the first request for it to its release.
type hold struct {
	tenure *tenure
	key    string
	token  string
	ticket string // its name in the queue, if it ever asked to join

	// Guarded by tenure.mu once it is adopted.
	until   time.Time // the end of its validity
	renewAt time.Time
	alarm   alarm.Alarm
	claimed bool // it was handed over, and does not have its whole TTL yet

	found    bool // it was taken elsewhere, so any node may have it
	released bool // guarded by mu, like traces
	mu       sync.Mutex
	traces   []trace // by node
}

// A trace is what a hold may have left on one node.
type trace struct {
	flying   int32    // acquires without an outcome yet
	mayHold  bool     // one was granted, or has an unknown outcome
	mayWait  bool     // it may be in the queue, and so be handed the lock
	crossed  bool     // two were in flight at once, so their order is unknown
	silent   bool     // the last one failed
	timedOut bool     // one may still be on its way
	then     []func() // run when flying reaches 0
}

func (t *tenure) newHold(key, token string) *hold {
	return &hold{tenure: t, key: key, token: token, traces: make([]trace, len(t.lock.locker.nodes))}
}

// foundHold is a hold that someone else took.
func (t *tenure) foundHold(key, token string) *hold {
	h := t.newHold(key, token)
	h.found = true
	return h
}

// successor is a hold with a new token that takes over h's place in the queue.
func (h *hold) successor() *hold {
	next := h.tenure.newHold(h.key, h.tenure.lock.newToken())
	next.ticket = h.ticket
	h.mu.Lock()
	defer h.mu.Unlock()
	for node := range next.traces {
		next.traces[node].mayWait = h.ticket != ""
		if t := &h.traces[node]; t.flying > 0 && h.ticket != "" {
			// That request may yet queue the ticket, so leaving has to wait for it.
			next.traces[node].flying++
			t.then = append(t.then, func() { next.land(node) })
		}
	}
	return next
}

// A queueing is what a request for a hold does to its place in the queue.
type queueing uint8

const (
	untouched queueing = iota
	joins              // if it is refused
	leaves
)

// lastTry is the number of a request that is not to be queued.
const lastTry = "0"

// acquire asks every node for the hold.
func (h *hold) acquire(p *poll, try string) {
	q := joins
	if try == lastTry {
		q = leaves
	}
	h.send(p, queueRequest(acquireScript, h.key, h.acquireArgs(try)...), q)
}

func (h *hold) acquireArgs(try string) []string {
	l, order := h.tenure.lock, "fifo"
	if l.locker.redlock {
		order = "race" // the nodes' queues would disagree on who is first
	}
	return []string{h.token, millis(l.cfg.ttl), l.storedKind(), l.storedHolder(), h.ticket, try, order}
}

// grab asks for a mutex with a bare SET NX, which costs Redis a third of what a
// script does. A key can be free while others wait, just after it has expired, so
// a grant counts only if there is no queue.
func (h *hold) grab(p *poll) {
	l := h.tenure.lock
	r := batch.NewSetNX(h.key, h.token, millis(l.cfg.ttl))
	if !l.locker.redlock {
		r.Probe = queueKey(h.key)
	}
	h.send(p, r, untouched)
}

func (h *hold) send(p *poll, r *batch.Request, q queueing) {
	r.Replicas = h.tenure.lock.cfg.replicas
	h.mu.Lock()
	for i := range h.traces {
		t := &h.traces[i]
		t.flying++
		t.crossed = t.crossed || t.flying > 1
	}
	h.mu.Unlock()
	p.ask(r, func(node int, reply batch.Reply) vote { return h.landed(node, reply, q) })
}

// repair puts the token back on a node that lacks it, if the key is free there.
func (h *hold) repair(node int) {
	h.mu.Lock()
	skip := h.released || h.traces[node].flying > 0
	if !skip {
		h.traces[node].flying++
	}
	h.mu.Unlock()
	if skip {
		return
	}
	h.tenure.lock.locker.nodes[node].Send(&batch.Call{
		Request: batch.NewRequest(acquireScript, []string{h.key}, h.acquireArgs(lastTry)...),
		Done:    func(reply batch.Reply) { h.landed(node, reply, untouched) },
	})
}

// landed records what a request may have left on a node, and returns its vote.
func (h *hold) landed(node int, reply batch.Reply, q queueing) vote {
	v := voteOf(reply)
	h.mu.Lock()
	t := &h.traces[node]
	t.silent = reply.Err() != nil
	switch {
	case v.err == nil:
		t.mayHold = t.mayHold || v.n > 0
		if q != untouched {
			t.mayWait = q == joins && v.n <= 0 || t.crossed
		}
	case errors.Is(v.err, errUnreplicated):
		t.mayHold = true
	case batch.MayHaveRun(v.err):
		t.mayHold, t.mayWait = true, t.mayWait || q == joins
		t.timedOut = t.timedOut || errors.Is(v.err, os.ErrDeadlineExceeded)
	}
	h.mu.Unlock()
	h.land(node)
	if v.err == nil && reply.Found {
		return vote{}
	}
	return v
}

// land counts off a request to a node, and starts what was waiting for the last.
func (h *hold) land(node int) {
	h.mu.Lock()
	t := &h.traces[node]
	var then []func()
	if t.flying--; t.flying == 0 {
		then, t.then = t.then, nil
	}
	h.mu.Unlock()
	for _, f := range then {
		f()
	}
}
