package cli

import (
	"context"
	"errors"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
)

// reach waits for Redis before the first call about key.
func reach(d *connect.Deployment, key string) error {
	return reachFor(context.Background(), d, key, func(ctx context.Context) error {
		_, err := d.Inspect(ctx, key)
		return err
	})
}

// reachFor waits for Redis unless the library objects to call, so that bad usage is reported
// at once. Given a context that has ended, a call checks its arguments and sends nothing.
func reachFor(ctx context.Context, d *connect.Deployment, key string, call func(context.Context) error) error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := call(ended); errors.Is(err, redislock.ErrInvalid) {
		return err
	}
	return d.Reach(ctx, key)
}
