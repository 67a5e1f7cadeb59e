package recipes

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hibiken/asynq"

	"github.com/redislock/redislock"
)

var errTenantBusy = errors.New("the tenant is at its limit")

// A TenantLimit keeps each tenant to Limit running tasks, over all of asynq's servers. A task
// names its tenant in a header.
type TenantLimit struct {
	Locker     *redislock.Locker
	Limit      int
	MaxWaiters int // for one tenant, in this process; keep it well under asynq's Concurrency

	mu      sync.Mutex
	waiters map[string]int
}

// Wrap is middleware for an asynq server whose Config has been through Configure.
func (t *TenantLimit) Wrap(next asynq.Handler) asynq.Handler {
	return asynq.HandlerFunc(func(ctx context.Context, task *asynq.Task) error {
		tenant := task.Headers()["tenant"]
		stopWaiting := sync.OnceFunc(func() { t.addWaiters(tenant, -1) })
		defer stopWaiting()
		if t.addWaiters(tenant, 1) > t.MaxWaiters && canRetry(ctx) {
			return errTenantBusy // back to the queue, which frees this worker for other tenants
		}
		return t.Locker.Semaphore("tenant:"+tenant, t.Limit).Do(ctx, redislock.Forever, func(ctx context.Context) error {
			stopWaiting()
			return next.ProcessTask(ctx, task)
		})
	})
}

// canRetry is false on a task's last try, when asynq would archive it after any error.
func canRetry(ctx context.Context) bool {
	retried, _ := asynq.GetRetryCount(ctx)
	allowed, _ := asynq.GetMaxRetry(ctx)
	return retried < allowed
}

func (t *TenantLimit) addWaiters(tenant string, n int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiters == nil {
		t.waiters = map[string]int{}
	}
	if t.waiters[tenant] += n; t.waiters[tenant] == 0 {
		delete(t.waiters, tenant)
	}
	return t.waiters[tenant]
}

// Configure makes a task that was sent back return soon, without using up a retry.
func (*TenantLimit) Configure(cfg asynq.Config) asynq.Config {
	cfg.IsFailure = func(err error) bool { return !errors.Is(err, errTenantBusy) }
	cfg.RetryDelayFunc = func(retried int, err error, task *asynq.Task) time.Duration {
		if errors.Is(err, errTenantBusy) {
			return rand.N(time.Second)
		}
		return asynq.DefaultRetryDelayFunc(retried, err, task)
	}
	cfg.DelayedTaskCheckInterval, cfg.TaskCheckInterval = 100*time.Millisecond, 100*time.Millisecond
	return cfg
}
