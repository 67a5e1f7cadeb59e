package protocol

import (
	"cmp"
	"slices"
	"time"
)

const (
	// heartbeatInterval is how often a waiter's entry is extended. The heartbeat also
	// finds, within a second, whatever no message announced.
	heartbeatInterval = 800 * time.Millisecond
	// minHeartbeatGap limits a queue to a few requests a second, however short the TTL
	// that it waits out.
	minHeartbeatGap = 250 * time.Millisecond

	// A heartbeat names only the waiters at the front, up to frontSize of them or
	// frontBytes of descriptions, and vouches for the rest as one. It must name those,
	// because a hand-over lasts until the entry's own deadline.
	frontSize  = 128
	frontBytes = 256 << 10

	// Without wake-ups a queue sends a heartbeat every deafStep for each waiter that is ahead,
	// counted up to deafDepth, and ever more slowly while it does not move.
	deafStep  = 2 * time.Millisecond
	deafDepth = 64

	// subscriptionLinger is how long an empty queue keeps its subscription.
	subscriptionLinger = time.Second
)

// A queue is a Client's waiters for one key. They share one heartbeat.
type queue struct {
	timer      timer
	client     *Client
	key        string
	topic      *topic
	topicIndex int

	// positions is in order of place. Those of waiters that have left or moved are dropped
	// lazily, so that leaving does not shift a long slice.
	positions      []position
	size           int
	front          []*waiter // as of the last findFront
	leftSinceFront int       // waiters that have left since

	round       *round // the latest heartbeat
	outage      outage
	heartbeatAt Time // when to send one even if no entry needs it, or Never
	refreshAll  bool // the next one names the whole front

	hot    bool    // this Client's latest lease on the key was over before its first renewal
	server *server // that queued the latest waiter; nil if a request or the subscription has failed since

	firstPlace int64 // of whoever was first at the last heartbeat
	movedAt    Time  // when that changed
	ahead      int
}

type position struct {
	place  int64
	waiter *waiter
}

func (s position) vacant() bool { return s.waiter.left || s.waiter.place != s.place }

// join records that the round r left w in the queue.
func (c *Client) join(w *waiter, r *round, f refusal) {
	q := c.queues[w.hold.key]
	if q == nil {
		q = &queue{client: c, key: w.hold.key, heartbeatAt: Never}
		q.timer.owner, c.queues[q.key] = q, q
		c.subscribe(q)
	}
	if q.size == 0 {
		q.movedAt, q.ahead = c.now, 0
	}
	// The nodes have answered, so w must not inherit an outage whose end no heartbeat has seen yet.
	q.outage = outage{}
	place := cmp.Or(f.place, w.place) // a request that could not name the queue has none
	if c.policy.Redlock {
		place = int64(w.ticket)
	}
	if w.queue == nil || place != w.place {
		if w.queue == nil {
			q.size++
		}
		w.queue, w.place = q, place
		i, _ := slices.BinarySearchFunc(q.positions, place+1, func(s position, place int64) int { return cmp.Compare(s.place, place) })
		q.positions = slices.Insert(q.positions, i, position{place, w})
	}

	w.refreshedAt = r.started
	for _, request := range r.requests {
		if request.vote.no {
			w.confirmedAt = max(w.confirmedAt, request.Sent)
			if q.server = w.hold.nodes[request.Node].server; request.epoch < q.topic.epoch {
				// The subscription went live after this request left, so the lock may have
				// been handed over in between, unheard.
				q.server = nil
				q.askAboutFront()
			}
		}
	}
	if q.size == 1 && q.topic.unverified() {
		// Only a heartbeat verifies it. If it went live while nobody waited, and every wait
		// is short, none would ever be sent.
		q.askAboutFront()
	}
	q.planHeartbeat(f.expiry, f.again)
	c.timers.setNoLater(&q.timer, min(q.heartbeatAt, w.refreshedAt+heartbeatInterval))
}

// remove accounts for a waiter that has left.
func (q *queue) remove() {
	c := q.client
	q.size--
	q.leftSinceFront++
	switch {
	case q.size == 0:
		c.withdrawRound(q.round)
		clear(q.positions)
		q.positions, q.front = q.positions[:0], nil
		q.round, q.outage, q.heartbeatAt, q.refreshAll = nil, outage{}, Never, false
		c.timers.set(&q.timer, c.now+subscriptionLinger)
	case 2*q.leftSinceFront >= len(q.front) && c.state == open && q.outage.failures == 0:
		q.heartbeatIfDue() // those who move up to the front must be extended before their turn
	}
}

// findFront updates front.
func (q *queue) findFront() {
	if len(q.positions) > 2*q.size {
		q.positions = slices.DeleteFunc(q.positions, position.vacant)
	}
	for q.positions[0].vacant() {
		q.positions[0], q.positions = position{}, q.positions[1:]
	}
	clear(q.front)
	q.front, q.leftSinceFront = q.front[:0], 0
	bytes := 0
	for _, s := range q.positions {
		if s.vacant() {
			continue
		}
		q.front = append(q.front, s.waiter)
		bytes += len(s.waiter.hold.token) + len(s.waiter.hold.spec.Holder)
		if len(q.front) == frontSize || bytes >= frontBytes {
			return
		}
	}
}

func (q *queue) timerFired() {
	switch c := q.client; {
	case q.size == 0:
		q.close()
	case c.now >= q.outage.limit():
		q.failAll(Unavailable, cmp.Or(q.outage.cause, ErrNoAnswer), func(*hold) bool { return true })
	default:
		q.heartbeatIfDue()
	}
}

