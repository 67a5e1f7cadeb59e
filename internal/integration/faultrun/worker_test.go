package faultrun

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/redislock/redislock"
)

const longestTTL = 4 * time.Second

// Only with 3 s or more does a waiter start on a hand-over without a round trip.
var ttls = []time.Duration{50 * time.Millisecond, 200 * time.Millisecond, 600 * time.Millisecond, 3 * time.Second, longestTTL}

// pace chooses a setting by the -busy flag.
func pace[T any](usually, ifBusy T) T {
	if *busy {
		return ifBusy
	}
	return usually
}

// A worker is one goroutine of a client, taking one lock after another.
type worker struct {
	*round
	client *client
	rng    *rand.Rand
}

// An attempt is a lock, and what its holder is going to do with it.
type attempt struct {
	target
	ttl, minHold time.Duration
	watchdog     bool
	priority     int
	revokeAs     string        // the metadata by which it is found, if it is to be revoked
	asked        time.Duration // no later than the call that acquires
}

func (a attempt) options() []redislock.Option {
	opts := []redislock.Option{redislock.WithTTL(a.ttl), redislock.WithMinHold(a.minHold), redislock.WithPriority(a.priority), redislock.WithMetadata(a.revokeAs)}
	if !a.watchdog {
		opts = append(opts, redislock.WithoutWatchdog())
	}
	return opts
}

func (w *worker) oneIn(n int) bool { return w.rng.IntN(n) == 0 }

// contend takes locks of every kind, at random. A client's first worker is its member of the Spread.
func (w *worker) contend(ctx context.Context, n int) {
	if n == 0 {
		w.spread(ctx)
		return
	}
	for sleep(ctx, upTo(w.rng, pace(500*time.Millisecond, 1))) {
		a := w.plan()
		switch err := w.try(ctx, a); {
		case errors.Is(err, redislock.ErrClosed):
			return
		case errors.Is(err, redislock.ErrUnavailable):
			assert.NotErrorIs(w.t, err, redislock.ErrLocked)
			sleep(ctx, 10*time.Millisecond)
		case errors.Is(err, redislock.ErrLocked):
			w.crashIfDoomed(ctx, a)
		case err != nil && !errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil:
			w.t.Errorf("%s: undocumented error: %v", w.client.name, err)
			return
		}
	}
}

// crashIfDoomed waits for a lock that is busy and crashes as soon as it has it: a
// lease that was handed over and never renewed has the least to stand on.
func (w *worker) crashIfDoomed(ctx context.Context, a attempt) {
	select {
	case <-w.client.doom:
	default:
		return
	}
	lease, err := a.lock.Lock(ctx, time.Second)
	if err != nil {
		w.client.crash()
		return
	}
	seen := w.watch(lease, a)
	w.client.crash()
	w.count(endings, string(seen.end()))
}

func (w *worker) plan() attempt {
	// Low keys are hot. Each has a usual kind, or readers and permits would rarely meet.
	i := w.rng.IntN(1 + w.rng.IntN(len(keys)))
	k := w.kinds[i%len(w.kinds)]
	if w.oneIn(6) {
		k = pick(w.rng, w.kinds...)
	}
	a := attempt{ttl: pick(w.rng, ttls...), watchdog: !w.oneIn(10), asked: w.history.now()}
	if k != once && w.oneIn(pace(10, 100)) {
		a.minHold = upTo(w.rng, pace(500*time.Millisecond, 20*time.Millisecond))
	}
	if !w.deployment.isRedlock() && w.oneIn(4) {
		a.priority = pick(w.rng, 1, 5, 9)
	}
	if w.oneIn(pace(10, 50)) {
		a.revokeAs = fmt.Sprint(w.rng.Uint64())
	}
	if k == lingering { // its hold may be that of an earlier caller, so all have the same options
		a = attempt{ttl: 3 * time.Second, watchdog: true, asked: a.asked - 3*time.Second}
	}
	a.target = w.client.target(k, neighbours(i), w.oneIn(10), a.options()...)
	return a
}

