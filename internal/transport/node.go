package transport

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/work"
)

// The kinds of client are told apart by their methods, so that a type which
// embeds one counts as that kind.
type (
	singleClient interface {
		Options() *redis.Options
		PoolStats() *redis.PoolStats
		WithTimeout(time.Duration) *redis.Client
	}
	ringClient interface{ Options() *redis.RingOptions }
)

// A Client is a go-redis client for one server, a Sentinel group or a Cluster.
type Client = redis.UniversalClient

// A Node is one server, Sentinel group or Cluster. It is safe for concurrent use.
type Node struct {
	Client redis.UniversalClient

	single  singleClient // nil unless Client is one
	cluster Cluster      // likewise
	handler Handler
	work    *work.Group

	mapLoaded     atomic.Bool  // the Cluster's slot map can be read without blocking
	keysUnchanged atomic.Bool  // the Cluster client is known not to rewrite keys
	mergeFrom     atomic.Int64 // in ns since 1970; see pauseMerging
	anonymous     atomic.Bool  // a server has refused to say who it is, so none is asked again
	oneServer     atomic.Bool  // see IsOneServer
	hidesCluster  atomic.Bool  // Client wraps a Cluster's, and does not have its methods
	probeFrom     atomic.Int64 // in ns since 1970; when IsOneServer may probe again

	mu         sync.Mutex // guards the fields below, and every lane
	lanes      map[destination]*lane
	spared     *worker // see abandon
	monitoring bool    // a timer will call monitor
	closed     bool
}

// NewNode returns a Node whose goroutines are counted in g. It refuses a client
// that can send one key to different servers.
func NewNode(client redis.UniversalClient, h Handler, g *work.Group) (*Node, error) {
	if v := reflect.ValueOf(client); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("is nil")
	}
	switch client.(type) {
	case ringClient, *redis.MultiDBClient:
		return nil, fmt.Errorf("is a %T, which moves keys between servers", client)
	case *redis.AutoPipeliner:
		return nil, errors.New("is an AutoPipeliner; pass the client it was made from")
	}
	n := &Node{Client: client, handler: h, work: g, lanes: map[destination]*lane{}}
	n.single, _ = client.(singleClient)
	n.cluster, _ = client.(Cluster)
	return n, nil
}

// CanWait reports whether a pipeline is known to stay on one connection, which
// Route.Replicas depends on.
func (n *Node) CanWait() bool {
	_, single := n.Client.(interface{ Options() *redis.Options })
	return single || n.IsCluster()
}

// IsCluster reports whether the client is a Redis Cluster's.
func (n *Node) IsCluster() bool { return n.cluster != nil }

// Send queues r and returns at once.
func (n *Node) Send(r *protocol.Request) {
	route := n.handler.Route(r)
	to := destination{replicas: route.Replicas, traffic: route.traffic()}
	if n.mapLoaded.Load() {
		to.primary, _ = n.primaryFor(route.Key) // if there is none, locate reports why
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.lanes[to]
	if l == nil {
		l = newLane(n, to)
		n.lanes[to] = l
	}
	l.push(r, route.Urgency)
}

// Close makes workers exit as soon as they are idle. Send still works.
func (n *Node) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	if n.spared != nil {
		n.spared.cancel()
	}
	for _, l := range n.lanes {
		l.dismiss(len(l.idle))
	}
}
