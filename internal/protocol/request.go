package protocol

import "time"

// An Op names a script.
type Op uint8

// The requests that a node is sent.
const (
	// OpSetNX asks for a mutex with a bare SET NX, which costs Redis a third of what a
	// script does. Unless LockKeyOnly is set, a look for the queue follows.
	OpSetNX Op = iota
	OpAcquire
	OpHeartbeat
	OpRenew
	OpRelease
	OpFence
	OpDowngrade
	// OpCheck reads a hold, and changes nothing. Without a Token it only asks who the server is.
	OpCheck
	// OpQuery runs a script whose meaning is known only above the protocol.
	OpQuery
)

// An Urgency says which requests leave first. Work that keeps or frees a lock goes
// before work that asks for one.
type Urgency uint8

// The urgencies, highest first.
const (
	High   Urgency = iota // something runs out within seconds
	Normal                // other renewals and releases
	Low                   // new acquires
)

// Identify says whether a request's reply must tell which server gave it.
type Identify uint8

// The choices.
const (
	IdentifyNot    Identify = iota
	IdentifyServer          // what was learned a moment ago will do, if nothing suggests that it has changed
	IdentifyKey             // the server must be asked, by way of the request's own key
)

// A Server is what a server has said of itself. All that will not say have the zero value.
type Server struct {
	ID          string        // new at each start
	Promotion   string        // new each time that it stops being a replica; empty if it has not, or has forgotten
	Uptime      time.Duration // it has been up for at least this long
	InCluster   bool
	HasReplicas bool
	Key         string // by way of which it was asked
}

// A Command is what a request asks of a node.
type Command struct {
	Op          Op
	Urgency     Urgency
	Identify    Identify
	LockKeyOnly bool // it names the lock's key alone, and not its queue
	Enqueue     bool // OpAcquire: join the queue if refused; otherwise leave it
	Woken       bool // OpAcquire: a message has told its waiter to ask
	Guarded     bool // OpAcquire and OpRenew: Spec.RestartGuard applies
	Done        bool // OpRelease: the key that stays held records a Once's success
	Confirm     bool // OpRelease: write even if the token is gone, for replicas to acknowledge

	Key, Token string
	Spec       *Spec // nil unless it is about a hold of this Client
	Caller     any   // Call.Caller, if a call gave rise to it

	TTL    time.Duration // for OpRelease, how long the key stays held
	Ticket uint64        // OpAcquire and OpRelease: the name in the queue, or 0
	Place  int64         // OpAcquire: where the ticket stood, or 0.
	Since  Time          // OpAcquire and OpRenew: when a mutex was taken if its token does not say, or 0
	Fence  int64         // OpFence: the number to record, or 0 to draw one

	Heartbeat *Heartbeat
	Query     *Query
}

// A Heartbeat keeps the places of a Client's waiters in one queue.
type Heartbeat struct {
	Tickets []uint64
	More    bool // it also vouches for the waiters that it does not name
	Depth   int  // how far into the queue to look for the first of them
}

// A Request is a Command for one node. The driver calls Client.Depart just before it
// sends one. If that agrees, the exported fields no longer change, and the driver
// calls Client.Reply exactly once, within seconds. It never sends one twice.
type Request struct {
	Command
	Node int
	// Sent is when it departed. A queue entry stores this time, and a hand-over's
	// message repeats it.
	Sent Time
	// Delivery and Topic are how the Client listens for wake-ups from the node.
	Topic    string
	Delivery DeliveryMode

	state requestState
	epoch uint32 // Client.epoch at its departure
	vote  vote
	hold  *hold
	round *round
}

type requestState uint8

const (
	unsent requestState = iota
	inFlight
	answered
	withdrawn
)

// Withdrawn reports whether r is no longer wanted, so that a long queue can drop it.
func (r *Request) Withdrawn() bool { return r.state == withdrawn }

// Replicas is how many replicas must acknowledge what r writes.
func (r *Request) Replicas() int {
	if r.Spec == nil || r.Op == OpCheck {
		return 0
	}
	return r.Spec.Replicas
}

// A Status is a node's answer.
type Status uint8

// The answers. Every Op can be answered Yes or Failed.
const (
	Failed Status = iota // see Reply.Failure
	Yes
	No                  // refused, or the token is not there
	Done                // OpAcquire, OpHeartbeat: refused, and the key records a Once's success
	Again               // OpAcquire, OpHeartbeat: refused, but the script stopped short of its work
	GrantedAheadOfQueue // OpSetNX: the key was set, but ahead of a queue
	Restarted           // OpAcquire, OpRenew: the server is too young to grant
)

// A Reply is the outcome of a Request. A heartbeat that went well is answered No.
type Reply struct {
	Status       Status
	Unreplicated bool // too few replicas acknowledged; nothing was undone
	ResultStored bool // OpRelease: Spec.Result is in Redis
	Revoked      bool // OpRenew, OpFence, OpDowngrade: refused, because the hold has been revoked
	Failure      *Failure
	Server       *Server // if Command.Identify asked for it, and the Status is not Failed

	Expiry time.Duration // to the first waiter, until the key expires; otherwise 0
	Place  int64         // OpAcquire: where the ticket stands. OpHeartbeat: where the first waiter does.
	Rival  int64         // OpAcquire: equal on nodes where the same holder is in the way
	Fence  int64

	Listeners int      // OpHeartbeat: how many hear the message, or -1 if the node would not publish
	Ahead     int      // OpHeartbeat: waiters ahead of this Client's, up to Depth
	Missing   []uint64 // OpHeartbeat: tickets that are no longer queued

	OthersQueue bool // OpAcquire, to a waiter that polls: one that does not is queued

	Fields []string // OpQuery: what the script returned; not nil
}

// A Failure is a request that got no answer, or an error for one.
type Failure struct {
	Err        error
	Permanent  bool // trying again will not help
	MayHaveRun bool
	TimedOut   bool // it may still be on its way, and run later
}

var (
	noAnswer     = &Failure{Err: ErrNoAnswer}
	unreplicated = &Failure{Err: ErrUnreplicated}
	restarted    = &Failure{Err: ErrRestarted}
)