// try makes one attempt, and returns why it was not granted.
func (w *worker) try(ctx context.Context, a attempt) error {
	wait := pick(w.rng, 0, upTo(w.rng, 10*time.Millisecond), upTo(w.rng, pace(500*time.Millisecond, 50*time.Millisecond)))
	if w.oneIn(pace(10, 40)) {
		wait = upTo(w.rng, longestTTL) // through several heartbeats
	}
	switch {
	case a.kind == lead:
		return w.lead(ctx, a, wait)
	case a.kind == once && w.oneIn(4):
		return w.once(ctx, a, upTo(w.rng, 20*time.Millisecond), wait) // among other kinds of lock
	case a.kind == once:
		return w.cron(ctx, a)
	case w.oneIn(10):
		ctx, cancel := context.WithTimeout(ctx, wait+upTo(w.rng, 10*time.Millisecond))
		defer cancel()
		return w.lock(ctx, a, redislock.Forever)
	default:
		return w.lock(ctx, a, wait)
	}
}

func (w *worker) lock(ctx context.Context, a attempt, wait time.Duration) error {
	lease, err := a.lock.Lock(ctx, wait)
	if err != nil {
		return err
	}
	seen := w.use(lease, a)
	if a.kind != lingering && w.oneIn(pace(60, 2000)) {
		w.count(endings, string(seen.abandon()))
		lease.Abandon()
		w.count(features, "abandoned")
		return nil
	}
	w.count(endings, string(seen.end()))
	err = lease.Unlock(ctx)
	w.noteLoss(seen, a, err)

	// The release sets the minimum hold, so it must have arrived while the lease was valid.
	if err == nil && a.minHold > 0 && time.Now().Before(seen.promised) {
		until := a.asked + a.minHold
		if !w.deployment.durable {
			until = min(until, w.history.at(seen.promised)) // a server may have the hold, but not the release
		}
		if seen.keep(until) {
			w.count(features, "kept by WithMinHold")
		}
	}
	return nil
}

// lead campaigns until one term ends without a loss, or the time is up.
func (w *worker) lead(ctx context.Context, a attempt, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit+upTo(w.rng, time.Second))
	defer cancel()
	var terms []*witness
	err := a.lock.Lead(ctx, func(ctx context.Context) error {
		seen := w.use(redislock.LeaseFrom(ctx), a)
		w.count(endings, string(seen.end()))
		terms = append(terms, seen)
		return nil
	})
	for i, term := range terms {
		ended := term.lease.Err()
		w.noteLoss(term, a, ended)
		if i < len(terms)-1 {
			assert.ErrorIs(w.t, ended, redislock.ErrLost, "Lead went on after a term: %s", term.hold.provenance)
			w.count(features, "led again")
		} else if err == nil {
			assert.NotErrorIs(w.t, ended, redislock.ErrLost, "Lead ended with a lost term: %s", term.hold.provenance)
		}
	}
	switch {
	case errors.Is(err, redislock.ErrClosed):
		return err
	case ctx.Err() == nil:
		assert.NoError(w.t, err, "%s gave up its campaign", w.client.name)
		assert.NotEmpty(w.t, terms, "%s never led", w.client.name)
	}
	return nil
}

// spread works on its share of some keys, which move as clients crash and are replaced.
func (w *worker) spread(ctx context.Context) {
	var shards []string
	for i := range 8 {
		shards = append(shards, fmt.Sprint(hashTags[i%len(hashTags)], "shard:", i))
	}
	a := attempt{target: target{kind: spread, class: writer}, ttl: 3 * time.Second, watchdog: true, asked: w.history.now()}
	err := w.client.locker.Spread(ctx, "shards", shards, func(ctx context.Context, key string) error {
		a := a
		a.keys = []string{key}
		seen := w.watch(redislock.LeaseFrom(ctx), a)
		<-ctx.Done()
		time.Sleep(20 * time.Millisecond) // the next owner must wait for work that is slow to stop
		w.count(endings, string(seen.end()))
		w.noteLoss(seen, a, seen.lease.Err())
		return nil
	}, a.options()...)
	if ctx.Err() == nil {
		assert.ErrorIs(w.t, err, redislock.ErrClosed, "%s left the Spread", w.client.name)
	}
}

