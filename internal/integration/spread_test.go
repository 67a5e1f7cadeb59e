package integration_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/redislock/redislock"
)

func TestSpreadStartsEveryKeyAgainAfterItsServerIsReplaced(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"restart", "sentinel"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := replacements[name](t)
			if r.forget != nil {
				r.forget()
			}
			ctx, leave := context.WithCancel(r.Ctx)
			var members sync.WaitGroup
			defer members.Wait()
			defer leave()
			var inUse sync.Map
			var loads [2]atomic.Int32
			var lost atomic.Int32
			for i := range loads {
				l := r.Locker()
				members.Go(func() {
					assert.ErrorIs(t, l.Spread(ctx, "group", []string{"a", "b", "c", "d"}, func(ctx context.Context, key string) error {
						_, twice := inUse.Swap(key, i)
						assert.False(t, twice, "%s is worked on twice", key)
						loads[i].Add(1)
						<-ctx.Done()
						loads[i].Add(-1)
						if inUse.Delete(key); errors.Is(context.Cause(ctx), redislock.ErrLost) {
							lost.Add(1)
						}
						return nil
					}), context.Canceled)
				})
			}
			even := func() bool { return loads[0].Load() == 2 && loads[1].Load() == 2 }
			r.Eventually("even loads", even)
			r.replace()
			r.Eventually("even loads after the loss", func() bool { return lost.Load() >= 4 && even() })
		})
	}
}
