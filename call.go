package redislock

import (
	"context"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

// call starts a call about key and waits for it, unless ctx has already ended.
func (l *Locker) call(ctx context.Context, key string, start func(*protocol.Client, *protocol.Call)) (protocol.Outcome, error) {
	if err := ctx.Err(); err != nil {
		return protocol.Outcome{}, stoppedError(key, err)
	}
	o := l.driver.Await(ctx, true, start)
	return o, l.explain(o.Err, o.Interrupted)
}

// query runs a script on the nodes and returns their answer, unless ctx has already ended.
func query[T any](ctx context.Context, l *Locker, q *format.Query[T], p driver.Patience) (answer T, err error) {
	if err := ctx.Err(); err != nil {
		return answer, stoppedError(l.userKey(q.Lock), err)
	}
	answer, o := driver.Ask(ctx, l.driver, q, p)
	return answer, l.explain(o.Err, o.Interrupted)
}
