package protocol_test

import (
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

const (
	ruleExclusion = "holders exclude each other"
	ruleBacked    = "a valid lease is on a majority of nodes"
	ruleTold      = "a holder is told when its lease ends"
	ruleFence     = "fences grow"
	ruleOnce      = "a Once does not run while a success is remembered"
)

func (j *job) violate(rule, format string, args ...any) {
	key := ""
	if len(j.claims) == 1 {
		key = j.claims[0].key.name
	}
	j.world.violate(rule, key, "%v "+format, append([]any{j}, args...)...)
}

// valid reports whether j's holder would go on working now.
func (j *job) valid() bool { return j.state == holding && j.process.time() < j.lease.Until() }

// unprotected reports whether an origin's token may have stopped keeping others out.
func (j *job) unprotected() bool { return j.removed || len(j.drops) > 0 }

// checkGrant compares a new lease with all that others can count on.
func (j *job) checkGrant() {
	w := j.world
	if !j.valid() {
		j.violate(ruleTold, "is granted with no validity left")
	}
	for _, c := range j.claims {
		k := c.key
		k.holders = slices.DeleteFunc(k.holders, func(h *job) bool {
			return h.state == over && w.now >= h.keptUntil || h.process.crashed && !h.valid()
		})
		lowest, used := model.Permits(j.spec.Kind)
		w.applies(ruleExclusion, j.origin.removed || slices.ContainsFunc(k.holders, func(h *job) bool { return h.origin.removed }))
		for _, h := range k.holders {
			limit, weight := model.Permits(h.spec.Kind)
			fits := lowest > 0 && limit > 0 && used+weight <= min(lowest, limit) ||
				h.spec.Kind == j.spec.Kind && (h.spec.Kind == "shared" || strings.HasPrefix(h.spec.Kind, "reentrant:"))
			switch {
			case h.origin == j.origin || h.origin.removed || j.origin.removed:
			case h.valid() && h.mayOverlap(j):
				h.overlapped = h.overlapped || !fits
			case j.mayOverlap(h) || !h.valid() && len(h.origin.drops)+len(j.origin.drops) > 0:
			case !h.valid() && w.now >= h.keptUntil:
				if !fits {
					h.overtaken = j
				}
			case h.countedWithSharer(k):
			case fits:
				lowest, used = min(lowest, limit), used+weight
			case h.result == protocol.Succeeded && h.state != holding:
				j.violate(ruleOnce, "is granted after %v succeeded", h)
			case len(h.origin.drops) > 0:
				j.violate(ruleToldFirst, "is granted beside %v", h)
			default:
				j.violate(ruleExclusion, "is granted beside %v", h)
			}
		}
		k.holders, k.lastGrant = append(k.holders, j), w.now
	}
	j.checkBacked()
}

// countedWithSharer reports whether an earlier holder of k has j's token, and so its permits.
func (j *job) countedWithSharer(k *key) bool {
	return j.origin != j && slices.ContainsFunc(k.holders[:slices.Index(k.holders, j)], func(h *job) bool { return h.origin == j.origin && h.valid() })
}

// checkBacked finds a lease that counts on too much, without needing a rival to come.
func (j *job) checkBacked() {
	if j.gone() {
		j.checkPromised()
	}
	if !j.world.applies(ruleBacked, j.origin.removed || j.origin.wiped) {
		return
	}
	until := j.process.clock.when(j.lease.Until())
	for _, c := range j.claims {
		nodes := 0
		for _, n := range j.world.nodes {
			lasts := func(h *model.Hold) bool { return h != nil && h.Expiry >= n.clock.read(until) }
			if lasts(n.hold(c.key, c.token)) || lasts(n.hold(c.key, c.token+model.RevokedSuffix)) {
				nodes++
			}
		}
		if nodes < j.world.quorum() {
			j.violate(ruleBacked, "is valid until %.6f, but only %d nodes keep %s that long", until.Seconds(), nodes, c.key.name)
		}
	}
}

// checkHolder is part of each audit.
func (j *job) checkHolder() {
	p := j.process
	switch {
	case j.valid():
		j.checkStillAlone()
		j.checkBacked()
	case j.world.applies(ruleTold, j.loss == nil && (p.closed() || p.pausedSince(j.world.now))) && j.loss == nil && p.time() > j.lease.Until()+time.Microsecond:
		j.violate(ruleTold, "has run out, and is not told")
	}
}

func (j *job) checkStillAlone() {
	if j.overtaken != nil && !j.origin.unprotected() && !j.overtaken.origin.unprotected() {
		j.violate(ruleExclusion, "is valid again after %v was granted", j.overtaken)
	}
	if j.spec.MaxHold > 0 && j.lease.Until() > j.process.clock.read(j.granted)+j.spec.MaxHold {
		j.violate(ruleTold, "is valid beyond its maximum hold")
	}
}

// observeRelease notes what a job may still count on once it has released.
func (j *job) observeRelease() {
	if len(j.origin.drops) > 0 {
		j.world.applies(ruleToldFirst, j.overlapped)
	}
	j.until = j.process.clock.when(j.lease.Until())
	if j.valid() {
		j.checkStillAlone()
		j.checkPromised()
		j.keptUntil = min(j.until, j.keepEnd(j.world.now))
	} else {
		j.until = min(j.until, j.world.now)
	}
	if len(j.origin.resumers) > 0 {
		j.origin.removed = true
	}
}

// keepEnd is until when the key stays held for certain, after a release that worked.
func (j *job) keepEnd(released time.Duration) time.Duration {
	switch j.result {
	case protocol.Succeeded:
		return released + protocol.Validity(j.spec.Remember)
	case protocol.Unlocked:
		return j.granted + protocol.Validity(j.spec.MinHold)
	default:
		return 0
	}
}

// checkKept takes Unlock's word that the key stays held. A minimum hold needs its release
// to arrive in time, which Unlock does not promise.
func (j *job) checkKept(err *protocol.Error) {
	w := j.world
	switch {
	case err != nil:
	case j.result == protocol.Succeeded:
		w.counts[onceSuccesses]++
		j.keptUntil = j.keepEnd(j.letGo)
		k := j.claims[0].key
		if w.applies(ruleOnce, j.unprotected() || k.holders[len(k.holders)-1].origin.unprotected()) && k.lastGrant > j.letGo && k.lastGrant < j.keptUntil {
			j.violate(ruleOnce, "is reported as remembered, though another has begun")
		}
	case j.keepEnd(j.letGo) > w.now && w.now < j.until && j.process.failingNodes(j.letGo) == 0:
		w.counts[keysKept]++
		j.keptUntil = j.keepEnd(j.letGo)
	}
}

func (j *job) checkExtended(asked, ttl time.Duration) {
	p := j.process
	want := p.clock.read(asked) + protocol.Validity(ttl)
	if j.spec.MaxHold > 0 {
		want = min(want, j.lease.Began()+j.spec.MaxHold)
	}
	if j.lease.Until() < want {
		j.violate(ruleTold, "is extended by %v, but valid for %v less", ttl, want-j.lease.Until())
	}
	j.checkBacked()
}

func (j *job) highestFence() (highest int64) {
	for _, c := range j.claims {
		highest = max(highest, c.key.highestFence)
	}
	return highest
}

// checkFence compares a fence with floor, the highest that was known when it was asked for.
func (j *job) checkFence(fence, floor int64, asked time.Duration) {
	if j.world.applies(ruleFence, asked < j.world.fencesSafeFrom) && fence <= floor {
		j.violate(ruleFence, "has the fence %d after %d", fence, floor)
	}
	for _, c := range j.claims {
		c.key.highestFence = max(c.key.highestFence, fence)
	}
}

// forgetFences is called when a node has lost its counters. Fences then rest on the
// clocks, so they may fall until the slowest has reached what the fastest shows now.
func (w *world) forgetFences() {
	for _, slow := range w.nodes {
		for _, fast := range w.nodes {
			w.fencesSafeFrom = max(w.fencesSafeFrom, slow.clock.when(fast.time()+ms))
		}
	}
}
