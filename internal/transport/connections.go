package transport

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// go-redis has no call that closes a pooled connection. It closes one by itself after a
// timeout, and when the first command of a pipeline gets READONLY. This file uses both.

const (
	maxPings = 12
	// maxRefusals is how many batches in a row may get nothing but error replies
	// before the connections are replaced.
	maxRefusals = 2
)

// testConnections is called when a pipeline is stuck. If a NAT has forgotten one connection
// it has forgotten them all, and each would swallow a request in turn. Those whose
// PING times out are closed.
func (l *lane) testConnections() { l.pingIdleConnections(ping) }

// replaceConnections closes the idle connections, whatever they reply. After a failover they
// can lead to the old primary, which may refuse in any words, while new ones reach its successor.
func (l *lane) replaceConnections() { l.pingIdleConnections(lastPing) }

// pingIdleConnections sends its PINGs together, so that they take a connection each.
// It is called under the mutex.
func (l *lane) pingIdleConnections(r role) {
	n := l.node
	if n.cluster != nil {
		n.cluster.ReloadState(context.Background())
	}
	if l.server == nil || l.pinging > 0 || n.closed {
		return
	}
	l.pinging = min(l.idleConnections(), maxPings)
	limit := monitorEvery/2 + 2*l.roundTrip
	for range l.pinging {
		n.work.Go(func() {
			_ = l.ping(r, limit)
			n.mu.Lock()
			defer n.mu.Unlock()
			l.pinging--
		})
	}
}

func (l *lane) ping(r role, limit time.Duration) error {
	p := newPipeline(context.Background(), 1)
	p.queue(r, "ping")
	p.run(l.server.WithTimeout(limit).Pipeline())
	return p.err
}

// dropClosedConnections is called when the server has hung up on a pipeline. If it has closed one
// idle connection it has probably closed them all. go-redis notices that of a plain socket, but
// each TLS connection would fail a request in turn, and use up the caller's tries.
func (l *lane) dropClosedConnections() {
	if l.server == nil {
		return
	}
	for left := l.idleConnections(); left > 0 && hungUp(l.ping(ping, stuckAfter)); {
		left = min(left-1, l.idleConnections())
	}
}

// idleConnections counts those that the next pipelines would be given.
func (l *lane) idleConnections() int {
	stats := l.server.PoolStats()
	if own := stats.PipelineStats; own != nil && (own.IdleConns > 0 || int(own.TotalConns) < l.pipelinePoolSize()) {
		return int(own.IdleConns)
	}
	return int(stats.IdleConns)
}

// SetErr is called by go-redis as it reads each reply. To have the connection closed, it
// makes the pipeline's first command look as if it had got READONLY. pipeline.run undoes that.
func (c *command) SetErr(err error) {
	if c.Cmd.SetErr(err); err != nil && (redis.HasErrorPrefix(err, "MOVED ") || redis.HasErrorPrefix(err, "ASK ")) {
		c.pipeline.redirected.Store(true)
	}
	if p := c.pipeline; !p.fakedReadOnly && (c.role == lastPing || FromReplica(err)) {
		first := &p.cmds[0].(*command).Cmd
		p.fakedReadOnly, p.realFirstErr = true, first.Err()
		first.SetErr(readOnlyError{})
	}
}

type readOnlyError struct{}

func (readOnlyError) Error() string { return "READONLY redislock is replacing this connection" }
func (readOnlyError) RedisError()   {}
