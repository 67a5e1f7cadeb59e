package format

import (
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// ticketBytes is about what a heartbeat spends on a ticket.
const ticketBytes = 12

// Route says where a request goes, how urgently, and how large it is. It reads only fields
// that are set when the request is made.
func Route(r *protocol.Request) transport.Route {
	route := transport.Route{Key: r.Key, Replicas: r.Replicas(), Urgency: r.Urgency, Bytes: len(r.Key) + len(r.Token)}
	switch r.Op {
	case protocol.OpAcquire, protocol.OpCheck:
		if r.Spec != nil {
			route.Bytes += len(r.Spec.Holder)
		}
	case protocol.OpHeartbeat:
		route.Bytes += ticketBytes * len(r.Heartbeat.Tickets)
	case protocol.OpRelease:
		if r.Done && r.Spec.Result != nil {
			route.Bytes += len(*r.Spec.Result)
		}
	case protocol.OpQuery:
		route.Query, route.Bytes = true, bytesIn(r.Query.Keys)+bytesIn(r.Query.Args)+r.Query.ReplyBytes
		route.Page = r.Query.NextPage != nil
	}
	return route
}

func bytesIn(texts []string) (n int) {
	for _, text := range texts {
		n += len(text)
	}
	return n
}
