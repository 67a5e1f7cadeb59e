package promises

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/redislock/redislock"
)

// occupancy returns when a call may have made its keys look taken. A call that only waits, without a
// fault, does so only if it takes other keys meanwhile or is slow to use its turn.
func (w *world) occupancy(c *call) span {
	s := span{c.from, w.settled(c)}
	if w.troubled(c.instance, s) > 0 {
		s.to += deadWaiterLimit
	}
	ttl := c.timeToLive()
	for _, h := range w.holds {
		if h.call == c || c.lingers() && h.call.sharesKey(c) || slices.Contains(h.call.held(), firstOf(c.holds)) {
			ttl = max(ttl, h.longestTTL)
		}
	}
	var after time.Duration
	if len(c.holds) > 0 || c.verb == resume {
		after = max(c.minHold, c.keep)
	}
	if w.closed(c, s.to) || w.troubled(c.instance, s) > 20*time.Second || slices.ContainsFunc(c.holds, func(h *hold) bool { return h.leftAlone }) {
		after = max(after, ttl, deadWaiterLimit)
	}
	s.to += after
	return s
}

func firstOf(holds []*hold) *hold {
	if len(holds) == 0 {
		return nil
	}
	return holds[0]
}

// rivals returns the other calls that ask Redis for one of c's keys.
func (w *world) rivals(c *call) []*call {
	return slices.DeleteFunc(slices.Clone(w.calls), func(o *call) bool {
		return o == c || !o.verb.takesLock() || !o.sharesKey(c) || o.nestsIn() != nil
	})
}

// judgeWait is promise 5, and that nobody waits for a lock which is free.
func (w *world) judgeWait(c *call) {
	wait, calm := c.waiting(), w.troubled(c.instance, c.waiting()) == 0
	if c.verb == spread { // it returns only once all of its work has
		wait.to = min(wait.to, c.stoppedAt, w.instances[c.instance].closedAt)
	}
	w.require(wait.to <= max(c.from, c.stoppedAt)+cancelLimit, "promise 5: %v outlasted its context", c)
	w.require(!calm || wait.length()-2*w.exchange() <= c.wait || w.tight(c), "promise 5: %v outlasted its wait", c)
	w.require(len(c.holds) == 0 || !w.closed(c, c.from-1), "promise 12: %v got a lock after Close", c)
	w.require(len(c.holds) == 0 || w.couldReplicate(c, wait) || c.lingers(), "%v got a lock without its replicas", c)

	var busy []span
	for _, o := range w.rivals(c) {
		s := w.occupancy(o)
		if o.lingers() && c.poll == 0 && w.troubled(o.instance, s) == 0 {
			s.to -= o.linger // it gives way to one who queues
		} else if o.kind != multi && !o.lingers() && o.poll == 0 && !w.tight(o) && o.maxHold == 0 {
			s.from = max(s.from, o.waiting().to-w.exchange())
		}
		busy = append(busy, s)
		if o.verb == spread && (o.ending == fail || w.closed(o, o.to)) { // it may stop or die before it starts on its share
			busy = append(busy, w.occupancy(o))
		}
	}
	if errors.Is(c.err, redislock.ErrLocked) && len(c.holds) == 0 {
		w.require(isStop(c.err) || errors.Is(c.err, redislock.ErrDeadlock) || wait.length() >= c.wait, "%v gave up before its wait was over", c)
		w.require(!calm || slices.ContainsFunc(w.rivals(c), func(o *call) bool { return w.occupancy(o).meets(wait) }), "promise 5: %v was refused a free lock", c)
	}
	for _, t := range w.troubles {
		busy = append(busy, span{t.from, t.to + deadWaiterLimit})
	}
	limit := time.Second + 2*min(c.poll, time.Hour*24) + 2*w.exchange()
	if c.verb == spread {
		limit += time.Second // for the members to agree
	}
	w.require(longestGap(wait, busy) <= limit || w.tight(c) || c.verb == spread && c.ending == fail, "%v went on waiting for a free lock", c)
}

