package format

import (
	"strconv"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// millis rounds up, so that Redis never keeps a hold for less than was asked.
func millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }

// A Format writes one Locker's requests, and reads its messages.
type Format struct {
	Scripts  Scripts
	LockerID string // a UUID; the scripts find the channel by it
	Redlock  bool
}

// Channel is where the scripts publish to the Locker.
func (f Format) Channel() string { return "redislock:" + f.LockerID }

// Ticket returns the name in a queue of the Locker's nth waiter, or an empty one for 0.
func (f Format) Ticket(n uint64) string {
	if n == 0 {
		return ""
	}
	return f.LockerID + ":" + strconv.FormatUint(n, 10)
}

// order says how a release may serve a waiter.
func (f Format) order(spec *protocol.Spec) string {
	switch {
	case f.Redlock:
		return "race"
	case spec.PollEvery > 0:
		return "polling"
	default:
		return "fifo"
	}
}

// place is where the ticket stood. A Redlock keeps no places, and says there whether the waiter was woken.
func (f Format) place(r *protocol.Request) int64 {
	if f.Redlock {
		return oneIf(r.Woken)
	}
	return r.Place
}

func route(r *protocol.Request) string {
	switch r.Delivery {
	case protocol.Direct:
		return "direct"
	case protocol.Sharded:
		return "{" + r.Topic + "}"
	default:
		return ""
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

// Encode lays out a request's keys and arguments.
func (f Format) Encode(r *protocol.Request, cmd *transport.Command, timeAt func(protocol.Time) time.Time) {
	cmd.Identify = r.Identify
	if q := r.Query; q != nil {
		cmd.Script, cmd.Keys = f.Scripts[q.Script], append(cmd.Keys, q.Keys...)
		cmd.Fallback = q.NextPage != nil // an inspection can do without the helper keys
		for _, arg := range q.Args {
			cmd.Args = append(cmd.Args, arg)
		}
		return
	}
	cmd.Keys = append(cmd.Keys, r.Key)
	if r.Op == protocol.OpCheck {
		encodeCheck(r, cmd)
		return
	}
	cmd.Script = f.Scripts[scriptNames[r.Op]]
	switch {
	case r.Op == protocol.OpFence:
		cmd.Keys = append(cmd.Keys, fenceKey(r.Key))
	case r.Op == protocol.OpDowngrade:
		cmd.Keys = append(cmd.Keys, queueKey(r.Key), waitersKey(r.Key), draftKey(r.Key))
	case r.LockKeyOnly:
	case r.Op == protocol.OpSetNX:
		// A key can be free while others wait, just after it has expired.
		cmd.Probe = queueKey(r.Key)
	default:
		cmd.Keys, cmd.Fallback = append(cmd.Keys, queueKey(r.Key), waitersKey(r.Key)), true
	}

	switch r.Op {
	case protocol.OpSetNX:
		cmd.Args = append(cmd.Args, r.Token, millis(r.TTL))
	case protocol.OpAcquire:
		cmd.Args = append(cmd.Args, r.Token, millis(r.TTL), r.Spec.Kind, r.Spec.Holder,
			f.Ticket(r.Ticket), oneIf(r.Enqueue)*int64(r.Sent), f.order(r.Spec), route(r), f.place(r),
			oneIf(r.Guarded)*millis(r.Spec.RestartGuard), oneIf(r.Spec.Remember > 0), oneIf(r.Since != 0), int64(r.Spec.QueuePriority))
	case protocol.OpHeartbeat:
		cmd.Args = append(cmd.Args, f.LockerID, int64(r.Sent), route(r), oneIf(r.Heartbeat.More), int64(r.Heartbeat.Depth))
		for _, ticket := range r.Heartbeat.Tickets {
			cmd.Args = append(cmd.Args, int64(ticket))
		}
	case protocol.OpRenew:
		cmd.Mergeable = true
		if cmd.Args = append(cmd.Args, r.Token, millis(r.TTL)); r.Since != 0 || r.Guarded {
			cmd.Args = append(cmd.Args, timeAt(r.Since).UnixMilli())
		} else if r.Spec.Slot != nil { // a semaphore's hold has no Since, and only Resume is Guarded
			cmd.Args = append(cmd.Args, int64(0), int64(0), int64(*r.Spec.Slot))
		}
		if r.Guarded {
			cmd.Args = append(cmd.Args, millis(r.Spec.RestartGuard))
		}
	case protocol.OpRelease:
		suffix, keep := KeptSuffix, millis(r.TTL)
		if r.Done { // those who wait must hear of it, even if its keep ran out while the release was retried
			suffix, keep = DoneSuffix, max(keep, 1)
		}
		if r.Done && !r.LockKeyOnly && (r.Spec.Remember < SuccessLinger || r.Spec.Result != nil || HasResult(r.Token)) {
			cmd.Keys = append(cmd.Keys, successKey(r.Key))
		}
		if cmd.Args = append(cmd.Args, r.Token); keep > 0 || r.Confirm {
			cmd.Args = append(cmd.Args, f.Ticket(r.Ticket), keep, suffix, oneIf(r.Confirm))
			if r.Done && r.Spec.Result != nil {
				cmd.Args = append(cmd.Args, *r.Spec.Result)
			}
		} else if r.Ticket != 0 {
			cmd.Args = append(cmd.Args, f.Ticket(r.Ticket))
		} else {
			cmd.Mergeable = true
		}
	case protocol.OpDowngrade:
		cmd.Args = append(cmd.Args, r.Token)
	case protocol.OpFence:
		cmd.Args = append(cmd.Args, r.Token, r.Fence)
	}
}
