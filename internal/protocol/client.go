package protocol

import (
	"math/rand/v2"
	"time"
)

// A Driver does what a Client decides. Its methods are called from inside the
// Client's, and must not call the Client.
type Driver interface {
	// Send queues a request for its node, behind those of a higher or equal urgency.
	Send(*Request)
	// Finished reports that a call has its outcome. It comes once for each call.
	Finished(*Call)
	// Ended reports that a lease's work must stop: it is Lost, or the Client is Closed.
	// Shutdown and Close each report Closed, and the lease may yet be Lost.
	Ended(*Lease, *Error)
	// RenewalFailed reports a renewal that will be tried again.
	RenewalFailed(*Lease, *Error)
	// NewToken returns a token for the lease that nobody has ever used.
	NewToken(*Lease) string

	// Topic names the subscription that carries wake-ups for a key.
	Topic(key string) string
	// Subscribe and Unsubscribe start and end one on every node. See Client.Listening.
	Subscribe(topic string)
	Unsubscribe(topic string)
	// Resubscribe starts one afresh, because the node says that nobody is listening.
	Resubscribe(node int, topic string)
}

// A Call is something that a caller waits for. It is used once.
type Call struct {
	// Data and Caller are the driver's own. Caller is passed on in the call's requests.
	Data, Caller any

	Outcome // once it is Finished

	cancel   interface{ cancel(deadlinePassed bool) } // nil if it is finished, or cannot be cut short
	unlocker unlocker                                 // of a Release, kept here to spare an allocation
}

// An Outcome is how a call has ended.
type Outcome struct {
	Err         *Error
	Interrupted error // why the driver has cancelled it, if it has
	Refused     bool  // Acquire: a key was busy at some time
	Fence       int64
	Answers     []Answers // for each Query; nil for one that has too few
}

// A Client is one Locker's side of the protocol. It is not safe for concurrent use.
// The driver calls SetTime before any other method, and Tick when NextTimer has come.
type Client struct {
	policy  Policy
	driver  Driver
	rand    *rand.Rand
	now     Time
	state   clientState
	nodes   []node
	timers  timers
	checker checker

	acquiring, held   leaseList // oldest first
	holdsDelayingExit int       // those that Close waits for
	closedAt          Time

	leaseCalls map[*Lease][]*queryGroup // those in progress, which end when their lease does

	tickets    uint64
	waiters    map[uint64]*waiter
	queues     map[string]*queue
	topics     map[string]*topic
	epoch      uint32 // counts the times that a subscription went live
	contention contention
}

type clientState uint8

const (
	open         clientState = iota
	shuttingDown             // it grants nothing new, but renews what is held
	closed                   // it only cleans up
)

// A node is what a Client has learned of one node.
type node struct {
	servers        []*server // that have answered for it, and are not known to have been replaced
	roundTrip      time.Duration
	answeredAt     Time
	probedAt       Time // when a hold last tried to spread to it while it was failing
	queuedRenewals int
	runsScripts    bool // a script has run there, and none has been rejected since
	failing        bool // its last request failed
	slow           bool // a round was decided without it, and it has not answered since
}

// NewClient returns a Client whose random choices follow from seed.
func NewClient(policy Policy, driver Driver, seed uint64) *Client {
	c := &Client{
		policy: policy, driver: driver, rand: rand.New(rand.NewPCG(seed, 0)), nodes: make([]node, policy.Nodes),
		waiters: map[uint64]*waiter{}, queues: map[string]*queue{}, topics: map[string]*topic{},
		leaseCalls: map[*Lease][]*queryGroup{},
	}
	c.checker.client, c.checker.timer.owner = c, &c.checker
	return c
}

// SetTime tells the time, which never goes back.
func (c *Client) SetTime(now Time) { c.now = now }

// NextTimer returns when Tick is due, or Never.
func (c *Client) NextTimer() Time {
	if len(c.timers) == 0 {
		return Never
	}
	return c.timers[0].at
}

// Tick fires the first timer, and reports false if none was due.
func (c *Client) Tick() bool {
	if c.NextTimer() > c.now {
		return false
	}
	t := c.timers[0].timer
	c.timers.stop(t)
	t.owner.timerFired()
	return true
}

// Cancel gives up a call, which finishes within cancelGrace and leaves nothing held.
// deadlinePassed tells a deadline from a cancellation. A Release cannot be cancelled.
func (c *Client) Cancel(call *Call, deadlinePassed bool) {
	if call.cancel != nil {
		call.cancel.cancel(deadlinePassed)
	}
}

func (c *Client) finish(call *Call, err *Error) {
	call.Err, call.cancel = err, nil
	c.driver.Finished(call)
}

func (c *Client) send(r *Request) {
	switch r.Op {
	case OpSetNX, OpAcquire:
		r.hold.nodes[r.Node].acquireQueued()
	case OpRenew:
		c.nodes[r.Node].queuedRenewals++
	}
	c.driver.Send(r)
}

