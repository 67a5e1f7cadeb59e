package integration_test

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestSubscriptionFollowsThePrimary(t *testing.T) {
	t.Parallel()
	testenv.FakeServer(t, func(e *testenv.Env, old *miniredis.Miniredis) {
		l, ls := e.LinkedLocker()
		lease := e.Take(e.Locker().Mutex("before"))
		waiter := e.Enqueue(e.Ctx, "before", l.Mutex("before"))
		e.Unlock(lease)
		e.Unlock(e.Granted(waiter))

		// As in a Sentinel failover, commands move and the subscription is left open.
		promoted := fakeredis.Start(e)
		client, _ := fakeredis.Connect(e, promoted)
		lease = e.Take(e.LockerOn(client).Mutex("k"))
		old.Server().SetPreHook(func(peer *server.Peer, cmd string, _ ...string) bool {
			if cmd != "PING" {
				peer.WriteError("READONLY You can't write against a read only replica.")
			}
			return cmd != "PING"
		})
		ls[0].Move(promoted.Dial)
		waiter = testenv.Start(e.Ctx, l.Mutex("k"), redislock.Forever)
		e.Within(1500*time.Millisecond, func() {
			e.Eventually("the subscription", func() bool { return len(promoted.PubSubChannels("*")) == 1 })
		})
		e.Unlock(lease)
		e.Within(0, func() { e.Granted(waiter) })
	})
}

func TestClusterHandOverStaysOnItsShard(t *testing.T) {
	t.Parallel()
	requireRedis7(t)
	c := testredis.StartClusterWith(t, testredis.ClusterOptions{Config: []string{"cluster-node-timeout 600000"}})
	e := testenv.EnvWith(t, c.Client)
	l, other := e.Locker(), e.Locker()
	for i, primary := range c.Primaries {
		key, admin := c.KeyOn(t, i, "k"), primary.Client(t)
		count := func(command string) string {
			return regexp.MustCompile(`cmdstat_` + command + `:calls=\d+`).FindString(admin.Info(e.Ctx, "commandstats").Val())
		}
		// A waiter may be served before it has told Redis that it listens on the shard.
		e.Eventually("a hand-over with no broadcast", func() bool {
			lease := e.Take(l.Mutex(key))
			waiter := e.Enqueue(e.Ctx, key, other.Mutex(key))
			broadcasts, sharded := count("publish"), count("spublish")
			e.Unlock(lease)
			e.Unlock(e.Granted(waiter))
			return count("publish") == broadcasts && count("spublish") != sharded
		})
		require.Len(t, admin.PubSubShardChannels(e.Ctx, "redislock:*").Val(), 1)
	}
}

func TestKilledWaiterIsPassedOver(t *testing.T) {
	testenv.EachKind(t, []string{"miniredis"}, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.Take(kind(e.Locker(), "k"))
		var doomed testenv.Links
		for range 3 {
			l, ls := e.LinkedLocker()
			e.Enqueue(e.Ctx, "k", kind(l, "k"))
			doomed = append(doomed, ls...)
		}
		next := e.Enqueue(e.Ctx, "k", kind(e.Locker(), "k"))
		doomed.Cut()
		e.Settle()
		e.Within(0, func() {
			e.Unlock(lease)
			e.Granted(next)
		})
	})
}

// withoutPubSub makes m call refuse on each SUBSCRIBE, and counts them.
func withoutPubSub(e *testenv.Env, m *miniredis.Miniredis, refuse func(*server.Peer)) *atomic.Int32 {
	require.NoError(e, e.Redis.Ping(e.Ctx).Err()) // m starts its server when it is first dialled
	var refused atomic.Int32
	m.Server().SetPreHook(func(peer *server.Peer, cmd string, _ ...string) bool {
		if cmd == "SUBSCRIBE" {
			refused.Add(1)
			refuse(peer)
		}
		return cmd == "SUBSCRIBE"
	})
	return &refused
}

func TestWaitingWithoutPubSubIsQuickAndThenQuiet(t *testing.T) {
	t.Parallel()
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		refused := withoutPubSub(e, m, func(peer *server.Peer) { peer.WriteError("ERR unsupported command 'subscribe'") })
		const callers, turns, job = 8, 3, 5 * time.Millisecond
		var lockers []*redislock.Locker
		for range callers {
			lockers = append(lockers, e.Locker())
		}
		e.Within(3*callers*turns*job, func() {
			atOnce(callers, func(i int) {
				for range turns {
					assert.NoError(e, lockers[i].Mutex("k").Do(e.Ctx, redislock.Forever, func(context.Context) error {
						time.Sleep(job)
						return nil
					}))
				}
			})
		})
		require.LessOrEqual(e, int(refused.Load()), callers)

		lease := e.Take(lockers[0].Mutex("k"))
		l, ls := e.LinkedLocker()
		waiter := testenv.Start(e.Ctx, l.Mutex("k"), redislock.Forever)
		time.Sleep(5 * time.Second)
		before := ls[0].Requests()
		time.Sleep(5 * time.Second)
		require.LessOrEqual(e, ls[0].Requests()-before, 10)
		e.Unlock(lease)
		e.Within(time.Second, func() { e.Granted(waiter) })
	})
}

func TestProxyThatHangsUpOnSubscribeIsSeldomAsked(t *testing.T) {
	t.Parallel()
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		asked := withoutPubSub(e, m, (*server.Peer).Close)
		lease := e.Take(e.Locker().Mutex("k"))
		waiter := testenv.Start(e.Ctx, e.Locker().Mutex("k"), redislock.Forever)
		time.Sleep(10 * time.Second)
		require.Less(e, int(asked.Load()), 10)
		e.Unlock(lease)
		e.Within(time.Second, func() { e.Granted(waiter) })
	})
}

// An ACL may allow SUBSCRIBE and PUBLISH alone.
func TestClusterWithoutShardedChannelsStillWakesWaiters(t *testing.T) {
	t.Parallel()
	requireRedis7(t)
	c := testredis.StartClusterWith(t, testredis.ClusterOptions{Config: []string{"user old on >secret ~* &redislock:* +@all -ssubscribe -spublish"}})
	e := testenv.EnvWith(t, c.Client)
	var scripts atomic.Int32
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Primaries[0].Addr}, Username: "old", Password: "secret"})
	t.Cleanup(func() { _ = client.Close() })
	client.AddHook(commandHook(func(_ context.Context, cmd redis.Cmder) error {
		if strings.HasPrefix(cmd.Name(), "eval") {
			scripts.Add(1)
		}
		return nil
	}))
	l, other := e.Locker(), e.LockerOn(client)
	for i := range c.Primaries {
		key := c.KeyOn(t, i, "k")
		e.Eventually("a hand-over without a request, on shard "+strconv.Itoa(i), func() bool {
			lease := e.Take(l.Mutex(key))
			waiter := e.Enqueue(e.Ctx, key, other.Mutex(key))
			sent := scripts.Load()
			e.Unlock(lease)
			defer e.Unlock(e.Granted(waiter))
			return scripts.Load() == sent
		})
	}
}
