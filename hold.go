package redislock

import (
	"errors"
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
	found  bool   // it was taken elsewhere, so any node may have it
	ticket string // its name in the queue, if it ever joined

	// Guarded by tenure.mu.
	until   time.Time // the end of its validity
	renewAt time.Time
	alarm   alarm.Alarm

	mu       sync.Mutex
	traces   []trace // by node
	released bool
}

// A trace is what a hold may have left on one node.
type trace struct {
	flying  int32    // acquires without an outcome yet
	mayHold bool     // one was granted, or has an unknown outcome
	mayWait bool     // it may be in the queue, and so be handed the lock
	silent  bool     // the last one failed
	then    []func() // run when flying reaches 0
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

// acquire asks every node for the hold. With a waiter, a refusal queues it.
func (h *hold) acquire(p *poll, w *waiter, stay bool) {
	l := h.tenure.lock
	try, order := "0", "fifo"
	if stay {
		try, h.ticket = w.nextTry(), w.ticket
	}
	if l.locker.redlock {
		order = "race" // the nodes' queues would disagree on who is first
	}
	r := queueRequest(acquireScript, h.key, h.token, millis(l.cfg.ttl), l.storedKind(), l.storedHolder(), w.ticket, try, order)
	r.Replicas = l.cfg.replicas

	h.mu.Lock()
	for i := range h.traces {
		h.traces[i].flying++
	}
	h.mu.Unlock()
	p.ask(r, func(node int, reply batch.Reply) vote { return h.landed(node, reply, stay) })
}

// repair puts the token back on a node that lacks it, if the key is free there.
func (h *hold) repair(node int) {
	l := h.tenure.lock
	h.mu.Lock()
	skip := h.released || h.traces[node].flying > 0
	if !skip {
		h.traces[node].flying++
	}
	h.mu.Unlock()
	if skip {
		return
	}
	l.locker.nodes[node].Send(&batch.Call{
		Request: batch.NewRequest(acquireScript, []string{h.key}, h.token, millis(l.cfg.ttl), l.storedKind(), l.storedHolder(), "", "0", "race"),
		Done:    func(reply batch.Reply) { h.landed(node, reply, false) },
	})
}

// landed records what an acquire may have left on a node, and returns its vote.
func (h *hold) landed(node int, reply batch.Reply, stay bool) vote {
	v := voteOf(reply)
	h.mu.Lock()
	t := &h.traces[node]
	t.silent = reply.Err() != nil
	switch {
	case v.err == nil:
		t.mayHold, t.mayWait = t.mayHold || v.n > 0, stay && v.n <= 0
	case errors.Is(v.err, errUnreplicated):
		t.mayHold = true
	case batch.MayHaveRun(v.err):
		t.mayHold, t.mayWait = true, t.mayWait || stay
	}
	var then []func()
	if t.flying--; t.flying == 0 {
		then, t.then = t.then, nil
	}
	h.mu.Unlock()
	for _, f := range then {
		f()
	}
	return v
}
