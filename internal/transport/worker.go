package transport

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/protocol"
)

// maxSends bounds how often one request is sent. It allows for a pool full of
// connections to a demoted primary.
const maxSends = 16

// A worker is a goroutine that carries one batch of its lane's requests at a time.
type worker struct {
	lane   *lane
	wake   chan bool       // true: there is work; false: exit
	ctx    context.Context // ends with the worker, or when it is abandoned
	cancel context.CancelFunc

	// Guarded by the Node's mutex.
	departed  time.Time // zero unless it has a batch
	size      int       // of that batch
	weight    int       // of that batch
	load      int       // the weight in flight on the lane when it left, its own included
	stuck     bool
	idleSince time.Time

	// Whoever turns blocked from true to false owns the fields below it. If that is
	// not the worker, the worker has been abandoned.
	blocked  atomic.Bool
	requests []*protocol.Request // not yet answered
	attempts []attempt           // one for each of requests
	outcome  outcome             // of the batch so far
	identity identity            // the lane's, when the batch left
	inquiry  inquiry             // of the present pipeline

	// Buffers that are used again for each batch.
	pipe     redis.Pipeliner // only exchange touches it
	command  Command
	merger   merger
	answered []*protocol.Request
	replies  []Reply
}

// An outcome is what a batch shows about the server and the way to it.
type outcome struct {
	took        time.Duration // of the last pipeline that was answered or timed out, or 0
	timedOut    bool
	succeeded   bool             // for at least one request
	refused     bool             // at least one request got an error reply
	failed      bool             // or any other error
	server      *protocol.Server // if it was asked who it is
	largestPage int              // its weight, or 0
	dials       uint32           // lane.dials, if that was read
}

// An attempt says how to send a request, given how it has been refused so far.
type attempt struct {
	noScripts         uint8 // how often it has got NOSCRIPT; see pipeline.needsSource
	firstKeyOnly      bool
	redialled         bool
	unmerged          bool   // it must be a command of its own
	refusedWhenMerged bool   // it was merged, and did not reply 1
	addr              string // the last redirect's, if it is for us to follow
	asking            bool
}

