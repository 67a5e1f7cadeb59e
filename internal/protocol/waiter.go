package protocol

import "time"

const (
	// QueueEntryTTL is how long a waiter's entry outlives its last heartbeat, and so
	// how long dead waiters can hold up a queue.
	QueueEntryTTL = 3 * time.Second
	// claimDelay is when a hold that was handed over is first renewed. Most contended
	// holds are over by then, and save the request. Until then, a stall of a few
	// seconds can lose it.
	claimDelay = 15 * time.Millisecond
)

// A waiter is one ticket in one key's queue.
type waiter struct {
	ticket uint64
	hold   *hold
	queue  *queue // nil until it has been refused
	place  int64  // in the queue
	left   bool

	refreshedAt Time // when a request that extends its entry was last made
	confirmedAt Time // when the last request that found it still queued was sent
}

func (c *Client) addWaiter(h *hold) {
	if h.ticket == 0 { // a waiter that polls can join more than once
		c.tickets++
		h.ticket = c.tickets
	}
	h.waiter = &waiter{ticket: h.ticket, hold: h, confirmedAt: c.now}
	c.waiters[h.ticket] = h.waiter
}

// stopWaiting gives up h's ticket in this process. Removing it from the nodes is the
// release's job.
func (h *hold) stopWaiting() {
	w := h.waiter
	if w == nil {
		return
	}
	h.waiter, w.hold, w.left = nil, nil, true
	delete(h.client.waiters, w.ticket)
	if w.queue != nil {
		w.queue.remove()
	}
}

// HandedOver tells of a message that the lock was handed to a ticket, whose entry had
// been written by a request that left at entrySent.
//
// The hold lasts until the entry would have expired, which is no sooner than
// QueueEntryTTL after entrySent, however late the message is. So the waiter can start
// without a round trip. It asks instead if little of that time is left, if it needs more
// than the message can prove, or if a later request found it still queued: then the hold
// that the message announces has been removed. It also asks unless the key is hot, because
// that gives it its whole TTL before its own work can starve a renewal.
func (c *Client) HandedOver(ticket uint64, entrySent Time) {
	w := c.waiters[ticket]
	if w == nil {
		return
	}
	h := w.hold
	q := c.queues[h.key]
	if c.policy.Redlock || !h.spec.trustsHandOver() || q == nil || !q.hot || !q.knowsServer() ||
		entrySent < w.confirmedAt || entrySent > c.now || c.now-entrySent > QueueEntryTTL/2 {
		w.wake()
		return
	}
	h.withdrawRequests()
	n := &h.nodes[0]
	h.provisional, n.token, n.granted, n.server = true, tokenGranted, true, q.server
	h.mayLastFor(QueueEntryTTL)
	h.markHeld(entrySent+Validity(QueueEntryTTL), c.now+min(claimDelay, h.spec.renewInterval()))
}

// knowsServer reports whether a message about q's key must have come from q.server.
func (q *queue) knowsServer() bool {
	return !q.client.policy.Checks || q.server != nil && !q.server.replaced
}

// noteLength records whether a lease on h's key has lasted until its first renewal, or would have
// if it had been handed over.
func (h *hold) noteLength() {
	if q := h.client.queues[h.key]; q != nil && h.lease.state != leaseAcquiring {
		q.hot = h.client.now-h.lease.began < claimDelay
	}
}

// Woken tells of a message that a ticket should ask again.
func (c *Client) Woken(ticket uint64) {
	if w := c.waiters[ticket]; w != nil {
		w.wake()
	}
}

// JobDone tells of a message that a Once has succeeded on the key that a ticket waits for.
func (c *Client) JobDone(ticket uint64) {
	w := c.waiters[ticket]
	if w == nil {
		return
	}
	if q := c.queues[w.hold.key]; q != nil {
		q.jobDone()
	}
	if !w.left && w.queue == nil {
		w.wake()
	}
}

func (w *waiter) wake() {
	a := w.hold.lease.acquirer
	a.askAt, a.woken = 0, true
	a.step()
}
