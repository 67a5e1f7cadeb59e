package faultrun

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/redislock/redislock"
)

// activities are what a holder may do with its lease, in this order.
var activities = []struct {
	oneIn int
	do    func(*worker, *witness, attempt)
}{
	{4, (*worker).fence},
	{2, (*worker).slot},
	{50, (*worker).extend},
	{4, (*worker).nest},
	{3, (*worker).downgrade},
	{1, (*worker).revoke},
	{1, (*worker).takeTime},
}

func (w *worker) fence(seen *witness, a attempt) {
	// It would wait for a migration to end, and the holder would do nothing else meanwhile.
	ctx, cancel := context.WithTimeout(w.storm, 200*time.Millisecond)
	defer cancel()
	if seen.hold.fence, _ = seen.lease.Fence(ctx); seen.hold.fence != 0 { // 0 if a fault got in the way
		w.count(features, "fenced")
	}
	if a.kind == lingering && seen.hold.fence != 0 {
		if first, drawn := w.sharedFences.LoadOrStore(seen.lease.Token(), seen.hold.fence); drawn {
			assert.Equal(w.t, first, seen.hold.fence, "leases that share a hold share its fence")
			seen.hold.fence = 0
		}
	}
}

func (w *worker) slot(seen *witness, a attempt) {
	if a.kind != semaphore {
		return
	}
	ctx, cancel := context.WithTimeout(w.storm, 200*time.Millisecond)
	defer cancel()
	slot, err := seen.lease.Slot(ctx)
	assert.NotErrorIs(w.t, err, redislock.ErrInvalid, seen.hold.provenance)
	if err == nil {
		assert.Less(w.t, slot, a.class.limit, seen.hold.provenance)
		seen.slot, seen.slotFrom = fmt.Sprint(a.keys[0], ", slot ", slot), w.history.now()
		w.count(features, "given a slot")
	}
}

func (w *worker) extend(seen *witness, _ attempt) {
	_ = seen.lease.Extend(w.storm, pick(w.rng, ttls...)) // Until tells what came of it
}

// downgrade leaves no gap between the writer's hold and the reader's, whatever comes of it.
func (w *worker) downgrade(seen *witness, a attempt) {
	if a.kind != mutex || !seen.become(reader) {
		return
	}
	ctx, cancel := context.WithTimeout(w.storm, upTo(w.rng, time.Second))
	defer cancel()
	err := seen.lease.Downgrade(ctx)
	assert.NotErrorIs(w.t, err, redislock.ErrInvalid, seen.hold.provenance)
	if err == nil {
		w.count(features, "downgraded")
	}
}

// revoke has the hold revoked as an operator would, who finds it by its metadata.
func (w *worker) revoke(seen *witness, a attempt) {
	if a.revokeAs == "" {
		return
	}
	ctx, cancel := context.WithTimeout(w.storm, time.Second)
	defer cancel()
	status, _ := w.client.locker.Inspect(ctx, a.keys[0]) // empty if a fault got in the way
	i := slices.IndexFunc(status.Holders, func(h redislock.Holder) bool { return h.Metadata == a.revokeAs })
	if i < 0 {
		return
	}
	seen.revoked = true // even a call that fails may have done it
	validUntil := seen.lease.Until()
	err := w.client.locker.Revoke(ctx, a.keys[0], status.Holders[i].ID)
	assert.NotErrorIs(w.t, err, redislock.ErrInvalid, seen.hold.provenance)
	if err != nil {
		return
	}
	w.count(features, "revoked")
	if !w.deployment.durable {
		return // a server may forget it, since Revoke does not wait for replicas
	}
	seen.takenUntil = validUntil
	if w.oneIn(2) {
		assert.Error(w.t, seen.lease.Extend(ctx, longestTTL), "a revoked hold was renewed: %s", seen.hold.provenance)
	}
}

// takeTime takes some time, and now and then so much that the lease needs its watchdog.
func (w *worker) takeTime(_ *witness, a attempt) {
	switch {
	case w.oneIn(pace(25, 400)):
		sleep(w.storm, upTo(w.rng, a.ttl*3/2))
	case w.oneIn(pace(3, 100)) || a.kind == once && !*busy:
		sleep(w.storm, upTo(w.rng, 250*time.Millisecond))
	case w.oneIn(3):
		time.Sleep(upTo(w.rng, 2*time.Millisecond))
	}
}

// nest has two goroutines take the lock again, with the lease's context. Whatever the
// faults, that works as long as the outer lease does, or is refused if the kind cannot nest.
func (w *worker) nest(outer *witness, a attempt) {
	ctx := outer.lease.Context()
	var wg sync.WaitGroup
	for range 2 {
		wg.Go(func() {
			err := a.lock.Do(ctx, redislock.Forever, func(ctx context.Context) error {
				w.useNested(redislock.LeaseFrom(ctx), outer, a)
				return nil
			})
			switch {
			case ctx.Err() != nil || outer.lease.Err() != nil:
			case a.kind == reentrant || a.kind == owned || a.kind == shared:
				assert.NoError(w.t, err, "nesting in %s", outer.hold.provenance)
			default:
				assert.ErrorIs(w.t, err, redislock.ErrDeadlock, "nesting in %s", outer.hold.provenance)
			}
		})
	}
	wg.Wait()
}

// useNested records a nested hold under a key of the outer lease's own, since leases that
// nest in one must exclude each other, unless they read.
func (w *worker) useNested(inner *redislock.Lease, outer *witness, a attempt) {
	assert.Equal(w.t, outer.lease.Token(), inner.Token(), "a nested lease shares the hold")
	c := writer
	if a.kind == shared {
		c = reader
	}
	seen := w.history.witness(inner, []string{"inside " + inner.Token()}, c, outer.hold.provenance)
	seen.hold.client, seen.hold.asked = w.client.name, a.asked
	time.Sleep(100 * time.Microsecond)
	seen.end()
	w.count(features, "nested")
}
