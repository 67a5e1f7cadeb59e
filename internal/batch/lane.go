package batch

import (
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	maxWorkers = 4   // per lane: all the goroutines that a frozen server can hold
	maxBatch   = 256 // keeps one pipeline's replies well inside a read timeout
	idleLimit  = time.Second
)

// A route says which calls may share a pipeline. Calls for different primaries,
// or with different WAITs, are kept apart so that they cannot delay each other.
type route struct {
	stage    stage
	primary  *redis.Client // a Cluster primary, or nil for the Node's own client
	replicas int
}

type stage uint8

const (
	sending   stage = iota
	locating        // Cluster: finding the primary for the key
	following       // Cluster: finding the primary that a redirect named
)

// A lane is the queue and the workers of one route.
type lane struct {
	route   route
	calls   []*Call
	workers int
	idle    int       // workers blocked on wake
	coming  bool      // a worker is on its way to the queue
	wake    chan bool // true: there is work; false: exit
}

func (n *Node) enqueue(r route, c *Call) {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.lanes[r]
	if l == nil {
		l = &lane{route: r, wake: make(chan bool, maxWorkers)}
		n.lanes[r] = l
	}
	if len(l.calls) == cap(l.calls) {
		// Withdrawn calls would otherwise pile up behind a frozen server. Growing
		// by the length that is left keeps the scans rare.
		l.calls = slices.DeleteFunc(l.calls, (*Call).isWithdrawn)
		l.calls = slices.Grow(l.calls, len(l.calls))
	}
	l.calls = append(l.calls, c)
	n.summon(l)
}

// summon sees to it that a worker will look at l's queue.
func (n *Node) summon(l *lane) {
	switch {
	case l.coming:
	case l.idle > 0:
		l.idle--
		l.coming = true
		l.wake <- true
	case l.workers < maxWorkers:
		l.workers++
		l.coming = true
		n.work.Go(func() { n.serve(l) })
	}
}

func (n *Node) serve(l *lane) {
	var calls []*Call
	for summoned := true; summoned; summoned = <-l.wake {
		n.mu.Lock()
		if l.workers-l.idle > 1 {
			// The server is busy with another pipeline anyway, so let callers that are
			// about to send join this one.
			n.mu.Unlock()
			runtime.Gosched()
			n.mu.Lock()
		}
		l.coming = false
		for len(l.calls) > 0 {
			if len(l.calls) <= maxBatch {
				calls, l.calls = l.calls, calls[:0]
			} else {
				calls = append(calls[:0], l.calls[:maxBatch]...)
				clear(l.calls[:maxBatch])
				l.calls = l.calls[maxBatch:]
				n.summon(l)
			}
			n.mu.Unlock()
			if l.route.stage == sending {
				n.run(l.route, calls)
			} else {
				n.locate(l.route.stage, calls)
			}
			clear(calls)
			n.mu.Lock()
		}
		n.park(l)
		n.mu.Unlock()
	}
}

// park keeps a worker for a while: a new goroutine would have to grow its stack
// again, which costs a lone caller more than the wake-up does.
func (n *Node) park(l *lane) {
	l.idle++
	if n.closed {
		n.dismissIdle()
	} else if !n.sweeping {
		n.sweeping = true
		time.AfterFunc(idleLimit, func() {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.sweeping = false
			n.dismissIdle()
		})
	}
}

func (n *Node) dismissIdle() {
	for r, l := range n.lanes {
		for ; l.idle > 0; l.idle-- {
			l.workers--
			l.wake <- false
		}
		if l.workers == 0 {
			delete(n.lanes, r)
		}
	}
}
