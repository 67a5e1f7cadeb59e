package main

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// counter is added to every go-redis client of a trial that counts commands.
var counter *plainCommands

// plainCommands counts the commands that scripts call too, which the server's
// statistics cannot tell apart from those that clients send.
type plainCommands struct{ atomic.Int64 }

func (c *plainCommands) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if cmd.Name() == "set" || cmd.Name() == "exists" {
			c.Add(1)
		}
	}
}

func (c *plainCommands) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *plainCommands) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.count(cmd)
		return next(ctx, cmd)
	}
}

func (c *plainCommands) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.count(cmds...)
		return next(ctx, cmds)
	}
}

// commandsDuring returns how many commands clients send in w.
func commandsDuring(w window, addrs []string) (float64, error) {
	ctx, admin := context.Background(), clients(addrs)[0]
	time.Sleep(time.Until(w.from))
	if err := admin.ConfigResetStat(ctx).Err(); err != nil {
		return 0, err
	}
	counter.Store(0)
	time.Sleep(time.Until(w.to))
	stats, err := admin.Info(ctx, "commandstats").Result()
	total := float64(counter.Load())
	for line := range strings.Lines(stats) {
		name, rest, _ := strings.Cut(strings.TrimPrefix(line, "cmdstat_"), ":calls=")
		name, _, _ = strings.Cut(name, "|")
		if slices.Contains([]string{"evalsha", "eval", "subscribe", "unsubscribe", "ping", "hello", "client"}, name) {
			calls, _, _ := strings.Cut(rest, ",")
			n, err := strconv.ParseFloat(calls, 64)
			if err != nil {
				return 0, err
			}
			total += n
		}
	}
	return total, err
}
