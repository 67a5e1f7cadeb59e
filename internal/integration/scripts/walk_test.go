package scripts

import (
	"slices"
	"time"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

// roundTTL is 10^8 ms, which Redis 7.2.4 writes as 1e+8.
const roundTTL = 100_000 * time.Second

var (
	kinds = []string{"mutex", "shared", "semaphore:3", "semaphore:2", "semaphore:4/2", "reentrant:a", "once", "semaphore:3/3", "reentrant", "reentrant:b", "polling"}
	// Round numbers often land a request on the very instant that something expires.
	ttls  = []time.Duration{10 * time.Second, time.Second, protocol.QueueEntryTTL, protocol.QueueEntryTTL - time.Millisecond, roundTTL}
	ticks = []time.Duration{time.Second, 2 * time.Second, time.Millisecond, 999 * time.Millisecond, protocol.QueueEntryTTL, 2 * time.Hour, roundTTL}
)

// A walk is a random sequence of requests that six callers make for one key.
type walk struct {
	*pair
	t       testingT
	choose  func(n int) int // from 0 to n-1
	perform func(client int, r protocol.Request) protocol.Reply
	callers []*caller
	sent    []func()
}

func newWalk(t testingT, s *server, choose func(int) int) *walk {
	w := &walk{pair: newPair(t, s, choose(5) < 4), t: t, choose: choose}
	// With few kinds in a walk, callers of one kind meet.
	few := make([]string, 1+choose(4))
	for i := range few {
		few[i] = oneOf(w, kinds)
	}
	guarded, ranked := choose(4) == 3, w.model.Ordered && choose(3) == 2
	for i := range 6 {
		c := newCaller(i, few[i%len(few)], oneOf(w, ttls))
		switch c.spec.Kind {
		case "once":
			c.spec.Kind, c.spec.Holder, c.spec.Remember = protocol.MutexKind, "", oneOf(w, ttls)
			if w.often() {
				c.spec.Result = new("the result")
			}
		case "polling":
			c.spec.Kind, c.spec.Holder, c.spec.PollEvery = protocol.MutexKind, "", time.Second
		}
		if ranked && c.spec.PollEvery == 0 {
			c.spec.QueuePriority = oneOf(w, []int{0, 1, 9})
		}
		if guarded {
			c.spec.RestartGuard = oneOf(w, []time.Duration{0, time.Second, 4 * time.Second})
		}
		w.callers = append(w.callers, c)
	}
	return w
}

func oneOf[T any](w *walk, choices []T) T { return choices[w.choose(len(choices))] }

func (w *walk) seldom() bool { return w.choose(6) == 5 }
func (w *walk) often() bool  { return w.choose(2) == 1 }

func (w *walk) step() {
	// Acquires come most often, so that queues form.
	oneOf(w, []func(){w.acquire, w.release, w.acquire, w.tick, w.acquire, w.replay, w.renew, w.heartbeat, w.release, w.fence, w.acquire, w.setNX, w.changeHold})()
}

func (w *walk) holds(token string) bool {
	holds, _ := w.model.State(w.now, lockKey)
	return slices.ContainsFunc(holds, func(h model.Hold) bool { return h.Token == token })
}

// likelyHolder favours callers whose request will change something.
func (w *walk) likelyHolder() *caller {
	holders := slices.DeleteFunc(slices.Clone(w.callers), func(c *caller) bool {
		return !w.holds(c.token()) && !w.holds(c.token()+format.RevokedSuffix)
	})
	if len(holders) == 0 || w.seldom() {
		return oneOf(w, w.callers)
	}
	return oneOf(w, holders)
}

// issue runs a request once or twice, and keeps it for replay. Some name the lock's key
// alone, as when a Cluster slot migrates.
func (w *walk) issue(c *caller, r protocol.Request) {
	r.Sent, r.LockKeyOnly = protocol.Time(len(w.sent)+1), r.LockKeyOnly || r.Op != protocol.OpFence && r.Op != protocol.OpDowngrade && w.seldom()
	if w.often() {
		r.Delivery = protocol.Direct
	}
	run := func() {
		isKept := w.holds(c.token()+format.KeptSuffix) && (w.holds(c.token()) || w.holds(c.token()+format.RevokedSuffix))
		if r.Op == protocol.OpRelease && r.TTL > 0 && isKept {
			return // a token that was released is never granted again, and so is not kept twice
		}
		if reply := w.perform(c.client, r); r.Op == protocol.OpAcquire && (w.model.Ordered || w.seldom()) {
			c.place = reply.Place
		}
	}
	w.sent = append(w.sent, run)
	if run(); w.seldom() {
		run()
	}
}

func (w *walk) replay() {
	if len(w.sent) > 0 {
		oneOf(w, w.sent)()
	}
}

func (w *walk) acquire() {
	c := oneOf(w, w.callers)
	r := c.enqueue()
	r.Enqueue, r.Place, r.Guarded = !w.seldom(), c.place, c.spec.RestartGuard > 0
	if !w.model.Ordered {
		r.Place, r.Woken = 0, c.place != 0
	}
	if c.spec.Kind == protocol.MutexKind && w.seldom() {
		r.Since = 1
	}
	w.issue(c, r)
}

func (w *walk) setNX() {
	// Unlike a script, it is refused by a hash whose holds have all expired.
	if c := oneOf(w, w.callers); c.spec.Kind == protocol.MutexKind && w.stored[lockKey].keyType != "hash" {
		w.perform(c.client, c.request(protocol.OpSetNX))
	}
}

func (w *walk) heartbeat() {
	c := oneOf(w, w.callers)
	beat := &protocol.Heartbeat{More: w.often(), Depth: 1 + w.choose(3)}
	for _, other := range w.callers {
		if other.client == c.client && w.often() {
			beat.Tickets = append(beat.Tickets, other.ticket)
		}
	}
	w.issue(c, protocol.Request{Command: protocol.Command{Op: protocol.OpHeartbeat, Heartbeat: beat}})
}

func (w *walk) release() {
	c := w.likelyHolder()
	r := c.request(protocol.OpRelease)
	if w.seldom() {
		r.Ticket = 0
	}
	r.Confirm = w.seldom()
	if r.Done = c.spec.Remember > 0 && w.often(); r.Done {
		r.TTL = c.spec.Remember
	} else if w.seldom() {
		r.TTL = oneOf(w, ttls)
	}
	w.issue(c, r)
}

func (w *walk) renew() {
	c := w.likelyHolder()
	r := c.request(protocol.OpRenew)
	r.TTL, r.LockKeyOnly, r.Guarded = oneOf(w, ttls), true, c.spec.RestartGuard > 0 && w.often()
	if c.spec.Kind == protocol.MutexKind && w.seldom() {
		r.Since, r.LockKeyOnly = 1, false
	}
	w.issue(c, r)
}

func (w *walk) fence() {
	c := w.likelyHolder()
	r := c.request(protocol.OpFence)
	if w.often() { // drawn on a node whose clock is ahead
		r.Fence = (w.now + oneOf(w, []time.Duration{time.Second, 3 * time.Hour, roundTTL - time.Hour})).Microseconds()
	}
	w.issue(c, r)
}

// changeHold downgrades a hold or revokes it.
func (w *walk) changeHold() {
	c := w.likelyHolder()
	if c.spec.Kind == protocol.MutexKind && c.spec.Remember == 0 && w.often() {
		w.issue(c, c.request(protocol.OpDowngrade))
		return
	}
	if !w.holds(c.token()) && w.often() { // perhaps it has a claim
		c = oneOf(w, w.callers)
	}
	r := queryRequest(format.Revoke(lockKey, c.token()))
	r.Token = c.token()
	w.issue(c, r)
}

func (w *walk) tick() {
	w.advance(w.t, oneOf(w, ticks))
	w.perform(0, inspectRequest())
}
