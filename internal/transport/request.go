package transport

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/protocol"
)

// A Route says where a request goes, and how urgently.
type Route struct {
	// Key picks the shard of a Cluster.
	Key string
	// Replicas is how many replicas must acknowledge what the request wrote.
	Replicas int
	// Urgency orders the requests that wait for a pipeline: strictly, and first come, first
	// served within one. Each has a pipeline that those below it cannot take.
	Urgency protocol.Urgency
	// Bytes is about how much text there is in the request and its reply.
	Bytes int
	// Query marks a request on which no lease depends. It shares no pipeline with those.
	Query bool
	// Page marks a Query whose reply has a size that cannot be known, up to about 160 KiB.
	Page bool
}

// A Script is Lua source, sent by its hash where the server knows it.
type Script struct {
	source, hash any     // strings, boxed once
	merged       *Script // runs it for several requests
}

// NewScript prepares source for use in commands.
func NewScript(source string) *Script {
	s := newScript(source)
	s.merged = newScript(mergedSource(source))
	return s
}

func newScript(source string) *Script {
	return &Script{source: source, hash: redis.NewScript(source).Hash()}
}

// A Command is what a request asks of Redis. It is filled in afresh for every
// send, so that no send sees what a client hook did to another.
type Command struct {
	// Script is nil for SET Keys[0] Args[0] NX PX Args[1], whose reply is 1 or 0.
	Script *Script
	// Read, if it is not empty, names a command to send in place of those, with Keys[0] and
	// Args. It must change nothing. The reply is an empty string if the key is missing or of another type.
	Read string
	// Identify says whether Reply.Server is needed.
	Identify protocol.Identify
	// Keys, of which there is at least one, and Args are appended to. Args are
	// strings and int64s.
	Keys []string
	Args []any
	// Probe is a key in the same slot to look for right afterwards, if not empty.
	Probe string
	// Fallback lets the script run with its first key alone when a Cluster refuses
	// several, as it does while their slot migrates.
	Fallback bool
	// Mergeable lets the script share a command with others. It should nearly always reply 1.
	// After any other reply it is sent again, so that must have been harmless on any shard.
	Mergeable bool
}

// A Reply is the outcome of a request.
type Reply struct {
	Value any
	Err   error
	// Unreplicated reports that too few replicas acknowledged. Nothing was undone.
	Unreplicated bool
	// Found reports that the Probe key exists, or could not be looked for.
	Found bool
	// Server is who answered, if Command.Identify asked for that and there is no error.
	Server *protocol.Server
}

// A Handler gives meaning to requests. Its methods are called
// concurrently, and must not keep the slices that they are given.
type Handler interface {
	// Route must be cheap and take no lock.
	Route(*protocol.Request) Route
	// Context returns the caller's context, or nil. Client hooks see its values
	// when the request travels alone.
	Context(*protocol.Request) context.Context
	// Depart is called once for each pipeline, just before it is sent, and filters
	// rs in place. The requests that it drops get no Done.
	Depart(rs []*protocol.Request) []*protocol.Request
	// Prune filters withdrawn requests out of a long queue, in place. It is called
	// from Send, under the Node's mutex.
	Prune(rs []*protocol.Request) []*protocol.Request
	// Encode may be called again, for a request that is known not to have run, or is Mergeable.
	Encode(*protocol.Request, *Command)
	// Done is called exactly once for each departed request, within about six
	// seconds. It may call Send.
	Done(rs []*protocol.Request, replies []Reply)
}
