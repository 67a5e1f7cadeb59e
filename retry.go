package redislock

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	// outageLimit is how long a wait goes on without an answer: a failover fits in it.
	outageLimit = 30 * time.Second
	// A call that is not waiting gets quickTries, enough for a lost reply, and
	// starts none after quickLimit, which is past go-redis's default read timeout.
	quickTries = 3
	quickLimit = 6 * time.Second
	maxBackoff = 500 * time.Millisecond
)

// backoff is the pause after the given number of failures in a row.
func backoff(failures int) time.Duration {
	return jitter(min(maxBackoff, 2*time.Millisecond<<min(failures, 10)))
}

func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2) }

// An outage is a run of requests without an answer. The zero value is none.
type outage struct {
	since    time.Time
	failures int
	cause    error
}

// left is how much longer an answer may take.
func (o *outage) left() time.Duration {
	if o.failures == 0 {
		return outageLimit
	}
	return outageLimit - time.Since(o.since)
}

// endure records a failed request, and reports whether to send another.
func (o *outage) endure(t tally, patient bool) bool {
	if o.failures == 0 {
		o.since = t.sent
	}
	if o.failures == 0 || t.failed > 0 {
		o.cause = t.failure()
	}
	o.failures++
	quick := o.failures < quickTries && time.Since(o.since) < quickLimit
	return !t.blocks(t.lasting) && o.left() > 0 && (patient || quick)
}

// interrupted is the error of a call whose context ended during the outage.
func (o *outage) interrupted(key string, err error) error {
	if o.cause != nil {
		err = fmt.Errorf("%w: %w", o.cause, err)
	}
	return keyError(ErrUnavailable, key, err)
}

// insist repeats a poll until its tally is enough, for up to quickTries or, if
// patient, up to outageLimit.
func (l *Locker) insist(ctx context.Context, key string, c closing, patient bool, start func(*poll), enough func(tally) bool) (tally, error) {
	if err := ctx.Err(); err != nil {
		return tally{}, stoppedError(key, err)
	}
	var o outage
	for {
		t, ok := l.await(ctx, c, o.left(), start)
		switch {
		case ok && enough(t):
			return t, nil
		case ok && !o.endure(t, patient):
			return t, keyError(ErrUnavailable, key, o.cause)
		case !ok || !sleep(ctx, backoff(o.failures)):
			return t, o.interrupted(key, ctx.Err())
		}
	}
}
