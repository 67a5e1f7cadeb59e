package recipes

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/redislock/redislock"
)

// A Node is one instance of a service that has one leader.
type Node struct {
	Addr   string
	Locker *redislock.Locker
	leader atomic.Value // its address
}

// Run calls lead whenever this node leads, until ctx ends, as on SIGTERM.
func (n *Node) Run(ctx context.Context, lead func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go n.follow(ctx)
	ended := make(chan error, 1)
	go func() {
		ended <- n.Locker.Mutex("leader", redislock.WithMetadata(n.Addr)).Lead(context.WithoutCancel(ctx), lead)
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	// Shutdown ends lead's context, keeps the lock until lead returns, and hands it over.
	grace, stop := context.WithTimeout(context.Background(), 25*time.Second)
	defer stop()
	return n.Locker.Shutdown(grace)
}

func (n *Node) follow(ctx context.Context) {
	defer n.leader.Store("")
	for status, err := range n.Locker.Watch(ctx, "leader") {
		switch {
		case err != nil: // during an outage, the last known leader is the best guess
		case status.Free():
			n.leader.Store("")
		default:
			n.leader.Store(status.Holders[0].Metadata)
		}
	}
}

// Leader returns the leader's address, or "" if none is known.
func (n *Node) Leader() string {
	addr, _ := n.leader.Load().(string)
	return addr
}

// Ready is a readiness probe, which followers pass too.
func (n *Node) Ready(w http.ResponseWriter, _ *http.Request) {
	if n.Leader() == "" {
		http.Error(w, "no leader is known", http.StatusServiceUnavailable)
	}
}
