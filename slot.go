package redislock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/work"
)

// Slot returns the lowest number from 0 that no other holder of the Semaphore has, which is
// always under n. Use it to pick one of a pool of accounts or GPUs, or as a worker's ID.
//
// The first call goes to Redis and needs the lease to be held; later calls return the same number.
// The number stays taken for exactly as long as the hold does: through Resume, Revoke and
// WithMinHold too. If a failover keeps the hold but forgets its number, the lease is lost.
// A first call just after a failover takes 2 s, so that such a holder hears of it first.
//
// Slot is ErrInvalid for another kind of lock, and for a weight over 1. It reads every hold, so it
// may also be ErrInvalid among over 2,048 holders, or over 1 MiB of their descriptions.
func (l *Lease) Slot(ctx context.Context) (int, error) {
	lock, core := l.state.lock, l.state.core
	switch {
	case lock.kind != KindSemaphore:
		return 0, invalidKeyf(l.Key(), "Slot needs a Semaphore, not a %s lock", l.state.kind())
	case lock.cfg.weight > 1:
		return 0, invalidKeyf(l.Key(), "Slot needs a hold of one permit, not of %d", lock.cfg.weight)
	}
	var slot *int
	l.state.driver().Run(func(*protocol.Client) { slot = core.Slot() })
	for slot == nil {
		taken, err := l.takeSlot(ctx)
		if err != nil {
			return 0, err
		}
		var pause time.Duration
		l.state.driver().Run(func(*protocol.Client) { pause, slot = core.KeepSlot(taken), core.Slot() })
		if slot == nil && !work.Sleep(ctx, pause) {
			return 0, cmp.Or(l.Err(), keyError(ErrUnavailable, l.Key(), fmt.Errorf("%w: %w", protocol.ErrPaused, ctx.Err())))
		}
	}
	return *slot, nil
}

// takeSlot has Redis write a slot into the hold, unless it has one, and returns it.
func (l *Lease) takeSlot(ctx context.Context) (int, error) {
	script := format.TakeSlot(l.state.lock.keys[0], l.state.core.Token())
	o, err := l.whileHeld(ctx, func(core *protocol.Lease, call *protocol.Call) { core.TakeSlot(call, &script.Query) })
	if err != nil {
		return 0, err
	}
	switch answer, ok := script.Decide(o.Answers[0]); {
	case answer.Crowded:
		return 0, invalidKeyf(l.Key(), "too many holders for Slot, which reads up to 2,048 of them and 1 MiB of their descriptions")
	case !ok || !answer.Granted: // a renewal gives the verdict, and says why
		return 0, cmp.Or(l.Extend(ctx, minTTL), keyError(ErrUnavailable, l.Key(), errors.New("the server gave no slot")))
	default:
		return answer.Slot, nil
	}
}
