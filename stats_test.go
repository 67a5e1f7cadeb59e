package redislock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestStatsCountThisProcessWithoutARequest(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		require.Zero(e, l.Stats())
		first := e.Take(l.Reentrant("a"))
		nested := e.TakeWith(first.Context(), l.Reentrant("a"))
		time.Sleep(time.Second)
		second, waiter := e.Take(l.Multi([]string{"b", "c"})), e.Enqueue(e.Ctx, "a", l.Mutex("a"))
		time.Sleep(2 * time.Second)
		sent := ls[0].Requests()
		require.Equal(e, redislock.Stats{Held: 2, Waiting: 1, LongestHold: 3 * time.Second, LongestWait: 2 * time.Second}, l.Stats())
		require.Equal(e, sent, ls[0].Requests())
		e.Unlock(nested, first)
		e.Unlock(e.Granted(waiter))
		require.Equal(e, redislock.Stats{Held: 1, LongestHold: 2 * time.Second}, l.Stats())
		e.Remove("c")
		e.Lost(second)
		require.Zero(e, l.Stats())
	})
}
