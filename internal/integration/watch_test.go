package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestWatchSeesADowngradeAndARevoke(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		lease := e.Take(l.Mutex("k"))
		seen := make(chan redislock.Status, 100)
		go func() {
			for status := range l.Watch(e.Ctx, "k") {
				seen <- status
			}
		}()
		testenv.Receive(e, seen)
		require.NoError(e, lease.Downgrade(e.Ctx))
		e.Within(250*time.Millisecond, func() { require.Equal(e, redislock.KindShared, testenv.Receive(e, seen).Kind) })
		require.NoError(e, l.Revoke(e.Ctx, "k", e.Status(l, "k").Holders[0].ID))
		e.Within(250*time.Millisecond, func() { require.True(e, testenv.Receive(e, seen).Holders[0].Revoked) })
	})
}

func TestWatchReadsALargeLockOnlyWhenItChanges(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		tokens := storeHolds(e, "k", "shared", "host=h&pid=1", 499)
		e.Take(e.Locker().Shared("k"))
		l, ls := e.LinkedLocker()
		seen := make(chan redislock.Status, 10)
		go func() {
			for status := range l.Watch(e.Ctx, "k") {
				seen <- status
			}
		}()
		require.Len(e, testenv.Receive(e, seen).Holders, 500)
		if e.Slack > 0 {
			scans, polls := callsServed(e, "hscan", "hgetall"), ls[0].Requests()
			require.EqualValues(e, 1, e.Redis.Del(e.Ctx, "k{k}redislock:waiters").Val(), "the last reader's mark expires")
			e.Eventually("a few polls", func() bool { return ls[0].Requests() > polls+5 })
			require.Equal(e, scans, callsServed(e, "hscan", "hgetall"))
		}

		// One reader takes another's place between two polls, and then expires.
		time.Sleep(10 * time.Millisecond) // so that it is the newest
		ls.Stall()
		require.NoError(e, e.Redis.HDel(e.Ctx, "k", tokens[0]).Err())
		e.Take(e.Locker().Shared("k", redislock.WithMetadata("new"), redislock.WithTTL(3*time.Second), redislock.WithoutWatchdog()))
		ls.Heal()
		require.Equal(e, "new", testenv.Receive(e, seen).Holders[499].Metadata)
		require.Len(e, testenv.Receive(e, seen).Holders, 499)
	})
}

// watchAll watches keys, and returns a channel of those that are seen to be held.
func watchAll(e *testenv.Env, l *redislock.Locker, keys []string) <-chan string {
	held, started := make(chan string, len(keys)), make(chan struct{}, len(keys))
	for _, key := range keys {
		go func() {
			for status := range l.Watch(e.Ctx, key) {
				if !status.Free() {
					held <- key
					return
				}
				started <- struct{}{}
			}
		}()
	}
	for range keys {
		testenv.Receive(e, started)
	}
	return held
}

func TestWatchedKeysShareOnePoll(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		held := watchAll(e, l, keysNamed("k", 300))
		time.Sleep(time.Second)
		before := ls[0].Requests()
		time.Sleep(3 * time.Second)
		require.LessOrEqual(e, ls[0].Requests()-before, 3*15)
		e.Take(e.Locker().Shared("k123"))
		e.Within(250*time.Millisecond, func() { require.Equal(e, "k123", testenv.Receive(e, held)) })
	})
}

func TestWatchSeesEveryShardBehindAProxy(t *testing.T) {
	t.Parallel()
	proxy := testredis.StartTwemproxy(t, testredis.Start(t), testredis.Start(t))
	e := testenv.EnvWith(t, proxy.Client)
	l, keys := e.Locker(), keysNamed("k", 20)
	held := watchAll(e, l, keys)
	time.Sleep(500 * time.Millisecond) // the keys would share a poll by now
	for _, key := range keys {
		e.Take(l.Mutex(key))
	}
	for range keys {
		testenv.Receive(e, held)
	}
}
