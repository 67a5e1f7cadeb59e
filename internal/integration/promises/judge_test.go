package promises

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redislock/redislock"
)

// These are from docs/guarantees.md.
const (
	cancelLimit      = 20 * time.Millisecond
	releaseLimit     = 5 * time.Second
	pollDelay        = 250 * time.Millisecond // of Watch and Wanted
	checkInterval    = 250 * time.Millisecond
	deadWaiterLimit  = 4 * time.Second
	handOverValidity = 1500 * time.Millisecond
	rounding         = 3 * time.Millisecond // Redis counts whole milliseconds
)

// exchange is enough for a call that has to connect, load a script and ask a few times.
func (w *world) exchange() time.Duration { return 40*w.latency + rounding }

func (w *world) judge() {
	for _, c := range w.calls {
		w.judgeError(c)
		w.judgeSightings(c)
		if outer := c.nestsIn(); c.verb.takesLock() && outer != nil {
			w.judgeNesting(c, outer)
		} else if c.verb == resume {
			w.judgeResume(c)
		} else if c.verb.takesLock() && !c.uses(group) {
			w.judgeWait(c)
			w.judgeOrder(c)
			w.judgeDeadlock(c)
			w.judgeOnce(c)
		}
	}
	for _, h := range w.roots() {
		w.judgeExclusion(h)
		w.judgeLoss(h)
		w.judgeChecks(h)
		w.judgeEnding(h)
		w.judgeRequests(h)
		w.judgeWishes(h)
	}
	w.judgeLogs()
}

// roots returns the holds that are not nested in another.
func (w *world) roots() []*hold {
	return slices.DeleteFunc(slices.Clone(w.holds), func(h *hold) bool { return h.call.nestsIn() != nil })
}

// met reports whether such a call on one of c's keys may have taken effect during s.
func (w *world) met(v verb, c *call, s span) bool {
	return slices.ContainsFunc(w.calls, func(o *call) bool {
		return o.verb == v && o.sharesKey(c) && s.meets(span{o.from, w.settled(o)})
	})
}

// settled returns when the last request of a call has arrived.
func (w *world) settled(c *call) time.Duration {
	end := c.to + w.exchange()
	if c.lingers() {
		end += c.linger
	}
	for _, t := range w.troubles { // in order of their beginning
		if t.meets(span{c.from, end}) {
			end = max(end, t.to+w.exchange())
		}
	}
	return end
}

// origin returns when the hold in Redis was first asked for.
func (w *world) origin(h *hold) time.Duration {
	c := h.call
	if c.resumes != nil {
		return c.resumes.call.from
	}
	first := slices.IndexFunc(w.calls, func(o *call) bool {
		return o == c || c.lingers() && o.lingers() && o.instance == c.instance && o.sharesKey(c)
	})
	return w.calls[first].from
}

// removed reports whether an operator may have taken the hold away.
func (w *world) removed(h *hold) bool {
	s := span{w.origin(h), h.call.to}
	return w.met(force, h.call, s) || w.met(revoke, h.call, s)
}

func (w *world) closed(c *call, by time.Duration) bool { return w.instances[c.instance].closedAt <= by }

// tight reports whether the call's TTL leaves too little time to count on a renewal.
func (w *world) tight(c *call) bool { return c.slack() < w.exchange() }

