package protocol

import (
	"container/heap"
	"math"
	"time"
)

// A Time is a reading of the driver's monotonic clock. It is never 0 or less.
type Time = time.Duration

// Never is a Time that does not come.
const Never Time = math.MaxInt64

// A timer is one place in a Client's timers. The zero value is not set.
type timer struct {
	owner interface{ timerFired() }
	index int // in the heap, plus one; 0 while not set
}

// timers implements heap.Interface. The times are kept in the slice, so that
// sifting a million of them does not visit their owners.
type timers []timerEntry

type timerEntry struct {
	at    Time
	timer *timer
}

// set makes t fire at the given time, in place of whatever it was set for.
func (h *timers) set(t *timer, at Time) {
	switch {
	case at == Never:
		h.stop(t)
		return
	case t.index == 0:
		*h = append(*h, timerEntry{timer: t})
		t.index = len(*h)
	}
	(*h)[t.index-1].at = at
	heap.Fix(h, t.index-1)
}

// setNoLater is set, unless t fires sooner already.
func (h *timers) setNoLater(t *timer, at Time) {
	if t.index == 0 || at < (*h)[t.index-1].at {
		h.set(t, at)
	}
}

func (h *timers) stop(t *timer) {
	if t.index != 0 {
		heap.Remove(h, t.index-1)
	}
}

func (h *timers) Len() int           { return len(*h) }
func (h *timers) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }
func (h *timers) Push(any)           { panic("set appends") }

func (h *timers) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].timer.index, s[j].timer.index = i+1, j+1
}

func (h *timers) Pop() any {
	s, last := *h, len(*h)-1
	s[last].timer.index, s[last].timer = 0, nil
	*h = s[:last]
	return nil
}
