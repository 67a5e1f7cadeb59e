// Package batch runs Lua scripts on a Redis deployment without blocking the
// caller. Concurrent calls share pipelines, a lone call leaves at once, and a
// call that may have run is never resent: that is the caller's decision.
package batch

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/work"
)

// replicaWait bounds WAIT, which holds up the replies in its pipeline.
const replicaWait = 500 * time.Millisecond

// The kinds of client are told apart by their methods, so that a type which
// embeds one counts as that kind.
type (
	singleClient  interface{ Options() *redis.Options }
	ringClient    interface{ Options() *redis.RingOptions }
	clusterClient interface {
		MasterForKey(context.Context, string) (*redis.Client, error)
		ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error
		ReloadState(context.Context)
	}
)

// A Node is one server, Sentinel group or Cluster. It is safe for concurrent use.
type Node struct {
	Client redis.UniversalClient

	cluster clusterClient // nil unless Client is one
	work    *work.Group

	mu       sync.Mutex // guards the fields below, and every lane
	lanes    map[route]*lane
	sweeping bool // a timer will dismiss idle workers
	closed   bool
}

// NewNode returns a Node whose goroutines are counted in g. It refuses a client
// that can send one key to different servers.
func NewNode(client redis.UniversalClient, g *work.Group) (*Node, error) {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("is nil")
	}
	switch client.(type) {
	case ringClient, *redis.MultiDBClient:
		return nil, fmt.Errorf("is a %T, which moves keys between servers", client)
	case *redis.AutoPipeliner:
		return nil, errors.New("is an AutoPipeliner; pass the client it was made from")
	}
	cluster, _ := client.(clusterClient)
	return &Node{Client: client, cluster: cluster, work: g, lanes: map[route]*lane{}}, nil
}

// CanWait reports whether a pipeline is known to stay on one connection, which
// Request.Replicas depends on.
func (n *Node) CanWait() bool {
	_, single := n.Client.(singleClient)
	return single || n.cluster != nil
}

// Send queues c and returns at once.
func (n *Node) Send(c *Call) {
	if n.cluster != nil {
		n.enqueue(route{stage: locating}, c)
	} else {
		n.enqueue(route{replicas: c.Request.Replicas}, c)
	}
}

// Close makes workers exit as soon as they are idle. Send still works.
func (n *Node) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	n.dismissIdle()
}

// run sends calls down r and delivers their replies.
func (n *Node) run(r route, calls []*Call) {
	client := n.Client
	if r.primary != nil {
		client = r.primary
	}
	calls = slices.DeleteFunc(calls, func(c *Call) bool { return !c.take() })
	for withSource := false; len(calls) > 0; withSource = true {
		unknown := calls[:0]
		for i, reply := range exchange(client, calls, r.replicas, withSource) {
			switch c, err := calls[i], reply.Err(); {
			case err != nil && !withSource && redis.HasErrorPrefix(err, "NOSCRIPT"):
				unknown = append(unknown, c)
			case err != nil && n.reroute(c, err):
			default:
				c.Done(reply)
			}
		}
		calls = unknown
	}
}

// exchange makes one round trip, and returns a reply for each call.
func exchange(client redis.UniversalClient, calls []*Call, replicas int, withSource bool) []Reply {
	ctx := context.Background()
	if c := calls[0]; len(calls) == 1 && replicas == 0 && !c.asking() && c.Request.Probe == "" {
		return []Reply{runAlone(client, c.Request, withSource)}
	}
	type sent struct{ cmd, probe *redis.Cmd }
	all, pipe := make([]sent, len(calls)), client.Pipeline()
	for i, c := range calls {
		if c.asking() {
			pipe.Do(ctx, "asking")
		}
		all[i].cmd = c.Request.command(withSource)
		_ = pipe.Process(ctx, once{all[i].cmd}) // only queues
		if c.Request.Probe != "" {
			all[i].probe = pipe.Do(ctx, "exists", c.Request.Probe)
		}
	}
	var wait *redis.Cmd
	if replicas > 0 {
		// WAIT speaks for its own connection's writes, so it rides with them.
		wait = pipe.Do(ctx, "wait", replicas, waitLimit(client).Milliseconds())
	}
	_, err := pipe.Exec(ctx)

	acks, waitErr := 0, error(nil)
	if wait != nil {
		acks, waitErr = wait.Int()
	}
	replies := make([]Reply, len(calls))
	for i, s := range all {
		switch {
		case s.cmd.Err() != nil:
		case s.cmd.Val() == nil:
			s.cmd.SetErr(err) // a client hook can fail a pipeline without marking its commands
		case waitErr != nil:
			s.cmd.SetErr(fmt.Errorf("%w: %w", errAfterRun, waitErr))
		}
		replies[i] = calls[i].Request.reply(s.cmd)
		replies[i].Unreplicated = acks < replicas
		replies[i].Found = s.probe != nil && s.probe.Val() != int64(0)
	}
	return replies
}

// runAlone sends r without a pipeline, and so without a probe or a WAIT.
func runAlone(client redis.UniversalClient, r *Request, withSource bool) Reply {
	cmd := r.command(withSource)
	cmd.SetErr(client.Process(context.Background(), once{cmd}))
	reply := r.reply(cmd)
	reply.Unreplicated, reply.Found = r.Replicas > 0, r.Probe != ""
	return reply
}

// waitLimit stays inside the client's read timeout, which WAIT does not extend.
func waitLimit(client redis.UniversalClient) time.Duration {
	if c, ok := client.(singleClient); ok && c.Options().ReadTimeout > 0 {
		return max(time.Millisecond, min(replicaWait, c.Options().ReadTimeout/2))
	}
	return replicaWait
}
