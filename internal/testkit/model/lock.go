package model

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// The suffixes of tokens that are not a working holder's.
const (
	ClaimSuffix   = "#claim"   // handed over for longer than its TTL, until its waiter exchanges it
	KeptSuffix    = "#kept"    // released before its minimum hold was over
	DoneSuffix    = "#done"    // a Once has succeeded
	RevokedSuffix = "#revoked" // it can no longer be renewed
)

// A Hold is one token on a key.
type Hold struct {
	Token, Kind, Holder string
	Since, Expiry       time.Duration
}

// A Waiter is one entry in a key's queue.
type Waiter struct {
	Client              int
	Ticket              uint64
	Place               int64
	Token, Kind, Holder string
	Deadline            time.Duration
	Sent                protocol.Time
	Priority            int
	Polls               bool
	Listens             bool // so it is dead if nobody does
}

// A lock is all that a server has for one key.
type lock struct {
	holds       []Hold
	queue       []Waiter // in order of place
	queueExpiry time.Duration
	vouched     map[int]time.Duration // by client, a deadline for all of its waiters
	fence       int64

	successes     []success // of a Once, the latest last
	successExpiry time.Duration
}

// A success is one that the record beside the key lists.
type success struct {
	token     string
	hasResult bool
}

func (l *lock) expire(now time.Duration) {
	for i := len(l.holds) - 1; i >= 0; i-- {
		if l.holds[i].Expiry <= now {
			l.holds = slices.Delete(l.holds, i, i+1)
		}
	}
	if l.successExpiry <= now {
		l.successes = nil
	}
	if l.queueExpiry <= now {
		l.queue = l.queue[:0]
	}
}

// find returns the index of token's hold, or -1.
func (l *lock) find(token string) int {
	for i := range l.holds {
		if l.holds[i].Token == token {
			return i
		}
	}
	return -1
}

// extend reports whether token has a hold, and makes that last at least until expiry.
func (l *lock) extend(token string, expiry time.Duration) bool {
	i := l.find(token)
	if i >= 0 {
		l.holds[i].Expiry = max(l.holds[i].Expiry, expiry)
	}
	return i >= 0
}

func (l *lock) remove(token string) bool {
	i := l.find(token)
	if i >= 0 {
		l.holds = slices.Delete(l.holds, i, i+1)
	}
	return i >= 0
}

// rename moves token's hold to successor, in place of any that successor has.
func (l *lock) rename(token, successor string, expiry time.Duration) {
	l.remove(successor)
	h := &l.holds[l.find(token)]
	h.Token, h.Expiry = successor, expiry
}

// left is how long it is until the key expires, or 0 if it is free.
func (l *lock) left(now time.Duration) (left time.Duration) {
	for i := range l.holds {
		left = max(left, l.holds[i].Expiry-now)
	}
	return left
}

func (l *lock) isMutex() bool { return len(l.holds) == 1 && l.holds[0].Kind == protocol.MutexKind }

func (l *lock) isDone() bool {
	return l.isMutex() && strings.HasSuffix(l.holds[0].Token, DoneSuffix)
}

// admits reports whether a hold of this kind fits beside the present ones. This is all
// that sets the kinds apart.
func (l *lock) admits(kind string) bool {
	if len(l.holds) == 0 {
		return true
	}
	lowest, used := Permits(kind)
	if lowest == 0 {
		return kind == l.holds[0].Kind && (kind == sharedKind || hasOwner(kind))
	}
	for i := range l.holds {
		limit, weight := Permits(l.holds[i].Kind)
		lowest, used = min(lowest, limit), used+weight
	}
	return used <= lowest
}

const (
	sharedKind    = "shared"
	reentrantKind = "reentrant"
)

func hasOwner(kind string) bool { return strings.HasPrefix(kind, "reentrant:") }

// ownerHolds reports whether kind names an owner, who holds the key.
func (l *lock) ownerHolds(kind string) bool {
	return hasOwner(kind) && len(l.holds) > 0 && l.holds[0].Kind == kind
}

// Permits returns the terms in "semaphore:LIMIT" or "semaphore:LIMIT/WEIGHT". For any
// other kind, both are 0.
func Permits(kind string) (limit, weight int) {
	terms, ok := strings.CutPrefix(kind, "semaphore:")
	if !ok {
		return 0, 0
	}
	limitText, weightText, weighted := strings.Cut(terms, "/")
	limit, _ = strconv.Atoi(limitText)
	if weight = 1; weighted {
		weight, _ = strconv.Atoi(weightText)
	}
	return limit, weight
}

// position returns the index of a ticket in the queue, or -1.
func (l *lock) position(client int, ticket uint64) int {
	for i := range l.queue {
		if w := &l.queue[i]; w.Ticket == ticket && w.Client == client {
			return i
		}
	}
	return -1
}

// insert adds w at its place. Equal places are in order of name.
func (l *lock) insert(w *Waiter) {
	i := len(l.queue)
	for i > 0 && cmp.Or(cmp.Compare(l.queue[i-1].Place, w.Place), l.queue[i-1].Client-w.Client, cmp.Compare(l.queue[i-1].Ticket, w.Ticket)) > 0 {
		i--
	}
	l.queue = slices.Insert(l.queue, i, *w)
}

func (l *lock) dequeue(client int, ticket uint64) {
	if i := l.position(client, ticket); i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
	}
}

// deadline is when w counts as dead: at its own deadline, or after that at its client's.
func (l *lock) deadline(w *Waiter, now time.Duration) time.Duration {
	if w.Deadline > now {
		return w.Deadline
	}
	return l.vouched[w.Client]
}
