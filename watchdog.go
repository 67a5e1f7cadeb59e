package redislock

import (
	"cmp"
	"context"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// The watchdog renews every lease in the background, and ends one that it could not renew
// in time. This file has the ways to steer it. internal/protocol/renew.go decides when it
// renews, and internal/driver/timer.go is the one timer that it runs on.

// WithRenewEvery sets how often the watchdog renews a lease. With WithoutChecks, that is also how
// soon it notices a deleted key. The default is a third of the TTL. It must be shorter
// than the TTL less the drift allowance of 1% and 2 ms.
func WithRenewEvery(d time.Duration) Option {
	return func(c *config) error {
		c.RenewEvery, c.NoWatchdog, c.gave.renewEvery = d, false, true
		return atLeast("WithRenewEvery", d, time.Millisecond)
	}
}

// WithoutWatchdog turns renewal off: a lease is lost at the end of its TTL
// unless Extend is called. To pass a lock to another process, use Lease.Abandon.
func WithoutWatchdog() Option {
	return func(c *config) error {
		c.RenewEvery, c.NoWatchdog, c.gave.noWatchdog = 0, true, true
		return nil
	}
}

// WithMaxHold makes a lease lost once it has been held for d, so that a stuck
// holder cannot keep a key for ever. The key is then freed by Unlock or by its
// TTL. The default, 0, is no limit.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) error {
		c.MaxHold = min(d, longest)
		return atLeast("WithMaxHold", d, 0)
	}
}

// Extend makes the lease last at least ttl from now. It never shortens a lease,
// revives a lost one, or lifts WithMaxHold. On ErrUnavailable the lease is as
// valid as it was.
func (l *Lease) Extend(ctx context.Context, ttl time.Duration) error {
	if err := cmp.Or(checkTTL("ttl", ttl), l.state.lock.cfg.checkGuard("ttl", ttl)); err != nil {
		return invalidKeyf(l.Key(), "%v", err)
	}
	_, err := l.whileHeld(ctx, func(core *protocol.Lease, call *protocol.Call) { core.Extend(call, min(ttl, longest)) })
	return err
}

// Lost returns a channel that is closed when the lease is lost, as promptly as its context
// ends, and for no other reason. Use it where the context given to acquire has a deadline, and
// the lock is held for longer. After Close it is closed when the lease's validity runs out.
func (l *Lease) Lost() <-chan struct{} {
	s := l.state
	l.neverForget() // the program may keep only the channel
	s.driver().Run(func(*protocol.Client) { s.core.ReportExpiryAfterClose() })
	_ = s.status() // records a loss that the watchdog has yet to see
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.lost == nil {
		if l.lost = make(chan struct{}); l.wasLost {
			close(l.lost)
		}
	}
	return l.lost
}

// markLost may be called again. The caller holds state.mu.
func (l *Lease) markLost() {
	if !l.wasLost && l.lost != nil {
		close(l.lost)
	}
	l.wasLost = true
}
