package format

import (
	"cmp"
	"maps"
	"slices"

	"github.com/redislock/redislock/internal/protocol"
)

// A Survey is what the nodes that answered have at a key.
type Survey struct {
	Waiting int // in the longest queue
	Waiters []StoredWaiter

	snapshots []snapshot // by node; empty for one that is silent
	silent    int
	holds     map[string][]StoredHold // by token, the one that lasts longest first
}

func newSurvey(answers protocol.Answers) (*Survey, bool) {
	s := &Survey{holds: map[string][]StoredHold{}}
	for _, pages := range answers {
		seen, ok := decodeSnapshot(pages)
		if !ok {
			return nil, false
		}
		if s.snapshots = append(s.snapshots, seen); pages == nil {
			s.silent++
		}
		if seen.waiting > s.Waiting {
			s.Waiting, s.Waiters = seen.waiting, seen.waiters
		}
		for _, h := range seen.holds {
			s.holds[h.Token] = append(s.holds[h.Token], h)
		}
	}
	for _, copies := range s.holds {
		slices.SortStableFunc(copies, func(a, b StoredHold) int { return cmp.Compare(b.Left, a.Left) })
	}
	return s, true
}

func (s *Survey) isMajority(nodes int) bool { return protocol.IsMajority(nodes, len(s.snapshots)) }

// IsFree reports whether no node has a hold.
func (s *Survey) IsFree() bool { return len(s.holds) == 0 }

// HeldOn reports whether a node has any hold.
func (s *Survey) HeldOn(node int) bool { return len(s.snapshots[node].holds) > 0 }

// Lacks reports whether a majority has answered that token holds nothing.
func (s *Survey) Lacks(token string) bool {
	return s.isMajority(len(s.snapshots) - s.silent - len(s.holds[token]))
}

// inDoubt reports whether the nodes that did not answer could complete a majority.
func (s *Survey) inDoubt() bool {
	for _, copies := range s.holds {
		if !s.isMajority(len(copies)) && s.isMajority(len(copies)+s.silent) {
			return true
		}
	}
	return false
}

// Majority returns the holds that a majority has, by token. Each is as the node has it
// whose expiry ends that majority.
func (s *Survey) Majority() []StoredHold { return s.holdsOn(s.isMajority) }

// Anywhere returns the holds that any node has, by token. Any majority has a node on
// which a live hold shows.
func (s *Survey) Anywhere() []StoredHold { return s.holdsOn(func(int) bool { return true }) }

func (s *Survey) holdsOn(enough func(nodes int) bool) (holds []StoredHold) {
	for _, token := range slices.Sorted(maps.Keys(s.holds)) {
		for i, h := range s.holds[token] {
			if enough(i + 1) {
				for _, other := range s.holds[token] {
					h.WaitsFor = cmp.Or(h.WaitsFor, other.WaitsFor)
				}
				holds = append(holds, h)
				break
			}
		}
	}
	return holds
}
