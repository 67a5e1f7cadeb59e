package recipes

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// A Document is a text in the lock's Redis that one instance edits most of the time, and that
// any instance may edit. While nobody else does, an edit neither takes the lock in Redis nor
// reads the text. It only writes.
type Document struct {
	Locker *redislock.Locker
	Redis  redis.Cmdable
	ID     string

	cached atomic.Pointer[cachedText] // atomic, since an edit that has lost its lease may still be running
}

// A cachedText is good for as long as the lease's token stays the same.
type cachedText struct{ token, text string }

// Edit replaces the text with what change makes of it. A new document is empty.
func (d *Document) Edit(ctx context.Context, change func(text string) string) error {
	key := "{doc:" + d.ID + "}" // the braces keep the text and its lock in one Cluster slot
	return d.Locker.Mutex(key+":lock", redislock.WithLinger(time.Minute)).Do(ctx, 5*time.Second, func(ctx context.Context) error {
		lease := redislock.LeaseFrom(ctx)
		// The cache is emptied first, because a write that fails may have happened all the same.
		cached := d.cached.Swap(nil)
		if cached == nil || cached.token != lease.Token() {
			text, err := d.Redis.Get(ctx, key).Result()
			if err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
			cached = &cachedText{lease.Token(), text}
		}
		text := change(cached.text)
		if err := lease.Tx(ctx, func(tx redis.Pipeliner) error { return tx.Set(ctx, key, text, 0).Err() }); err != nil {
			return err
		}
		d.cached.Store(&cachedText{lease.Token(), text})
		return nil
	})
}
