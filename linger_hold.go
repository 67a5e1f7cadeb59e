package redislock

import (
	"container/list"
	"context"
	"time"

	"github.com/redislock/redislock/internal/deadlock"
	"github.com/redislock/redislock/internal/format"
)

// headStart is how long a line leaves a visitor to take a Redlock's key. A Redlock hands nothing
// over, so the line's next caller would always be there before a visitor that is further away.
const headStart = 100 * time.Millisecond

// A keptHold is an ordinary lease that the Locker owns for WithLinger. Each turn is a lease nested in
// it, so giving it up is an Unlock, which frees the key at once or at the end of the present turn.
type keptHold struct {
	line    *line
	lease   *Lease
	givenUp context.Context    // ends with the lease too
	giveUp  context.CancelFunc // makes the present turn, if any, the last
	retired chan struct{}      // closed once lease is unlocked, and the line may ask for the key again

	// Guarded by lines.mu.
	turn     *Lease // nil between turns
	wanted   bool   // Wanted was called in this turn, and sees only those who queue in Redis
	yielding bool   // a visitor gets a headStart after this turn
	linger   time.Duration
	idle     *time.Timer
}

// newKeptHold takes lease over from the caller with ctx, which it outlives, and tells the hook.
func newKeptHold(ctx context.Context, n *line, lease *Lease, waited time.Duration) *keptHold {
	s, values := lease.state, context.WithoutCancel(Detach(ctx))
	h := &keptHold{line: n, lease: lease, retired: make(chan struct{}), linger: s.lock.cfg.linger, idle: time.NewTimer(Forever)}
	s.mu.Lock()
	lease.caller = values
	s.mu.Unlock()
	lease.neverForget()
	h.givenUp, h.giveUp = context.WithCancel(lease.Context())
	s.lock.announce(lease, waited)
	s.mu.Lock()
	s.kept = h
	s.mu.Unlock()
	return h
}

// keptHold returns nil unless s lingers.
func (s *leaseState) keptHold() *keptHold {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.kept
}

// admit begins the turn of the caller at place, if it has come. Otherwise a caller that may not wait
// is refused, and leaves the line in the same step, so that nobody is refused for standing behind it.
func (h *keptHold) admit(ctx context.Context, l *Lock, place *list.Element, mayWait bool) (*Lease, error) {
	callerDone, s := ctx.Done(), h.lease.state
	h.line.lines.mu.Lock()
	defer h.line.lines.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case h.givenUp.Err() != nil || h.lease.unlocked:
	case h.turn == nil && place == h.line.callers.Front():
		h.turn, h.linger = h.lease.addNested(ctx, callerDone), l.cfg.linger
		return h.turn, nil
	case !mayWait:
		h.line.callers.Remove(place)
		return nil, keyError(ErrLocked, l.key(), nil)
	case h.wanted:
		h.giveUp()
	}
	return nil, nil
}

// awaitTurn returns when the caller at place should look again.
func (h *keptHold) awaitTurn(ctx context.Context, place *list.Element, limit time.Duration) {
	var suspect <-chan time.Time
	if LeaseFrom(ctx) != nil {
		suspect = time.After(deadlock.Delay / 2)
	}
	select {
	case <-suspect: // It holds other keys, and the deadlock detector sees only waits in Redis.
		h.giveUp()
	case <-place.Value.(chan struct{}):
	case <-h.givenUp.Done():
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// awaitRetired keeps a caller's acquire from overtaking the release of a hold that was given up.
func (h *keptHold) awaitRetired(ctx context.Context) {
	select {
	case <-h.retired:
	case <-h.line.lock.locker.closing.Done():
	case <-ctx.Done():
	}
}

// run gives the hold up when it is time, and then unlocks it.
func (h *keptHold) run() {
	s := h.lease.state
	defer h.leaseUnlocked(h.lease)                        // in case a hook has unlocked it first
	defer func() { _ = h.lease.Unlock(h.lease.caller) }() // a failure goes to the hook
	defer s.lock.locker.observer.Subscribe(s.lock.keys[0], true, h.queueSeen)()
	ticker := time.NewTicker(s.lock.cfg.TTL / 3)
	defer ticker.Stop()
	var lastTurn *Lease
	for {
		select {
		case <-h.givenUp.Done():
			return
		case <-h.idle.C:
			h.giveUpIf(func() bool { return h.turn == nil && h.line.callers.Len() == 0 })
		case <-ticker.C: // A turn that was forgotten cannot be collected while the line points to it.
			h.giveUpIf(func() bool {
				s.mu.Lock()
				defer s.mu.Unlock()
				stuck := h.turn != nil && h.turn == lastTurn && h.turn.mayBeForgotten()
				lastTurn = h.turn
				return stuck
			})
		}
	}
}

// queueSeen gives the hold up for a visitor. On a Redlock that waits for the end of the turn, to
// keep the line's callers from asking beside the visitor.
func (h *keptHold) queueSeen(glimpse *format.Glimpse) {
	if glimpse != nil && glimpse.Queued(0) {
		h.giveUpIf(func() bool {
			h.yielding = h.line.lock.locker.redlock
			return !h.yielding || h.turn == nil
		})
	}
}

// noteWanted is told when l's Wanted is called. h may be nil.
func (h *keptHold) noteWanted(l *Lease) {
	if h != nil {
		h.giveUpIf(func() bool {
			h.wanted = h.wanted || l == h.turn
			return h.wanted && h.line.callers.Len() > 0
		})
	}
}

// giveUpIf calls due under lines.mu.
func (h *keptHold) giveUpIf(due func() bool) {
	h.line.lines.mu.Lock()
	defer h.line.lines.mu.Unlock()
	if due() {
		h.giveUp()
	}
}

// leaseUnlocked is told of the Unlock of each lease that shares the hold. h may be nil.
func (h *keptHold) leaseUnlocked(l *Lease) {
	if h == nil {
		return
	}
	h.line.change(func() {
		switch {
		case l == h.turn:
			if h.turn, h.wanted = nil, false; h.yielding {
				h.giveUp()
			}
		case l == h.lease && h.yielding:
			time.AfterFunc(headStart, func() { h.line.change(h.retire) })
		case l == h.lease:
			h.retire()
		}
	})
}

// retire may be called again. The caller holds lines.mu.
func (h *keptHold) retire() {
	if !isClosed(h.retired) {
		close(h.retired)
	}
	if h.line.hold == h {
		h.line.hold = nil
	}
}
