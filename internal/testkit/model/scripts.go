package model

import (
	"cmp"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// A script is one run of one request.
type script struct {
	*lock
	server  *Server
	request *protocol.Request
	client  int
	bus     Bus
	now     time.Duration // in whole ms

	nextPlace  int64 // for the request's ticket, even if the waiter before it leaves during this run
	budget     int
	unfinished bool // the budget ran out
}

func yesIf(yes bool) protocol.Reply {
	if yes {
		return protocol.Reply{Status: protocol.Yes}
	}
	return protocol.Reply{Status: protocol.No}
}

// ttl is the request's, rounded up to whole ms.
func (s *script) ttl() time.Duration {
	return (s.request.TTL + time.Millisecond - 1).Truncate(time.Millisecond)
}

func (s *script) add(token, kind, holder string, expiry time.Duration) {
	s.holds = append(s.holds, Hold{Token: token, Kind: kind, Holder: holder, Since: s.now, Expiry: expiry})
}

func (s *script) refusal() protocol.Status {
	switch {
	case s.isDone():
		return protocol.Done
	case s.unfinished:
		return protocol.Again
	default:
		return protocol.No
	}
}

func (s *script) setNX() protocol.Reply {
	r := s.request
	if len(s.holds) > 0 {
		return yesIf(false)
	}
	s.add(r.Token, protocol.MutexKind, r.Spec.Holder, s.now+s.ttl())
	if !r.LockKeyOnly && len(s.queue) > 0 {
		return protocol.Reply{Status: protocol.GrantedAheadOfQueue}
	}
	return yesIf(true)
}

func (s *script) acquire() protocol.Reply {
	r, kind := s.request, s.request.Spec.Kind
	owned := s.find(r.Token) >= 0
	first := !owned && (s.isMutex() || s.find(r.Token+RevokedSuffix) < 0) && s.isFirst()
	admitted := owned || first && s.admits(kind)
	granted := admitted && !s.tooYoung()
	if granted && !s.extend(r.Token, s.now+s.ttl()) {
		s.add(r.Token, kind, r.Spec.Holder, s.now+s.ttl())
	}

	var reply protocol.Reply
	switch {
	case r.LockKeyOnly:
	case admitted || !r.Enqueue || r.Spec.Remember > 0 && s.isDone():
		s.dequeue(s.client, r.Ticket)
		if s.server.Ordered && (granted && kind != protocol.MutexKind || !admitted && r.Ticket != 0) {
			s.serve(0) // those behind may fit too, or have been held back by this waiter
		}
	default:
		reply.Place = s.enqueue()
	}

	switch {
	case granted:
		reply.Status = protocol.Yes
	case admitted:
		reply.Status = protocol.Restarted
	default:
		if reply.Status = s.refusal(); first {
			reply.Expiry = s.left(s.now)
		}
		if !s.server.Ordered {
			reply.Rival = s.rival()
		}
		reply.OthersQueue = s.server.Ordered && !r.LockKeyOnly && r.Spec.PollEvery > 0 && s.othersQueue()
	}
	return reply
}

// othersQueue reports whether a waiter near the front is one that does not poll.
func (s *script) othersQueue() bool {
	return slices.ContainsFunc(s.queue[:min(len(s.queue), 64)], func(w Waiter) bool { return !w.Polls && s.deadline(&w, s.now) > s.now })
}

// mustClaim reports whether a hand-over would outlast the request's TTL.
func (s *script) mustClaim() bool { return s.ttl() < protocol.QueueEntryTTL }

// isFirst reports whether no waiter comes before the request.
func (s *script) isFirst() bool {
	r, kind := s.request, s.request.Spec.Kind
	switch {
	case s.mustClaim() && s.remove(r.Token+ClaimSuffix):
		return true
	case s.ownerHolds(kind):
		return true
	case r.LockKeyOnly:
		return true
	case !s.server.Ordered: // only readers yield, and only to a writer
		w, alive := s.firstWaiter(r.Ticket)
		return kind != sharedKind || r.Woken || w == nil || s.isOwn(w, r.Ticket) || alive && w.Kind == sharedKind
	}
	if (r.Place != 0 || r.Enqueue && r.Spec.QueuePriority > 0) && s.position(s.client, r.Ticket) < 0 {
		s.insert(&Waiter{Client: s.client, Ticket: r.Ticket, Place: cmp.Or(r.Place, s.nextPlace)})
		s.queueExpiry = s.now + protocol.QueueEntryTTL
	}
	return s.serve(r.Ticket)
}

// tooYoung reads the uptime as INFO gives it, in whole seconds and up to one too high.
func (s *script) tooYoung() bool {
	uptime := s.now.Truncate(time.Second) - s.server.Started.Truncate(time.Second)
	return s.request.Guarded && uptime-time.Second < s.request.Spec.RestartGuard
}

// findNextPlace returns the place behind every waiter of the request's priority or a higher one.
func (s *script) findNextPlace() int64 {
	place, latest := s.now.Microseconds()+1, int64(math.MaxInt64)
	if p := int64(s.request.Spec.QueuePriority); p > 0 {
		place -= 5e15 + p*1e14
		latest = place + 1e13
	}
	for i := range s.queue {
		if taken := s.queue[i].Place; taken <= latest {
			place = max(place, taken+1)
		}
	}
	return place
}

// enqueue writes the request's entry, at the place that it has or else at the end.
func (s *script) enqueue() (place int64) {
	r := s.request
	w := Waiter{
		Client: s.client, Ticket: r.Ticket, Token: r.Token, Kind: r.Spec.Kind, Holder: r.Spec.Holder,
		Deadline: s.now + protocol.QueueEntryTTL, Sent: r.Sent, Priority: r.Spec.QueuePriority, Polls: r.Spec.PollEvery > 0, Listens: r.Delivery >= protocol.Direct,
	}
	if s.mustClaim() {
		w.Token += ClaimSuffix
	}
	s.queueExpiry = w.Deadline
	if i := s.position(s.client, r.Ticket); i >= 0 {
		w.Place = s.queue[i].Place
		s.queue[i] = w
		return w.Place
	}
	w.Place = s.nextPlace
	s.insert(&w)
	return w.Place
}

// rival numbers whoever is in the way. Only its equality with another node's has a meaning.
func (s *script) rival() int64 {
	name := "queue"
	if len(s.holds) > 0 {
		if name = s.holds[0].Kind; name == protocol.MutexKind || name == reentrantKind {
			name = s.holds[0].Token
		}
	}
	return int64(crc32.ChecksumIEEE([]byte(name)))
}

func (s *script) heartbeat() protocol.Reply {
	r, beat := s.request, s.request.Heartbeat
	var reply protocol.Reply
	if r.Delivery >= protocol.Direct {
		reply.Listeners = s.bus.Listeners(s.client)
	}
	if !r.LockKeyOnly {
		s.queueExpiry = s.now + protocol.QueueEntryTTL
		for _, ticket := range beat.Tickets {
			if i := s.position(s.client, ticket); i >= 0 {
				w := &s.queue[i]
				w.Deadline, w.Sent, w.Listens = s.queueExpiry, r.Sent, reply.Listeners > 0
			}
		}
		if delete(s.vouched, s.client); beat.More {
			if s.vouched == nil {
				s.vouched = map[int]time.Duration{}
			}
			s.vouched[s.client] = s.queueExpiry
		}
		s.serve(0)
		if len(s.queue) > 0 {
			reply.Place = s.queue[0].Place
		}
		for reply.Ahead < min(beat.Depth, len(s.queue)) && s.queue[reply.Ahead].Client != s.client {
			reply.Ahead++
		}
	}
	for _, ticket := range beat.Tickets {
		if i := s.position(s.client, ticket); r.LockKeyOnly || i < 0 || s.ownerHolds(s.queue[i].Kind) {
			reply.Missing = append(reply.Missing, ticket)
		}
	}
	if reply.Status = s.refusal(); reply.Ahead == 0 {
		reply.Expiry = s.left(s.now)
	}
	return reply
}

func (s *script) release() protocol.Reply {
	r := s.request
	successor, keep := "", s.ttl()
	switch {
	case r.Done && r.LockKeyOnly: // the success cannot be recorded beside the key
		successor, keep = r.Token+DoneSuffix, max(keep, protocol.QueueEntryTTL)
	case r.Done:
		successor, keep = r.Token+DoneSuffix, max(keep, time.Millisecond)
	case r.TTL > 0:
		successor = r.Token + KeptSuffix
	}
	found := false
	for _, token := range []string{r.Token, r.Token + RevokedSuffix} {
		if !found && successor != "" && s.find(token) >= 0 {
			s.rename(token, successor, s.now+keep)
			found = true
		}
		found = s.remove(token) || found
	}
	if !found {
		s.remove(r.Token + ClaimSuffix)
	}
	if !r.LockKeyOnly {
		s.dequeue(s.client, r.Ticket)
		if s.serve(0); found && successor != "" && s.isDone() {
			s.announceDone()
		}
	}
	if r.Done && !r.LockKeyOnly && (r.Spec.Remember < protocol.SuccessLinger || r.Spec.Result != nil) {
		if found {
			s.successes = append(s.successes, success{r.Token, r.Spec.Result != nil})
			s.successExpiry = s.now + max(keep+time.Second, protocol.SuccessLinger)
		}
		if i := slices.IndexFunc(s.successes, func(x success) bool { return x.token == r.Token }); i >= 0 {
			return protocol.Reply{Status: protocol.Yes, ResultStored: s.successes[i].hasResult}
		}
	}
	return yesIf(found || successor != "" && s.find(successor) >= 0)
}

func (s *script) downgrade() protocol.Reply {
	i := s.find(s.request.Token)
	if i < 0 {
		return yesIf(false)
	}
	s.holds[i].Kind = sharedKind
	s.serve(0)
	return yesIf(true)
}

// announceDone tells each client near the front of the queue, once.
func (s *script) announceDone() {
	var told []int
	for i := range min(len(s.queue), 1024) {
		if w := &s.queue[i]; s.deadline(w, s.now) > s.now && !slices.Contains(told, w.Client) {
			told = append(told, w.Client)
			s.bus.Publish(Message{Kind: JobDone, Client: w.Client, Ticket: w.Ticket})
		}
	}
}

func (s *script) drawFence(exactNow time.Duration) protocol.Reply {
	if (exactNow - time.Hour).Microseconds() >= s.fence {
		s.fence = 0 // the counter has expired
	}
	switch r := s.request; {
	case s.find(r.Token) < 0:
		return yesIf(false)
	case r.Fence > 0:
		s.fence = max(s.fence, r.Fence)
	default:
		s.fence = max(s.fence+1, exactNow.Microseconds())
	}
	return protocol.Reply{Status: protocol.Yes, Fence: s.fence}
}
