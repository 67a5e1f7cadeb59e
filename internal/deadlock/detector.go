// Package deadlock finds waits that block each other. It only advises: no grant depends on it.
//
// A wait that has lasted a second, and whose owner holds other keys, notes beside each of those
// what it waits for (notes.go). The detector follows holders and notes from key to key
// (traversal.go), and internal/waitgraph decides. The reads are not atomic and a note can
// outlive its wait, so a cycle counts only if a second traversal finds the same holds and waits.
package deadlock

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/waitgraph"
	"github.com/redislock/redislock/internal/work"
)

const (
	// Delay is how long a wait lasts before the detector is told of it.
	Delay = time.Second

	// The detector works in rounds, in which up to waitsPerRound waits have their turn.
	// Traversals share readsPerSecond, and may save up for one that takes maxReads.
	roundInterval  = 400 * time.Millisecond
	waitsPerRound  = 100
	readsPerSecond = 250

	// confirmAfter is the time between the two traversals. Every waiter that is alive has sent a
	// heartbeat by then, which tells it from one whose process has just died.
	confirmAfter = time.Second
)

// A Wait is an acquire in progress.
type Wait struct {
	Lease *protocol.Lease   // that is being acquired
	Outer []*protocol.Lease // that its caller holds
	// GiveUpAt is the time from which it may be ended to break a deadlock, or zero for never.
	GiveUpAt time.Time
	// Found is called on the detector's goroutine, and must not block. If the wait has not been
	// reported on this cycle's key before, first is set. It returns the cause for ending the wait.
	Found func(cycle []waitgraph.Step, first bool) error

	ended bool // guarded by Detector.mu

	// These belong to the detector's goroutine.
	awaited  waitgraph.Wait
	ticket   uint64
	notes    []*note
	reported uint64 // the ticket that was

	// searching is set from when it lines up for a first traversal until that, or the second, has ended.
	searching bool
	// leadsOn is set if a holder of the awaited key was last seen to wait too. Only then can it be on a cycle.
	leadsOn bool
}

// A Detector serves the waits of one Locker. It has a goroutine only while there are some.
type Detector struct {
	driver  *driver.Driver
	closing context.Context

	mu      sync.Mutex
	turns   []*Wait // whose turn is next; it may have some that have ended
	ended   []*Wait // whose notes have yet to be removed
	running bool

	// These belong to the goroutine.
	notes    notebook
	reads    allowance
	lined    []*Wait   // for a first traversal, in order
	current  *search   // whose first traversal is under way, if any
	suspects []*search // whose first traversal has shown cycles
}

// A search finds out which of some waits are deadlocked.
type search struct {
	waits      []*Wait
	first      *traversal
	firstEnded time.Time
}

// New returns a Detector that works until closing ends.
func New(closing context.Context, d *driver.Driver) *Detector {
	return &Detector{driver: d, closing: closing, notes: newNotebook(d), reads: allowance{perSecond: readsPerSecond, burst: maxReads}}
}

// Add starts to look for a deadlock behind a wait. Remove must follow.
func (d *Detector) Add(w *Wait) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if w.ended {
		return
	}
	if d.turns = append(d.turns, w); !d.running {
		d.running = true
		d.driver.Work.Go(d.run)
	}
}

// Remove is called when a wait has ended. It may come before Add.
func (d *Detector) Remove(w *Wait) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if w.ended = true; d.running {
		d.ended = append(d.ended, w)
	}
}

func (d *Detector) run() {
	for d.closing.Err() == nil {
		roundEnds := time.Now().Add(roundInterval)
		waits, ended, rounds, running := d.takeTurns()
		if !running {
			return
		}
		for _, w := range ended {
			d.notes.update(w, nil)
		}
		d.refresh(waits)
		d.notes.write(d.closing, time.Duration(rounds)*roundInterval)
		d.confirm()
		d.lineUp(waits)
		d.search(roundEnds)
		work.Sleep(d.closing, time.Until(roundEnds))
	}
	d.notes.removeAll()
}

