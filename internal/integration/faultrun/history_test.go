package faultrun

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redislock/redislock"
)

// A class says who may hold a key together: holds of the same name, whose weights
// add up to no more than the lowest of their limits.
type class struct {
	name          string
	limit, weight int
}

// A hold is a stretch of time in which a lease promised its holder one key.
type hold struct {
	key            string
	class          class
	from, to       time.Duration // since the history began
	fence          int64         // 0 if it drew none
	ending         ending
	client         string
	asked, granted time.Duration // of its lease
	provenance     string
}

func (h *hold) String() string {
	return fmt.Sprintf("%s held as %v from %v to %v (%s), fence %d: %s", h.key, h.class, h.from, h.to, h.ending, h.fence, h.provenance)
}

type ending string

const (
	unlocked   ending = "unlocked"
	lost       ending = "lost"
	crashed    ending = "never unlocked"
	kept       ending = "kept after its lease"
	downgraded ending = "downgraded"
)

// A history collects holds. It is safe for concurrent use.
type history struct {
	began time.Time

	mu    sync.Mutex
	holds map[string][]*hold // by key
}

func newHistory() *history {
	return &history{began: time.Now(), holds: map[string][]*hold{}}
}

// at and now give times as they are recorded.
func (h *history) at(t time.Time) time.Duration { return t.Sub(h.began) }
func (h *history) now() time.Duration           { return time.Since(h.began) }

// A witness follows one lease. Its goroutine may run late at any point, so it
// reads each time on the side where lateness can only shorten the hold.
type witness struct {
	history  *history
	lease    *redislock.Lease
	keys     []string
	hold     hold
	promised time.Time // the latest Until that was read

	slot     string // a name for it, if it has one, which is judged as a key with one writer
	slotFrom time.Duration

	revoked    bool      // Revoke has been called
	takenUntil time.Time // before which only Unlock may free the first key, if that was revoked
}

// witness begins a hold. The lease has been granted, so this is never too early.
func (h *history) witness(lease *redislock.Lease, keys []string, c class, provenance string) *witness {
	now := h.now()
	return &witness{history: h, lease: lease, keys: keys, hold: hold{class: c, granted: now, from: now, provenance: provenance}, promised: lease.Until()}
}

// become ends the hold and begins one of class c in the same instant, unless the lease is over.
func (w *witness) become(c class) bool {
	now := time.Now()
	if w.lease.Err() != nil {
		return false
	}
	w.record(now, downgraded)
	w.hold.class, w.hold.from, w.hold.fence = c, w.hold.to, 0
	w.hold.provenance += ", downgraded"
	return true
}

// end records the hold, and must come before Unlock. The moment at which a
// goroutine sees a context end may be long after a rival was rightly let in, so a
// lease that is over counts up to Until, the last instant that it vouched for.
func (w *witness) end() ending {
	now := time.Now() // before Err, which then vouches for it
	defer w.keepRevoked(now)
	switch err := w.lease.Err(); {
	case err == nil:
		return w.record(now, unlocked)
	case errors.Is(err, redislock.ErrClosed):
		return w.abandon()
	case w.lease.Until().Before(now):
		return w.record(w.lease.Until(), lost)
	default:
		return w.record(now, lost) // Redis dropped a key that it should still have
	}
}

// keepRevoked records that a revoked key stays taken while its holder has yet to hear of the
// loss, or to stop working.
func (w *witness) keepRevoked(now time.Time) {
	if w.takenUntil.IsZero() {
		return
	}
	rest := *w
	rest.keys = w.keys[:1]
	rest.keep(min(w.history.at(now), w.history.at(w.takenUntil)))
}

// abandon records a hold that will be neither renewed nor released. Redis owes it
// all of its validity, which puts the arithmetic behind Until to the test.
func (w *witness) abandon() ending { return w.record(w.lease.Until(), crashed) }

// expiryRounding allows for the library and Redis each rounding a time down to whole ms.
const expiryRounding = 3 * time.Millisecond

// keep records that the key stays held after end, as Once and WithMinHold promise. It
// reports whether that adds anything.
func (w *witness) keep(until time.Duration) bool {
	rest := *w
	rest.hold.from, rest.hold.fence = max(w.hold.from, w.hold.to), 0
	rest.record(w.history.began.Add(until-expiryRounding), kept)
	return rest.hold.to > rest.hold.from
}

func (w *witness) record(end time.Time, how ending) ending {
	h := w.history
	w.hold.to, w.hold.ending = h.at(end), how
	if w.hold.to <= w.hold.from {
		return how // it was over before the holder saw it
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, key := range w.keys {
		one := w.hold
		one.key = key
		h.holds[key] = append(h.holds[key], &one)
	}
	if one := w.hold; w.slot != "" && w.slotFrom < one.to {
		one.key, one.class, one.from, one.fence = w.slot, writer, max(one.from, w.slotFrom), 0
		h.holds[w.slot] = append(h.holds[w.slot], &one)
	}
	return how
}

// violations returns, for each key that broke the rules, holds that prove it.
func (h *history) violations() [][]*hold {
	h.mu.Lock()
	defer h.mu.Unlock()
	var found [][]*hold
	for _, holds := range h.holds {
		if proof := offenders(holds); proof != nil {
			found = append(found, proof)
		}
	}
	return found
}
