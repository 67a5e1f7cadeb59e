package protocol

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A server that has restarted or taken over may lack holds whose leases are still valid. Their
// holders find that out by their next check (check.go). Until they have had the time for it, a
// Client begins no lease on that server. It takes and renews the key as usual, and only puts off
// the end of the call.

const (
	// ReplacedPause follows the discovery that a server has replaced another. A holder may need a
	// second of it to connect again.
	ReplacedPause = 2 * time.Second
	// FirstContactPause is for a server that may have just replaced one which this Client never met.
	FirstContactPause = 500 * time.Millisecond
)

// A server is one that has answered for a node. A node has several if it is a Cluster, or a proxy
// that shards.
type server struct {
	Server   // as it was met. Its Key is how it is found again.
	metAt    Time
	heardAt  Time // it has answered since
	usedAt   Time // when a lease last began on it
	opensAt  Time // when leases may begin
	silentTo Time // it has not answered a check, and is sent no other until then
	busyTo   Time // its checks were slow, as on a narrow link, so it is sent only one at a time until then
	replaced bool

	// suspects are the servers that it may have replaced, and that have yet to show that it has not.
	suspects []*server
	failures int // of the requests that would show that

	// A server has one vote in a Redlock, through the node that met it first.
	twin    *server // the same server, if that was another node
	nodes   []int   // that lead to it, if it is the first
	refusal Failure // what the replies of the others count as
}

// identification is what a request that may be granted asks of its server.
func (c *Client) identification() Identify {
	if c.policy.Checks {
		return IdentifyServer
	}
	return IdentifyNot
}

// attribute notes which server gave a reply, and returns the reply that is to count.
func (c *Client) attribute(r *Request, reply *Reply) *Reply {
	var s *server
	if reply.Server != nil {
		s = c.identify(r, reply.Server)
	}
	if r.hold == nil || r.Op == OpRelease || reply.Status == Failed {
		return reply
	}
	n := &r.hold.nodes[r.Node]
	if n.server = cmp.Or(s, n.server); n.server.isDuplicate() {
		return &Reply{Failure: &n.server.twin.refusal}
	}
	if l := r.hold.lease; s != nil && reply.Status == Yes && l != nil && l.acquirer != nil {
		n.granted = true
		l.acquirer.reconsiderPause()
	}
	return reply
}

// identify returns the server that has answered r, and acts on it if it is new.
func (c *Client) identify(r *Request, said *Server) *server {
	n := &c.nodes[r.Node]
	i := slices.IndexFunc(n.servers, func(s *server) bool {
		return s.ID == said.ID && (s.Promotion == said.Promotion || said.Promotion == "")
	})
	isNew := i < 0
	if isNew {
		i, n.servers = len(n.servers), append(n.servers, c.meet(r.Node, said))
	}
	s := n.servers[i]
	if s.heardAt = max(s.heardAt, r.Sent); len(n.servers) > 1 && s.ID != "" {
		c.compareServers(r, s, said.Key, isNew)
	}
	return s
}

// meet returns a server that is new to a node. If the node has others, it is either their
// successor or another shard. Asking who now answers for their keys tells which.
func (c *Client) meet(node int, said *Server) *server {
	s := &server{Server: *said, nodes: []int{node}, metAt: c.now}
	if s.ID == "" {
		return s
	}
	// Redis does not say when it was promoted. Just afterwards, it has no replica.
	if s.Uptime < ReplacedPause || s.Promotion != "" && !s.HasReplicas {
		s.opensAt = c.now + FirstContactPause
	}
	for i := range c.nodes {
		for _, other := range c.nodes[i].servers {
			switch {
			case i != node && other.ID == s.ID && !other.isDuplicate():
				s.noteTwin(other)
			case i == node && s.mayHaveReplaced(other):
				s.suspects = append(s.suspects, other)
				c.askWhoHas(node, other)
			}
		}
	}
	return s
}

// mayHaveReplaced is false for a Cluster's primary that was one already while other still ran.
// If that has other's keys, they have migrated, and nothing was lost.
func (s *server) mayHaveReplaced(other *server) bool {
	return other.ID != "" && (!s.InCluster || s.Promotion != "" || s.metAt-s.Uptime > other.heardAt)
}

// askWhoHas asks who answers for the key by which s was met.
func (c *Client) askWhoHas(node int, s *server) *Request {
	r := &Request{Command: Command{Op: OpCheck, Urgency: High, Identify: IdentifyKey, Key: s.Key}, Node: node}
	c.send(r)
	return r
}

// askAgain repeats a failed askWhoHas a few times, if a pause depends on it.
func (c *Client) askAgain(r *Request) {
	for _, s := range c.nodes[r.Node].servers {
		i := slices.IndexFunc(s.suspects, func(other *server) bool { return other.Key == r.Key })
		if i >= 0 && s.failures < quickTries*len(s.suspects) && c.state != closed {
			s.failures++
			c.askWhoHas(r.Node, s.suspects[i])
			return
		}
	}
}

// compareServers draws the conclusions from s having answered r, and having done so for key.
func (c *Client) compareServers(r *Request, s *server, key string, isNew bool) {
	n := &c.nodes[r.Node]
	// Holds are renewed without waiting for proof, and also if a held key turns up on a new server.
	inDoubt, cleared := isNew && (len(s.suspects) > 0 || r.Op == OpCheck), false
	for _, other := range n.servers {
		switch suspect := slices.Index(other.suspects, s); {
		case other == s:
		case other.ID == s.ID || other.Key == key:
			// s may have passed for another shard at first, while a connection still led to other.
			if other.replaced = true; !s.InCluster || slices.Contains(s.suspects, other) {
				s.opensAt, s.suspects = s.metAt+ReplacedPause, nil
			}
		case suspect >= 0 && key == s.Key && r.Identify == IdentifyKey && r.Sent >= other.metAt:
			other.suspects, cleared = slices.Delete(other.suspects, suspect, suspect+1), true
		}
	}
	n.servers = slices.DeleteFunc(n.servers, func(other *server) bool { return other.replaced })
	if inDoubt {
		c.doubtAll()
	}
	for l := c.acquiring.first; cleared && l != nil; l = l.next {
		l.acquirer.reconsiderPause()
	}
}

// pauseEnd is when what s has granted counts.
func (s *server) pauseEnd() Time {
	if len(s.suspects) > 0 {
		return s.metAt + ReplacedPause
	}
	return s.opensAt
}

// pauseEnd is when a majority of the servers that have granted h will be past their pause.
func (h *hold) pauseEnd() Time {
	if !h.client.policy.Checks {
		return 0
	}
	return reachedByMajority(len(h.nodes), func(node int) Time {
		if n := &h.nodes[node]; n.granted {
			return n.server.pauseEnd()
		}
		return Never
	})
}

func (s *server) isDuplicate() bool { return s != nil && s.twin != nil && !s.twin.replaced }

// noteTwin records that s, which is new to its node, is other, which another node met first.
func (s *server) noteTwin(other *server) {
	s.twin = other
	other.nodes = slices.Compact(slices.Sorted(slices.Values(append(other.nodes, s.nodes...))))
	other.refusal = Failure{Err: fmt.Errorf("clients %v: %w", other.nodes, ErrSameServer), Permanent: true, MayHaveRun: true}
}
