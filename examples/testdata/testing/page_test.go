// This file surrounds the Go code of docs/testing.md and docs/guarantees.md. A test puts the
// pages' blocks, in order, in place of the marked lines.
package testing_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/redislocktest"
)

func TestTwoInstances(t *testing.T) {
	// BLOCK
}

// BLOCK

var _ Locker = (*redislock.Locker)(nil)

func spread(ctx context.Context, locker *redislock.Locker, consume func(context.Context, string) error) error {
	// BLOCK
}

func TestThreeInstancesGetTwoShardsEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := redislocktest.New(t)
		var loads [3]atomic.Int32
		for i, instance := range []*redislocktest.Locker{first, first.Peer(), first.Peer()} {
			go spread(t.Context(), instance.Locker, func(ctx context.Context, _ string) error {
				loads[i].Add(1)
				defer loads[i].Add(-1)
				<-ctx.Done()
				return nil
			})
		}
		time.Sleep(2 * time.Second)
		for i := range loads {
			if load := loads[i].Load(); load != 2 {
				t.Errorf("instance %d has %d shards", i, load)
			}
		}
	})
}