// slack is how long a renewal has to get through.
func (o options) slack() time.Duration {
	return validity(o.timeToLive()) - cmp.Or(o.renewEvery, o.timeToLive()/3)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

func isStop(err error) bool { return isAny(err, context.Canceled, context.DeadlineExceeded) }

// judgeError requires that an error is one of the documented ones, and is true.
func (w *world) judgeError(c *call) {
	err := c.err
	if err == nil || isAny(err, errWork, errPanicked) {
		return
	}
	w.require(isStop(err) || isAny(err, redislock.ErrLocked, redislock.ErrUnavailable, redislock.ErrLost, redislock.ErrDeadlock, redislock.ErrClosed) ||
		(c.verb == revoke || c.verb == resume) && errors.Is(err, redislock.ErrNotHeld) ||
		c.verb == onceResult && errors.Is(err, redislock.ErrNoResult), "%v has an error that it never should", c)
	w.require(!errors.Is(err, redislock.ErrLocked) || !errors.Is(err, redislock.ErrUnavailable), "%v is both locked and unavailable", c)
	w.require(!isStop(err) || c.stoppedAt <= c.to || errors.Is(err, redislock.ErrUnavailable), "%v blames a context that had not ended", c)
	w.require(!errors.Is(err, redislock.ErrClosed) || w.closed(c, c.to), "%v blames a Close that had not come", c)
	if errors.Is(err, redislock.ErrUnavailable) {
		// Before its first answer, a Locker cannot tell a distant server from a silent one.
		hurried := isStop(err) && c.stoppedAt-c.from <= w.exchange()
		lostEarly := c.verb.takesLock() && (w.tight(c) || c.verb.isOnce() && c.maxHold > 0 && c.maxHold < w.exchange())
		operated := w.met(force, c, c.span) && c.verb != force || w.met(revoke, c, c.span)
		w.require(w.troubled(c.instance, c.span) > 0 || hurried || lostEarly || operated, "%v blames a Redis that was answering", c)
	}
	if keyErr, ok := errors.AsType[*redislock.KeyError](err); c.nestsIn() == nil && c.verb != list && c.verb != spread && (c.verb != lead || !isStop(err)) {
		w.require(ok && c.uses(keyErr.Key), "the error of %v is not a KeyError with its key", c)
	}
}

// A class says who may hold a key together: holds of one name, whose weights fit each one's limit.
type class struct {
	name          string
	weight, limit int
}

func (p *plan) class() class {
	switch {
	case p.kind == shared:
		return class{"readers", 0, 0}
	case p.kind == semaphore:
		return class{"permits", p.weight, p.permits}
	case p.owner != "":
		return class{"owner " + p.owner, 0, 0}
	default:
		return class{"writer", 1, 1}
	}
}

func (h *hold) classAt(t time.Duration) class {
	if t >= h.downgradedAt {
		return class{"readers", 0, 0}
	}
	return h.call.class()
}

func fit(classes ...class) bool {
	used := 0
	for _, c := range classes {
		used += c.weight
	}
	return !slices.ContainsFunc(classes, func(c class) bool { return c.name != classes[0].name || used > c.limit })
}

// keptUntil returns up to when the hold keeps others out, which Abandon or WithMinHold may put off.
func (w *world) keptUntil(h *hold) time.Duration {
	c := h.call
	if c.ending == abandon && h.leftAlone && !w.met(force, c, span{c.from, never}) {
		return max(h.to, h.validUntil)
	}
	if c.verb.isOnce() || c.verb == resume || h.leftAlone || c.minHold == 0 || h.lostAt != never || errors.Is(h.lease.Err(), redislock.ErrLost) || w.tight(c) ||
		w.troubled(c.instance, c.span) > 0 || w.closed(c, c.to) || w.removed(h) || c.noWatchdog {
		return h.to
	}
	return max(h.to, h.from+c.minHold-w.exchange())
}

// judgeExclusion is promises 1, 3, 4 and 9, that fences grow, and that no slot is given twice.
func (w *world) judgeExclusion(h *hold) {
	forced := func(o *hold) bool { return w.met(force, o.call, span{w.origin(o), max(o.call.to, h.from)}) }
	if forced(h) || h.lostAt == h.from {
		return
	}
	for _, key := range h.call.keys {
		classes, others := []class{h.classAt(h.from)}, []*hold{}
		for _, o := range w.roots() {
			if o == h || !o.call.uses(key) || forced(o) {
				continue
			}
			if o.from <= h.from && h.from < w.keptUntil(o) {
				classes, others = append(classes, o.classAt(h.from)), append(others, o)
			}
			if h.slot != nil && o.slot != nil && o.token != h.token && o.slotAt < h.to && h.slotAt < o.to && h.slotAt < h.to && o.slotAt < o.to {
				w.require(*h.slot != *o.slot, "%v has the slot of %v", h, o)
			}
			if o.to <= h.from && o.token == h.token && o.call.lingers() {
				w.require(!slices.ContainsFunc(w.roots(), func(third *hold) bool {
					return third.call.uses(key) && third.token != h.token && o.from < third.from && third.from < h.from
				}), "%v has the token of %v, though another came between", h, o)
			}
			if o.to < h.from && h.fence != 0 && o.token != h.token {
				w.require(o.fence < h.fence, "the fence of %v is not above that of %v", h, o)
			}
		}
		w.require(fit(classes...), "promise 1: %v began on %q beside %v", h, key, others)
	}
}

// judgeLoss is promises 2 and 6, and that a limit ends a lease.
func (w *world) judgeLoss(h *hold) {
	c := h.call
	w.require(c.maxHold == 0 || h.length() <= c.maxHold, "%v outlasted WithMaxHold", h)
	if c.noWatchdog && len(h.requests) == 0 {
		w.require(h.length() <= c.timeToLive(), "promise 1: %v outlasted its TTL without a renewal", h)
	}
	at := h.lostAt
	if at == never && errors.Is(h.lease.Err(), redislock.ErrLost) {
		at = h.workedUntil // the release found it
	}
	if at == never || w.removed(h) || c.maxHold > 0 && at >= h.from+c.maxHold-w.exchange()-w.troubled(c.instance, c.span) {
		return
	}
	w.require(at >= h.extendedTo, "%v was lost before the time that Extend gave it", h)
	// It survives trouble for about half of the time that a renewal has.
	slack, window := c.slack(), span{at - c.timeToLive(), at}
	if at-h.from < 2*handOverValidity {
		slack = min(slack, handOverValidity)
	}
	trouble := w.troubled(c.instance, window)
	ranOut := c.noWatchdog && at >= h.from+validity(c.timeToLive())-w.exchange()-trouble
	w.require(ranOut || w.closed(c, at) || trouble+w.exchange() >= slack/2, "promise 2: %v was lost without need", h)
}

// judgeChecks requires that a holder soon hears of a ForceUnlock or a Revoke.
func (w *world) judgeChecks(h *hold) {
	for _, o := range w.calls {
		hit := o.verb == force && o.sharesKey(h.call) || o.revoked == redislock.HolderID(h.token)
		told := span{o.from, o.to + 2*checkInterval + w.exchange()}
		if hit && o.err == nil && h.from < o.from && !w.instances[h.call.instance].noChecks && !w.closed(h.call, told.to) && w.troubled(anyone, span{h.from, told.to}) == 0 {
			w.require(h.to <= told.to, "%v did not hear of %v", h, o)
		}
	}
}

// judgeEnding is promises 7 and 8.
func (w *world) judgeEnding(h *hold) {
	c, lost := h.call, errors.Is(h.lease.Err(), redislock.ErrLost)
	// A timer that was due just as the work ended may not have fired yet.
	ended := min(h.lostAt, c.stoppedAt, w.instances[c.instance].closedAt)
	w.require(ended >= h.workedUntil || h.contextEnded <= max(ended, h.from), "promises 1, 8 and 12: the context of %v did not end", h)
	w.require(h.contextEnded >= min(ended, h.workedUntil) || c.verb == spread, "the context of %v ended without need", h)
	w.require(h.lease.Context().Err() != nil && h.lease.Err() != nil, "%v is still valid", h)
	switch {
	case h.validUntil != 0, c.verb == spread:
	case h.leftAlone, c.verb == lead && h != c.holds[len(c.holds)-1]:
		w.require(lost, "%v ended without a loss or an Unlock", h)
	case c.verb == lock || c.verb == resume:
		w.require(h.unlocking.length() <= releaseLimit, "promise 8: unlocking %v took too long", h)
		w.require(errors.Is(h.unlockErr, redislock.ErrLost) == lost, "Unlock and Err disagree on whether %v was lost", h)
		w.require(h.unlockErr == nil || lost || errors.Is(h.unlockErr, redislock.ErrUnavailable) && w.troubled(c.instance, h.unlocking) > 0,
			"promise 8: unlocking %v failed", h)
	case c.ending == panics:
		w.require(errors.Is(c.err, errPanicked), "promise 7: %v swallowed a panic", c)
	case c.verb == lead:
		w.require(c.stoppedAt <= c.to || w.closed(c, c.to) || !lost && errors.Is(c.err, errWork) == h.failed, "%v stopped campaigning wrongly", c)
	default:
		w.require(errors.Is(c.err, errWork) == h.failed && errors.Is(c.err, redislock.ErrLost) == lost, "promise 7: %v has the wrong error", c)
		w.require(c.verb != do || h.failed || lost || c.err == nil, "promise 7: %v failed though its work did not", c)
	}
}

// judgeResume requires that a hold which is still valid can be taken over, with its slot.
func (w *world) judgeResume(c *call) {
	first := c.resumes
	w.require(c.waiting().to <= max(c.from, c.stoppedAt)+cancelLimit, "promise 5: %v outlasted its context", c)
	w.require(!errors.Is(c.err, redislock.ErrNotHeld) || first.validUntil <= c.to || w.met(force, c, span{w.origin(first), c.to}) || w.met(revoke, c, span{w.origin(first), c.to}),
		"%v did not find a valid hold", c)
	for _, h := range c.holds {
		w.require(h.slot == nil || first.slot == nil || *h.slot == *first.slot, "%v has another slot than %v", h, first)
	}
}

// judgeNesting requires that a lock nests in its own kind, and is otherwise refused at once.
func (w *world) judgeNesting(c *call, outer *hold) {
	root := c.root()
	held := root.call.kind
	if c.inDowngraded {
		held = shared
	}
	nests := c.kind == held && (held == shared || held == reentrant) && (c.owner == "" || c.owner == root.call.owner)
	switch {
	case len(c.holds) > 0:
		w.require(nests && c.holds[0].token == outer.token && c.holds[0].from == c.from, "%v did not nest as it should", c)
	case c.stoppedAt > c.to && !w.closed(c, c.to) && root.lostAt > c.to:
		w.require(!nests && errors.Is(c.err, redislock.ErrDeadlock) && c.length() == 0, "%v was not refused as it should be", c)
	}
}

// judgeRequests is promise 5 for a lease's methods, and that they fail only for a reason.
func (w *world) judgeRequests(h *hold) {
	c := h.call
	for _, r := range h.requests {
		w.require(r.to <= max(r.from, r.stoppedAt)+cancelLimit, "promise 5: %s outlasted its context in %v", r.action, h)
		var invalid bool
		switch r.action {
		case slot:
			invalid = c.kind != semaphore || c.weight > 1
		case extend:
			invalid = c.guard > 0 && r.ttl > c.guard
		case downgrade:
			invalid = c.kind != mutex || c.verb.isOnce() || c.verb == resume
		case transact:
			if c.owner != "" {
				continue // it depends on who else has that owner
			}
			if c.lingers() && (h.lostAt <= r.to || w.closed(c, r.to)) {
				continue // a Downgrade may have been refused
			}
			own := r.class
			invalid = w.nodes > 1 || own.weight == 0 || own.weight < own.limit
		}
		w.require(errors.Is(r.err, redislock.ErrInvalid) == invalid, "%s in %v: ErrInvalid should be %t", r.action, h, invalid)
		excused := invalid || r.stoppedAt <= r.to || h.lostAt <= r.to || w.closed(c, r.to) || w.troubled(c.instance, r.span) > 0 || w.removed(h)
		w.require(r.err == nil || excused, "%s failed without need in %v", r.action, h)
		w.require(r.err != nil || r.from <= h.lostAt || r.action == fence || r.action == slot, "promise 1: %s worked after the loss of %v", r.action, h)
		if r.err == nil && r.length() > 0 && r.action != downgrade {
			w.require(w.couldReplicate(c, r.span), "%s counted without its replicas in %v", r.action, h)
		}
	}
}

// couldReplicate reports whether the replicas that c asks for were there at some time in s.
func (w *world) couldReplicate(c *call, s span) bool {
	return c.replicas < 2 || !slices.ContainsFunc(w.troubles, func(t trouble) bool {
		return t.harm == replicaLag && span{t.from, t.from + t.fault.length}.covers(s)
	})
}
