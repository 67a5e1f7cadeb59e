package redislock

import (
	"context"
	"strconv"
	"sync"

	"github.com/redislock/redislock/internal/batch"
)

// Fence returns a number greater than that of every earlier holder of the key.
// Send it with each write, and have the storage refuse a number lower than the
// highest it has seen: that stops a holder that was paused past its lease.
//
// The first call asks Redis and needs the lease to be held; later calls return the
// same number. Numbers follow the server's clock in microseconds, so they keep
// growing after Redis has lost its data, unless that clock went back.
func (l *Lease) Fence(ctx context.Context) (int64, error) {
	t := l.tenure
	if fence := t.keepFence(0); fence != 0 {
		return fence, nil
	}
	var fence int64
	err := l.whileHeld(ctx, func() (err error) {
		fence, err = t.askFence(ctx, 0)
		if err == nil && (len(t.holds) > 1 || len(t.lock.locker.nodes) > 1) {
			// The next holder must meet this number on whichever nodes and key it asks.
			_, err = t.askFence(ctx, fence)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return t.keepFence(fence), nil
}

// keepFence returns the first number other than 0 that it was given.
func (t *tenure) keepFence(fence int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.fence == 0 {
		t.fence = fence
	}
	return t.fence
}

// askFence runs the fence script on a majority for each key, and returns the
// highest counter.
func (t *tenure) askFence(ctx context.Context, record int64) (highest int64, err error) {
	var mu sync.Mutex
	err = t.each(func(h *hold) error {
		r := batch.NewRequest(fenceScript, []string{h.key, fenceKey(h.key)}, h.token, strconv.FormatInt(record, 10))
		r.Replicas = t.lock.cfg.replicas
		votes, err := t.lock.locker.insist(ctx, h.key, whenCertain, true, func(p *poll) {
			p.ask(r, func(_ int, reply batch.Reply) vote { return voteOf(reply) })
		}, h.enough)
		if votes.denied() {
			t.mu.Lock()
			t.lose(h.key, errGone)
			t.mu.Unlock()
		}
		mu.Lock()
		defer mu.Unlock()
		highest = max(highest, votes.high)
		return err
	})
	return highest, err
}
