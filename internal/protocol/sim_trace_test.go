package protocol_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

type traceLine struct {
	at   time.Duration
	key  string // empty for a fault, which concerns every key
	text string
}

// log adds to the trace. On a busy path the caller looks at tracing first, to save the arguments.
func (w *world) log(key, format string, args ...any) {
	if w.tracing {
		w.trace = append(w.trace, traceLine{w.now, key, fmt.Sprintf(format, args...)})
	}
}

// report describes v, with the last events on its key.
func (v *violation) report(events int) string {
	var lines []string
	for _, line := range slices.Backward(v.trace) {
		if len(lines) < events && (v.key == "" || line.key == "" || strings.Contains(line.key, v.key)) {
			lines = append(lines, fmt.Sprintf("%11.6f %-3s %s\n", line.at.Seconds(), line.key, line.text))
		}
	}
	slices.Reverse(lines)
	return fmt.Sprintf("%sbroken rule: %s\n%s", strings.Join(lines, ""), v.rule, v.detail)
}

var (
	opNames     = []string{"setnx", "acquire", "heartbeat", "renew", "release", "fence", "downgrade", "check", "query"}
	statusNames = []string{"failed", "yes", "no", "done", "again", "granted ahead of the queue", "restarted"}
	errorNames  = []string{"", "Locked", "Unavailable", "Lost", "NotHeld", "Closed", "Canceled", "AlreadyDone"}
)

func describeRequest(r *protocol.Request) string {
	if r.Op == protocol.OpHeartbeat {
		return fmt.Sprint("heartbeat ", r.Heartbeat.Tickets)
	}
	text := opNames[r.Op] + " " + r.Token
	if r.Query != nil {
		text += r.Query.Script + " " + r.Query.Args[0]
	}
	if r.TTL > 0 {
		text += fmt.Sprint(" ", r.TTL.Round(ms))
	}
	if r.Ticket > 0 {
		text += fmt.Sprint(" ticket ", r.Ticket)
	}
	if r.Enqueue {
		text += " enqueue"
	}
	return text
}

func describeReply(reply *protocol.Reply) string {
	switch {
	case reply.Status == protocol.Failed:
		return reply.Failure.Err.Error()
	case reply.Unreplicated:
		return statusNames[reply.Status] + ", unreplicated"
	case len(reply.Missing) > 0:
		return fmt.Sprint(statusNames[reply.Status], ", missing ", reply.Missing)
	default:
		return statusNames[reply.Status]
	}
}

func describeError(err *protocol.Error) string {
	switch {
	case err == nil:
		return "ok"
	case err.Cause == nil:
		return errorNames[err.Kind]
	default:
		return fmt.Sprintf("%s (%v)", errorNames[err.Kind], err.Cause)
	}
}

func (j *job) String() string {
	return fmt.Sprintf("p%d's %s %s", j.process.id, j.spec.Kind, j.firstToken)
}

// A tally names something that a run counts, to show what it has covered.
type tally int

const (
	acquisitions tally = iota
	refusals
	handOvers
	multis
	resumes
	extensions
	fences
	heavyWaitersServed
	waitersOutranked
	downgrades
	revokedLeases
	revokedWorkKept
	onceSuccesses
	onceSkips
	keysKept
	cancellations
	unavailables
	losses
	glitches
	messageFaults
	lateRuns
	demotedAnswers
	pauses
	firstFault // and one more for each of faultKinds
)

var tallyNames = []string{
	"acquisitions", "refusals", "hand-overs", "Multis", "Resumes", "Extends", "fences", "heavy waiters served",
	"waiters outranked", "Downgrades", "leases told of a revocation", "revoked holds whose work counted",
	"Once successes", "Once skips", "minimum holds", "cancellations", "Unavailables", "lost leases",
	"pipeline faults", "message faults", "late requests", "answers of a demoted primary", "replaced servers found",
}

type counts [int(firstFault) + faultKindCount]int

func (t tally) String() string {
	if t >= firstFault {
		return faultKinds[t-firstFault].name
	}
	return tallyNames[t]
}

func (c *counts) String() string {
	var parts []string
	for t, n := range c {
		parts = append(parts, fmt.Sprint(n, " ", tally(t)))
	}
	return strings.Join(parts, ", ")
}

func describeMessage(m model.Message) string {
	return fmt.Sprintf("%s for p%d's ticket %d", []string{"a wake-up", "a hand-over", "done"}[m.Kind], m.Client, m.Ticket)
}
