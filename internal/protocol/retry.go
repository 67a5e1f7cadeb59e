package protocol

import "time"

// The retry policy of every request that the protocol sends. A request that fails is sent
// again after backoff. A call that is waiting goes on through an outage of up to OutageLimit;
// any other gets quickTries. Renewals and releases go on for as long as they could matter.
//
// A transaction is sent outside the protocol, and has its own policy in internal/driver/tx.go.
const (
	// OutageLimit is how long a wait goes on without an answer: a failover fits in it.
	OutageLimit = 30 * time.Second
	// MaxBackoff is the longest pause between tries.
	MaxBackoff = 500 * time.Millisecond

	quickTries = 3               // enough for a lost reply
	quickLimit = 6 * time.Second // no quick try starts later; past go-redis's default read timeout
)

// backoff is the pause after the given number of failures in a row.
func (c *Client) backoff(failures int) time.Duration {
	return c.jitter(min(MaxBackoff, 2*time.Millisecond<<min(failures, 10)))
}

// jitter returns between half of d and d.
func (c *Client) jitter(d time.Duration) time.Duration { return d/2 + c.upTo(d/2) }

func (c *Client) upTo(d time.Duration) time.Duration {
	return time.Duration(c.rand.Int64N(int64(d) + 1))
}

// An outage is a run of requests without an answer. The zero value is none.
type outage struct {
	since    Time // when the first of them was made
	failures int
	cause    error
}

// asked notes a request.
func (o *outage) asked(now Time) {
	if o.since == 0 {
		o.since = now
	}
}

// limit is when to give up.
func (o *outage) limit() Time {
	if o.since == 0 {
		return Never
	}
	return o.since + OutageLimit
}

// failed records a round without a usable answer, and reports whether to send another.
func (o *outage) failed(now Time, t tally, waiting bool) (retry bool) {
	o.asked(now)
	if o.cause == nil || t.failed > 0 { // silence says less than an earlier error did
		o.cause = t.failure()
	}
	o.failures++
	quick := o.failures < quickTries && now-o.since < quickLimit
	return !t.blocks(t.permanent) && now < o.limit() && (waiting || quick)
}

// How long nodes must have been silent, beyond their usual round trip, for a call
// that its context ended to blame them. A deadline says what is "in time"; a
// cancellation does not.
const (
	silenceAtDeadline = 25 * time.Millisecond
	silenceAtCancel   = time.Second
)

// interrupted is the error of a call that was given up during o and r, which may be nil.
// It is Unavailable only if requests have failed, or a majority of nodes is not answering.
func (c *Client) interrupted(o *outage, r *round, key string, deadlinePassed bool) *Error {
	if o.failures > 0 {
		return &Error{Kind: Unavailable, Key: key, Cause: o.cause}
	}
	silence, responsive := silenceAtCancel, 0
	if deadlinePassed {
		silence = silenceAtDeadline
	}
	for i := range c.nodes {
		n := &c.nodes[i]
		silentSince := max(o.since, n.answeredAt) // a request that is still queued here is behind others
		if r != nil && r.requests[i].state == inFlight {
			silentSince = r.requests[i].Sent
		}
		if o.since == 0 || r != nil && r.requests[i].state == answered || c.now-silentSince < silence+2*n.roundTrip {
			responsive++
		}
	}
	if !IsMajority(responsive, len(c.nodes)) {
		return &Error{Kind: Unavailable, Key: key, Cause: ErrNoAnswer}
	}
	return &Error{Kind: Canceled, Key: key}
}
