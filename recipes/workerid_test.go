package recipes_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/recipes"
)

func TestWorkerIDsAreLowAndPassOnOnlyAfterTheirWorkHasStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			owners [4]atomic.Pointer[instance]
			wg     sync.WaitGroup
		)
		instances := fleet(t, 4)
		ctx, cancel := context.WithCancel(t.Context())
		defer wg.Wait()
		defer cancel()
		start := func(worker *instance) {
			wg.Go(func() {
				assert.ErrorIs(t, recipes.WithWorkerID(ctx, worker.lock, func(ctx context.Context, id int) error {
					assert.Nil(t, owners[id].Swap(worker), "ID %d has two owners", id)
					<-ctx.Done()
					owners[id].Store(nil)
					return nil
				}), context.Canceled)
			})
			time.Sleep(2 * time.Second)
		}
		start(&instances[0])
		start(&instances[1])
		instances[0].cutOff()
		start(&instances[2]) // the first ID is taken until its TTL has run out
		time.Sleep(30 * time.Second)
		start(&instances[3])
		for id, want := range []*instance{&instances[3], &instances[1], &instances[2], nil} {
			require.Same(t, want, owners[id].Load(), "ID %d", id)
		}
	})
}
