package recipes

import (
	"context"
	"time"

	"github.com/redislock/redislock"
)

// CallPartner keeps all instances together within the 10 connections that a partner
// allows. A call that gets no turn within 5 s is ErrLocked.
func CallPartner(ctx context.Context, locker *redislock.Locker, connections int, call func(context.Context) error) error {
	return locker.Semaphore("partner-api", 10, redislock.WithWeight(connections)).Do(ctx, 5*time.Second, call)
}