// takeTurns returns the waits whose turn it is, those that have ended, and how many rounds it
// takes for all to have a turn. If nothing is left to do, the goroutine must end.
func (d *Detector) takeTurns() (waits, ended []*Wait, rounds int, running bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if ended, d.ended = d.ended, nil; len(ended) > 0 {
		hasEnded := func(w *Wait) bool { return w.ended }
		d.turns, d.lined = slices.DeleteFunc(d.turns, hasEnded), slices.DeleteFunc(d.lined, hasEnded)
	}
	n := min(len(d.turns), waitsPerRound)
	waits = slices.Clone(d.turns[:n])
	d.turns = append(slices.Delete(d.turns, 0, n), waits...)
	if d.running = n+len(ended)+len(d.notes.due) > 0; !d.running {
		d.current, d.suspects = nil, nil
	}
	return waits, ended, 1 + len(d.turns)/waitsPerRound, d.running
}

// refresh finds out what each wait holds and waits for by now.
func (d *Detector) refresh(waits []*Wait) {
	for _, w := range waits {
		var held []protocol.HeldKey
		d.driver.Run(func(*protocol.Client) {
			if w.awaited.Key, w.ticket = w.Lease.Awaited(); w.awaited.Key == "" {
				return
			}
			for _, lease := range append([]*protocol.Lease{w.Lease}, w.Outer...) {
				held = append(held, lease.HeldKeys()...)
			}
		})
		if w.awaited.Ticket = d.driver.Ticket(w.ticket); !w.GiveUpAt.IsZero() {
			w.awaited.GiveUpAt = w.GiveUpAt.UnixMicro()
		}
		d.notes.update(w, held)
	}
}

// mayGiveUpWithin reports whether w may be ended to break a deadlock, now or within d.
func (w *Wait) mayGiveUpWithin(d time.Duration) bool {
	return !w.GiveUpAt.IsZero() && time.Until(w.GiveUpAt) <= d
}

// lineUp adds to the line those of waits that have anything to learn from a search.
func (d *Detector) lineUp(waits []*Wait) {
	for _, w := range waits {
		if !w.searching && w.ticket != 0 && len(w.notes) > 0 && (w.reported != w.ticket || w.mayGiveUpWithin(confirmAfter)) {
			w.searching, d.lined = true, append(d.lined, w)
		}
	}
}

// search makes a first traversal for the waits at the head of the line. One that is not done when
// the round ends goes on in the next. A long cycle takes a round trip for each key, and this
// Locker's own notes would expire meanwhile.
func (d *Detector) search(roundEnds time.Time) {
	if d.current == nil {
		if len(d.lined) == 0 || d.reads.left() < 0 {
			return
		}
		waits := slices.Clone(d.lined[:min(len(d.lined), waitsPerRound)])
		d.lined = slices.Delete(d.lined, 0, len(waits))
		starts := make([]waitgraph.Wait, len(waits))
		for i, w := range waits {
			starts[i] = w.awaited
		}
		d.current = &search{waits: waits, first: newTraversal(d.driver, starts)}
	}
	s := d.current
	for s.first.advance(d.closing); !s.first.done(); s.first.advance(d.closing) {
		if time.Now().After(roundEnds) {
			return
		}
	}
	d.current, s.firstEnded = nil, time.Now()
	d.reads.spend(s.first.reads)
	stuck := waitgraph.Stuck(s.first.locks)
	s.waits = slices.DeleteFunc(s.waits, func(w *Wait) bool {
		w.leadsOn = len(s.first.locks[w.awaited.Key].Holders) > 0
		w.searching = stuck.Cycle(w.awaited) != nil
		return !w.searching
	})
	if len(s.waits) > 0 {
		d.suspects = append(d.suspects, s)
	}
}

// confirm makes the second traversals that are due, and acts on the cycles that both have seen.
func (d *Detector) confirm() {
	for len(d.suspects) > 0 && time.Since(d.suspects[0].firstEnded) >= confirmAfter {
		s := d.suspects[0]
		d.suspects = slices.Delete(d.suspects, 0, 1)
		second := s.first.again(d.closing, time.Since(s.firstEnded))
		d.reads.spend(second.reads)
		locks := waitgraph.Common(s.first.locks, second.locks)
		stuck, victims := waitgraph.Stuck(locks), waitgraph.Victims(locks)
		for _, w := range s.waits {
			w.searching = false
			if cycle := stuck.Cycle(w.awaited); cycle != nil {
				d.report(w, cycle, victims[w.awaited.Ticket])
			}
		}
	}
}

func (d *Detector) report(w *Wait, cycle []waitgraph.Step, isVictim bool) {
	cause := w.Found(cycle, w.reported != w.ticket)
	w.reported = w.ticket
	if isVictim && w.mayGiveUpWithin(0) {
		d.driver.Run(func(*protocol.Client) { w.Lease.GiveUp(w.ticket, cause) })
	}
}
