package deadlock

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/waitgraph"
	"github.com/redislock/redislock/internal/work"
)

// Find returns the cycle of a deadlock that holds up a holder of key, or nil if it sees none. The
// cycle does not include key if that holder is only queued behind it. Find is for an onlooker, who
// has no wait of its own. It makes the detector's two traversals, so a cycle takes a second to confirm.
//
// It fails if key cannot be read. Any other key that cannot be read may hide a deadlock.
func Find(ctx context.Context, d *driver.Driver, key string) ([]waitgraph.Step, error) {
	lock, o := driver.Ask(ctx, d, format.ReadWaits(key, nil, protocol.Never), driver.FewTries)
	if o.Err != nil {
		return nil, cmp.Or(o.Err.Cause, o.Interrupted, protocol.ErrNoAnswer)
	}
	var waits []waitgraph.Wait
	for _, h := range lock.Holders {
		waits = append(waits, h.Waits...)
	}
	first := newTraversal(d, waits)
	for !first.done() {
		first.advance(ctx)
	}
	if _, read := first.locks[key]; !read {
		first.locks[key] = lock
	}
	if nearestCycle(waitgraph.Stuck(first.locks), key) == nil {
		return nil, ctx.Err()
	}

	firstEnded := time.Now()
	work.Sleep(ctx, confirmAfter)
	second := first.again(ctx, time.Since(firstEnded))
	return nearestCycle(waitgraph.Stuck(waitgraph.Common(first.locks, second.locks)), key), ctx.Err()
}

// nearestCycle follows stuck waits from start until one of them is on a cycle.
func nearestCycle(stuck waitgraph.Graph, start string) []waitgraph.Step {
	keys := []string{start}
	for i := 0; i < len(keys); i++ {
		for _, step := range stuck[keys[i]] {
			if cycle := stuck.Cycle(step.Wait); cycle != nil {
				return cycle
			}
			if !slices.Contains(keys, step.Wait.Key) {
				keys = append(keys, step.Wait.Key)
			}
		}
	}
	return nil
}
