package waitgraph_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/waitgraph"
)

// A world is owners that hold some keys and wait for others.
type world struct {
	locks map[string]waitgraph.Lock
	waits []waitgraph.Wait
}

func drawTerms(r *rand.Rand, group string) waitgraph.Terms {
	switch group {
	case "semaphore":
		return waitgraph.Terms{Group: group, Limit: 2 + r.IntN(3), Weight: 1 + r.IntN(2)}
	case "owner":
		return waitgraph.Terms{Group: fmt.Sprint(group, r.IntN(2)), SkipsQueue: true}
	default:
		return waitgraph.Terms{Group: group}
	}
}

// compatible reports whether holds can have a key together.
func compatible(holds []waitgraph.Terms) bool {
	used := 0
	for _, h := range holds {
		used += h.Weight
	}
	return len(holds) < 2 || !slices.ContainsFunc(holds, func(h waitgraph.Terms) bool {
		return h.Group == "" || h.Group != holds[0].Group || used > h.Limit
	})
}

func termsOf(holders []waitgraph.Holder) (terms []waitgraph.Terms) {
	for _, h := range holders {
		terms = append(terms, h.Terms)
	}
	return terms
}

func drawWorld(r *rand.Rand) world {
	groups := []string{"", "shared", "semaphore", "owner"}
	w, usual := world{locks: map[string]waitgraph.Lock{}}, map[string]string{}
	keys := []string{"a", "b", "c", "d"}[:2+r.IntN(3)]
	for _, key := range keys {
		usual[key] = groups[r.IntN(len(groups))]
	}
	for owner := range 2 + r.IntN(5) {
		var waits []waitgraph.Wait
		for i := range []int{0, 1, 1, 1, 1, 2}[r.IntN(6)] {
			wait := waitgraph.Wait{Key: keys[r.IntN(len(keys))], Ticket: fmt.Sprint(owner, ":", i), GiveUpAt: r.Int64N(4)}
			lock, group := w.locks[wait.Key], []string{usual[wait.Key], groups[r.IntN(len(groups))]}[r.IntN(2)]
			lock.Queue = slices.Insert(lock.Queue, r.IntN(len(lock.Queue)+1), waitgraph.Waiter{Ticket: wait.Ticket, Terms: drawTerms(r, group)})
			w.locks[wait.Key], waits, w.waits = lock, append(waits, wait), append(w.waits, wait)
		}
		for range r.IntN(3) {
			key := keys[r.IntN(len(keys))]
			lock, terms := w.locks[key], drawTerms(r, usual[key])
			if compatible(append(termsOf(lock.Holders), terms)) {
				lock.Holders = append(lock.Holders, waitgraph.Holder{ID: fmt.Sprint(owner), Terms: terms, Waits: waits})
				w.locks[key] = lock
			}
		}
	}
	return w
}

// everServed tries every order in which waiters could be served, each leaving at once, while a
// holder leaves when all its waits have been. It returns the tickets that some order serves.
func (w world) everServed() map[string]bool {
	ever, visited := map[string]bool{}, map[string]bool{}
	var try func(served []string)
	try = func(served []string) {
		state := fmt.Sprint(slices.Sorted(slices.Values(served)))
		if visited[state] {
			return
		}
		visited[state] = true
		for _, lock := range w.locks {
			staying := termsOf(slices.DeleteFunc(slices.Clone(lock.Holders), func(h waitgraph.Holder) bool {
				return !slices.ContainsFunc(h.Waits, func(wait waitgraph.Wait) bool { return !slices.Contains(served, wait.Ticket) })
			}))
			queue := slices.DeleteFunc(slices.Clone(lock.Queue), func(q waitgraph.Waiter) bool { return slices.Contains(served, q.Ticket) })
			for i, q := range queue {
				joinsOwner := q.Terms.SkipsQueue && len(staying) > 0
				if (i == 0 || joinsOwner) && compatible(append(slices.Clone(staying), q.Terms)) {
					ever[q.Ticket] = true
					try(append(slices.Clone(served), q.Ticket))
				}
			}
		}
	}
	try(nil)
	return ever
}

