package driver

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
	"github.com/redislock/redislock/internal/work"
)

// A transaction is not one of the protocol's requests, so this file has a retry policy of its own
// beside protocol/retry.go, and the simulation does not run it. A try that certainly has not run
// is repeated: after a conflict or a redirect for as long as the lease lasts, and after a failure
// for txPatience. The pauses are short, because after a failover each try uses up one stale connection.
const (
	txPatience   = 3 * time.Second
	txMaxBackoff = 100 * time.Millisecond
)

var errHoldNotSeen = errors.New("the lease is held, but not on the server that the transaction reached; " +
	"a Cluster client's hook that rewrites keys cannot apply to a transaction")

// NewBatch returns an empty Batch.
func (d *Driver) NewBatch() *transport.Batch { return d.nodes[0].NewBatch() }

// Transact runs b on the only node, as a transaction that lease guards. allowed is asked before
// each step, and must return an error once the lease has ended.
func (d *Driver) Transact(ctx context.Context, lease *protocol.Lease, replicas int, b *transport.Batch, allowed func() error) (transport.TxStatus, error) {
	var guard *transport.Guard
	end := &call{done: make(chan struct{}, 1)}
	end.Data = end
	d.Run(func(c *protocol.Client) {
		guard = d.format.Guard(lease.Holds())
		guard.Replicas, guard.RoundTrip, guard.Confirm, guard.Ended = replicas, c.RoundTrip(), allowed, end.done
		lease.AwaitEnd(&end.Call)
	})
	var spaced bool
	defer d.Run(func(c *protocol.Client) {
		if c.Cancel(&end.Call, false); spaced {
			lease.RestoreRenewals()
		}
	})

	var failure error // of the last try, if Redis was at fault
	var failingSince protocol.Time
	for backoff := time.Millisecond; ; backoff = min(2*backoff, txMaxBackoff) {
		if err := cmp.Or(allowed(), ctx.Err()); err != nil && failure != nil {
			return transport.TxFailed, failure
		} else if err != nil {
			return transport.TxWithheld, err
		}
		switch status, err := d.nodes[0].Transact(ctx, guard, b); status {
		case transport.TxConflict:
			spaced, failure, failingSince = true, nil, 0
			d.Run(func(*protocol.Client) { lease.SpaceRenewals() })
		case transport.TxRedirected:
			failure, failingSince = err, 0
		case transport.TxCheckFailed:
			// A renewal gives the verdict, so that there is one way to lose a lease, and a
			// transaction that looked in the wrong place cannot end a healthy one.
			if err = cmp.Or(d.Touch(ctx, lease), errHoldNotSeen); allowed() != nil {
				return transport.TxWithheld, allowed()
			}
			fallthrough
		case transport.TxFailed:
			if errors.Is(err, context.Canceled) && failure == nil {
				return transport.TxWithheld, err
			}
			failure, failingSince = err, cmp.Or(failingSince, d.Now())
			if transport.Permanent(err) || d.Now()-failingSince >= txPatience {
				return transport.TxFailed, err
			}
		default:
			return status, err
		}
		work.Sleep(ctx, backoff/2+rand.N(backoff/2))
	}
}

// Touch writes the lease's keys with a renewal that adds no time. That aborts a transaction that
// watches them, and loses the lease if its token is gone. It also returns nil if the lease has ended.
func (d *Driver) Touch(ctx context.Context, lease *protocol.Lease) error {
	o := d.Await(ctx, true, func(_ *protocol.Client, call *protocol.Call) { lease.Extend(call, time.Millisecond) })
	if o.Err != nil {
		return cmp.Or(o.Err.Cause, o.Interrupted, protocol.ErrNoAnswer)
	}
	return nil
}
