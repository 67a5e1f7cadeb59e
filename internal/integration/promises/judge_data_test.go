package promises

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock"
)

// finishedAt returns when a call's job returned nil, or never.
func (c *call) finishedAt() time.Duration {
	if !c.verb.isOnce() || len(c.holds) == 0 || c.holds[0].failed {
		return never
	}
	return c.holds[0].workedUntil
}

// judgeOnce requires that a job is skipped only after a success, and always after one that the
// caller waited through or that is still kept.
func (w *world) judgeOnce(c *call) {
	if !c.verb.isOnce() {
		return
	}
	ran, forced := len(c.holds) > 0, w.met(force, c, span{0, c.to})
	if !ran && c.err == nil {
		w.require(slices.ContainsFunc(w.rivals(c), func(o *call) bool {
			gave := ""
			if o.verb == onceResult && c.verb == onceResult {
				gave = o.String()
			}
			return o.finishedAt() <= c.to && c.result == gave && c.from <= w.occupancy(o).to
		}), "%v skipped its job with the result %q, which no recent success gave", c, c.result)
	}
	w.require(!ran || c.verb == once || c.err != nil || c.result == c.String(), "%v did not get its own result", c)
	w.require(!errors.Is(c.err, redislock.ErrNoResult) || forced || w.troubled(anyone, span{0, c.to}) > 0, "%v lost a small result", c)
	if !ran || forced {
		return
	}
	began := c.holds[0].from
	for _, o := range w.rivals(c) {
		done := o.finishedAt()
		if o.err != nil || done >= began {
			continue
		}
		w.require(began >= done+o.keep-rounding, "%v ran a job while the success of %v was kept", c, o)
		// A caller that has yet to reach Redis is no waiter, unless it would have kept the success no longer.
		refused := c.from+w.exchange() < done && w.troubled(c.instance, span{c.from, done}) == 0
		// The record of a success lasts for 35 s, and a waiter that polls may need most of that.
		waited := (refused || c.from+rounding < done && c.keep <= o.keep) && w.troubled(c.instance, span{done, began}) < 8*time.Second
		blocked := slices.ContainsFunc(w.rivals(c), func(third *call) bool {
			return !third.verb.isOnce() && w.occupancy(third).meets(span{done, began})
		})
		w.require(!waited || blocked && began-done > 30*time.Second, "%v waited through the success of %v, and ran the job again", c, o)
	}
}

// judgeLogs requires that each Tx ran as often as its error says, and in the order of the holds.
func (w *world) judgeLogs() {
	time.Sleep(w.calmAt() - w.now())
	writers := map[string]*hold{}
	logs := map[string][]string{}
	for _, h := range w.holds {
		key := logKey(h.call.keys[0])
		logs[key], _ = w.servers[0].List(key) // an error if nothing was written
		for _, r := range h.requests {
			if r.action != transact {
				continue
			}
			writers[r.entry] = h
			runs := len(slices.DeleteFunc(slices.Clone(logs[key]), func(entry string) bool { return entry != r.entry }))
			least, most := 0, 0
			if r.err == nil {
				least, most = 1, 1
			} else if errors.Is(r.err, redislock.ErrUnavailable) && !strings.Contains(r.err.Error(), "nothing was written") {
				most = 1
			}
			w.require(least <= runs && runs <= most, "a Tx of %v ran %d times, and returned %v", h, runs, r.err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(logs)) {
		var last *hold
		for _, entry := range logs[key] {
			h := writers[entry]
			w.require(h != nil, "a Tx wrote %q, which nobody asked for", entry)
			if h != nil && last != nil && h.token != last.token && h.call.owner == "" && !w.removed(h) && !w.removed(last) {
				w.require(last.from <= h.from, "%v wrote after %v", h, last)
			}
			last = h
		}
		w.servers[0].Del(key)
	}
}