// leadsTo is the transitive closure of "waits for a key that the owner of this other wait holds".
func (w world) leadsTo(served map[string]bool) map[[2]string]bool {
	leads := map[[2]string]bool{}
	for _, from := range w.waits {
		for _, h := range w.locks[from.Key].Holders {
			for _, to := range h.Waits {
				leads[[2]string{from.Ticket, to.Ticket}] = !served[from.Ticket] && !served[to.Ticket]
			}
		}
	}
	for _, via := range w.waits {
		for _, from := range w.waits {
			for _, to := range w.waits {
				if leads[[2]string{from.Ticket, via.Ticket}] && leads[[2]string{via.Ticket, to.Ticket}] {
					leads[[2]string{from.Ticket, to.Ticket}] = true
				}
			}
		}
	}
	return leads
}

// victims ends the deadlocked wait whose time runs out first, again and again until there is none.
func (w world) victims() map[string]bool {
	ended := map[string]bool{}
	for {
		leads := w.leadsTo(w.everServed())
		var victim waitgraph.Wait
		for _, wait := range w.waits { // in order of ticket
			if leads[[2]string{wait.Ticket, wait.Ticket}] && wait.GiveUpAt != 0 && (victim.GiveUpAt == 0 || wait.GiveUpAt < victim.GiveUpAt) {
				victim = wait
			}
		}
		if victim.GiveUpAt == 0 {
			return ended
		}
		ended[victim.Ticket], w = true, w.without(victim)
	}
}

func (w world) without(ended waitgraph.Wait) world {
	others := func(waits []waitgraph.Wait) []waitgraph.Wait {
		return slices.DeleteFunc(slices.Clone(waits), func(wait waitgraph.Wait) bool { return wait == ended })
	}
	rest := world{locks: map[string]waitgraph.Lock{}, waits: others(w.waits)}
	for key, lock := range w.locks {
		lock.Queue = slices.DeleteFunc(slices.Clone(lock.Queue), func(q waitgraph.Waiter) bool { return q.Ticket == ended.Ticket })
		lock.Holders = slices.Clone(lock.Holders)
		for i := range lock.Holders {
			lock.Holders[i].Waits = others(lock.Holders[i].Waits)
		}
		rest.locks[key] = lock
	}
	return rest
}

func TestDecisionMatchesABruteForceSearch(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(5000) {
		w := drawWorld(rand.New(rand.NewPCG(seed, 0)))
		served, graph := w.everServed(), waitgraph.Stuck(w.locks)
		leads := w.leadsTo(served)
		require.Equal(t, w.victims(), waitgraph.Victims(w.locks), "seed %d", seed)
		for _, wait := range w.waits {
			cycle := graph.Cycle(wait)
			found := cycle != nil
			require.Equal(t, leads[[2]string{wait.Ticket, wait.Ticket}], found, "seed %d, wait %v in %+v", seed, wait, w.locks)
			outcomes[fmt.Sprint("served ", served[wait.Ticket], ", deadlocked ", found)]++
			if !found {
				continue
			}
			require.Equal(t, wait, cycle[0].Wait, "seed %d", seed)
			for i, step := range cycle {
				require.Equal(t, cycle[(i+1)%len(cycle)].Key, step.Wait.Key, "seed %d", seed)
			}
		}
	}
	require.Len(t, outcomes, 3)
	require.Greater(t, slices.Min(slices.Collect(maps.Values(outcomes))), 1000, "%v", outcomes)
}

func TestWhatOnlyOneTraversalSawIsNoDeadlock(t *testing.T) {
	seen := func(holder, ticket string) map[string]waitgraph.Lock {
		return map[string]waitgraph.Lock{
			"a": {Holders: []waitgraph.Holder{{ID: holder, Waits: []waitgraph.Wait{{Key: "b", Ticket: ticket}}}}, Queue: []waitgraph.Waiter{{Ticket: "2"}}},
			"b": {Holders: []waitgraph.Holder{{ID: "y", Waits: []waitgraph.Wait{{Key: "a", Ticket: "2"}}}}, Queue: []waitgraph.Waiter{{Ticket: ticket}}},
		}
	}
	require.Len(t, waitgraph.Stuck(waitgraph.Common(seen("x", "1"), seen("x", "1"))), 2)
	require.Empty(t, waitgraph.Stuck(waitgraph.Common(seen("x", "1"), seen("z", "1"))))
	require.Empty(t, waitgraph.Stuck(waitgraph.Common(seen("x", "1"), seen("x", "3"))))
}
