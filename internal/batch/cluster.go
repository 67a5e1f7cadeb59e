package batch

import (
	"context"
	"fmt"
	"sync"

	"github.com/redis/go-redis/v9"
)

const maxRedirects = 4

// A redirect is the last MOVED or ASK that a call received. They are followed
// here because ClusterClient would send a call's WAIT to some other primary.
type redirect struct {
	addr string
	ask  bool
	hops int
}

func (c *Call) asking() bool { return c.redirect != nil && c.redirect.ask }

// reroute reports whether it sent c again, which it does only when err shows
// that c did not run.
func (n *Node) reroute(c *Call, err error) bool {
	if redis.IsTryAgainError(err) && c.Request.Fallback {
		c.Request, c.redirect = c.Request.firstKeyOnly(), nil
		n.Send(c)
		return true
	}
	if n.cluster == nil {
		return false
	}
	addr, ask := redis.IsAskError(err)
	if !ask {
		// With retries off, ClusterClient does not notice a failover by itself.
		n.cluster.ReloadState(context.Background())
		var moved bool
		if addr, moved = redis.IsMovedError(err); !moved {
			return false
		}
	}
	next := &redirect{addr: addr, ask: ask}
	if c.redirect != nil {
		next.hops = c.redirect.hops + 1
	}
	if next.hops == maxRedirects {
		c.Done(failed(fmt.Errorf("%w: too many redirects, the last to %s", ErrNotSent, addr)))
		return true
	}
	c.redirect = next
	n.enqueue(route{stage: following}, c)
	return true
}

// locate passes calls on to the lanes of their primaries. It has lanes of its
// own because it blocks whenever the slot map has to be loaded.
func (n *Node) locate(s stage, calls []*Call) {
	ctx := context.Background()
	var (
		mu     sync.Mutex
		byAddr = map[string]*redis.Client{}
		err    error
	)
	if s == following {
		err = n.cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
			mu.Lock()
			defer mu.Unlock()
			byAddr[primary.Options().Addr] = primary
			return nil
		})
	}
	for _, c := range calls {
		var primary *redis.Client
		if s == following {
			primary = byAddr[c.redirect.addr]
		} else if err == nil {
			primary, err = n.cluster.MasterForKey(ctx, c.Request.key)
		}
		switch {
		case err != nil:
			if c.take() {
				c.Done(failed(fmt.Errorf("%w: %w", ErrNotSent, err)))
			}
		case primary != nil:
			n.enqueue(route{primary: primary, replicas: c.Request.Replicas}, c)
		default:
			n.runUnmapped(c)
		}
	}
}

// runUnmapped reaches a primary that is not in the slot map, such as a new one
// importing its first slot. Only ClusterClient can, so no WAIT is possible.
func (n *Node) runUnmapped(c *Call) {
	reply := runAlone(n.Client, c.Request, true)
	if err := reply.Err(); err == nil || !n.reroute(c, err) {
		c.Done(reply)
	}
}
