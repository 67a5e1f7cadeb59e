package model

import (
	"slices"

	"github.com/redislock/redislock/internal/protocol"
)

// firstWaiter returns the first waiter that is alive or has the caller's ticket own, or
// nil. It removes the dead ones ahead of it, but returns one if the budget runs out.
func (s *script) firstWaiter(own uint64) (w *Waiter, alive bool) {
	for len(s.queue) > 0 {
		if w = &s.queue[0]; s.isOwn(w, own) {
			return w, true
		}
		if s.budget--; s.deadline(w, s.now) > s.now {
			return w, true
		}
		if s.budget <= 0 {
			s.unfinished = true
			return w, false
		}
		s.queue = slices.Delete(s.queue, 0, 1)
	}
	return nil, false
}

func (s *script) isOwn(w *Waiter, own uint64) bool { return w.Ticket == own && w.Client == s.client }

// serve lets in the waiters at the head of the queue for as long as they fit, or only
// wakes them if the server is not Ordered. It reports whether nobody is left ahead of
// the caller's ticket own.
func (s *script) serve(own uint64) bool {
	for {
		first, alive := s.firstWaiter(own)
		switch {
		case first == nil || s.isOwn(first, own):
			return true
		case !alive:
			return false
		case !s.admits(first.Kind) && (!s.server.Ordered || s.find(first.Token) < 0):
			return false
		case s.budget <= 0: // it asks, and so carries on from here
			s.unfinished = true
			s.bus.Publish(Message{Kind: Woken, Client: first.Client, Ticket: first.Ticket})
			return false
		}
		w := *first
		s.queue = slices.Delete(s.queue, 0, 1)
		if w.Listens && s.bus.Listeners(w.Client) == 0 {
			continue
		}
		message := Message{Kind: Woken, Client: w.Client, Ticket: w.Ticket}
		if s.server.Ordered { // the hold ends when the entry would have
			if expiry := s.deadline(&w, s.now); !s.extend(w.Token, expiry) {
				s.add(w.Token, w.Kind, w.Holder, expiry)
			}
			message.Kind, message.Sent = HandedOver, w.Sent
		}
		s.bus.Publish(message)
		if w.Kind == protocol.MutexKind || !s.server.Ordered && w.Kind != sharedKind {
			return false
		}
		s.budget -= 3
	}
}
