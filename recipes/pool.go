package recipes

import (
	"context"
	"time"

	"github.com/redislock/redislock"
)

// WithAccount calls use with an account that nobody else is using. A call that gets none
// within 30 s is ErrLocked. Every instance must list the accounts in the same order.
func WithAccount(ctx context.Context, locker *redislock.Locker, accounts []string, use func(ctx context.Context, account string) error) error {
	return locker.Semaphore("accounts", len(accounts)).Do(ctx, 30*time.Second, func(ctx context.Context) error {
		slot, err := redislock.LeaseFrom(ctx).Slot(ctx)
		if err != nil {
			return err
		}
		return use(ctx, accounts[slot])
	})
}
