package format

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/waitgraph"
)

// A Note says what the owner of a hold is waiting for. It is stored beside the hold's key, as
// "TOKEN PROCESS RENEWED" and then "TICKET,GIVE_UP_AT,KEY" for each wait.
type Note struct {
	Token   string // of a mutex, its TokenID will do
	Process string // as DescribeProcess gives it
	Renewed bool
	// Waits has the longest first. One that is in no queue has no ticket.
	Waits []waitgraph.Wait
}

// String returns the note as it is stored, which is empty if it has no waits.
func (n Note) String() string {
	if len(n.Waits) == 0 {
		return ""
	}
	fields := []string{n.Token, n.Process, strconv.FormatInt(oneIf(n.Renewed), 10)}
	for _, w := range n.Waits {
		fields = append(fields, w.Ticket+","+strconv.FormatInt(w.GiveUpAt, 10)+","+url.QueryEscape(w.Key))
	}
	return strings.Join(fields, " ")
}

// parseNote leaves out what it cannot read.
func parseNote(text string) (n Note) {
	fields := strings.Split(text, " ")
	if len(fields) < 3 {
		return n
	}
	n.Token, n.Process, n.Renewed = fields[0], fields[1], fields[2] == "1"
	for _, field := range fields[3:] {
		if parts := strings.Split(field, ","); len(parts) >= 3 {
			if key, err := url.QueryUnescape(parts[2]); err == nil && key != "" {
				n.Waits = append(n.Waits, waitgraph.Wait{Key: key, Ticket: parts[0], GiveUpAt: number(parts[1])})
			}
		}
	}
	return n
}

func waitsFor(note string) string {
	if waits := parseNote(note).Waits; len(waits) > 0 {
		return waits[0].Key
	}
	return ""
}

// WriteNote stores a note about a hold on key for ttl. If the note has no waits, it removes it.
func WriteNote(key string, n Note, ttl time.Duration) *Query[struct{}] {
	return newQuery(key, "note.lua", []string{waitsKey(key)}, []string{TokenID(n.Token), strconv.FormatInt(millis(ttl), 10), n.String()}, noFields)
}

// A queuedWaiter is an entry in a queue.
type queuedWaiter struct {
	waitgraph.Waiter
	place int64
}

// ReadWaits asks who holds key while waiting for something else, and who is queued for it, as far
// as a majority of nodes says so. The queue has its first few waiters, and tickets, if their
// Lockers have refreshed them within maxAge. It is empty if no holder waits.
func ReadWaits(key string, tickets []string, maxAge time.Duration) *Query[waitgraph.Lock] {
	keys := []string{key, queueKey(key), waitersKey(key), waitsKey(key)}
	return newQuery(key, "waits.lua", keys, tickets, func(answers [][]string) (lock waitgraph.Lock, ok bool) {
		holders, queues := make([][]waitgraph.Holder, len(answers)), make([][]queuedWaiter, len(answers))
		for node, fields := range answers {
			if holders[node], queues[node], ok = decodeWaits(fields, maxAge); !ok {
				return lock, false
			}
		}
		lock.Holders = protocol.OnMajority(holders, func(h waitgraph.Holder) string { return h.ID })
		queue := protocol.OnMajority(queues, func(w queuedWaiter) string { return w.Ticket })
		slices.SortFunc(queue, func(a, b queuedWaiter) int { return cmp.Compare(a.place, b.place) })
		for _, w := range queue {
			lock.Queue = append(lock.Queue, w.Waiter)
		}
		return lock, true
	})
}

func decodeWaits(fields []string, maxAge time.Duration) (holders []waitgraph.Holder, queue []queuedWaiter, ok bool) {
	if len(fields) < 2 {
		return nil, nil, len(fields) == 0
	}
	queueAt := 2 + 3*int(number(fields[1]))
	if queueAt < 2 || queueAt > len(fields) || (len(fields)-queueAt)%4 != 0 {
		return nil, nil, false
	}
	for f := range slices.Chunk(fields[2:queueAt], 3) {
		note, terms := parseNote(f[0]), termsOf(fields[0])
		if terms.Group == semaphore {
			terms.Limit, terms.Weight = int(number(f[1])), int(number(f[2]))
		}
		if note.Renewed {
			holders = append(holders, waitgraph.Holder{ID: note.Token, Process: note.Process, Terms: terms, Waits: note.Waits})
		}
	}
	for f := range slices.Chunk(fields[queueAt:], 4) {
		if duration(number(f[3])) <= maxAge {
			queue = append(queue, queuedWaiter{waitgraph.Waiter{Ticket: f[0], Terms: termsOf(f[2])}, number(f[1])})
		}
	}
	return holders, queue, true
}

// termsOf says of a stored kind what fits in lua/admit.lua does.
func termsOf(kind string) waitgraph.Terms {
	switch name, detail, _ := strings.Cut(kind, ":"); {
	case name == semaphore:
		limit, weight, _ := strings.Cut(detail, "/")
		return waitgraph.Terms{Group: semaphore, Limit: int(number(limit)), Weight: max(1, int(number(weight)))}
	case kind == "shared":
		return waitgraph.Terms{Group: kind}
	case name == "reentrant" && detail != "":
		return waitgraph.Terms{Group: kind, SkipsQueue: true}
	default:
		return waitgraph.Terms{}
	}
}
