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
func (d *Driver) Inspect(ctx context.Context, key string) (*format.Survey, protocol.Outcome) {
	if s, o := Ask(ctx, d, format.Inspect(key, format.Inspection{Sure: true}), FewTries); !d.onlyReads(o.Err) {
		return s, o
	}
	return Ask(ctx, d, format.Inspect(key, format.Inspection{Sure: true, OnReplica: true}), FewTries)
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

// Ask runs a query on every node, and returns its answer unless the Outcome has an error.
func Ask[T any](ctx context.Context, d *Driver, q *format.Query[T], p Patience) (T, protocol.Outcome) {
	answers, o := askAll(ctx, d, p, q)
	return answers[0], o
}

// askAll is Ask for several queries at once. After an error, some may have an answer all the same.
func askAll[T any](ctx context.Context, d *Driver, p Patience, queries ...*format.Query[T]) ([]T, protocol.Outcome) {
	scripts, answers := make([]*protocol.Query, len(queries)), make([]T, len(queries))
	for i, q := range queries {
		scripts[i] = &q.Query
	}
	o := d.Await(ctx, true, func(c *protocol.Client, call *protocol.Call) { c.Query(call, bool(p), scripts...) })
	for i, byNode := range o.Answers {
		if byNode == nil {
			continue
		}
		if answer, ok := queries[i].Decide(byNode); ok {
			answers[i] = answer
		} else {
			o.Err = &protocol.Error{Kind: protocol.Unavailable, Key: queries[i].Lock, Cause: fmt.Errorf("unexpected reply %.100q", fmt.Sprint(byNode))}
		}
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
	return protocol.IsMajority(yes, len(d.nodes))
}

// WithTimeout limits a query to timeout beyond what the distance to Redis explains. That is a few
// round trips, since the query may have to open a connection and load its script.
func (d *Driver) WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, timeout+4*d.RoundTrip())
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
