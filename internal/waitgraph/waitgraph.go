// Package waitgraph decides which waits are deadlocked. It is a pure function of what was read
// from Redis. internal/deadlock does the reading.
//
// A wait is stuck if it stays blocked when every holder that is not stuck has left, and a
// holder is stuck if one of its waits is. Stuck waits that lead from a key back to that key
// are a deadlock. Any other stuck wait is only queued behind one.
package waitgraph

import (
	"cmp"
	"slices"
)

// Terms say with whom a hold can share a key. The zero value shares it with nobody.
type Terms struct {
	// Group is equal among holds that may share: readers, one owner's holds, or a semaphore's.
	Group string
	// Limit and Weight are a semaphore's, and otherwise 0.
	Limit, Weight int
	// SkipsQueue is set for an owner, who joins its own holds ahead of those who wait.
	SkipsQueue bool
}

// A Lock is what is known of one key. Leaving out a holder, a wait or a waiter can hide a
// deadlock, but never makes one up.
type Lock struct {
	Holders []Holder
	Queue   []Waiter // in order
}

// A Holder is a hold that is being renewed, and what its owner waits for.
type Holder struct {
	ID      string
	Process string // for the report
	Terms   Terms
	Waits   []Wait
}

// A Wait is a ticket in the queue of Key.
type Wait struct {
	Key, Ticket string
	// GiveUpAt is the time from which it may be ended to break a deadlock, or 0 for never.
	GiveUpAt int64
}

// A Waiter is an entry in a queue.
type Waiter struct {
	Ticket string
	Terms  Terms
}

// A Step is one link of a cycle: a holder of Key waits for another key.
type Step struct {
	Key, Process string
	Wait         Wait
}

// A Graph is the stuck waits, by the key that their owner holds.
type Graph map[string][]Step

// Stuck returns the graph of the waits that are stuck. It begins with every queued wait, and
// takes out those that would be served until none is left to take out.
func Stuck(locks map[string]Lock) Graph { return stuckWithout(locks, nil) }

// stuckWithout is Stuck once the waits with the given tickets have ended.
func stuckWithout(locks map[string]Lock, ended map[string]bool) Graph {
	stuck := map[string]bool{}
	for _, lock := range locks {
		for _, w := range lock.Queue {
			stuck[w.Ticket] = !ended[w.Ticket]
		}
	}
	for changed := true; changed; {
		changed = false
		for _, lock := range locks {
			for _, ticket := range lock.served(stuck, ended) {
				changed = changed || stuck[ticket]
				delete(stuck, ticket)
			}
		}
	}

	g := Graph{}
	for key, lock := range locks {
		for _, h := range lock.Holders {
			for _, w := range h.Waits {
				if stuck[w.Ticket] {
					g[key] = append(g[key], Step{key, h.Process, w})
				}
			}
		}
	}
	return g
}

// served returns the waiters that would get the lock, one after another, if only the stuck
// holders stayed.
func (l Lock) served(stuck, ended map[string]bool) (tickets []string) {
	var staying []Terms
	for _, h := range l.Holders {
		if slices.ContainsFunc(h.Waits, func(w Wait) bool { return stuck[w.Ticket] }) {
			staying = append(staying, h.Terms)
		}
	}
	queueMoves := true
	for _, w := range l.Queue {
		if ended[w.Ticket] {
			continue
		}
		if !w.Terms.fitBeside(staying) {
			queueMoves = false
		} else if queueMoves || w.Terms.SkipsQueue {
			tickets = append(tickets, w.Ticket)
		}
	}
	return tickets
}

func (t Terms) fitBeside(holds []Terms) bool {
	limit, used := t.Limit, t.Weight
	for _, h := range holds {
		if t.Group == "" || h.Group != t.Group {
			return false
		}
		limit, used = min(limit, h.Limit), used+h.Weight
	}
	return used <= limit
}

// Cycle returns a shortest cycle that begins with w, or nil if w is on none.
func (g Graph) Cycle(w Wait) (cycle []Step) {
	reached, paths := g.reachable(w.Key)
	for _, key := range reached { // nearest first
		i := slices.IndexFunc(g[key], func(s Step) bool { return s.Wait.Ticket == w.Ticket })
		if i < 0 {
			continue
		}
		for at := key; at != w.Key; at = paths[at].Key {
			cycle = append(cycle, paths[at])
		}
		cycle = append(cycle, g[key][i])
		slices.Reverse(cycle)
		return cycle
	}
	return nil
}

// reachable returns the keys to which stuck waits lead from start, nearest first, and the last
// step of the way to each.
func (g Graph) reachable(start string) (keys []string, paths map[string]Step) {
	keys, paths = []string{start}, map[string]Step{start: {}}
	for i := 0; i < len(keys); i++ {
		for _, s := range g[keys[i]] {
			if _, seen := paths[s.Wait.Key]; !seen {
				keys, paths[s.Wait.Key] = append(keys, s.Wait.Key), s
			}
		}
	}
	return keys, paths
}

// Victims returns the tickets of the waits to end. It goes through the waits in the order in which
// they may give up, and picks each that is still on a cycle without those picked before it.
//
// Each process decides for its own waits, and at its own time. They agree, because ending one
// victim changes the verdict on no later wait.
func Victims(locks map[string]Lock) map[string]bool {
	g := Stuck(locks)
	var candidates []Wait
	for _, steps := range g {
		for _, s := range steps {
			if s.Wait.GiveUpAt != 0 {
				candidates = append(candidates, s.Wait)
			}
		}
	}
	slices.SortFunc(candidates, func(a, b Wait) int {
		return cmp.Or(cmp.Compare(a.GiveUpAt, b.GiveUpAt), cmp.Compare(a.Ticket, b.Ticket))
	})
	victims := map[string]bool{}
	for _, w := range slices.Compact(candidates) { // a wait has a step for each key that its owner holds
		if g.Cycle(w) != nil {
			victims[w.Ticket] = true
			g = stuckWithout(locks, victims)
		}
	}
	return victims
}

// Common returns what two traversals of the same keys have both seen. Tokens and tickets are never
// used twice, so all of that was there at once at some moment between them.
func Common(first, second map[string]Lock) map[string]Lock {
	common := map[string]Lock{}
	for key, later := range second {
		var lock Lock
		earlier := first[key]
		for _, h := range later.Holders {
			if i := slices.IndexFunc(earlier.Holders, func(e Holder) bool { return e.ID == h.ID }); i >= 0 {
				h.Waits = intersect(h.Waits, earlier.Holders[i].Waits)
				lock.Holders = append(lock.Holders, h)
			}
		}
		lock.Queue = intersect(later.Queue, earlier.Queue)
		common[key] = lock
	}
	return common
}

func intersect[T comparable](a, b []T) []T {
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool { return !slices.Contains(b, item) })
}
