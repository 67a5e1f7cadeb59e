package cli

import (
	"context"
	"errors"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
)

// reach waits for Redis before the first call about key.
func reach(d *connect.Deployment, key string) error {
	if err := badArgument(func(ctx context.Context) error {
		_, err := d.Inspect(ctx, key)
		return err
	}); err != nil {
		return err
	}
	return d.Reach(context.Background(), key)
}

// badArgument returns the library's objection to call, if any, so that bad usage is reported
// without a wait for Redis. Given a context that has ended, a call checks its arguments and sends nothing.
func badArgument(call func(context.Context) error) error {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	if err := call(ended); errors.Is(err, redislock.ErrInvalid) {
		return err
	}
	return nil
}
