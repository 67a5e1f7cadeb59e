package redislock

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislock/redislock/internal/deadlock"
	"github.com/redislock/redislock/internal/format"
)

// WithLinger is for a Mutex that one process takes again and again, such as a document's. Unlock
// keeps the key, and the Locker's next caller with this option gets it with no round trip. Such
// callers take turns in order of arrival. The key is given up after d without one, on Close or
// Shutdown, and after the present turn once anyone else has queued for it or this Locker is asked
// for it without the option. Meanwhile another process is refused if it does not queue, as with
// TryLock or WithPolling.
//
// Leases that follow each other are nested in one hold. They share its fence, its Token and the
// options of the caller that took it, and the hook and Stats see only that hold. An equal Token
// proves that nobody else came between two leases, so what the first has cached is still good.
// Callers that differ in WithReplicas or WithRestartGuard do not share a hold.
//
// The default, 0, is to release at once, as Lead and Resume always do. WithLinger is ErrInvalid
// with WithoutWatchdog, WithMinHold, WithMaxHold or WithPolling, for Once and for any lock but a
// Mutex. As a default it applies only where it is valid.
func WithLinger(d time.Duration) Option {
	return func(c *config) error {
		c.linger, c.gave.linger = min(d, longest), d > 0
		return atLeast("WithLinger", d, 0)
	}
}

var (
	errLingerContradicts = errors.New("WithLinger contradicts WithoutWatchdog, WithMinHold, WithMaxHold and WithPolling")
	errLingerNeedsMutex  = errors.New("WithLinger needs a Mutex, and does not work with Once")
)

func (c *config) mayLinger() bool {
	return c.linger > 0 && !c.NoWatchdog && c.MinHold == 0 && c.MaxHold == 0 && c.PollEvery == 0
}

// rejectLinger refuses a WithLinger that was given to l itself, and not as a default.
func (l *Lock) rejectLinger() {
	if l.cfg != l.locker.cfg && l.cfg.gave.linger {
		l.reject(errLingerNeedsMutex)
	}
}

// lines has a line for each key that a Locker keeps, or that callers with WithLinger wait for.
type lines struct {
	used  atomic.Bool // spares other Lockers' acquires the mutex
	mu    sync.Mutex  // also guards each line and keptHold; it comes before a leaseState's
	byKey map[string]*line
}

// A line is the callers that wait for a turn on one key. While the Locker has no hold there, each of
// them asks Redis as it would without WithLinger, so it gets true errors and shows in deadlocks.
// The first to be granted recalls the others, and the turns then go in the line's order.
type line struct {
	lines   *lines
	lock    *Lock     // of the caller that began it
	callers list.List // of chan struct{}, each to wake one
	hold    *keptHold // or nil
	asking  *asking   // nil unless someone has asked since the last grant
}

// asking is the callers of a line that are asking Redis.
type asking struct {
	callers  sync.WaitGroup
	recalled context.Context
	recall   context.CancelFunc
}

// A keptHold is an ordinary lease that the Locker owns. Each turn is a lease nested in it, so giving
// it up is an Unlock, which frees the key at once or at the end of the present turn.
type keptHold struct {
	line     *line
	lease    *Lease
	turn     *Lease // nil between turns
	watched  bool   // Wanted was called in this turn, and sees only those who queue in Redis
	linger   time.Duration
	idle     *time.Timer
	givenUp  chan struct{}
	unlocked chan struct{} // closed once lease is, which follows givenUp
}

// join puts a caller of l at the end of its key's line, unless that line's holds would be safer or
// less safe than it asked for.
func (ls *lines) join(l *Lock) (*line, *list.Element) {
	ls.used.Store(true)
	ls.mu.Lock()
	defer ls.mu.Unlock()
	n := ls.byKey[l.keys[0]]
	if n == nil {
		if n = (&line{lines: ls, lock: l}); ls.byKey == nil {
			ls.byKey = map[string]*line{}
		}
		ls.byKey[l.keys[0]] = n
	} else if n.lock.cfg.Replicas != l.cfg.Replicas || n.lock.cfg.RestartGuard != l.cfg.RestartGuard {
		return nil, nil
	}
	return n, n.callers.PushBack(make(chan struct{}, 1))
}

