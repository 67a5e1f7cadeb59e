package redislock

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redislock/redislock/internal/deadlock"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/waitgraph"
)

const defaultDeadlockTimeout = 30 * time.Second

// WithDeadlockTimeout sets how long a wait must have lasted before it may be ended to break a
// deadlock. The default is 30 s, except that Lead goes on waiting unless it is given this option.
// With Forever a wait is never ended, and with 0 it may be ended as soon as the deadlock is found.
//
// Of the waits in a cycle, the one whose d runs out first is ended. That call returns within d
// and 4 s, with an error that matches ErrDeadlock and ErrLocked. Its caller should release what it
// holds, and may then try again. EventDeadlock says which cycles take longer to find, or are missed.
//
// A wait holds the leases of its Locker that its context descends from, and a Multi's earlier
// keys. So if a goroutine waits with a lease's context, and the lease's owner will unlock without
// waiting for that goroutine, give it Detach(ctx). Otherwise it can look like part of a deadlock.
func WithDeadlockTimeout(d time.Duration) Option {
	return func(c *config) error {
		c.deadlockTimeout = new(min(d, longest))
		return atLeast("WithDeadlockTimeout", d, 0)
	}
}

// giveUpAt returns the time from which a wait that began then may be ended, or zero for never.
func (c *config) giveUpAt(began time.Time) time.Time {
	d := *cmp.Or(c.deadlockTimeout, new(defaultDeadlockTimeout))
	if d >= longest {
		return time.Time{}
	}
	return began.Add(d)
}

// forLead returns l without the default timeout. To wait for ever is a standby's job: an instance
// that leads one key may well stand by for another, whose leader stands by for the first.
func (l *Lock) forLead() *Lock {
	lock, cfg := *l, *l.cfg
	lock.cfg, cfg.deadlockTimeout = &cfg, cmp.Or(cfg.deadlockTimeout, new(Forever))
	return &lock
}

// hookPatience is how long a wait that has ended gives a hook that is behind.
const hookPatience = 100 * time.Millisecond

// reportWait tells the detector of s's acquire once that has lasted a second. The caller
// must call stop when it has ended.
func (l *Lock) reportWait(ctx context.Context, s *leaseState) (stop func()) {
	began := time.Now()
	w := &deadlock.Wait{Lease: s.core, GiveUpAt: l.cfg.giveUpAt(began)}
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
	timer := time.AfterFunc(deadlock.Delay, func() {
		if w.Outer = l.locker.leasesOf(ctx); len(w.Outer) > 0 || len(l.keys) > 1 {
			l.locker.detector.Add(w)
		}
	})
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

// leasesOf returns the leases of l that ctx descends from. Nested ones count once. One that has been
// unlocked does not count, though its key may still be held for another that shared it.
func (l *Locker) leasesOf(ctx context.Context) []*protocol.Lease {
	leases := map[*protocol.Lease]bool{}
	for outer := LeaseFrom(ctx); outer != nil; outer = LeaseFrom(outer.caller) {
		if outer.state.lock.locker == l && outer.Err() == nil {
			leases[outer.state.core] = true
		}
	}
	return slices.Collect(maps.Keys(leases))
}

func (l *Locker) deadlockError(cycle []waitgraph.Step) error {
	steps := make([]string, len(cycle))
	for i, step := range cycle {
		process := format.ParseHolder(step.Process)
		steps[i] = fmt.Sprintf("%q pid %d holds %q and waits for %q", process.Host, process.PID, l.userKey(step.Key), l.userKey(step.Wait.Key))
	}
	return fmt.Errorf("%w: %s", ErrDeadlock, strings.Join(steps, "; "))
}
