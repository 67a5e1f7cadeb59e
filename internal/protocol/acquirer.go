package protocol

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// cancelGrace is how long a call that was given up waits for its clean-up.
	cancelGrace = 20 * time.Millisecond
	// batchGrowth is how quickly a Multi that met a busy key goes back to asking for
	// many keys at once. Asking for all the rest each time would be quadratic.
	batchGrowth = 8
)

// An acquirer takes a lease's keys, or none.
//
// It waits for a key only while it holds all the keys before it and none after it, so
// two acquirers cannot deadlock. To save round trips it asks for several later keys
// at once without waiting, and gives back those that lie beyond a refusal.
type acquirer struct {
	timer    timer
	client   *Client
	lease    *Lease
	call     *Call
	deadline Time // of its waiting
	state    acquirerState

	next    int  // the first key that is not held
	askAt   Time // when to ask for it, unless it is handed over or woken first
	refused bool // by the latest round that had an outcome
	woken   bool // a message came while it was asking
	splits  int  // rounds in a row that nobody won
	refusal refusal
	outage  outage

	lateSetNXUntil Time // a SET NX that timed out may still take the key until then

	batchSize    int // how many keys to ask for next
	nextBatch    int // how many after the next single key
	inBatch      int // keys of the batch that are still being asked for
	batchStarted Time
	losses       int  // keys lost in a row to a TTL that is too short for the link
	firstGrantAt Time // of any key, or 0
	paused       bool // it has had to wait for a server's pause
	renewFrom    Time // in acquirerRenewing: the time from which each TTL must count

	pendingReleases []*hold // holds being released, which it must not run into
	releaseDeadline Time    // when to stop waiting for them
	err             *Error
}

type acquirerState uint8

const (
	acquirerTaking   acquirerState = iota // one key at a time → batching, renewing or finished
	acquirerBatching                      // several keys at once → taking
	acquirerRenewing                      // all are held, and get their whole TTL → finished
	acquirerFailing                       // giving back what it has → finished
	acquirerFinished
)

// Acquire takes keys, which are sorted and distinct, under token, which is new. It
// queues for at most wait. The call finishes with the lease held, or with nothing held
// that is not being released.
func (c *Client) Acquire(l *Lease, call *Call, spec *Spec, keys []string, token string, wait time.Duration) {
	c.newAcquirer(l, call, spec, keys, token, wait).start()
}

// Resume takes over a hold that exists. since is when a mutex was taken if its token
// does not say, or 0. A failure leaves the hold as it was.
func (c *Client) Resume(l *Lease, call *Call, spec *Spec, key, token string, since Time) {
	a := c.newAcquirer(l, call, spec, []string{key}, token, 0)
	l.holds[0].resumed, l.holds[0].since = true, since
	a.start()
}

func (c *Client) newAcquirer(l *Lease, call *Call, spec *Spec, keys []string, token string, wait time.Duration) *acquirer {
	a := &acquirer{client: c, lease: l, call: call, deadline: c.now + wait, batchSize: 1, nextBatch: len(keys)}
	a.timer.owner, call.cancel = a, a
	l.client, l.spec, l.acquirer, l.began, l.holds = c, spec, a, c.now, l.oneHold[:0]
	for _, key := range keys {
		l.holds = append(l.holds, l.newHold(key, token))
	}
	c.acquiring.add(l)
	return a
}

func (a *acquirer) start() {
	if a.client.state != open {
		a.fail(&Error{Kind: Closed, Key: a.lease.Key()}, 0)
	} else {
		a.step()
	}
}

func (a *acquirer) mayWait() bool { return a.client.now < a.deadline }

func (a *acquirer) timerFired() {
	for _, h := range a.pendingReleases { // the rest goes on in the background
		if h.removal != nil {
			h.removal.listener = nil
		}
	}
	a.pendingReleases = nil
	a.step()
}

// step does whatever comes next. Every event ends in it.
func (a *acquirer) step() {
	c, holds := a.client, a.lease.holds
	if len(a.pendingReleases) > 0 {
		c.timers.set(&a.timer, a.releaseDeadline)
		return
	}
	c.timers.stop(&a.timer)
	switch a.state {
	case acquirerFailing:
		a.state, a.lease.Data = acquirerFinished, nil
		c.finish(a.call, a.err)
	case acquirerRenewing:
		a.beginOnceRenewed()
	case acquirerTaking:
		switch {
		case a.next == len(holds):
			a.allTaken()
		case holds[a.next].state == holdAsking:
		case c.now < a.askAt:
			c.timers.set(&a.timer, a.askAt)
		case a.batchSize > 1 && a.next+1 < len(holds):
			a.startBatch(holds[a.next:min(a.next+a.batchSize, len(holds))])
		default:
			holds[a.next].ask()
		}
	}
}

// keyGranted is called when a hold has become held.
func (a *acquirer) keyGranted() {
	a.outage, a.firstGrantAt = outage{}, cmp.Or(a.firstGrantAt, a.client.now)
	if a.state == acquirerBatching {
		a.batchAnswered()
		return
	}
	a.next++
	a.askAt, a.refused, a.splits, a.batchSize = 0, false, 0, a.nextBatch
	a.step()
}