// makeWay gives up the holds on keys for a caller that does not linger, lest it find a key busy
// that nobody is using.
func (ls *lines) makeWay(ctx context.Context, keys []string) {
	for i := 0; i < len(keys) && ls.used.Load(); i++ {
		var h *keptHold
		ls.mu.Lock()
		if n := ls.byKey[keys[i]]; n != nil {
			h = n.hold
		}
		ls.mu.Unlock()
		if h != nil {
			h.giveUp()
			h.awaitUnlock(ctx)
		}
	}
}

// takeTurn waits at place until it is first and the hold is free.
func (n *line) takeTurn(ctx context.Context, l *Lock, place *list.Element, wait time.Duration) (*Lease, error) {
	defer n.change(func() { n.callers.Remove(place) })
	began := time.Now()
	for {
		if err := l.checkOpen(ctx); err != nil {
			return nil, err
		}
		n.lines.mu.Lock()
		h, left := n.hold, wait-time.Since(began)
		n.lines.mu.Unlock()
		if h == nil {
			if err := n.ask(ctx, l, max(left, 0), began); err != nil {
				return nil, err
			}
			continue
		}
		if isClosed(h.givenUp) || h.lease.Err() != nil {
			h.giveUp()
			h.awaitUnlock(ctx)
			continue
		}
		turn, watched := h.admit(ctx, l, place)
		switch {
		case turn != nil:
			_ = turn.state.check() // ends its context, if the hold ended just before it was nested
			return turn.afterLateTx(ctx)
		case isClosed(h.givenUp):
		case left <= 0:
			return nil, keyError(ErrLocked, l.key(), nil)
		case watched:
			h.giveUp()
		default:
			if h.awaitTurn(ctx, place, left); ctx.Err() != nil && !l.locker.isClosing() {
				return nil, keyError(ErrLocked, l.key(), ctx.Err())
			}
		}
	}
}

// ask takes the key for the line. It also returns nil if another caller has.
func (n *line) ask(ctx context.Context, l *Lock, wait time.Duration, began time.Time) error {
	n.lines.mu.Lock()
	if n.hold != nil {
		n.lines.mu.Unlock()
		return nil
	} else if n.asking == nil {
		n.asking = &asking{}
		n.asking.recalled, n.asking.recall = context.WithCancel(context.Background())
	}
	a := n.asking
	a.callers.Add(1)
	n.lines.mu.Unlock()
	defer a.callers.Done()

	recallable, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.recalled, cancel)()
	lease, _, err := l.ask(recallable, wait, untilUnlock)
	if err != nil {
		if a.recalled.Err() != nil && ctx.Err() == nil && !errors.Is(err, ErrDeadlock) {
			return nil
		}
		return err
	}
	h := &keptHold{line: n, lease: lease, linger: l.cfg.linger, idle: time.NewTimer(Forever), givenUp: make(chan struct{}), unlocked: make(chan struct{})}
	s, values := lease.state, context.WithoutCancel(Detach(ctx)) // the hold outlives this caller
	s.mu.Lock()
	lease.caller = values
	s.mu.Unlock()
	lease.neverForget()
	l.announce(lease, time.Since(began))
	s.mu.Lock()
	s.kept = h
	s.mu.Unlock()
	n.change(func() {
		if n.hold != nil { // one of the two has been lost, and may not know yet
			n.hold.giveUpLocked()
		}
		if n.hold = h; n.asking != nil {
			a, n.asking = n.asking, nil
			a.recall()
		}
	})
	l.locker.driver.Work.Go(func() { h.keep(a) })
	return nil
}

