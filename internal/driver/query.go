package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// Inspect asks the nodes who holds key, until it is sure which holds a majority has.
func (d *Driver) Inspect(ctx context.Context, key string) Outcome {
	inspect := func(how protocol.Inspection) Outcome {
		return d.Await(ctx, true, func(c *protocol.Client, call *protocol.Call) { c.Inspect(call, key, how) })
	}
	if o := inspect(protocol.Sure); !d.onlyReads(o.Err) {
		return o
	}
	return inspect(protocol.SureOnReplicas)
}

// onlyReads reports whether an inspection failed because the client can never write, and so
// cannot prove that it has reached a primary. Either its user may only read, or it leads to a
// replica. The transport has tried a new connection by now, so no failover left it there.
func (d *Driver) onlyReads(e *protocol.Error) bool {
	return e != nil && (transport.Denied(e.Cause) || transport.FromReplica(e.Cause) && !d.anyCluster)
}

// Patience says how long a query goes on when requests fail.
type Patience bool

// The choices.
const (
	FewTries      Patience = false
	ThroughOutage Patience = true // as a waiter does
)

// Ask runs a query on every node. Unless the Outcome has an error a majority has answered,
// and the result has each node's answer, or nil.
func Ask[T any](ctx context.Context, d *Driver, q *format.Query[T], p Patience) ([]*T, Outcome) {
	o := d.Await(ctx, true, func(c *protocol.Client, call *protocol.Call) { c.Query(call, q.Lock, &q.Query, bool(p)) })
	if o.Err != nil {
		return nil, o
	}
	answers := make([]*T, len(o.Fields))
	for node, fields := range o.Fields {
		if fields == nil {
			continue
		}
		answer, ok := q.Decode(fields)
		if !ok {
			o.Err = &protocol.Error{Kind: protocol.Unavailable, Key: q.Lock, Cause: fmt.Errorf("unexpected reply %.100q", fields)}
			return nil, o
		}
		answers[node] = &answer
	}
	return answers, o
}

// TakesAnyKeys reports whether one script is known to be able to name unrelated keys. A proxy that
// shards would send it to its first key's shard, where the others look free. A majority of nodes is
// enough: the answers of the others can only be outvoted.
func (d *Driver) TakesAnyKeys() bool {
	yes := 0
	for _, node := range d.nodes {
		if node.IsOneServer() {
			yes++
		}
	}
	return 2*yes > len(d.nodes)
}

// RoundTrip is about how long a majority takes to answer, or 0 if none has yet.
func (d *Driver) RoundTrip() (roundTrip time.Duration) {
	d.Run(func(c *protocol.Client) { roundTrip = c.RoundTrip() })
	return roundTrip
}

// Acquiring reports whether an acquire is in progress.
func (d *Driver) Acquiring() (acquiring bool) {
	d.Run(func(c *protocol.Client) { acquiring = c.Stats().Waiting > 0 })
	return acquiring
}

// CheckReplicas returns an error if some client cannot wait for replicas.
func (d *Driver) CheckReplicas() error {
	for _, node := range d.nodes {
		if !node.CanWait() {
			return fmt.Errorf("WithReplicas needs a *redis.Client or *redis.ClusterClient, not a %T", node.Client)
		}
	}
	return nil
}

// Ticket returns the name that a protocol's ticket has in Redis.
func (d *Driver) Ticket(n uint64) string { return d.format.Ticket(n) }
