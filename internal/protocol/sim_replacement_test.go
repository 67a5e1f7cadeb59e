package protocol_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// When a server is replaced by one that lacks a hold, exclusion rests on the checks and the pause.
// It is waived only as far as the promise is.
const ruleToldFirst = "a holder that reaches the new server in time is told before a rival begins"

// A drop is a node's loss of a hold, when its server was replaced.
type drop struct {
	node *node
	upAt time.Duration // when the new server could first be reached
	life int           // node.life, with that server
}

// identity is what n's present server says of itself.
func (n *node) identity(key string) *protocol.Server {
	if n.world.anonymous {
		return &protocol.Server{}
	}
	s := &protocol.Server{ID: fmt.Sprint(n.id, ".", n.life), Key: key, Uptime: (n.time() - n.server.Started).Truncate(second)}
	if n.promoted {
		s.Promotion, s.Uptime = s.ID, time.Hour
	}
	return s
}

// observeIdentity is called when l's process hears who a server is. Only one that is new to it
// excuses a pause, so the rules on delays and errors find a pause without need.
func (l *link) observeIdentity(s *protocol.Server) {
	w := l.world
	if s.ID == l.serverID {
		return
	}
	var node, life int
	_, _ = fmt.Sscanf(s.ID, "%d.%d", &node, &life)
	switch {
	case l.serverID != "":
		w.counts[pauses]++
		l.pausedUntil = w.now + protocol.ReplacedPause*101/100 + w.roundTrip()
	case life > 0:
		l.firstLife, l.pausedUntil = life, w.now+protocol.FirstContactPause*101/100
	}
	l.serverID = s.ID
}

// reachedServers returns from when p could reach every node.
func (p *process) reachedServers() time.Duration {
	at := p.trouble.failingUntil
	for _, l := range p.links {
		at = max(at, l.trouble.failingUntil, l.node.trouble.failingUntil)
	}
	return at
}

// mayOverlap reports whether j, whose hold may have been dropped, need not be told before rival begins.
func (j *job) mayOverlap(rival *job) bool {
	w, p := j.world, j.process
	return slices.ContainsFunc(j.origin.drops, func(d drop) bool {
		inTime := second
		if rival.process.links[d.node.id].firstLife >= d.life { // it never met the old server
			inTime = protocol.FirstContactPause - protocol.CheckInterval - 3*w.roundTrip()
		}
		promised := !w.noChecks && !w.anonymous && j.state == holding && !p.crashed && !p.closed()
		return !promised || p.reachedServers() > d.upAt+inTime
	})
}
