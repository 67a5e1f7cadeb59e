package transport

import (
	"context"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

const (
	monitorEvery = 250 * time.Millisecond
	stuckAfter   = 500 * time.Millisecond // and two round trips
	giveUp       = 5750 * time.Millisecond
	idleLimit    = time.Second
)

// monitorLater is called under the mutex.
func (n *Node) monitorLater() {
	if !n.monitoring {
		n.monitoring = true
		time.AfterFunc(monitorEvery, n.monitor)
	}
}

// monitor deals with pipelines that get no answer and with idle workers. It runs for
// as long as there are workers.
func (n *Node) monitor() {
	var abandoned []*worker
	n.mu.Lock()
	n.monitoring = false
	now := time.Now()
	for to, l := range n.lanes {
		abandoned = append(abandoned, l.monitor(now)...)
		if len(l.workers) > 0 {
			n.monitorLater()
		} else if l.refusals == 0 { // or retries that are far apart would never add up
			delete(n.lanes, to)
		}
	}
	n.mu.Unlock()
	for _, w := range abandoned {
		n.abandon(w)
		if n.cluster != nil && w.lane.primary == nil {
			w.failUnsent(errGaveUp)
		} else {
			w.fail(errGaveUp)
		}
		n.work.Done()
	}
}

// abandon ends the context of a worker that has been given up on, but spares one at a time. It may
// be waiting for the client's credentials provider, and a slow one would never finish if each of its
// calls were cut short. Its requests may then be sent late, as any that has timed out may arrive late.
func (n *Node) abandon(w *worker) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed || n.spared != nil && n.spared.ctx.Err() == nil {
		w.cancel()
		return
	}
	n.spared = w
	timer := time.AfterFunc(protocol.OutageLimit-giveUp, w.cancel)
	context.AfterFunc(w.ctx, func() { timer.Stop() })
}

// monitor returns the workers that it has given up on. Nothing can interrupt their
// reads, so they are left to end by themselves.
func (l *lane) monitor(now time.Time) (abandoned []*worker) {
	l.remeasure()
	if l.refusals >= maxRefusals {
		l.refusals = 0
		l.replaceConnections()
	}
	for _, w := range l.workers {
		if w.departed.IsZero() {
			continue
		}
		age := now.Sub(w.departed)
		if !w.stuck && age >= min(stuckAfter+2*l.roundTrip, giveUp) {
			w.stuck = true
			l.inFlight--
			l.stuck++
			l.testConnections()
		}
		if age >= giveUp && w.blocked.CompareAndSwap(true, false) {
			abandoned = append(abandoned, w)
		}
	}
	for _, w := range abandoned {
		l.remove(w)
		l.stuck--
		*l.connections--
		l.load -= w.weight
		l.learn(w, outcome{timedOut: true, took: giveUp})
	}
	expired := 0
	for expired < len(l.idle) && now.Sub(l.idle[expired].idleSince) >= idleLimit {
		expired++
	}
	l.dismiss(expired)
	l.wakeWorker()
	return abandoned
}