func (q *queue) close() {
	q.client.timers.stop(&q.timer)
	delete(q.client.queues, q.key)
	q.client.unsubscribe(q)
}

func (q *queue) nextRefresh() Time {
	oldest := Never
	for _, w := range q.front {
		oldest = min(oldest, w.refreshedAt)
	}
	return oldest + heartbeatInterval
}

func (q *queue) heartbeatIfDue() {
	c := q.client
	q.findFront()
	next := min(q.heartbeatAt, q.nextRefresh())
	switch {
	case next > c.now:
	case q.round != nil && q.round.stillQueued():
		next = c.now + heartbeatInterval // or when that one is answered
	default:
		q.sendHeartbeat()
		next = q.nextRefresh()
	}
	c.timers.set(&q.timer, min(next, q.outage.limit()))
}

func (q *queue) sendHeartbeat() {
	c, deaf := q.client, q.isDeaf()
	heartbeat := &Heartbeat{More: q.size > len(q.front), Depth: 1}
	if deaf {
		heartbeat.Depth = deafDepth
	}
	for i, w := range q.front {
		if q.refreshAll || c.now-w.refreshedAt >= heartbeatInterval/2 || i == 0 && c.now >= q.heartbeatAt {
			w.refreshedAt = c.now
			heartbeat.Tickets = append(heartbeat.Tickets, w.ticket)
		}
	}
	c.withdrawRound(q.round)
	q.heartbeatAt, q.refreshAll = Never, false
	q.outage.asked(c.now)
	q.round = c.startRound(q, nil, &Command{Op: OpHeartbeat, Urgency: High, Key: q.key, Heartbeat: heartbeat})
}

func (q *queue) voted(r *round, request *Request, reply *Reply) {
	c := q.client
	if reply.Status == Failed {
		q.server = nil
	} else if q.size > 0 {
		q.answered(request, reply)
	}
	if q.size == 0 {
		return
	}
	if t := r.tally(); !r.decided && (t.answered() || t.certain()) {
		r.decided = true
		switch {
		case t.answered():
			q.outage = outage{}
		case r != q.round && q.outage.since == 0: // a later one has been answered
		case q.outage.failed(c.now, t, true):
			q.heartbeatAt, q.refreshAll = min(q.heartbeatAt, c.now+c.backoff(q.outage.failures)), true
		default:
			q.failAll(Unavailable, q.outage.cause, func(*hold) bool { return true })
			return
		}
	}
	q.heartbeatIfDue()
}

// answered acts on one node's reply to a heartbeat.
func (q *queue) answered(request *Request, reply *Reply) {
	c := q.client
	q.topic.listenersCounted(c, request, reply.Listeners)
	if q.ahead = reply.Ahead; reply.Place != q.firstPlace && !c.policy.Redlock {
		q.firstPlace, q.movedAt = reply.Place, c.now
	}
	missing := reply.Missing // in the order of the tickets
	for _, ticket := range request.Heartbeat.Tickets {
		isMissing := len(missing) > 0 && missing[0] == ticket
		if isMissing {
			missing = missing[1:]
		}
		switch w := c.waiters[ticket]; {
		case w == nil:
		case !isMissing:
			w.confirmedAt = max(w.confirmedAt, request.Sent)
		case w.hold.state == holdWaiting: // handed the lock, or passed over: asking tells which
			if q.isDeaf() && len(request.Heartbeat.Tickets) < len(q.front) {
				q.askAboutFront() // more readers may have been let in with it
			}
			w.wake()
		}
	}
	q.planHeartbeat(reply.Expiry, reply.Status == Again)
	if reply.Status == Done {
		q.jobDone()
	}
}

// planHeartbeat brings the next heartbeat forward if the key may come free before it.
func (q *queue) planHeartbeat(expiry time.Duration, again bool) {
	now := q.client.now
	switch {
	case again:
		q.heartbeatAt = now
	case q.isDeaf():
		pause := max(deafStep*time.Duration(1+q.ahead), (now-q.movedAt)/4)
		q.heartbeatAt = min(q.heartbeatAt, now+min(pause, heartbeatInterval))
	}
	if expiry > 0 && expiry < heartbeatInterval {
		q.heartbeatAt = min(q.heartbeatAt, now+max(minHeartbeatGap, expiry+time.Millisecond))
	}
}

// askAboutFront asks about the whole front at once, because a message may have been missed.
func (q *queue) askAboutFront() {
	if q.size > 0 {
		q.heartbeatAt, q.refreshAll = q.client.now, true
		q.client.timers.setNoLater(&q.timer, q.heartbeatAt)
	}
}

// releasedHere is called when this Client has released the key.
func (q *queue) releasedHere() {
	if q.size > 0 && q.isDeaf() {
		q.movedAt, q.heartbeatAt = q.client.now, q.client.now
		q.heartbeatIfDue()
	}
}

func (q *queue) jobDone() {
	q.failAll(AlreadyDone, nil, func(h *hold) bool { return h.spec.Remember > 0 })
}

// failAll ends the calls of the waiters that match, last first so that none moves up
// to the front meanwhile.
func (q *queue) failAll(kind ErrorKind, cause error, match func(*hold) bool) {
	for _, s := range slices.Backward(slices.Clone(q.positions)) {
		if !s.vacant() && match(s.waiter.hold) {
			s.waiter.hold.lease.acquirer.fail(&Error{Kind: kind, Key: q.key, Cause: cause}, 0)
		}
	}
}
