package promises

import (
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/format"
)

// cleanUpLimit allows for the 30 s in which a clean-up is repeated after a request has timed out.
const cleanUpLimit = 40 * time.Second

// calmAt returns when the library must have stopped working.
func (w *world) calmAt() time.Duration {
	var at time.Duration
	for _, c := range w.calls {
		at = max(at, w.settled(c)+2*time.Second)
		if w.troubled(c.instance, c.span) > 0 {
			at = max(at, w.settled(c)+cleanUpLimit)
		}
	}
	for _, t := range w.troubles {
		at = max(at, t.to+cleanUpLimit)
	}
	return at
}

var libraryFrame = regexp.MustCompile(`(?m)^.*/redislock(/internal/[a-z]+)?\..*$`)

// judgeAftermath is promise 11. It looks while the Lockers are open, so that Close hides nothing.
func (w *world) judgeAftermath() {
	time.Sleep(w.calmAt() - w.now())
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // a Builder never fails
	w.require(!libraryFrame.MatchString(stacks.String()), "promise 11: a goroutine is left in %s", libraryFrame.FindString(stacks.String()))

	for _, m := range w.servers {
		w.require(len(m.PubSubChannels("")) == 0, "promise 11: a subscription is left")
		for _, stored := range m.Keys() {
			if strings.HasSuffix(stored, "redislock:fence") || strings.HasSuffix(stored, "redislock:success") {
				continue
			}
			lockKey, isHelper := format.HelperOf(stored)
			if !isHelper {
				lockKey = stored
			}
			key := strings.TrimPrefix(lockKey, w.prefix)
			kept := slices.ContainsFunc(w.calls, func(c *call) bool {
				if !c.verb.takesLock() || !c.uses(key) {
					return false
				}
				// A helper key may say since when the lock is held. Only a release removes it early.
				leftToExpire := w.closed(c, w.now()) || slices.ContainsFunc(c.holds, func(h *hold) bool { return h.leftAlone })
				return isHelper && leftToExpire || m.Exists(lockKey) && w.occupancy(c).to >= w.now()
			})
			w.require(kept, "promise 11: the key %q is left for %v", stored, m.TTL(stored))
		}
	}

	w.lastCommand.Store(nil)
	time.Sleep(time.Minute)
	if command := w.lastCommand.Load(); command != nil {
		w.require(false, "promise 11: a Locker with nothing to do is still sending %.60q", *command)
	}
	w.judgeCounts()
	if len(w.findings) > 0 {
		return // a Locker that is not silent would make the next step endless
	}
	time.Sleep(century + 48*time.Hour)
	for _, m := range w.servers {
		w.require(len(m.Keys()) == 0, "promise 11: the keys %q never expire", m.Keys())
	}
}

// judgeCounts requires that Stats and the hook have seen the end of every lease.
func (w *world) judgeCounts() {
	for i, in := range w.instances {
		if in.closedAt != never {
			continue // it no longer looks for losses
		}
		w.require(in.locker.Stats() == redislock.Stats{}, "instance %d still counts %+v", i, in.locker.Stats())
		w.mu.Lock()
		acquired := in.events[redislock.EventAcquired]
		ended := in.events[redislock.EventReleased] + in.events[redislock.EventLost] + in.events[redislock.EventReleaseFailed]
		w.mu.Unlock()
		leases := len(slices.DeleteFunc(w.roots(), func(h *hold) bool { return h.call.instance != i || !h.call.hook }))
		// A Spread holds its group too, and lingering leases share a hold.
		uneven := slices.ContainsFunc(w.calls, func(c *call) bool { return c.instance == i && (c.verb == spread || c.lingers()) })
		w.require(acquired == ended && (acquired == leases || uneven), "instance %d had %d leases, and its hook heard of %d and of %d ends", i, leases, acquired, ended)
	}
}
