package redislock_test

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestFindDeadlockShowsTheCycleToAnOnlooker(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		prefix := redislock.WithPrefix("app:")
		l, onlooker := e.Locker(prefix), e.Locker(prefix)
		find := func(key string) []redislock.DeadlockStep {
			cycle, err := onlooker.FindDeadlock(e.Ctx, key)
			require.NoError(e, err)
			return cycle
		}
		a, b, behind := e.Take(l.Mutex("a")), e.Take(l.Mutex("b")), e.Take(l.Mutex("behind"))
		waits := []<-chan error{inside(e, a, l.Mutex("b")), inside(e, behind, l.Mutex("a"))}
		time.Sleep(2 * time.Second) // only a long wait shows, and polling until then is costly
		e.Eventually("the wait to show", func() bool { return e.Status(onlooker, "behind").Holders[0].WaitsFor == "a" })
		require.Nil(e, find("behind"), "a chain is no cycle")
		require.Nil(e, find("free"))

		ctx, giveUp := context.WithCancel(b.Context())
		last := testenv.Start(ctx, l.Mutex("a"), redislock.Forever)
		time.Sleep(2 * time.Second)
		e.Eventually("a cycle", func() bool { return find("a") != nil })
		host, _ := os.Hostname()
		want := []redislock.DeadlockStep{{Key: "a", Host: host, PID: os.Getpid(), WaitsFor: "b"}, {Key: "b", Host: host, PID: os.Getpid(), WaitsFor: "a"}}
		require.Equal(e, want, find("a"))
		require.Equal(e, want, find("behind"))

		giveUp()
		require.Error(e, e.Failure(last))
		e.Unlock(b)
		for _, done := range waits {
			require.NoError(e, testenv.Receive(e, done))
		}
	})
}

func TestFindDeadlockSaysWhyItCannotTell(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		_, err := l.FindDeadlock(e.Ctx, "")
		e.Only(err, redislock.ErrInvalid)

		ended, cancel := context.WithCancel(e.Ctx)
		cancel()
		_, err = l.FindDeadlock(ended, "k")
		require.ErrorIs(e, err, context.Canceled)

		links.Cut()
		_, err = l.FindDeadlock(e.Ctx, "k")
		e.Only(err, redislock.ErrUnavailable)
	})
}
