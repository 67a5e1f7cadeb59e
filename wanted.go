package redislock

import (
	"slices"

	"github.com/redislock/redislock/internal/format"
)

// Wanted returns a channel that is closed once someone queues for any of the lease's keys
// with at least that priority, within 250 ms and a round trip. A batch can then yield, or a
// leader step down for a better one. The lease stays valid, and its end does not close the
// channel. Callers that do not queue, such as TryLock and other libraries, are not seen, and
// a waiter that gives up within those 250 ms may be missed.
//
// Calls with one priority share a channel. A priority under 0 means 0, and one over 9 never
// closes. Wanted costs nothing until it is called. It then shares one poll with Watch, until
// its channels are closed or the lease has ended, or until Close or Shutdown.
func (l *Lease) Wanted(priority int) <-chan struct{} {
	s := l.state
	s.keptHold().noteWanted(l)
	priority = min(max(priority, 0), maxPriority+1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wanted == nil {
		s.wanted = &wanted{}
	}
	w := s.wanted
	if w.channels[priority] != nil {
		return w.channels[priority]
	}
	w.channels[priority] = make(chan struct{})
	if priority > maxPriority || s.lost != nil || s.root.finished() {
		return w.channels[priority]
	}
	if w.open = append(w.open, priority); len(w.open) == 1 {
		for _, key := range s.lock.keys {
			w.unsubscribe = append(w.unsubscribe, s.lock.locker.observer.Subscribe(key, true, s.queueSeen))
		}
	}
	return w.channels[priority]
}

// wanted is what Wanted has been asked for. leaseState.mu guards it.
type wanted struct {
	channels    [maxPriority + 2]chan struct{} // by priority; the last is never closed
	open        []int                          // the priorities that are being polled for
	unsubscribe []func()
}

func (s *leaseState) queueSeen(glimpse *format.Glimpse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.wanted
	w.open = slices.DeleteFunc(w.open, func(priority int) bool {
		queued := glimpse != nil && glimpse.Queued(priority)
		if queued {
			close(w.channels[priority])
		}
		return queued
	})
	if len(w.open) == 0 {
		w.stop()
	}
}

// stop ends the polling, and leaves the open channels open. w may be nil.
func (w *wanted) stop() {
	if w == nil {
		return
	}
	for _, unsubscribe := range w.unsubscribe {
		unsubscribe()
	}
	w.open, w.unsubscribe = nil, nil
}