// cronTick is how often there is a new job, which every client tries to run.
const cronTick = 300 * time.Millisecond

// cron runs this tick's job. Its keep is long, or shorter than a waiter's heartbeat.
func (w *worker) cron(ctx context.Context, a attempt) error {
	tick := int(w.history.now() / cronTick)
	key := fmt.Sprint(hashTags[tick%len(hashTags)], "job:", tick)
	a.keys, a.lock = []string{key}, w.client.locker.Mutex(key, a.opts...)
	return w.once(ctx, a, pick(w.rng, 5*time.Millisecond, 100*time.Millisecond, longestTTL), 2*time.Second)
}

var errJobFailed = errors.New("the job failed")

func (w *worker) once(ctx context.Context, a attempt, keep, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit+upTo(w.rng, 10*time.Millisecond))
	defer cancel()
	c := jobCall{key: a.keys[0], client: w.client.name, keep: max(keep, time.Millisecond), call: span{from: w.history.now()}}
	var seen *witness
	job := func(ctx context.Context) error {
		c.run.from = w.history.now()
		seen = w.use(redislock.LeaseFrom(ctx), a)
		w.count(endings, string(seen.end()))
		c.run.to, c.finished = w.history.now(), !w.oneIn(4)
		if !c.finished {
			return errJobFailed
		}
		return nil
	}
	var ran bool
	var err error
	if c.wantsResult = w.oneIn(2); c.wantsResult {
		var result []byte
		result, ran, err = a.lock.Once(ctx, redislock.Forever, c.keep, func(ctx context.Context) ([]byte, error) {
			c.gave = fmt.Sprint(w.rng.Uint64())
			return []byte(c.gave), job(ctx)
		})
		if c.got = string(result); errors.Is(err, redislock.ErrNoResult) {
			c.wantsResult, err = false, nil // the job is done all the same
			w.count(features, "no result")
		}
	} else {
		ran, err = w.client.locker.Once(ctx, c.key, c.keep, job, a.opts...)
	}
	c.call.to, c.err = w.history.now(), err
	w.jobs.add(c)
	assert.Equal(w.t, c.ran(), ran, "Once's result: %v", c)
	if seen == nil {
		return err
	}
	w.noteLoss(seen, a, err)
	if !c.finished {
		assert.ErrorIs(w.t, err, errJobFailed)
	}
	if c.succeeded() && seen.keep(c.run.to+c.keep) {
		w.count(features, "kept by Once")
	}
	return nil
}

// noteLoss records err if it is a loss. It is judged later, when all faults are known.
func (w *worker) noteLoss(seen *witness, a attempt, err error) {
	if !errors.Is(err, redislock.ErrLost) {
		return
	}
	at := seen.lease.Until()
	w.losses.add(loss{
		client: w.client.name, provenance: seen.hold.provenance, err: err, ttl: a.ttl, watchdog: a.watchdog,
		asked: a.asked, granted: seen.hold.from, at: w.history.at(at), seen: w.history.now(), early: at.Before(seen.promised),
		revoked: seen.revoked,
	})
}

func (w *worker) watch(lease *redislock.Lease, a attempt) *witness {
	w.count(acquisitions, string(a.kind))
	provenance := fmt.Sprintf("%s, %s, TTL %v, watchdog %t", w.client.name, a.kind, a.ttl, a.watchdog)
	seen := w.history.witness(lease, a.keys, a.class, provenance)
	seen.hold.client, seen.hold.asked = w.client.name, a.asked
	return seen
}

// use does a holder's work. It ignores the end of the context given to acquire,
// which releases nothing.
func (w *worker) use(lease *redislock.Lease, a attempt) *witness {
	seen := w.watch(lease, a)
	for _, activity := range activities {
		if w.oneIn(activity.oneIn) {
			activity.do(w, seen, a)
		}
	}
	if until := lease.Until(); until.After(seen.promised) {
		seen.promised = until
		w.count(features, "renewed")
	}
	if lease.Err() != nil {
		assert.Error(w.t, lease.Context().Err(), "the context outlived its lease: %s", seen.hold.provenance)
	}
	return seen
}
