package transport

import (
	"cmp"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/protocol"
)

const (
	// A lane starts a pipeline about this often at most, averaged over a round
	// trip. Near the server that leaves few pipelines, which are large and so
	// cheap. Far from it there are many, so that nobody waits for one.
	pipelineGap  = 125 * time.Microsecond
	minPipelines = 2
	maxPipelines = 16
	maxWorkers   = 20 // per lane, stuck ones included

	// A pipeline may weigh 1 for each requestGap of the round trip. That
	// fills a long link, and keeps a short one's replies well inside a read timeout.
	requestGap = 50 * time.Microsecond
	minBatch   = 256
	maxBatch   = 2048

	requestCost = 20 * time.Microsecond // about what Redis spends on a script
)

// A destination says which requests may share a pipeline. Those for different
// primaries, with different WAITs or of different traffic are kept apart so as not to delay each other.
type destination struct {
	primary  *redis.Client // in a Cluster, once it is known
	replicas int
	traffic  traffic
}

// A lane is the queues and the workers of one destination. The Node's mutex
// guards it.
type lane struct {
	destination
	node   *Node
	server singleClient // whose pools the pipelines use, if that is known

	queues         [protocol.Low + 1][]*protocol.Request
	workers        []*worker
	idle           []*worker // the longest idle first
	workerOnItsWay bool      // one has been woken, and has not yet looked at the queues
	inFlight       int       // pipelines, less the stuck ones
	stuck          int
	load           int  // the weight in flight, that of stuck pipelines included
	connections    *int // that the pipelines of all the server's lanes have taken
	pageWeight     int  // what the next page is expected to weigh
	window         window
	identity       identity
	roundTrip      time.Duration
	quickest       time.Duration // of the pipelines since remeasure, or 0
	measured       bool          // roundTrip is more than a guess
	pinging        int           // PINGs in flight
	refusals       int           // batches in a row that got nothing but error replies
}

func newLane(n *Node, to destination) *lane {
	l := &lane{destination: to, node: n, server: n.single, roundTrip: time.Millisecond, pageWeight: maxPageWeight, connections: new(int)}
	if to.primary != nil {
		l.server = to.primary
	}
	l.window = newWindow(readTimeout(l.server), to.traffic)
	for _, other := range n.lanes {
		if other.primary == to.primary {
			l.connections = other.connections
		}
	}
	return l
}

func (l *lane) push(r *protocol.Request, p protocol.Urgency) {
	q := l.queues[p]
	if len(q) == cap(q) && len(q) >= minBatch {
		// Withdrawn requests would otherwise pile up behind a frozen server. Growing
		// by the length that is left keeps the scans rare.
		kept := l.node.handler.Prune(q)
		clear(q[len(kept):])
		q = slices.Grow(kept, len(kept))
	}
	l.queues[p] = append(q, r)
	l.wakeWorker()
}

// wakeWorker wakes or starts a worker, if a pipeline may leave.
func (l *lane) wakeWorker() {
	if l.workerOnItsWay || !l.ready() {
		return
	}
	l.workerOnItsWay = true
	if last := len(l.idle) - 1; last >= 0 {
		l.idle[last].wake <- true
		l.idle = slices.Delete(l.idle, last, last+1)
		return
	}
	l.workers = append(l.workers, startWorker(l))
	l.node.monitorLater()
}

// ready reports whether a pipeline may leave.
func (l *lane) ready() bool {
	for p, q := range l.queues {
		if len(q) > 0 {
			return l.hasRoom(protocol.Urgency(p))
		}
	}
	return false
}

// pipelines is how many may be in flight, besides those kept for the higher urgencies.
func (l *lane) pipelines() int {
	return min(max(int(l.roundTrip/pipelineGap), minPipelines), maxPipelines)
}

// batchSize is what a pipeline may weigh. The window limits this rather than the
// number of pipelines, so that replies keep making room for renewals.
func (l *lane) batchSize() int {
	return min(max(int(l.roundTrip/requestGap), minBatch), maxBatch, l.window.size/l.pipelines())
}

