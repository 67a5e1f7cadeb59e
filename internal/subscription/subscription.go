// Package subscription keeps one Redis channel subscribed through failures.
package subscription

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/batch"
)

const (
	quietLimit  = 3 * time.Second // before a ping, and for its answer
	retryPause  = 200 * time.Millisecond
	deniedPause = 30 * time.Second
)

// Run calls live each time the subscription is confirmed and deliver for each
// message, until ctx ends. Messages sent between a failure and the next call of
// live are lost.
func Run(ctx context.Context, client redis.UniversalClient, channel string, live func(), deliver func(string)) {
	for ctx.Err() == nil {
		pause := retryPause
		if batch.Misconfigured(receive(ctx, client.Subscribe(ctx), channel, live, deliver)) {
			pause = deniedPause
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// receive reads sub directly, because its Channel method hides a denied
// subscription and a silent link.
func receive(ctx context.Context, sub *redis.PubSub, channel string, live func(), deliver func(string)) error {
	hangUp := func() { _ = sub.Close() } // the only way to interrupt a read
	defer hangUp()
	if err := sub.Subscribe(ctx, channel); err != nil { // the client's Subscribe would drop this error
		return err
	}
	defer context.AfterFunc(ctx, hangUp)()
	for pinged := false; ; {
		received, err := sub.ReceiveTimeout(ctx, quietLimit)
		quiet := errors.Is(err, os.ErrDeadlineExceeded)
		if quiet && !pinged {
			err = sub.Ping(ctx)
		}
		if err != nil {
			return err
		}
		pinged = quiet
		switch m := received.(type) {
		case *redis.Subscription:
			live()
		case *redis.Message:
			deliver(m.Payload)
		}
	}
}