// withdraw takes back a request, unless it has left.
func (c *Client) withdraw(r *Request) {
	if r.state != unsent {
		return
	}
	r.state = withdrawn
	switch r.Op {
	case OpSetNX, OpAcquire:
		r.hold.nodes[r.Node].acquiresInFlight--
	case OpRenew:
		c.nodes[r.Node].queuedRenewals--
	}
}

// Depart reports whether r is still wanted, and if so takes it as sent now.
func (c *Client) Depart(r *Request) bool {
	if r.state == unsent && r.Op == OpRenew && r.hold.renewalIsFutile(r) {
		c.withdraw(r)
	}
	if r.state != unsent {
		return false
	}
	r.state, r.Sent, r.epoch = inFlight, c.now, c.epoch
	switch r.Op {
	case OpSetNX, OpAcquire:
		if r.Enqueue {
			c.addRoute(r)
		}
	case OpHeartbeat:
		c.addRoute(r)
	case OpRenew:
		c.nodes[r.Node].queuedRenewals--
		r.hold.renewalDeparted(r)
	case OpRelease:
		if r.hold != nil {
			r.hold.releaseDeparted(r)
		}
	}
	return true
}

// Reply tells the outcome of a request that departed.
func (c *Client) Reply(r *Request, reply *Reply) {
	if r.state = answered; r.Op == OpCheck {
		c.checkAnswered(r, reply)
	}
	if reply = c.attribute(r, reply); r.Op == OpCheck {
		return
	}
	r.vote = voteOf(reply)
	c.nodes[r.Node].observe(c.now, r, reply)
	switch {
	case reply.Revoked && r.hold.state == holdHeld:
		// One node's word is enough. The hold may have a majority again, if it has since
		// spread to nodes on which the operator found nothing to revoke.
		r.hold.lease.lose(r.hold, ErrRevoked)
	case r.Op == OpSetNX || r.Op == OpAcquire:
		r.hold.acquireAnswered(r, reply)
	case r.Op == OpRelease && r.hold != nil:
		r.hold.resultStored = r.hold.resultStored || reply.ResultStored
		r.hold.releaseAnswered(r, reply)
	}
	if r.round != nil {
		r.round.owner.voted(r.round, r, reply)
	}
}

func (n *node) observe(now Time, r *Request, reply *Reply) {
	if n.failing = reply.Status == Failed; n.failing {
		n.runsScripts = n.runsScripts && !reply.Failure.Permanent
		return
	}
	// The estimate falls at once but rises by steps, one for each pipeline, so that the
	// replies which waited out a freeze do not pass for the usual round trip.
	took := now - r.Sent
	switch {
	case reply.Unreplicated: // it waited for replicas in vain
	case n.answeredAt == 0 || took < n.roundTrip:
		n.roundTrip = took
	case now > n.answeredAt:
		n.roundTrip = min(took, 2*n.roundTrip+time.Millisecond)
	}
	n.answeredAt, n.slow, n.runsScripts = now, false, n.runsScripts || r.Op != OpSetNX
}

// RoundTrip is about how long a majority takes to answer, or 0 if none has yet.
func (c *Client) RoundTrip() time.Duration {
	return reachedByMajority(len(c.nodes), func(node int) Time { return c.nodes[node].roundTrip })
}

// Shutdown fails acquires, present and future, and tells leases to end their work.
// It goes on renewing them.
func (c *Client) Shutdown() {
	if c.state != open {
		return
	}
	c.stopGranting()
}

func (c *Client) stopGranting() {
	c.state = shuttingDown
	for l := c.acquiring.first; l != nil; l = c.acquiring.first {
		l.acquirer.fail(&Error{Kind: Closed, Key: l.Key()}, cancelGrace)
	}
	for l := c.held.first; l != nil; l = l.next {
		c.driver.Ended(l, &Error{Kind: Closed, Key: l.Key()})
	}
}

// Close is Shutdown, but also stops renewing. It releases nothing, since the work
// may still be running; Release still works.
func (c *Client) Close() {
	if c.state == closed {
		return
	}
	c.stopGranting()
	c.state, c.closedAt = closed, c.now
	c.timers.stop(&c.checker.timer)
	c.checker.withdraw()
	for l := c.held.first; l != nil; l = l.next {
		for _, h := range l.holds {
			h.stopRenewing()
		}
		l.endCalls()
	}
	c.closeQueues()
}

// Closed reports whether Close has been called.
func (c *Client) Closed() bool { return c.state == closed }

// Idle reports whether nothing is left that is worth delaying an exit for.
func (c *Client) Idle() bool { return c.holdsDelayingExit == 0 }

// Stats counts a Client's leases, and the acquires in progress.
type Stats struct {
	Held, Waiting            int
	LongestHold, LongestWait time.Duration
}

// Stats returns the present counts.
func (c *Client) Stats() Stats {
	s := Stats{Held: c.held.len, Waiting: c.acquiring.len}
	if l := c.held.first; l != nil {
		s.LongestHold = c.now - l.began
	}
	if l := c.acquiring.first; l != nil {
		s.LongestWait = c.now - l.began
	}
	return s
}
