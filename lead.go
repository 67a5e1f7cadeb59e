package redislock

import (
	"context"
	"errors"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// Lead waits to hold the lock and then calls fn, whose context ends when the
// leadership does. After a loss it waits for fn to return, discards its result
// and campaigns again, through outages of any length; the hook sees them.
//
// Lead returns, having released the lock, when fn returns while still leading,
// when ctx ends, or after Close or Shutdown. The error is fn's, joined with the
// context's or ErrClosed. There are as many leaders as the lock admits.
//
// Lead returns ErrUnavailable if Redis rejects the client's credentials or rights from the
// start, or a Redlock's clients reach too few different servers. Once they have worked, as before
// a password is rotated, that is an outage like any other.
func (l *Lock) Lead(ctx context.Context, fn func(context.Context) error) error {
	if err := l.checkFunc(ctx, fn); err != nil {
		return err
	}
	l = l.forLead()
	l.cfg.linger = 0 // a leader that steps down leaves the key to the next
	hadAccess := false
	campaign := func() (*Lease, error) {
		lease, refused, err := l.acquire(ctx, Forever)
		hadAccess = hadAccess || refused || err == nil
		return lease, err
	}
	for {
		lease, err := l.obtain(ctx, campaign)
		if err != nil {
			lasting := transport.Misconfigured(err) && (!hadAccess || !transport.Denied(err)) || !hadAccess && errors.Is(err, protocol.ErrSameServer)
			if !errors.Is(err, ErrUnavailable) || lasting || ctx.Err() != nil {
				return also(err, ctx.Err())
			}
			select {
			case <-time.After(protocol.MaxBackoff):
			case <-l.locker.closing.Done():
			case <-ctx.Done():
				return also(err, ctx.Err())
			}
			continue
		}
		err = lease.run(fn)
		switch {
		case l.locker.isClosing():
			return also(err, lease.state.closedError())
		case ctx.Err() != nil || !errors.Is(lease.Err(), ErrLost):
			return also(err, ctx.Err())
		}
	}
}
