// Package alarm runs many timed callbacks from one timer. Where time.AfterFunc
// would start a goroutine for each callback that is due, a Clock uses one for all.
package alarm

import (
	"container/heap"
	"sync"
	"time"
)

// A Ringer is called when its alarm is due. Ring must not block, and must
// tolerate a call that raced with Set or Clear.
type Ringer interface{ Ring() }

// Func makes a Ringer of a function.
type Func func()

// Ring calls f.
func (f Func) Ring() { f() }

// An Alarm is one place on a Clock. The zero value is not set.
type Alarm struct {
	ringer Ringer
	at     time.Time
	place  int // index in the heap plus one; 0 while not set
}

// A Clock rings alarms in the order they are due. The zero value is ready, and
// it is safe for concurrent use.
type Clock struct {
	mu      sync.Mutex
	alarms  alarms
	timer   *time.Timer
	armed   time.Time // when the timer fires; zero if it will not
	ringing bool
}

// Set makes a ring r at the given time, in place of whatever it was set for.
func (c *Clock) Set(a *Alarm, at time.Time, r Ringer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a.at, a.ringer = at, r
	if a.place == 0 {
		heap.Push(&c.alarms, a)
	} else {
		heap.Fix(&c.alarms, a.place-1)
	}
	c.arm(at)
}

// Clear unsets a. The timer is left to fire once for nothing, which costs less
// than moving it on every call.
func (c *Clock) Clear(a *Alarm) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.place != 0 {
		heap.Remove(&c.alarms, a.place-1)
	}
}

// Rest stops the timer if no alarm is set, so that nothing refers to the Clock.
func (c *Clock) Rest() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.alarms) == 0 && c.timer != nil {
		c.timer.Stop()
		c.armed = time.Time{}
	}
}

func (c *Clock) arm(at time.Time) {
	if c.ringing || !c.armed.IsZero() && !at.Before(c.armed) {
		return
	}
	c.armed = at
	if c.timer == nil {
		c.timer = time.AfterFunc(time.Until(at), c.ring)
	} else {
		c.timer.Reset(time.Until(at))
	}
}

func (c *Clock) ring() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ringing {
		return
	}
	c.ringing = true
	for len(c.alarms) > 0 && time.Until(c.alarms[0].at) <= 0 {
		r := c.alarms[0].ringer
		heap.Pop(&c.alarms)
		c.mu.Unlock()
		r.Ring()
		c.mu.Lock()
	}
	c.ringing, c.armed = false, time.Time{}
	if len(c.alarms) > 0 {
		c.arm(c.alarms[0].at)
	}
}

// alarms implements heap.Interface.
type alarms []*Alarm

func (h *alarms) Len() int           { return len(*h) }
func (h *alarms) Less(i, j int) bool { return (*h)[i].at.Before((*h)[j].at) }

func (h *alarms) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].place, s[j].place = i+1, j+1
}

func (h *alarms) Push(x any) {
	a := x.(*Alarm)
	*h = append(*h, a)
	a.place = len(*h)
}

func (h *alarms) Pop() any {
	s, last := *h, len(*h)-1
	a := s[last]
	s[last], a.place = nil, 0
	*h = s[:last]
	return a
}
