// Package observer polls many locks at once, for everyone in a Locker who wants to know when
// one changes. It has to poll, because SET NX, an expiry and other libraries publish nothing.
package observer

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/transport"
)

const (
	// Interval leaves room for a second round trip in the 250 ms that Watch promises.
	Interval = 150 * time.Millisecond

	pollTimeout = time.Second
	batchSize   = 250 // keys in one script, which then takes about a millisecond
	// batchPause is for how long keys share no script, after such a script has been refused.
	batchPause = 10 * time.Second
)

// An Observer has goroutines only while it has subscribers. It is safe for concurrent use.
type Observer struct {
	driver  *driver.Driver
	closing context.Context

	mu        sync.Mutex // guards the fields below, and every target
	targets   map[string]*target
	running   bool
	batchFrom time.Time // see batchPause
	pace      pace
}

// A target is a key that is polled.
type target struct {
	key         string
	subscribers map[*subscriber]struct{}
	inFlight    bool
	polledAt    time.Time
}

type subscriber struct {
	withQueue bool
	seen      func(*format.Glimpse)
}

// New returns an Observer that polls until closing ends.
func New(closing context.Context, d *driver.Driver) *Observer {
	return &Observer{driver: d, closing: closing, targets: map[string]*target{}}
}

// Subscribe calls seen after each poll of key that begins from now on. It is given nil if the
// poll failed. The poll reads the key's queue too if withQueue is set.
//
// seen must not block. It may be called once more after unsubscribe has returned.
func (o *Observer) Subscribe(key string, withQueue bool, seen func(*format.Glimpse)) (unsubscribe func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	t, s := o.targets[key], &subscriber{withQueue, seen}
	if t == nil {
		t = &target{key: key, subscribers: map[*subscriber]struct{}{}}
		o.targets[key] = t
	}
	t.subscribers[s] = struct{}{}
	if !o.running {
		o.running = true
		o.driver.Work.Go(o.run)
	}
	return sync.OnceFunc(func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if delete(t.subscribers, s); len(t.subscribers) == 0 {
			delete(o.targets, key)
		}
	})
}

func (o *Observer) run() {
	ticker := time.NewTicker(Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-o.closing.Done():
			return
		}
		if !o.startPolls() {
			return
		}
	}
}

// A turn is one key's part in a poll.
type turn struct {
	target      *target
	subscribers []*subscriber
}

// startPolls reports false if there is nothing left to observe. Each poll has a goroutine of its
// own, so that a shard which is frozen delays only its own keys.
func (o *Observer) startPolls() bool {
	roundTrip := o.driver.RoundTrip()
	o.mu.Lock()
	defer o.mu.Unlock()
	due := slices.DeleteFunc(slices.Collect(maps.Values(o.targets)), func(t *target) bool { return t.inFlight })
	if quota := o.pace.next(len(o.targets), roundTrip); len(due) > quota {
		slices.SortFunc(due, func(a, b *target) int { return a.polledAt.Compare(b.polledAt) })
		due = due[:quota]
	}
	now, turns := time.Now(), make([]turn, len(due))
	for i, t := range due {
		t.inFlight, t.polledAt = true, now
		turns[i] = turn{t, slices.Collect(maps.Keys(t.subscribers))}
	}
	size := 1
	if len(turns) > 1 && !now.Before(o.batchFrom) && o.driver.TakesAnyKeys() {
		size = batchSize
	}
	for batch := range slices.Chunk(turns, size) {
		o.driver.Work.Go(func() { o.poll(batch, len(turns)) })
	}
	o.running = len(o.targets) > 0
	return o.running
}

// poll reads a batch, which is part of a round of that many keys.
func (o *Observer) poll(batch []turn, round int) {
	var keys, withQueues []string
	var ordered, orderedLast []turn // as Peek answers
	for _, t := range batch {
		if slices.ContainsFunc(t.subscribers, func(s *subscriber) bool { return s.withQueue }) {
			withQueues, orderedLast = append(withQueues, t.target.key), append(orderedLast, t)
		} else {
			keys, ordered = append(keys, t.target.key), append(ordered, t)
		}
	}
	ctx, cancel := o.driver.WithTimeout(o.closing, pollTimeout)
	defer cancel()
	began := time.Now()
	glimpses, outcome := driver.Ask(ctx, o.driver, format.Peek(keys, withQueues), driver.FewTries)
	took, acquiring := time.Since(began), outcome.Err == nil && round > minQuota && o.driver.Acquiring()
	for i, t := range append(ordered, orderedLast...) {
		var glimpse *format.Glimpse
		if outcome.Err == nil {
			glimpse = &glimpses[i]
		}
		for _, s := range t.subscribers {
			s.seen(glimpse)
		}
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	for _, t := range batch {
		t.target.inFlight = false
	}
	if acquiring {
		o.pace.giveWay(round, took)
	}
	if len(batch) > 1 && outcome.Err != nil && transport.Permanent(outcome.Err.Cause) {
		// One key may be damaged or denied, or the server may refuse keys of several slots.
		o.batchFrom = time.Now().Add(batchPause)
	}
}
