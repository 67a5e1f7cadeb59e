package connect

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// withoutHello keeps go-redis from sending HELLO, on which twemproxy hangs up. It
// answers as a server would that is too old for it, and go-redis goes on with AUTH.
type withoutHello struct{}

func (withoutHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (withoutHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (withoutHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return noHello{}
		}
		return next(ctx, cmd)
	}
}

// noHello is a redis.Error.
type noHello struct{}

func (noHello) Error() string { return "ERR unknown command 'hello'" }
func (noHello) RedisError()   {}
