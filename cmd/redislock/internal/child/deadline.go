package child

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redislock/redislock"
)

// ErrMaxHold means that the command has run for as long as it may.
var ErrMaxHold = errors.New("--max-hold has run out")

// A Timing divides a lease's TTL between riding out an outage and ending the command.
// Counted back from the lease's end, KILL is sent at margin, and TERM grace before that.
type Timing struct {
	ttl        time.Duration
	renewEvery time.Duration
	grace      time.Duration
	margin     time.Duration // for a busy machine, whose timers are late
}

// NewTiming renews twice as often as the library would, which wins back the part of
// the lease that the default grace takes.
func NewTiming(ttl, killAfter time.Duration) Timing {
	return Timing{
		ttl:        ttl,
		renewEvery: max(ttl/6, time.Millisecond),
		grace:      min(killAfter, ttl/3),
		margin:     min(ttl/20, 250*time.Millisecond),
	}
}

// Options give a lease this TTL and rate of renewal.
func (t Timing) Options() []redislock.Option {
	return []redislock.Option{redislock.WithTTL(t.ttl), redislock.WithRenewEvery(t.renewEvery)}
}

// A Deadline says when a command must be ended, so that it does not outlast its lease
// or --max-hold.
type Deadline struct {
	Timing
	lease   *redislock.Lease
	began   time.Time
	maxHold time.Duration // redislock.Forever if there is no limit
	until   time.Time     // the lease's end, as last seen while it was held
	err     error         // once set, it stays
}

// NewDeadline first extends a lease that is short, as one can be after a slow grant.
// The command would otherwise get TERM as soon as it had started.
func NewDeadline(lease *redislock.Lease, t Timing, maxHold time.Duration) (*Deadline, error) {
	if time.Until(lease.Until()) < t.ttl*2/3 {
		if err := lease.Extend(lease.Context(), t.ttl); err != nil {
			return nil, err
		}
	}
	return &Deadline{Timing: t, lease: lease, began: time.Now(), maxHold: maxHold, until: lease.Until()}, lease.Err()
}

// check returns how long the command may run until the next check. If it must be ended
// now, the error is an ErrLost or an ErrMaxHold.
//
// WithMaxHold would not do for the latter: the lease must be renewed during the grace.
func (d *Deadline) check() (time.Duration, error) {
	if d.update(); d.err == nil && d.spare() <= d.margin {
		// The outage may have ended since the last renewal failed. Or there was none,
		// and this process has just been continued after Ctrl-Z.
		ctx, cancel := context.WithTimeout(context.Background(), d.margin)
		defer cancel()
		_ = d.lease.Extend(ctx, d.ttl) // the lease's end tells the outcome
		if d.update(); d.err == nil && d.spare() <= d.margin {
			d.err = d.notRenewed()
		}
	}
	holdLeft := d.maxHold - time.Since(d.began)
	if d.err == nil && holdLeft <= 0 {
		return 0, fmt.Errorf("%q: %w after %v, so the command was ended", d.lease.Key(), ErrMaxHold, d.maxHold)
	}
	return min(d.spare()-d.margin, d.renewEvery, holdLeft), d.err
}

func (d *Deadline) update() {
	until := d.lease.Until()
	switch d.err = cmp.Or(d.err, d.lease.Err()); {
	case d.err != nil:
	case d.passed(): // this process was stopped before it could tell the guard of a renewal
		d.err = d.notRenewed()
	default:
		d.until = until
	}
}

func (d *Deadline) passed() bool { return !time.Now().Before(d.until) }

// spare returns the time until TERM is due.
func (d *Deadline) spare() time.Duration { return time.Until(d.until) - d.margin - d.grace }

// graceLeft returns how long a command that gets TERM now may take to end.
func (d *Deadline) graceLeft() time.Duration { return min(d.grace, time.Until(d.until)-d.margin) }

func (d *Deadline) notRenewed() error {
	return fmt.Errorf("%w: %q: it was not renewed in time, so the command was ended", redislock.ErrLost, d.lease.Key())
}
