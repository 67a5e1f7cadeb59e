// Package model says what the scripts do to one server's keys, in Go and without
// their storage format: every kind of lock is a list of holds and a list of waiters.
//
// The simulation runs the protocol against it, and the model test holds the Lua to it.
package model

import (
	"maps"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// A Server is one node's keys. Its times are readings of the server's own clock, which
// never goes back.
type Server struct {
	// Ordered is false for a node of a Redlock, whose waiters are only woken.
	Ordered bool
	// Started is when the server last started.
	Started time.Duration
	// Budget is what one script may spend on a queue: 1 for each entry that it looks
	// at, and 3 more for each that it lets in.
	Budget int

	locks map[string]*lock
}

// NewServer returns an empty server.
func NewServer(ordered bool, started time.Duration) *Server {
	return &Server{Ordered: ordered, Started: started, Budget: 256, locks: map[string]*lock{}}
}

// Clone returns a copy that shares nothing that changes.
func (s *Server) Clone() *Server {
	clone := *s
	clone.locks = make(map[string]*lock, len(s.locks))
	for key, l := range s.locks {
		copied := *l
		copied.holds, copied.queue, copied.vouched = slices.Clone(l.holds), slices.Clone(l.queue), maps.Clone(l.vouched)
		copied.successes = slices.Clone(l.successes)
		clone.locks[key] = &copied
	}
	return &clone
}

// A Bus is a server's pub/sub. Clients are told apart by a number.
type Bus interface {
	// Listeners returns how many listen on a client's channel, or -1 if the server
	// would not publish.
	Listeners(client int) int
	Publish(Message)
}

// A Message is what a script tells a waiter.
type Message struct {
	Kind   MessageKind
	Client int
	Ticket uint64
	Sent   protocol.Time // for HandedOver
}

// A MessageKind names the method of protocol.Client that a Message is for.
type MessageKind uint8

// The kinds of Message.
const (
	Woken MessageKind = iota
	HandedOver
	JobDone
)

// Run runs a client's request, other than a check or a query, at the given time. The reply is never Failed or Unreplicated.
func (s *Server) Run(now time.Duration, client int, r *protocol.Request, bus Bus) protocol.Reply {
	l := s.locks[r.Key]
	if l == nil {
		l = &lock{}
		s.locks[r.Key] = l
	}
	run := script{lock: l, server: s, request: r, client: client, bus: bus, now: now.Truncate(time.Millisecond), budget: s.Budget}
	l.expire(run.now)
	if r.Op == protocol.OpAcquire {
		run.nextPlace = run.findNextPlace()
	}
	noteRevoked := func(reply protocol.Reply) protocol.Reply {
		reply.Revoked = reply.Status == protocol.No && l.find(r.Token+RevokedSuffix) >= 0
		return reply
	}
	switch r.Op {
	case protocol.OpSetNX:
		return run.setNX()
	case protocol.OpAcquire:
		return run.acquire()
	case protocol.OpHeartbeat:
		return run.heartbeat()
	case protocol.OpRenew:
		if l.find(r.Token) >= 0 && run.tooYoung() {
			return protocol.Reply{Status: protocol.Restarted}
		}
		return noteRevoked(yesIf(l.extend(r.Token, run.now+run.ttl())))
	case protocol.OpRelease:
		return run.release()
	case protocol.OpDowngrade:
		return noteRevoked(run.downgrade())
	default:
		return noteRevoked(run.drawFence(now))
	}
}

// Keys returns, in order, every key that a request has named.
func (s *Server) Keys() []string { return slices.Sorted(maps.Keys(s.locks)) }

// State returns a key's live holds, oldest first, and its queue, dead entries included.
// They are valid until the next call of a method, and must not be changed.
func (s *Server) State(now time.Duration, key string) ([]Hold, []Waiter) {
	l := s.locks[key]
	if l == nil {
		return nil, nil
	}
	l.expire(now.Truncate(time.Millisecond))
	return l.holds, l.queue
}

// LiveWaiters returns a key's queue without its dead entries.
func (s *Server) LiveWaiters(now time.Duration, key string) (live []Waiter) {
	_, queue := s.State(now, key)
	for i := range queue {
		if now = now.Truncate(time.Millisecond); s.locks[key].deadline(&queue[i], now) > now {
			live = append(live, queue[i])
		}
	}
	return live
}

// Revoke does what revoke.lua does, and reports whether token had a hold, revoked or not.
func (s *Server) Revoke(now time.Duration, key, token string) bool {
	l := s.locks[key]
	if l == nil {
		return false
	}
	l.expire(now.Truncate(time.Millisecond))
	for _, live := range []string{token, token + ClaimSuffix} {
		if i := l.find(live); i >= 0 {
			l.rename(live, token+RevokedSuffix, l.holds[i].Expiry)
		}
	}
	return l.find(token+RevokedSuffix) >= 0
}

// Delete removes a key's holds, as DEL does. Its queue and its fence counter stay.
func (s *Server) Delete(key string) {
	if l := s.locks[key]; l != nil {
		l.holds = nil
	}
}
