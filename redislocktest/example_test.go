package redislocktest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/redislocktest"
)

// This file is what a user's test looks like. ship is the code under test: it
// takes a minute, and must stop if it loses the lock.
func ship(ctx context.Context, locker *redislock.Locker, order string) error {
	return locker.Mutex("order:"+order).Do(ctx, 10*time.Second, func(ctx context.Context) error {
		select {
		case <-time.After(time.Minute):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func TestShip(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*redislocktest.Locker)
		want    error
	}{
		"alone":          {func(*redislocktest.Locker) {}, nil},
		"a rival has it": {func(l *redislocktest.Locker) { l.Hold("order:7") }, redislock.ErrLocked},
		"a rival leaves": {func(l *redislocktest.Locker) { time.AfterFunc(5*time.Second, l.Hold("order:7")) }, nil},
		"lost midway": {func(l *redislocktest.Locker) {
			time.AfterFunc(5*time.Second, func() { l.Lose("order:7") })
		}, redislock.ErrLost},
		"Redis is down":   {(*redislocktest.Locker).Down, redislock.ErrUnavailable},
		"Redis goes down": {func(l *redislocktest.Locker) { time.AfterFunc(5*time.Second, l.Down) }, redislock.ErrLost},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				locker := redislocktest.New(t)
				c.arrange(locker)
				if err := ship(t.Context(), locker.Locker, "7"); !errors.Is(err, c.want) {
					t.Errorf("ship returned %v, want %v", err, c.want)
				}
			})
		})
	}
}
