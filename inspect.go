package redislock

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/batch"
)

// A Status is what Inspect saw. It may be out of date by the time it is read.
type Status struct {
	Kind    Kind     // empty if the lock is free
	Permits int      // a semaphore's n
	Holders []Holder // oldest first; empty if the lock is free
	Waiting int
}

// Free reports whether nobody held the lock.
func (s Status) Free() bool { return len(s.Holders) == 0 }

// A Holder describes one hold. For another library's lock or a foreign value,
// only Left is known. The text is whatever the holder stored: escape it for display.
type Holder struct {
	Host     string
	PID      int
	Owner    string
	Metadata string
	Since    time.Time     // by the server's clock; zero for a mutex
	Left     time.Duration // until it expires unless renewed; Forever if it never does
}

// Inspect reports who holds key, and changes nothing. A Redlock reports the holds
// that a majority has, and ErrUnavailable if silent nodes leave that in doubt.
func (l *Locker) Inspect(ctx context.Context, key string) (Status, error) {
	s, err := l.survey(ctx, key, true)
	if err != nil {
		return Status{}, err
	}
	status := Status{Waiting: s.waiting}
	for _, token := range slices.Sorted(maps.Keys(s.holds)) {
		if seen, ok := s.onMajority(token); ok {
			holder := parseHolder(token, seen.holder)
			holder.Since, holder.Left = seen.since, seen.left
			status.Kind, status.Permits = parseKind(seen.kind)
			status.Holders = append(status.Holders, holder)
		}
	}
	slices.SortStableFunc(status.Holders, func(a, b Holder) int { return a.Since.Compare(b.Since) })
	return status, nil
}

// A sighting is one hold on one node.
type sighting struct {
	kind, holder string
	since        time.Time
	left         time.Duration
}

// A survey is what the nodes have at a key.
type survey struct {
	nodes, silent int
	waiting       int
	holds         map[string][]sighting // by token
}

func (s *survey) quorum() int { return s.nodes/2 + 1 }

// onMajority returns the sighting whose expiry ends the hold's majority.
func (s *survey) onMajority(token string) (sighting, bool) {
	seen := s.holds[token]
	if len(seen) < s.quorum() {
		return sighting{}, false
	}
	slices.SortFunc(seen, func(a, b sighting) int { return cmp.Compare(b.left, a.left) })
	return seen[s.quorum()-1], true
}

// inDoubt reports whether the nodes that did not answer could complete a majority.
func (s *survey) inDoubt() bool {
	for _, seen := range s.holds {
		if len(seen) < s.quorum() && len(seen)+s.silent >= s.quorum() {
			return true
		}
	}
	return false
}

// add records one node's reply to inspect.lua.
func (s *survey) add(reply []string) {
	number := func(field string) int64 {
		n, _ := strconv.ParseInt(field, 10, 64) // the script wrote it
		return n
	}
	s.waiting = max(s.waiting, int(number(reply[1])))
	for f := range slices.Chunk(reply[2:], 4) {
		seen := sighting{kind: reply[0], holder: f[3], left: Forever}
		if left := number(f[1]); left >= 0 && left <= Forever.Milliseconds() {
			seen.left = time.Duration(left) * time.Millisecond
		}
		if since := number(f[2]); since > 0 {
			seen.since = time.UnixMilli(since)
		}
		s.holds[f[0]] = append(s.holds[f[0]], seen)
	}
}

// survey asks every node about key. It needs a majority to answer and, if sure is
// set, enough nodes to tell which holds have one.
func (l *Locker) survey(ctx context.Context, key string, sure bool) (*survey, error) {
	if err := l.Mutex(key).check(ctx); err != nil {
		return nil, err
	}
	if l.closed() {
		return nil, keyError(ErrClosed, key, nil)
	}
	var (
		mu      sync.Mutex
		replies = make([][]string, len(l.nodes))
		s       *survey
	)
	_, err := l.insist(ctx, key, whenAll, false, func(p *poll) {
		p.ask(queueRequest(inspectScript, key), func(node int, r batch.Reply) vote {
			reply, err := r.StringSlice()
			if err != nil {
				return vote{err: err}
			}
			if len(reply)%4 != 2 {
				return vote{err: fmt.Errorf("unexpected reply of %d fields", len(reply))}
			}
			mu.Lock()
			defer mu.Unlock()
			replies[node] = reply
			return vote{n: 1}
		})
	}, func(tally) bool {
		mu.Lock()
		defer mu.Unlock()
		s = &survey{nodes: len(replies), holds: map[string][]sighting{}}
		for _, reply := range replies {
			if reply == nil {
				s.silent++
			} else {
				s.add(reply)
			}
		}
		return s.nodes-s.silent >= s.quorum() && (!sure || !s.inDoubt())
	})
	return s, err
}
