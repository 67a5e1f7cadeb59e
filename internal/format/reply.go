package format

import (
	"fmt"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// refusals are REFUSED, DONE and AGAIN in lua/serve.lua.
var refusals = map[int64]protocol.Status{0: protocol.No, 2: protocol.Done, 3: protocol.Again}

// Decode reads what Redis said to a request.
func Decode(r *protocol.Request, raw *transport.Reply) protocol.Reply {
	op := r.Op
	if op == protocol.OpQuery && r.Query.MayDeny && transport.KeyDenied(raw.Err) {
		return protocol.Reply{Status: protocol.Yes, Fields: []string{}}
	}
	if err := raw.Err; err != nil {
		return protocol.Reply{Failure: &protocol.Failure{
			Err: err, Permanent: transport.Permanent(err), MayHaveRun: transport.MayHaveRun(err), TimedOut: transport.TimedOut(err),
		}}
	}
	reply := protocol.Reply{Unreplicated: raw.Unreplicated, Server: raw.Server}
	n, isNumber := raw.Value.(int64)
	switch {
	case op == protocol.OpCheck:
		reply.Status = checkStatus(r, raw.Value)
	case op == protocol.OpQuery:
		if reply.Fields = listOf[string](raw.Value); reply.Fields != nil {
			reply.Status = protocol.Yes
		}
	case !isNumber:
		decodeRefusal(op, listOf[int64](raw.Value), &reply)
	case n == -1 && r.Guarded:
		reply.Status = protocol.Restarted
	case n == -2 && (op == protocol.OpRenew || op == protocol.OpFence || op == protocol.OpDowngrade):
		reply.Status, reply.Revoked = protocol.No, true
	case n < 0:
	case n == 0:
		reply.Status = protocol.No
	case n == 2 && op == protocol.OpRelease:
		reply.Status, reply.ResultStored = protocol.Yes, true
	case raw.Found:
		reply.Status = protocol.GrantedAheadOfQueue
	default:
		reply.Status, reply.Fence = protocol.Yes, n
	}
	if reply.Status == protocol.Failed {
		reply.Failure = &protocol.Failure{Err: fmt.Errorf("unexpected reply %.100v", raw.Value), Permanent: true, MayHaveRun: true}
	}
	return reply
}

// listOf returns nil unless value is a list with only Ts in it.
func listOf[T int64 | string](value any) []T {
	items, isList := value.([]any)
	if !isList {
		return nil
	}
	list := make([]T, len(items))
	for i, item := range items {
		var ok bool
		if list[i], ok = item.(T); !ok {
			return nil
		}
	}
	return list
}

func decodeRefusal(op protocol.Op, fields []int64, reply *protocol.Reply) {
	switch {
	case op == protocol.OpAcquire && len(fields) == 5:
		reply.Place, reply.Rival, reply.OthersQueue = fields[2], fields[3], fields[4] == 1
	case op == protocol.OpHeartbeat && len(fields) >= 5:
		reply.Listeners, reply.Ahead, reply.Place = int(fields[2]), int(fields[3]), fields[4]
		for _, ticket := range fields[5:] {
			reply.Missing = append(reply.Missing, uint64(ticket))
		}
	default:
		return
	}
	reply.Status, reply.Expiry = refusals[fields[0]], duration(fields[1])
}

// duration reads a PTTL.
func duration(ms int64) time.Duration {
	if ms < 0 || ms > protocol.Never.Milliseconds() {
		return protocol.Never
	}
	return time.Duration(ms) * time.Millisecond
}