func startWorker(l *lane) *worker {
	w := &worker{lane: l, wake: make(chan bool, 1)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	l.node.work.Add()
	go func() {
		defer w.cancel()
		for w.serve() {
			if !<-w.wake {
				l.node.work.Done()
				return
			}
		}
	}()
	return w
}

// serve carries batches until there are no more, and reports false if the worker
// was abandoned meanwhile.
func (w *worker) serve() bool {
	l, n := w.lane, w.lane.node
	n.mu.Lock()
	if l.inFlight > 0 {
		// Others are sending too, so let those that are about to join this pipeline.
		n.mu.Unlock()
		runtime.Gosched()
		n.mu.Lock()
	}
	l.workerOnItsWay = false
	now := time.Now()
	for !l.workerOnItsWay && l.ready() {
		w.requests, w.weight = l.take(w.requests[:0])
		w.size, w.departed = len(w.requests), now
		l.inFlight++
		*l.connections++
		l.load += w.weight
		w.load, w.identity = l.load, l.identity
		l.wakeWorker()
		n.mu.Unlock()

		if !w.carry() {
			return false
		}
		now = time.Now()

		n.mu.Lock()
		if w.stuck {
			l.stuck--
		} else {
			l.inFlight--
		}
		*l.connections--
		l.load -= w.weight
		l.learn(w, w.outcome)
		l.learnIdentity(w)
		w.departed, w.stuck, w.outcome = time.Time{}, false, outcome{}
	}
	// The worker is kept for a while: a new goroutine would have to grow its stack
	// again, which costs a lone caller more than the wake-up does.
	w.idleSince = now
	l.idle = append(l.idle, w)
	if n.closed {
		l.dismiss(len(l.idle))
	}
	n.mu.Unlock()
	return true
}

// carry sees the worker's requests through. It reports false if the worker was abandoned.
func (w *worker) carry() (ok bool) {
	l, n := w.lane, w.lane.node
	defer func(all []*protocol.Request) {
		if ok {
			clear(all)
		}
	}(w.requests)
	if n.cluster != nil && l.primary == nil {
		return w.locate()
	}
	w.depart()
	if n.cluster != nil && l.replicas > 0 && len(w.requests) > 0 && !n.keysUnchanged.Load() && !w.checkKeysUnchanged() {
		return false
	}
	for sends := 1; len(w.requests) > 0; sends++ {
		p, addr := w.encode(), w.attempts[0].addr
		start := time.Now()
		w.beginInquiry(p, addr, start)
		if !w.block(func() { w.exchange(p, addr) }) {
			return false
		}
		if timedOut := p.timedOut(); timedOut || p.err == nil || answered(p.err) {
			w.outcome.took, w.outcome.timedOut = max(time.Since(start), 1), timedOut
		}
		if !w.finishInquiry(p, addr) {
			return false
		}
		if hungUp(p.err) && !w.block(l.dropClosedConnections) {
			return false
		}
		w.settle(p, sends < maxSends)
		w.identity.server = nil // what has to be sent again may find another server
	}
	return true
}

func (w *worker) depart() {
	w.requests = w.lane.node.handler.Depart(w.requests)
	w.attempts = append(w.attempts[:0], make([]attempt, len(w.requests))...)
}

// block runs f, which may wait for Redis and must not touch the requests. It reports
// false if the worker was abandoned meanwhile.
func (w *worker) block(f func()) bool {
	w.blocked.Store(true)
	f()
	return w.blocked.CompareAndSwap(true, false)
}

// encode makes a pipeline of the requests that go where the first one does.
func (w *worker) encode() *pipeline {
	h, c := w.lane.node.handler, &w.command
	p := newPipeline(w.ctx, len(w.requests))
	if len(w.requests) == 1 {
		p.ctx.values = h.Context(w.requests[0])
	}
	w.inquiry = inquiry{keys: w.inquiry.keys[:0]}
	merging := w.lane.node.mayMerge(len(w.requests))
	for i, r := range w.requests {
		a := w.attempts[i]
		if a.addr != w.attempts[0].addr {
			continue
		}
		*c = Command{Keys: c.Keys[:0], Args: c.Args[:0]}
		if h.Encode(r, c); merging && c.Mergeable && c.Identify == protocol.IdentifyNot && !a.unmerged && !a.firstKeyOnly {
			w.merger.add(p, c, a)
		} else {
			w.merger.flush(p)
			p.add(c, a)
			w.inquiry.add(c)
		}
	}
	w.merger.flush(p)
	return p
}

// settle delivers p's replies, and keeps the requests that are still to be sent.
func (w *worker) settle(p *pipeline, mayResend bool) {
	n, addr, left := w.lane.node, w.attempts[0].addr, 0
	reload, misrouted := false, ""
	for i, r := range w.requests {
		a := w.attempts[i]
		if a.addr == addr {
			reply, c := p.next()
			if c.identify {
				w.identify(&reply, c)
			}
			if !w.lane.retry(&a, &reply, c) || !mayResend {
				if reply.Err != nil && n.cluster != nil {
					if answered(reply.Err) && !Permanent(reply.Err) {
						misrouted = r.Key
					}
					reply.Err, reload = p.clusterError(reply.Err), true
				}
				w.outcome.succeeded = w.outcome.succeeded || reply.Err == nil && c.role != read // an old primary may refuse only writes
				w.outcome.failed = w.outcome.failed || reply.Err != nil
				w.outcome.refused = w.outcome.refused || answered(reply.Err)
				if w.lane.traffic != locking && reply.Err == nil && n.handler.Route(r).Page {
					w.outcome.largestPage = max(w.outcome.largestPage, weightOf(replyBytes(reply.Value)))
				}
				w.answered, w.replies = append(w.answered, r), append(w.replies, reply)
				continue
			}
		}
		w.requests[left], w.attempts[left] = r, a
		left++
	}
	w.requests, w.attempts = w.requests[:left], w.attempts[:left]
	if reload {
		// With retries off, ClusterClient does not notice a failover by itself.
		n.cluster.ReloadState(context.Background())
	}
	if misrouted != "" && n.cluster.Options().ReadOnly {
		w.lane.awaitNewMap(misrouted)
	}
	w.deliver()
}

// retry reports whether the reply that c brought shows that a request did not run and
// might if sent again at once, and adjusts a to that end.
func (l *lane) retry(a *attempt, reply *Reply, c *command) bool {
	switch err := reply.Err; {
	case c.merged > 0:
		return l.node.retryMerged(a, reply)
	case err == nil:
		if a.refusedWhenMerged && reply.Value == int64(1) {
			l.node.pauseMerging() // its key was on another shard
		}
		return false
	case redis.HasErrorPrefix(err, "NOSCRIPT") && a.noScripts < alwaysSource:
		a.noScripts++
	case is(err, severalKeysRefused) && c.role == scriptWithFallback && !a.firstKeyOnly:
		a.firstKeyOnly, a.addr, a.asking = true, "", false
	case l.primary != nil:
		return l.replicas > 0 && l.redirect(a, err)
	default:
		// After a failover the pool's other connections lead to the old primary too.
		// Each send drops one, and the last is made on a new connection.
		if !FromReplica(err) || MayHaveRun(err) || a.redialled {
			return false
		}
		a.redialled = l.server == nil || l.idleConnections() == 0
	}
	return true
}

// fail answers all the requests with err.
func (w *worker) fail(err error) {
	for _, r := range w.requests {
		w.answered, w.replies = append(w.answered, r), append(w.replies, Reply{Err: err})
	}
	w.requests = w.requests[:0]
	w.deliver()
}

func (w *worker) deliver() {
	if len(w.answered) > 0 {
		w.lane.node.handler.Done(w.answered, w.replies)
	}
	clear(w.answered)
	clear(w.replies)
	w.answered, w.replies = w.answered[:0], w.replies[:0]
}