func (a *acquirer) startBatch(holds []*hold) {
	a.state, a.inBatch, a.batchStarted = acquirerBatching, len(holds), a.client.now
	for _, h := range holds {
		h.ask()
	}
}

// batchAnswered is called for each key of a batch, whether or not it was granted.
func (a *acquirer) batchAnswered() {
	if a.inBatch--; a.inBatch > 0 {
		return
	}
	c, holds := a.client, a.lease.holds
	end := min(a.next+a.batchSize, len(holds))
	for a.next < end && holds[a.next].state == holdHeld {
		a.next++
	}
	if a.state = acquirerTaking; a.next == end {
		a.batchSize *= batchGrowth
	} else {
		// Two batches can each get a key that the other needs. The one that was refused
		// sooner in the order gives its later keys back, which the other must wait for
		// if it has only one try left.
		a.batchSize, a.nextBatch = 1, batchGrowth
		a.giveBack(a.next)
		if !a.mayWait() {
			a.askAt = c.now + 2*min(c.now-a.batchStarted, slowNodeGrace+c.RoundTrip())
		}
	}
	a.step()
}

// giveBack releases the keys from index on, and makes them ready to be asked for again.
func (a *acquirer) giveBack(index int) {
	token := a.client.driver.NewToken(a.lease)
	for i := index; i < len(a.lease.holds); i++ {
		if a.lease.holds[i].asked {
			a.replace(i, token, unused)
		}
	}
}

// replace releases a hold, and puts one with a new token in its place. The release may
// reach a node after the next acquire does, and would undo a grant of the same token.
func (a *acquirer) replace(index int, token string, reason releaseReason) {
	old := a.lease.holds[index]
	h := a.lease.newHold(old.key, token)
	a.lease.holds[index], h.asked = h, true
	if reason == retrying && old.waiter != nil {
		h.state, h.ticket, h.waiter = old.state, old.ticket, old.waiter
		h.waiter.hold = h
		for i := range h.nodes {
			h.nodes[i].inheritEntry(&old.nodes[i])
		}
	}
	a.startRelease(old, reason)
	a.releaseDeadline = a.client.now + a.client.grace()
}

func (a *acquirer) startRelease(h *hold, reason releaseReason) {
	if h.release(reason, 0, a.call.Caller); !h.removalSettled() {
		h.removal.listener = a
		a.pendingReleases = append(a.pendingReleases, h)
	}
}

func (a *acquirer) settled(h *hold) {
	a.pendingReleases = slices.DeleteFunc(a.pendingReleases, func(other *hold) bool { return other == h })
	a.step()
}

// keyLost starts again from a key that was lost while a later one was awaited. It does
// not go on for ever if the TTL is too short to be renewed at all.
func (a *acquirer) keyLost(h *hold, cause error) {
	// A key can also be lost before its first renewal to a pause or an outage, three times
	// over, on a link that is quick enough.
	trip := a.client.RoundTrip()
	if h.everRenewed || max(h.spec.renewInterval(), trip)+trip*5/4 < Validity(h.spec.TTL) {
		a.losses = 0
	}
	if h.resumed && errors.Is(cause, ErrTokenGone) {
		a.fail(&Error{Kind: NotHeld, Key: h.key}, 0)
		return
	}
	if a.losses++; a.losses == quickTries || !a.mayWait() {
		a.fail(&Error{Kind: Unavailable, Key: h.key, Cause: fmt.Errorf("%w: %w", ErrLostEarly, cause)}, a.client.grace())
		return
	}
	a.outage = *a.currentOutage() // starting again does not make an outage any shorter
	a.next = min(a.next, slices.Index(a.lease.holds, h))
	a.state, a.askAt, a.refused, a.batchSize = acquirerTaking, 0, false, 1
	a.giveBack(a.next)
	a.step()
}

// currentOutage is the queue's while the next key is waited for.
func (a *acquirer) currentOutage() *outage {
	if holds := a.lease.holds; a.next < len(holds) && holds[a.next].state == holdWaiting {
		return &holds[a.next].waiter.queue.outage
	}
	return &a.outage
}

// fail gives back every key. It waits up to grace for the nodes that are answering, so
// that the caller does not run into its own leftovers.
func (a *acquirer) fail(err *Error, grace time.Duration) {
	c, l := a.client, a.lease
	c.acquiring.remove(l)
	a.state, a.err, a.releaseDeadline = acquirerFailing, err, c.now+grace
	l.state, l.acquirer = leaseReleased, nil
	for _, h := range l.holds {
		a.startRelease(h, unused)
	}
	a.step()
}

func (a *acquirer) cancel(deadlinePassed bool) {
	if a.state == acquirerFailing {
		a.releaseDeadline = min(a.releaseDeadline, a.client.now+cancelGrace)
		a.step()
		return
	}
	h, o := a.lease.holds[min(a.next, len(a.lease.holds)-1)], a.currentOutage()
	switch {
	case a.isPausing():
		a.fail(&Error{Kind: Unavailable, Key: h.key, Cause: ErrPaused}, cancelGrace)
	case a.refused && o.failures == 0:
		a.fail(&Error{Kind: Locked, Key: h.key}, cancelGrace)
	default:
		a.fail(a.client.interrupted(o, h.round, h.key, deadlinePassed), cancelGrace)
	}
}
