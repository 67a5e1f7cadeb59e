package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// These tests spell out what docs/storage.md describes. Instances of different
// releases run side by side, so a change that breaks them needs a migration.

func TestHelperKeysKeepTheirNames(t *testing.T) {
	testenv.On(t, []string{"cluster"}, func(e *testenv.Env) {
		l := e.Locker()
		for key, helpers := range map[string][]string{
			"order:1": {"order:1{order:1}redislock:queue", "order:1{order:1}redislock:waiters", "order:1{order:1}redislock:fence"},
			"{shop}1": {"{shop}1:redislock:queue", "{shop}1:redislock:waiters", "{shop}1:redislock:fence"},
			"a}b":     {"a}b:redislock:queue:8hv", "a}b:redislock:waiters:17Mm", "a}b:redislock:fence:20qX"},
		} {
			lease := e.Take(l.Mutex(key))
			e.Fence(lease)
			waiter := e.Enqueue(e.Ctx, key, l.Mutex(key))
			require.ElementsMatch(e, append(helpers, key), e.Keys())
			for _, helper := range helpers {
				require.Positive(e, e.Redis.PTTL(e.Ctx, helper).Val())
			}
			e.Unlock(lease)
			e.Unlock(e.Granted(waiter))
			e.Remove(helpers[2])
		}
	})
}

func TestStoredFormatIsWritten(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		const id, holder = `[0-9a-f-]{36}`, `host=[^& ]*&meta=a\+b&pid=\d+`
		l := e.Locker(redislock.WithMetadata("a b"))
		require.Regexp(e, "^"+id+`\?`+holder+"$", e.Take(l.Mutex("mutex")).Token())

		lease := e.Take(l.Reentrant("k", redislock.WithOwner("ann lee")))
		require.Regexp(e, "^"+id+`\?owner=ann\+lee$`, lease.Token())
		hash := e.Redis.HGetAll(e.Ctx, "k").Val()
		require.Regexp(e, "^946684830000 946684800000 "+holder+"$", hash[lease.Token()])
		delete(hash, lease.Token())
		require.Equal(e, map[string]string{"redislock:kind": "reentrant:ann+lee", "redislock:sweep": "946684830000"}, hash)

		e.Enqueue(e.Ctx, "k", l.Semaphore("k", 3, redislock.WithTTL(time.Second)))
		ticket := e.Redis.ZRange(e.Ctx, "k{k}redislock:queue", 0, -1).Val()[0]
		require.Regexp(e, "^"+id+`:\d+$`, ticket)
		require.Regexp(e, `^946684803\d{3} \d+ fifo `+id+`#claim semaphore:3 `+holder+" direct$", e.Redis.HGet(e.Ctx, "k{k}redislock:waiters", ticket).Val())
	})
}

func TestStoredFormatIsRead(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		const reader, writer, locker = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222?host=web-2&pid=8", "33333333-3333-4333-8333-333333333333"
		now := e.Redis.Time(e.Ctx).Val().Truncate(time.Millisecond)
		later := now.Add(time.Minute).UnixMilli()
		e.Redis.HSet(e.Ctx, "k", "redislock:kind", "shared", "redislock:sweep", later, reader, fmt.Sprintf("%d %d host=web-1&meta=a+b&pid=7", later, now.UnixMilli()))
		e.Redis.Expire(e.Ctx, "k", time.Minute)
		e.Redis.Do(e.Ctx, "zadd", "k{k}redislock:queue", 1, locker+":9")
		e.Redis.HSet(e.Ctx, "k{k}redislock:waiters", locker+":9", fmt.Sprintf("%d 4 fifo %s mutex ", later, writer))
		sub := e.Redis.Subscribe(e.Ctx, "redislock:"+locker)
		defer func() { require.NoError(e, sub.Close()) }()
		_, err := sub.Receive(e.Ctx)
		require.NoError(e, err)

		l := e.Locker()
		status := e.Status(l, "k")
		require.Equal(e, redislock.Status{
			Key: "k", Kind: redislock.KindShared,
			Holders: []redislock.Holder{{Host: "web-1", PID: 7, Metadata: "a b", Since: now, Left: status.Holders[0].Left, ID: status.Holders[0].ID}},
			Waiting: 1, Waiters: []redislock.Waiter{{Host: "web-2", PID: 8, Kind: redislock.KindMutex}},
		}, status)
		e.Refused(l.Shared("k"))
		lease, err := l.Resume(e.Ctx, "k", reader)
		require.NoError(e, err)
		e.Unlock(lease)
		require.Equal(e, writer, e.Redis.Get(e.Ctx, "k").Val())
		message, err := sub.ReceiveMessage(e.Ctx)
		require.NoError(e, err)
		require.Equal(e, locker+":9 4", message.Payload)
	})
}

// Redis 6.2 and 7.0 delete a key in PEXPIRE itself if the clock passes the new
// expiry during that command. Here every PEXPIRE of the lock does.
func TestKeyThatExpiresInsideAScriptIsNotRevivedWithoutExpiry(t *testing.T) {
	t.Parallel()
	for name, act := range map[string]func(*testenv.Env, *redislock.Lease){
		"release": func(e *testenv.Env, lease *redislock.Lease) { e.Unlock(lease) },
		"renewal": func(e *testenv.Env, lease *redislock.Lease) { require.NoError(e, lease.Extend(e.Ctx, time.Minute)) },
	} {
		for waiters := range 3 {
			t.Run(fmt.Sprint(name, " with ", waiters, " waiting"), func(t *testing.T) {
				testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
					lock := e.Locker().Semaphore("k", 2)
					lease := e.Take(lock)
					e.Take(lock)
					for range waiters {
						e.Enqueue(e.Ctx, "k", lock)
					}
					if waiters == 2 {
						e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k")) // one that does not fit
					}
					m.Server().SetPreHook(func(_ *server.Peer, command string, args ...string) bool {
						if command == "PEXPIRE" && args[0] == "k" {
							args[1] = "0"
						}
						return false
					})
					act(e, lease)
					require.NotEqual(e, "hash", m.Type("k"))
				})
			})
		}
	}
}
