package protocol

import (
	"cmp"
	"fmt"
	"slices"
)

// A Lease is a hold on each of a lock's keys, all or none. Acquire or Resume starts it.
type Lease struct {
	Data any // the driver's own; nil once it is released, since its holds may outlast that

	client            *Client
	spec              *Spec
	state             leasePhase
	reportsAfterClose bool
	renewalsSpaced    bool    // for a transaction
	turn              int32   // the hold that is checked next
	holds             []*hold // in the order of their keys
	oneHold           [1]*hold
	firstHold         hold      // spares an allocation
	began             Time      // when it was granted; before that, when it was asked for
	ended             Time      // when it was lost or released, or 0
	loss              *Error    // why it was lost
	acquirer          *acquirer // while it is being acquired
	prev, next        *Lease    // in Client.acquiring or Client.held
}

type leasePhase uint8

const (
	leaseAcquiring leasePhase = iota // → held, or released if the acquire fails
	leaseHeld                        // → lost or released
	leaseLost                        // → released; its keys stay, since the work may go on
	leaseReleased
)

// Key returns the first of the lease's keys.
func (l *Lease) Key() string { return l.holds[0].key }

// Token returns the token that holds Key. It is fixed once the lease is granted.
func (l *Lease) Token() string { return l.holds[0].token }

// ResultStored reports whether the release of a Once has stored Spec.Result.
func (l *Lease) ResultStored() bool { return l.holds[0].resultStored }

// Began returns when the lease was granted.
func (l *Lease) Began() Time { return l.began }

// Until returns the time up to which the lease is known to be valid, or at which it ended.
func (l *Lease) Until() Time {
	until := Never
	for _, h := range l.holds {
		until = min(until, h.validUntil)
	}
	return min(until, l.maxHoldEnd(), cmp.Or(l.ended, Never))
}

func (l *Lease) maxHoldEnd() Time {
	if l.spec.MaxHold == 0 || l.state == leaseAcquiring {
		return Never
	}
	return l.began + l.spec.MaxHold
}

// Check returns nil while the lease is valid and being looked after. It reads the
// time rather than trust that timers have fired, so it is right just after a pause.
func (l *Lease) Check() *Error {
	for _, h := range l.holds {
		if l.state == leaseHeld {
			h.checkExpiry()
		}
	}
	if l.state == leaseHeld && l.client.state == closed {
		return &Error{Kind: Closed, Key: l.Key()}
	}
	return l.loss
}

// ReportExpiryAfterClose makes Driver.Ended report the lease's expiry even after Close, which
// otherwise leaves no timer behind.
func (l *Lease) ReportExpiryAfterClose() {
	if l.reportsAfterClose = true; l.state == leaseHeld {
		for _, h := range l.holds {
			h.scheduleRenewal()
		}
	}
}

// There are five ways to lose a lease, and each ends in lose:
//
//   - ErrExpired: its validity passed without a renewal that a majority confirmed (checkExpiry).
//   - ErrMaxHold: its own limit ran out (checkExpiry).
//   - ErrTokenGone: so many nodes lack its token that the rest are no majority (hold.renewed,
//     query.voted). Release can find that too, and reports it as its result. ErrRevoked is a
//     case of it, for which one node is enough (Client.Reply), and so is ErrSlotGone.
//   - ErrForced: this Client removed it (loseForced).
//   - ErrForgotten: nobody is left to release it (loseIfForgotten).

// checkExpiry reports whether h has run out, and if so loses its lease.
func (h *hold) checkExpiry() (expired bool) {
	l, now := h.lease, h.client.now
	switch {
	case now < min(h.validUntil, l.maxHoldEnd()):
		return false
	case l.maxHoldEnd() < h.validUntil:
		l.lose(h, ErrMaxHold)
	case h.renewalErr != nil:
		l.lose(h, fmt.Errorf("%w: %w", ErrExpired, h.renewalErr))
	default:
		l.lose(h, ErrExpired)
	}
	return true
}

// loseForced loses the leases that hold key with one of the tokens, which are about to be removed.
func (c *Client) loseForced(key string, tokens []string) {
	var forced []*hold
	tokens = slices.Sorted(slices.Values(tokens))
	for _, list := range []*leaseList{&c.acquiring, &c.held} {
		for l := list.first; l != nil; l = l.next {
			for _, h := range l.holds {
				if h.key != key {
					continue
				}
				if _, found := slices.BinarySearch(tokens, h.token); found {
					forced = append(forced, h)
				}
			}
		}
	}
	for _, h := range forced {
		if h.state == holdHeld {
			h.lease.lose(h, ErrForced)
		}
	}
}

// lose ends the lease for good because of h, which is held. A lease that is still
// being acquired takes that key again instead.
func (l *Lease) lose(h *hold, cause error) {
	if l.state == leaseAcquiring {
		l.acquirer.keyLost(h, cause)
		return
	}
	l.state, l.ended, l.loss = leaseLost, l.client.now, &Error{Kind: Lost, Key: h.key, Cause: cause}
	l.client.held.remove(l)
	for _, h := range l.holds {
		h.markLost()
	}
	l.client.driver.Ended(l, l.loss)
	l.endCalls()
}

// begin starts the lease, whose holds are all held.
func (l *Lease) begin() {
	c := l.client
	c.acquiring.remove(l)
	l.state, l.began, l.acquirer = leaseHeld, c.now, nil
	c.held.add(l)
	c.checker.start()
	for _, h := range l.holds {
		for i := range h.nodes {
			if s := h.nodes[i].server; s != nil {
				s.usedAt = c.now
			}
		}
		if l.spec.NoWatchdog || l.spec.MaxHold > 0 {
			h.scheduleRenewal()
		}
	}
}

// A leaseList is a doubly linked list, so that a million leases cost no map.
type leaseList struct {
	first, last *Lease
	turn        *Lease // whose holds are checked next, or nil for the first
	len         int
}

func (list *leaseList) add(l *Lease) {
	if l.prev = list.last; l.prev == nil {
		list.first = l
	} else {
		l.prev.next = l
	}
	list.last = l
	list.len++
}

func (list *leaseList) remove(l *Lease) {
	if list.turn == l {
		list.turn = l.next
	}
	if l.prev == nil {
		list.first = l.next
	} else {
		l.prev.next = l.next
	}
	if l.next == nil {
		list.last = l.prev
	} else {
		l.next.prev = l.prev
	}
	l.prev, l.next = nil, nil
	list.len--
}
