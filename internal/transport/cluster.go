package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Cluster is a redis.ClusterClient, or a type that embeds one.
//
// Pipelines go through the ClusterClient, so that its hooks apply and it follows
// redirects. Each holds the requests of one primary, since it waits for the slowest.
// Those with a WAIT go to the primary's own client instead, because ClusterClient
// would send the WAIT to some other primary.
type Cluster interface {
	MasterForKey(context.Context, string) (*redis.Client, error)
	ReloadState(context.Context)
	Options() *redis.ClusterOptions
}

// primaryFor blocks only until the slot map has been loaded once.
func (n *Node) primaryFor(key string) (*redis.Client, error) {
	return n.cluster.MasterForKey(context.Background(), key)
}

// locate serves the lane of requests whose primary Send could not find. It passes
// them on or fails them, and reports false if the worker was abandoned.
func (w *worker) locate() bool {
	n := w.lane.node
	if !n.mapLoaded.Load() {
		var err error
		if !w.block(func() { _, err = n.cluster.MasterForKey(w.ctx, "") }) {
			return false
		}
		if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			w.failUnsent(err)
			return true
		}
		n.mapLoaded.Store(true)
	}
	all := w.requests
	for i, r := range all {
		if _, err := n.primaryFor(n.handler.Route(r).Key); err != nil {
			w.requests = all[i : i+1]
			w.failUnsent(err)
		} else {
			n.Send(r)
		}
	}
	w.requests = all
	return true
}

// awaitNewMap gives the slot map a moment to move key off the lane's primary. A ReadOnly client is
// not redirected by an old primary that has become a replica: its script starts there, and fails.
// A caller's few quick tries would otherwise all be over before the map had been reloaded.
func (l *lane) awaitNewMap(key string) {
	for began := time.Now(); l.serves(key) && time.Since(began) < monitorEvery; {
		time.Sleep(time.Millisecond)
	}
}

// failUnsent fails requests that have not departed.
func (w *worker) failUnsent(err error) {
	w.depart()
	w.fail(fmt.Errorf("%w: %w", errNotSent, err))
}

// checkKeysUnchanged fails the requests unless a key reaches Redis through the
// ClusterClient's hooks as it is. They are about to bypass those hooks, and would
// otherwise name different keys from the rest of the program. It reports false if
// the worker was abandoned.
func (w *worker) checkKeysUnchanged() bool {
	n := w.lane.node
	key := n.handler.Route(w.requests[0]).Key
	p := newPipeline(w.ctx, 1)
	p.add(&Command{Script: echoKey, Keys: []string{key}}, attempt{noScripts: alwaysSource})
	if !w.block(func() { p.run(n.Client.Pipeline()) }) {
		return false
	}
	switch reply, _ := p.next(); {
	case reply.Err != nil:
		n.cluster.ReloadState(context.Background())
		w.fail(fmt.Errorf("%w: %w", errNotSent, p.clusterError(reply.Err)))
	case reply.Value != key:
		w.fail(errRewritesKeys)
	default:
		n.keysUnchanged.Store(true)
	}
	return true
}

var echoKey = NewScript("return KEYS[1]")

// redirect points a at the address in err, if that is a MOVED or an ASK.
func (l *lane) redirect(a *attempt, err error) bool {
	addr, asking := redis.IsAskError(err)
	if !asking {
		var moved bool
		if addr, moved = redis.IsMovedError(err); !moved {
			return false
		}
		l.node.cluster.ReloadState(context.Background())
	}
	// Redis puts no brackets round an IPv6 host, and leaves out a host that it does
	// not know, meaning its own.
	colon := strings.LastIndexByte(addr, ':')
	host, port := strings.Trim(addr[:max(colon, 0)], "[]"), addr[colon+1:]
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(cmp.Or(a.addr, l.primary.Options().Addr))
	}
	a.addr, a.asking = net.JoinHostPort(host, port), asking
	return true
}

// clientAt returns a client for the primary at addr, to be used until done is called.
func (n *Node) clientAt(addr string, like *redis.Client) (client *redis.Client, done func()) {
	// ForEachMaster would reload the slot map, perhaps from a frozen node. Sampling
	// it finds any primary with a fair share of the slots.
	for i := range 1000 {
		if c, err := n.primaryFor(strconv.Itoa(i)); err == nil && (c.Options().Addr == addr || c.NodeAddress() == addr) {
			return c, func() {}
		}
	}
	// This is a new primary, importing its first slots.
	options := *like.Options()
	options.Addr, options.NodeAddress = addr, addr
	options.MinIdleConns, options.PipelineMinIdleConns, options.PushNotificationProcessor = 0, 0, nil
	client = n.cluster.Options().NewClient(&options)
	return client, func() { _ = client.Close() }
}

// clusterError corrects an error of one of p's commands. When ClusterClient sends
// commands again after a redirect or a failed dial, and the connection then breaks,
// most keep their first error, although they may have run.
func (p *pipeline) clusterError(err error) error {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	if moved || asked {
		return fmt.Errorf("no reply after the redirect %q: %w", err.Error(), errGaveUp)
	}
	if answered(err) || MayHaveRun(err) {
		return err
	}
	if i := slices.IndexFunc(p.cmds, brokeOff); i >= 0 {
		return p.cmds[i].Err()
	}
	return err
}

// brokeOff reports whether cmd was sent and got no reply.
func brokeOff(cmd redis.Cmder) bool {
	return cmd.Err() != nil && !answered(cmd.Err()) && MayHaveRun(cmd.Err())
}
