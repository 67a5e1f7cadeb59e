package format

import (
	"slices"
	"strconv"
	"strings"

	"github.com/redislock/redislock/internal/protocol"
)

// A Glimpse is what Peek sees of one lock.
type Glimpse struct {
	fingerprints []string // by node; empty for one that is silent
	priorities   []int    // the highest that each node has queued; -1 if none, or the queue was not read
}

// Peek asks for a Glimpse of each of keys, and then of each of withQueues. There must be at
// least one, and all must be on one server, and on a Cluster in one slot.
func Peek(keys, withQueues []string) *Query[[]Glimpse] {
	all := slices.Clone(keys)
	for _, key := range withQueues {
		all = append(all, key, queueKey(key), waitersKey(key))
	}
	return newQuery(all[0], "peek.lua", all, []string{strconv.Itoa(len(keys))}, func(answers [][]string) ([]Glimpse, bool) {
		glimpses := make([]Glimpse, len(keys)+len(withQueues))
		for _, fields := range answers {
			if fields == nil {
				fields = slices.Repeat([]string{"", "-1"}, len(glimpses))
			} else if len(fields) != 2*len(glimpses) {
				return nil, false
			}
			for i := range glimpses {
				g := &glimpses[i]
				g.fingerprints, g.priorities = append(g.fingerprints, fields[2*i]), append(g.priorities, int(number(fields[2*i+1])))
			}
		}
		return glimpses, true
	})
}

// Queued reports whether someone is queued with at least that priority. On a Redlock half of the
// nodes must say so, because a holder can leave its own entry on the others.
func (g *Glimpse) Queued(priority int) bool {
	nodes := 0
	for _, highest := range g.priorities {
		if highest >= priority {
			nodes++
		}
	}
	return protocol.Blocks(nodes, len(g.priorities))
}

// Matches reports whether the lock still has the holders of an earlier Survey. A large lock's
// fingerprint ends in a mark that expires some seconds after a hold was added, which is no change.
func (g *Glimpse) Matches(earlier *Survey) bool {
	return slices.EqualFunc(g.fingerprints, earlier.snapshots, func(now string, then snapshot) bool {
		return now == "" || now == then.fingerprint || isLarge(now) && strings.HasPrefix(then.fingerprint, now)
	})
}

// IsLarge reports whether the lock has many holders. A Glimpse then shows a change reliably only
// if Peek reads the lock's queue too, and does not show that a hold has expired.
func (s *Survey) IsLarge() bool {
	return slices.ContainsFunc(s.snapshots, func(seen snapshot) bool { return isLarge(seen.fingerprint) })
}

func isLarge(fingerprint string) bool { return strings.HasPrefix(fingerprint, "large ") }
