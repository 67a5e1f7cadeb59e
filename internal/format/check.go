package format

import (
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// A check is a plain read, which costs a fraction of what a script does. That is enough, because
// only a renewal can lose a lease. Reading the value also counts as a use of the key, so the
// LRU and LFU policies do not evict it.

func encodeCheck(r *protocol.Request, cmd *transport.Command) {
	switch {
	case r.Token == "":
		cmd.Read = "exists"
	case r.Spec.Kind == protocol.MutexKind:
		cmd.Read = "get"
	default:
		cmd.Read, cmd.Args = "hget", append(cmd.Args, r.Token)
	}
}

// checkStatus is No if the hold seems to be gone.
func checkStatus(r *protocol.Request, value any) protocol.Status {
	if text, _ := value.(string); r.Token == "" || text == r.Token || text != "" && r.Spec.Kind != protocol.MutexKind {
		return protocol.Yes
	}
	return protocol.No
}
