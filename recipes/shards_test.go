package recipes_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/recipes"
)

func TestShardsAreSpreadAndOutliveAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			shards = []string{"a", "b", "c", "d", "e", "f"}
			inUse  sync.Map
			failed atomic.Bool
			load   [3]atomic.Int32
			wg     sync.WaitGroup
		)
		loads := func() []int32 { return []int32{load[0].Load(), load[1].Load(), load[2].Load()} }
		instances := fleet(t, len(load))
		ctx, cancel := context.WithCancel(t.Context())
		defer wg.Wait()
		defer cancel()
		for i, instance := range instances {
			wg.Go(func() {
				assert.ErrorIs(t, recipes.ConsumeShards(ctx, instance.lock, shards, func(ctx context.Context, shard string) error {
					if !failed.Swap(true) {
						return errors.New("the first call fails")
					}
					_, twice := inUse.Swap(shard, i)
					assert.False(t, twice, "%s has two consumers", shard)
					load[i].Add(1)
					<-ctx.Done()
					load[i].Add(-1)
					inUse.Delete(shard)
					return nil
				}), context.Canceled)
			})
			time.Sleep(2 * time.Second)
		}
		require.Equal(t, []int32{2, 2, 2}, loads())

		instances[0].cutOff()
		time.Sleep(12 * time.Second)
		require.Equal(t, []int32{0, 3, 3}, loads())
	})
}
