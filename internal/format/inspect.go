package format

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// An Inspection says what Inspect reads, and which answers are enough.
type Inspection struct {
	// Sure waits for as many nodes as it takes to tell which holds have a majority. Otherwise any
	// majority will do, among which every live hold shows.
	Sure      bool
	OnReplica bool   // a replica may answer
	LocksOnly bool   // anything but this library's locks counts as a free key, and so does one that the ACL denies
	Token     string // if not empty, leave out the waiters, and the holds that share the key with this one
}

// Inspect asks what the nodes have at key.
func Inspect(key string, how Inspection) *Query[*Survey] {
	q := &Query[*Survey]{Decide: newSurvey}
	q.Query = protocol.Query{
		Lock: key, Script: "inspect.lua", Keys: []string{key, queueKey(key), waitersKey(key), waitsKey(key)}, MayDeny: how.LocksOnly,
		Args: []string{strconv.FormatInt(oneIf(how.LocksOnly), 10), strconv.FormatInt(oneIf(how.OnReplica), 10), "0", how.Token},
	}
	q.NextPage = func(pages protocol.Pages) *protocol.Query {
		switch latest := pages[len(pages)-1]; {
		case len(latest) < holdsAt:
			return nil
		case number(latest[holdCountAt]) > 0 && ParseKind(latest[kindAt]).Name != ParseKind(pages[0][kindAt]).Name:
			return &q.Query // holders of another kind must not be shown beside the earlier ones
		case latest[nextPageAt] == "0":
			return nil
		default:
			next := q.Query
			next.Args = []string{q.Args[0], q.Args[1], latest[nextPageAt], how.Token}
			return &next
		}
	}
	if how.Sure {
		q.Enough = func(answers protocol.Answers) bool {
			s, ok := newSurvey(answers)
			return !ok || !s.inDoubt()
		}
	}
	return q
}

// Where a page of lua/inspect.lua has its fields.
const (
	kindAt = iota
	nextPageAt
	waitingAt
	holdCountAt
	fingerprintAt
	holdsAt
)

// maxListedWaiters is how many waiters a snapshot describes.
const maxListedWaiters = 100

// A snapshot is what one node has at a key.
type snapshot struct {
	holds       []StoredHold
	waiting     int
	waiters     []StoredWaiter // the first of them
	fingerprint string         // a short text that changes when the holders do
}

// A StoredHold is one hold on one node.
type StoredHold struct {
	Token, Kind, Holder string
	Since               int64         // in ms since 1970, or 0
	Left                time.Duration // protocol.Never if it does not expire
	WaitsFor            string        // the key that its owner has waited longest for, if a note says so
	Damaged             bool          // what is stored under Token is not a hold
}

// A StoredWaiter is one entry in a queue.
type StoredWaiter struct {
	Token, Kind, Holder string
	Priority            int
}

// decodeSnapshot joins a node's pages. They were read one after another, so they can repeat a
// hold, and miss one that was taken meanwhile.
func decodeSnapshot(pages protocol.Pages) (s snapshot, ok bool) {
	for _, fields := range pages {
		if len(fields) < holdsAt {
			return s, len(fields) == 0
		}
		waitersAt := holdsAt + 5*int(number(fields[holdCountAt]))
		if waitersAt < holdsAt || waitersAt > len(fields) || (len(fields)-waitersAt)%4 != 0 {
			return s, false
		}
		s.waiting, s.fingerprint = s.waiting+int(number(fields[waitingAt])), cmp.Or(s.fingerprint, fields[fingerprintAt])
		for f := range slices.Chunk(fields[holdsAt:waitersAt], 5) {
			s.holds = append(s.holds, StoredHold{
				Kind: fields[kindAt], Token: f[0], Left: duration(number(f[1])), Damaged: f[1] == "damaged", Since: number(f[2]), Holder: f[3], WaitsFor: waitsFor(f[4]),
			})
		}
		earlier := s.waiters
		for f := range slices.Chunk(fields[waitersAt:], 4) {
			if len(s.waiters) < maxListedWaiters && !slices.ContainsFunc(earlier, func(seen StoredWaiter) bool { return seen.Token == f[0] }) {
				s.waiters = append(s.waiters, StoredWaiter{Token: f[0], Kind: f[1], Holder: f[2], Priority: int(number(f[3]))})
			}
		}
	}
	slices.SortFunc(s.holds, func(a, b StoredHold) int { return cmp.Compare(a.Token, b.Token) })
	s.holds = slices.CompactFunc(s.holds, func(a, b StoredHold) bool { return a.Token == b.Token })
	return s, true
}