// longestGap returns the longest stretch of s that none of busy meets.
func longestGap(s span, busy []span) (longest time.Duration) {
	slices.SortFunc(busy, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, b := range busy {
		longest, s.from = max(longest, min(b.from, s.to)-s.from), max(s.from, b.to)
	}
	return max(longest, s.length())
}

// queued returns when a call was surely in the queue of its one key. That may be no time at all.
func (w *world) queued(c *call) span {
	s := c.waiting().wider(-w.exchange())
	if c.kind == multi || c.poll > 0 || c.verb.isOnce() || c.verb == spread || c.verb == resume || c.lingers() || w.tight(c) || w.troubled(anyone, c.waiting()) > 0 {
		return span{never, -never}
	}
	return s
}

// judgeOrder requires that c has not gone ahead of a waiter that came first, or has a higher priority.
func (w *world) judgeOrder(c *call) {
	if w.nodes > 1 || len(c.holds) == 0 || c.owner != "" || c.kind == multi || c.verb == spread || c.lingers() || c.poll > 0 || w.troubled(anyone, c.waiting()) > 0 {
		return
	}
	granted := span{c.holds[0].from - 2*w.exchange(), c.holds[0].from}
	for _, o := range w.rivals(c) {
		q := w.queued(o)
		ahead := o.priority > c.priority || o.priority == c.priority && q.from < c.from
		w.require(!ahead || !q.covers(granted), "%v went ahead of %v", c, o)
	}
}

// judgeDeadlock requires that a deadlock which is reported was there. For a second, each wait in it
// must have held a key that the one before it wanted.
func (w *world) judgeDeadlock(c *call) {
	at := c.deadlockAt
	if at == never && errors.Is(c.err, redislock.ErrDeadlock) {
		at = c.to
	}
	if at == never {
		return
	}
	recent := span{at - 3*time.Second, at}
	if w.troubled(anyone, recent.wider(deadWaiterLimit)) > 0 {
		recent.from = 0
	}
	blockers, seen := []*call{c}, map[*call]bool{}
	for i := 0; i < len(blockers); i++ {
		for _, o := range w.calls {
			wait := o.waiting()
			if o.verb.campaigns() {
				wait = o.span
			}
			holdsKey := slices.ContainsFunc(o.held(), func(h *hold) bool { return h.call.sharesKey(blockers[i]) }) ||
				o != blockers[i] && o.kind == multi && o.sharesKey(blockers[i])
			if !seen[o] && holdsKey && wait.length() >= time.Second && wait.meets(recent) {
				seen[o], blockers = true, append(blockers, o)
			}
		}
	}
	w.require(seen[c], "%v was told of a deadlock that was not there", c)
}

// judgeWishes requires that Wanted closes when someone queues, and only then.
func (w *world) judgeWishes(h *hold) {
	rivals := w.rivals(h.call)
	for _, wish := range h.wishes {
		rivals := slices.DeleteFunc(slices.Clone(rivals), func(o *call) bool { return o.priority < wish.priority })
		if wish.closedAt != never {
			w.require(slices.ContainsFunc(rivals, func(o *call) bool { return o.wait > 0 && w.occupancy(o).meets(span{w.origin(h), wish.closedAt}) }) ||
				w.troubled(h.call.instance, h.call.span) > 0 && w.nodes > 1, "Wanted closed for nobody in %v", h)
		}
		open := span{wish.askedAt, min(h.to, wish.closedAt, w.instances[h.call.instance].closedAt)}
		for _, o := range rivals {
			unseen := w.queued(o).within(open)
			w.require(unseen.length() <= pollDelay+w.exchange() || w.removed(h), "Wanted did not see %v in %v", o, h)
		}
	}
}

// judgeSightings requires that Inspect, List and Watch show what was there.
func (w *world) judgeSightings(c *call) {
	if !c.verb.takesLock() {
		w.require(c.to <= max(c.from, c.stoppedAt)+cancelLimit, "promise 5: %v outlasted its context", c)
	}
	for _, s := range c.sightings {
		if w.troubled(anyone, span{c.from - deadWaiterLimit, s.to}) > 0 || w.closed(c, s.to) {
			continue
		}
		least, most := 0, 0
		for _, o := range w.rivals(c) {
			if w.occupancy(o).meets(s.span) {
				most += mostTerms
			}
			if slices.ContainsFunc(o.holds, func(h *hold) bool { return h.covers(s.span) && !w.removed(h) }) {
				least++
			}
		}
		w.require(least <= s.holders && s.holders <= most, "%v showed %d holders from %v", c, s.holders, s.span)
	}
}