// change calls f under the mutex, and then moves the line on.
func (n *line) change(f func()) {
	n.lines.mu.Lock()
	defer n.lines.mu.Unlock()
	f()
	switch h, first := n.hold, n.callers.Front(); {
	case h == nil && first == nil && n.lines.byKey[n.lock.keys[0]] == n:
		delete(n.lines.byKey, n.lock.keys[0])
	case h == nil || h.turn != nil:
	case first == nil:
		h.idle.Reset(h.linger)
	default:
		wakeCaller(first)
	}
}

func wakeCaller(place *list.Element) {
	select {
	case place.Value.(chan struct{}) <- struct{}{}:
	default:
	}
}

// admit begins the turn of the caller at place, if it has come.
func (h *keptHold) admit(ctx context.Context, l *Lock, place *list.Element) (turn *Lease, watched bool) {
	callerDone, s := ctx.Done(), h.lease.state
	h.line.lines.mu.Lock()
	defer h.line.lines.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.turn != nil || place != h.line.callers.Front() || isClosed(h.givenUp) || h.lease.unlocked {
		return nil, h.watched
	}
	h.turn, h.linger = h.lease.addNested(ctx, callerDone), l.cfg.linger
	return h.turn, false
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
	case <-h.givenUp:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// keep gives the hold up when it is time.
func (h *keptHold) keep(recalled *asking) {
	lock := h.lease.state.lock
	defer h.leaseUnlocked(h.lease)                        // in case a hook has unlocked it first
	defer func() { _ = h.lease.Unlock(h.lease.caller) }() // a failure goes to the hook
	recalled.callers.Wait()                               // or their entries in the queue would look like a visitor's
	defer lock.locker.observer.Subscribe(lock.keys[0], true, func(glimpse *format.Glimpse) {
		if glimpse != nil && glimpse.Queued(0) {
			h.giveUp()
		}
	})()
	ticker := time.NewTicker(lock.cfg.TTL / 3)
	defer ticker.Stop()
	for suspect := (*Lease)(nil); !isClosed(h.givenUp); {
		select {
		case <-h.givenUp:
		case <-h.lease.Context().Done():
			h.giveUp()
		case <-h.idle.C:
			h.giveUpIf(func() bool { return h.turn == nil && h.line.callers.Len() == 0 })
		case <-ticker.C: // A turn that was forgotten cannot be collected while the line points to it.
			h.giveUpIf(func() bool {
				h.lease.state.mu.Lock()
				defer h.lease.state.mu.Unlock()
				stuck := h.turn != nil && h.turn == suspect && h.turn.mayBeForgotten()
				suspect = h.turn
				return stuck
			})
		}
	}
}

// giveUp makes the present turn, if any, the last. It may be called again.
func (h *keptHold) giveUp() { h.giveUpIf(func() bool { return true }) }

func (h *keptHold) giveUpIf(due func() bool) {
	h.line.lines.mu.Lock()
	defer h.line.lines.mu.Unlock()
	if due() {
		h.giveUpLocked()
	}
}

func (h *keptHold) giveUpLocked() {
	if !isClosed(h.givenUp) {
		close(h.givenUp)
	}
}

// awaitUnlock keeps a caller's acquire from overtaking the release of a hold that was given up.
func (h *keptHold) awaitUnlock(ctx context.Context) {
	select {
	case <-h.unlocked:
	case <-ctx.Done():
	}
}

// leaseUnlocked is told of the Unlock of each lease that shares the hold. h may be nil.
func (h *keptHold) leaseUnlocked(l *Lease) {
	if h == nil {
		return
	}
	h.line.change(func() {
		if l == h.turn {
			h.turn, h.watched = nil, false
		} else if l == h.lease && !isClosed(h.unlocked) {
			if close(h.unlocked); h.line.hold == h {
				h.line.hold = nil
			}
		}
	})
}

// keptHold returns nil unless s lingers.
func (s *leaseState) keptHold() *keptHold {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.kept
}

// watch is told when l's Wanted is called. h may be nil.
func (h *keptHold) watch(l *Lease) {
	if h != nil {
		h.giveUpIf(func() bool {
			h.watched = h.watched || l == h.turn
			return h.watched && h.line.callers.Len() > 0
		})
	}
}
