package redislock

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// WithLinger is for a Mutex that one process takes again and again, such as a document's. Unlock
// keeps the key, and the Locker's next caller with this option gets it with no round trip. Such
// callers take turns in order of arrival. The key is given up after d without one, on Close or
// Shutdown, and after the present turn once anyone else has queued for it or this Locker is asked
// for it without the option. Meanwhile another process is refused if it does not queue, as with
// TryLock or WithPolling. On a Redlock, which has no order, the Locker stays away for 100 ms so that
// a waiter can get in.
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

// holdOn returns the hold that is kept on key, or nil.
func (ls *lines) holdOn(key string) *keptHold {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if n := ls.byKey[key]; n != nil {
		return n.hold
	}
	return nil
}

// makeWay gives up the holds on keys for a caller that does not linger, lest it find a key busy
// that nobody is using.
func (ls *lines) makeWay(ctx context.Context, keys []string) {
	for i := 0; i < len(keys) && ls.used.Load(); i++ {
		if h := ls.holdOn(keys[i]); h != nil {
			h.giveUp()
			h.awaitRetired(ctx)
		}
	}
}

// takeTurn waits at place until it is first and the hold is free.
func (n *line) takeTurn(ctx context.Context, l *Lock, place *list.Element, wait time.Duration) (*Lease, error) {
	defer n.change(func() { n.callers.Remove(place) })
	began := time.Now()
	for {
		if err := l.stopped(ctx); err != nil {
			return nil, err
		}
		h, left := n.lines.holdOn(l.keys[0]), max(wait-time.Since(began), 0)
		switch {
		case h == nil:
			if err := n.ask(ctx, l, place, left, began); err != nil {
				return nil, err
			}
		case h.lease.Err() != nil || h.givenUp.Err() != nil:
			h.awaitRetired(ctx)
		default:
			turn, err := h.admit(ctx, l, place, left > 0)
			if turn != nil {
				_ = turn.state.status() // ends its context, if the hold ended just before it was nested
				return turn.afterLateTx(ctx)
			} else if err != nil {
				return nil, err
			}
			h.awaitTurn(ctx, place, left)
			if err := l.interruptedInLine(ctx); err != nil {
				return nil, err
			}
		}
	}
}

// interruptedInLine returns an error if ctx has ended a wait for the line's hold.
func (l *Lock) interruptedInLine(ctx context.Context) error {
	if err := ctx.Err(); err != nil && !l.locker.isClosing() {
		return keyError(ErrLocked, l.key(), err)
	}
	return nil
}

// ask takes the key for the line. It also returns nil if another caller has.
func (n *line) ask(ctx context.Context, l *Lock, place *list.Element, wait time.Duration, began time.Time) error {
	a := n.joinAsking()
	if a == nil {
		return nil
	}
	defer a.callers.Done()
	recallable, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(a.recalled, cancel)()
	lease, _, err := l.ask(recallable, wait)
	if err == nil {
		n.keep(ctx, lease, time.Since(began))
		return nil
	}
	// A caller that fails leaves in the same step. Otherwise, of two calls of TryLock on a free key,
	// Redis could refuse the first in line, and the second be refused for standing behind it.
	var recalled bool
	n.change(func() {
		if recalled = a.recalled.Err() != nil && !errors.Is(err, ErrDeadlock); !recalled {
			n.callers.Remove(place)
		}
	})
	if recalled { // err may tell of the recall, and not of ctx
		return l.interruptedInLine(ctx)
	}
	return err
}

// joinAsking counts a caller that is about to ask Redis. It returns nil if there is no longer any need.
func (n *line) joinAsking() *asking {
	n.lines.mu.Lock()
	defer n.lines.mu.Unlock()
	if n.hold != nil {
		return nil
	} else if n.asking == nil {
		n.asking = &asking{}
		n.asking.recalled, n.asking.recall = context.WithCancel(context.Background())
	}
	n.asking.callers.Add(1)
	return n.asking
}

// keep makes lease, which a caller with ctx was granted, the line's hold, and recalls the others.
func (n *line) keep(ctx context.Context, lease *Lease, waited time.Duration) {
	h := newKeptHold(ctx, n, lease, waited)
	var recalled *asking
	n.change(func() {
		if n.hold != nil { // one of the two has been lost, and may not know yet
			n.hold.giveUp()
		}
		if n.hold, recalled, n.asking = h, n.asking, nil; recalled != nil {
			recalled.recall()
		}
	})
	n.lock.locker.driver.Work.Go(func() {
		if recalled != nil {
			recalled.callers.Wait() // or their entries in the queue would look like a visitor's
		}
		h.run()
	})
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
		select {
		case first.Value.(chan struct{}) <- struct{}{}:
		default:
		}
	}
}
