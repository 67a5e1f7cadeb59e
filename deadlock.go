package redislock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redislock/redislock/internal/deadlock"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/waitgraph"
)

// WithDeadlockTimeout lets a wait that has lasted d be ended to break a deadlock. One wait is
// ended for each deadlock: of its waits that have this option, the one whose d runs out first.
// That call returns within d and 4 s, with an error that matches ErrDeadlock and ErrLocked. Its
// caller should release what it holds, and may then try again.
//
// A wait holds the leases of its Locker that its context descends from, and a Multi's earlier
// keys. The default is to end no wait, and only report EventDeadlock. That is because a goroutine
// may wait with a lease's context while the lease's owner goes on to unlock it, which is no
// deadlock; see Detach. A d of 0 ends the wait as soon as the deadlock is found.
func WithDeadlockTimeout(d time.Duration) Option {
	return func(c *config) error {
		c.deadlockTimeout = new(min(d, longest))
		return atLeast("WithDeadlockTimeout", d, 0)
	}
}

// hookPatience is how long a wait that has ended gives a hook that is behind.
const hookPatience = 100 * time.Millisecond

// watchForDeadlock tells the detector of s's acquire once that has lasted a second. The caller
// must call stop when it has ended.
func (l *Lock) watchForDeadlock(ctx context.Context, s *leaseState) (stop func()) {
	began := time.Now()
	w := &deadlock.Wait{Lease: &s.core}
	for outer := LeaseFrom(ctx); outer != nil; outer = LeaseFrom(outer.caller) {
		if core := &outer.state.core; outer.state.lock.locker == l.locker && !slices.Contains(w.Outer, core) {
			w.Outer = append(w.Outer, core)
		}
	}
	if len(w.Outer) == 0 && len(l.keys) == 1 {
		return func() {}
	}
	if d := l.cfg.deadlockTimeout; d != nil {
		w.GiveUpAt = began.Add(*d)
	}
	var cause error
	var told atomic.Pointer[chan struct{}]
	w.Found = func(cycle []waitgraph.Step, first bool) error {
		if !first {
			return cause
		}
		cause = &KeyError{l.key(), l.locker.deadlockError(cycle)}
		if hook := l.cfg.hook; hook != nil {
			e := Event{Type: EventDeadlock, Kind: l.kind, Key: l.key(), Waited: time.Since(began), Err: cause}
			delivered := make(chan struct{})
			told.Store(&delivered)
			l.locker.post(e.Type, func() {
				defer close(delivered)
				hook(ctx, e)
			})
		}
		return cause
	}
	timer := time.AfterFunc(deadlock.Delay, func() { l.locker.detector.Add(w) })
	return func() {
		if !timer.Stop() {
			l.locker.detector.Remove(w)
		}
		if delivered := told.Load(); delivered != nil { // the hook hears of the deadlock before it hears how the wait ended
			select {
			case <-*delivered:
			case <-ctx.Done():
			case <-time.After(hookPatience):
			}
		}
	}
}

func (l *Locker) deadlockError(cycle []waitgraph.Step) error {
	steps := make([]string, len(cycle))
	for i, step := range cycle {
		process := format.ParseHolder(step.Process)
		steps[i] = fmt.Sprintf("%q pid %d holds %q and waits for %q", process.Host, process.PID, l.userKey(step.Key), l.userKey(step.Wait.Key))
	}
	return fmt.Errorf("%w: %s", ErrDeadlock, strings.Join(steps, "; "))
}
