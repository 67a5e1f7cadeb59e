package recipes_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
	"github.com/redislock/redislock/recipes"
)

func TestLargeTenantKeepsToItsLimitAndStarvesNobody(t *testing.T) {
	t.Parallel()
	const limit, backlog = 2, 24
	server := testredis.Start(t)
	queue := asynq.NewClientFromRedisClient(server.Client(t))
	enqueue := func(tenant string, retries int) {
		_, err := queue.Enqueue(asynq.NewTaskWithHeaders("export", nil, map[string]string{"tenant": tenant}), asynq.MaxRetry(retries))
		require.NoError(t, err)
	}
	for range backlog - 1 {
		enqueue("large", 1)
	}
	enqueue("large", 0) // which asynq would archive if it were sent back
	enqueue("small", 1)

	// The large tenant's tasks hold their permits until the small one, last in the queue, has run.
	var running, done atomic.Int32
	smallRan := make(chan struct{})
	handler := asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		if task.Headers()["tenant"] == "small" {
			close(smallRan)
			return nil
		}
		assert.LessOrEqual(t, int(running.Add(1)), limit)
		defer running.Add(-1)
		select {
		case <-smallRan:
			done.Add(1)
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	for range 2 {
		tenants := &recipes.TenantLimit{Locker: newLocker(t, server.Client(t)), Limit: limit, MaxWaiters: 3}
		worker := asynq.NewServerFromRedisClient(server.Client(t), tenants.Configure(asynq.Config{Concurrency: 8, LogLevel: asynq.FatalLevel}))
		require.NoError(t, worker.Start(tenants.Wrap(handler)))
		t.Cleanup(worker.Shutdown)
	}
	require.Eventually(t, func() bool { return done.Load() == backlog }, time.Minute, 10*time.Millisecond)
}