// hasRoom reports whether requests of urgency p may start a pipeline.
func (l *lane) hasRoom(p protocol.Urgency) bool {
	if l.inFlight >= l.pipelines()+int(protocol.Low-p) || l.inFlight+l.stuck >= maxWorkers-int(p) {
		return false
	}
	// Small batches alone do not keep to the window: if the lane goes from 2 pipelines to 16, the
	// 2 in flight have filled it already. But stuck pipelines may be on dead connections, and
	// renewals must not wait for those.
	if l.load >= l.window.size && (l.traffic != locking || p != protocol.High && l.stuck == 0) {
		return false
	}
	if l.traffic != locking {
		p = protocol.Low // the last connections are for the other lanes' renewals
	}
	return l.inFlight == 0 || l.server == nil || l.hasConnection(p)
}

// hasConnection reports whether one more pipeline would get a connection at once,
// and leave one for each urgency above p. Pipelines have a pool of their own and
// then spill into the main one, where they would wait if the application has
// filled it with blocking commands.
func (l *lane) hasConnection(p protocol.Urgency) bool {
	if *l.connections+int(p) < l.pipelinePoolSize() {
		return true
	}
	stats := l.server.PoolStats()
	return int(stats.TotalConns)-int(stats.IdleConns)+int(p) < l.server.Options().PoolSize
}

func (l *lane) pipelinePoolSize() int {
	return max(0, cmp.Or(l.server.Options().PipelinePoolSize, redis.DefaultPipelinePoolSize))
}

// take moves the most urgent requests into batch, which is empty, and returns their weight.
// A request that is too heavy for any pipeline goes alone.
func (l *lane) take(batch []*protocol.Request) (_ []*protocol.Request, weight int) {
	size := l.batchSize()
	for p, q := range l.queues {
		// Less urgent requests may ride along only if they could have left alone, or
		// they would fill the pipelines that are kept from them. Heavy ones may not.
		ridesAlong := len(batch) > 0
		if len(q) == 0 || ridesAlong && !l.hasRoom(protocol.Urgency(p)) {
			continue
		}
		n := 0
		for ; n < len(q); n++ {
			next := l.weigh(q[n])
			if weight > 0 && weight+next > size || ridesAlong && next >= heavy {
				break
			}
			weight += next
		}
		batch = append(batch, q[:n]...)
		clear(q[:n])
		if l.queues[p] = q[n:]; n == len(q) {
			l.queues[p] = q[:0]
		}
	}
	return batch, weight
}

// learn adjusts the lane to what became of a worker's batch.
func (l *lane) learn(w *worker, o outcome) {
	switch {
	case o.timedOut:
		l.window.timedOut(w.load, o.took)
		l.identity.server = nil
	case o.took > 0:
		l.window.answered(w.weight, w.load, o.took)
		l.measure(o.took, w)
	}
	if o.largestPage > 0 {
		l.learnPageWeight(o.largestPage)
	}
	if o.succeeded {
		l.refusals = 0
	} else if o.refused {
		l.refusals++
	}
}

// measure is told how long a worker's pipeline took. Time that the load in flight, or its own
// size, can account for does not raise roundTrip: more pipelines would not help with it.
//
// The protocol has an estimate of its own, which counts queueing and rises slowly. With that
// one a freeze on a slow link loses leases, and a narrow link carries fewer locks.
func (l *lane) measure(took time.Duration, w *worker) {
	if !l.measured {
		l.roundTrip, l.measured = took, true
	}
	l.roundTrip = min(l.roundTrip, took)
	if w.weight >= heavy*w.size {
		return
	}
	unexplained := max(took-time.Duration(w.load)*requestCost, 1)
	l.quickest = min(cmp.Or(l.quickest, unexplained), unexplained)
}

// remeasure raises roundTrip only if every pipeline since the last call was slow. A pause
// of this process, as for garbage collection, makes a few look as if the link were long.
func (l *lane) remeasure() {
	l.roundTrip, l.quickest = max(l.roundTrip, l.quickest), 0
}

// dismiss ends the n workers that have been idle for longest.
func (l *lane) dismiss(n int) {
	for _, w := range l.idle[:n] {
		l.remove(w)
		w.wake <- false
	}
	l.idle = slices.Delete(l.idle, 0, n)
}

func (l *lane) remove(w *worker) {
	l.workers = slices.DeleteFunc(l.workers, func(other *worker) bool { return other == w })
}
