package driver

import (
	"context"
	"slices"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// A sender connects the protocol's requests to the nodes' pipelines. It locks the
// driver once for a whole pipeline.
type sender struct{ *Driver }

func (sender) Route(r *protocol.Request) transport.Route { return format.Route(r) }

func (sender) Context(r *protocol.Request) context.Context {
	ctx, _ := r.Caller.(context.Context)
	return ctx
}

func (s sender) Depart(requests []*protocol.Request) []*protocol.Request {
	s.Run(func(c *protocol.Client) {
		requests = slices.DeleteFunc(requests, func(r *protocol.Request) bool { return !c.Depart(r) })
	})
	return requests
}

// Prune is called under a node's mutex, so it must not use Run, which may send.
func (s sender) Prune(requests []*protocol.Request) []*protocol.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(requests, (*protocol.Request).Withdrawn)
}

func (s sender) Encode(r *protocol.Request, cmd *transport.Command) {
	s.format.Encode(r, cmd, s.TimeAt)
}

func (s sender) Done(requests []*protocol.Request, replies []transport.Reply) {
	s.Run(func(c *protocol.Client) {
		for i, r := range requests {
			s.reply = format.Decode(r, &replies[i])
			c.Reply(r, &s.reply)
		}
		s.reply = protocol.Reply{}
	})
}
