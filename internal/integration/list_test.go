package integration_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func listKeys(e *testenv.Env, l *redislock.Locker, prefix string) (keys []string) {
	e.Helper()
	for status, err := range l.List(e.Ctx, prefix) {
		require.NoError(e, err)
		require.False(e, status.Free())
		keys = append(keys, status.Key)
	}
	return keys
}

func listError(ctx context.Context, l *redislock.Locker) (last error) {
	for _, last = range l.List(ctx, "") {
		continue
	}
	return last
}

func TestListYieldsEachLockAndNothingElse(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker()
		e.Fence(e.TakeAll(l.Mutex("a:1")))
		e.Enqueue(e.Ctx, "a:1", l.Mutex("a:1"))
		e.TakeAll(l.Shared("a:2"))
		e.TakeAll(l.Reentrant("b:1"))
		for _, node := range e.Nodes {
			node.Set(e.Ctx, "a:cache", `{"json":true}`, time.Hour)
			node.Set(e.Ctx, "a:theirs", uuid.NewString(), time.Hour)
			node.HSet(e.Ctx, "a:hash", "field", "x")
			node.RPush(e.Ctx, "a:list", "x")
		}
		require.ElementsMatch(e, []string{"a:1", "a:2", "b:1"}, listKeys(e, l, ""))
		require.ElementsMatch(e, []string{"a:1", "a:2"}, listKeys(e, l, "a:"))
		for status := range l.List(e.Ctx, "a:1") {
			require.Equal(e, 1, status.Waiting)
		}
		for range l.List(e.Ctx, "") {
			break
		}
		require.NoError(e, l.Close())
		e.Only(listError(e.Ctx, l), redislock.ErrClosed)
	})
}

func TestListAndWithPrefixTakeTextLiterally(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		prefixes := []string{"*", "?", "[a-z]", "[", `\`, "{shop}", "{", "}", "a", "订单 "}
		plain := e.Locker()
		for _, prefix := range prefixes {
			l := e.Locker(redislock.WithPrefix(prefix))
			lease := e.Take(l.Mutex("k"))
			require.Equal(e, "k", lease.Key())
			require.Equal(e, lease.Token(), e.Redis.Get(e.Ctx, prefix+"k").Val())
		}
		for _, prefix := range prefixes {
			want := []string{prefix + "k"}
			switch prefix {
			case "[":
				want = append(want, "[a-z]k")
			case "{":
				want = append(want, "{shop}k")
			}
			require.ElementsMatch(e, want, listKeys(e, plain, prefix))
			require.Equal(e, []string{"k"}, listKeys(e, e.Locker(redislock.WithPrefix(prefix)), "k"))
		}
	})
}

func TestPrefixIsInRedisAndNowhereElse(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		l := e.Locker(redislock.WithPrefix("shop:"), events.Option())
		lease := e.Take(l.Multi([]string{"b", "a"}))
		e.Eventually("every node to grant", func() bool { return e.Copies("shop:b") == len(e.Nodes) })
		e.Fence(lease)
		waiter := e.Enqueue(e.Ctx, "shop:b", l.Mutex("b"))
		for _, key := range e.Keys() {
			require.Regexp(e, "^shop:", key)
		}
		require.Equal(e, "a", events.Next(e, redislock.EventAcquired).Key)
		require.Equal(e, "b", e.Status(l, "b").Key)
		require.Same(e, lease, l.Held(lease.Context(), "b"))
		require.EqualError(e, l.Mutex("a").Do(e.Ctx, 0, testenv.Nothing), `redislock: held by another: "a"`)
		require.EqualError(e, l.Do(lease.Context(), "b", testenv.Nothing), `redislock: deadlock: "b": this context already holds the key, and the lock cannot nest`)

		require.NoError(e, l.ForceUnlock(e.Ctx, "b"))
		e.Lost(lease)
		require.NotContains(e, lease.Err().Error(), "shop:")
		_, err := e.Locker(redislock.WithPrefix("shop:")).Resume(e.Ctx, "b", e.Granted(waiter).Token())
		require.NoError(e, err)
	})
}

func TestListSpansPages(t *testing.T) {
	testenv.On(t, []string{"redis", "cluster"}, func(e *testenv.Env) {
		var want []string
		l := e.Locker()
		for batch := range 5 {
			var keys []string
			for i := range 1000 {
				keys = append(keys, fmt.Sprint(batch, ":", i))
			}
			e.Take(l.Multi(keys))
			want = append(want, keys...)
		}
		got := map[string]int{}
		for _, key := range listKeys(e, l, "") {
			got[key]++
		}
		require.Len(e, got, len(want))
		for _, key := range want {
			require.Equal(e, 1, got[key], key)
		}
	})
}

func TestRedlockListsWhatAMajorityHoldsThoughAMinorityIsSilent(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		e.TakeAll(e.Locker().Mutex("everywhere"))
		e.TakeAll(e.Locker().Mutex("majority"))
		e.TakeAll(e.Locker().Mutex("minority"))
		for _, node := range e.Nodes[:2] {
			node.Del(e.Ctx, "majority", "minority")
		}
		e.Nodes[2].Del(e.Ctx, "minority")
		ls[:2].Stall()
		e.Within(time.Second, func() { require.ElementsMatch(e, []string{"everywhere", "majority"}, listKeys(e, l, "")) })
		ls.Stall()
		e.Within(40*time.Second, func() { e.Only(listError(e.Ctx, l), redislock.ErrUnavailable) })
		ls.Cut()
		e.Only(listError(e.Ctx, l), redislock.ErrUnavailable)
		time.Sleep(time.Minute) // for go-redis's own retries to end
	})
}

func TestListSkipsKeysThatTheACLDenies(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "user app on >secret ~lock:* +@all")
	e := testenv.EnvWith(t, s.Client)
	e.Take(e.Locker().Mutex("lock:1"))
	e.Take(e.Locker().Mutex("another team's"))
	l := e.LockerOn(testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "app", Password: "secret"}))
	require.Equal(t, []string{"lock:1"}, listKeys(e, l, ""))
}

func TestListNamesADeniedScanAndEndsWithItsContext(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "user app on >secret ~* +@all -scan")
	e := testenv.EnvWith(t, s.Client)
	err := listError(e.Ctx, e.LockerOn(testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "app", Password: "secret"})))
	e.Only(err, redislock.ErrUnavailable)
	require.Regexp(t, "SCAN: NOPERM", err)

	require.NoError(t, s.Freeze())
	ctx, cancel := context.WithTimeout(e.Ctx, 50*time.Millisecond)
	defer cancel()
	e.Within(0, func() { require.ErrorIs(t, listError(ctx, e.Locker()), context.DeadlineExceeded) })
}

func TestListDoesNotInspectEveryKey(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		_, err := e.Redis.Pipelined(e.Ctx, func(pipe redis.Pipeliner) error {
			for _, key := range keysNamed("data", 4000) {
				pipe.Set(e.Ctx, key, strings.Repeat("x", 100), time.Hour)
				pipe.HSet(e.Ctx, key+":hash", "field", "value")
			}
			return nil
		})
		require.NoError(e, err)
		l, locks := e.Locker(), keysNamed("lock", 30)
		for i, key := range locks {
			e.Take([]*redislock.Lock{l.Mutex(key), l.Shared(key)}[i%2])
		}
		before := callsServed(e, "evalsha", "eval")
		require.ElementsMatch(e, locks, listKeys(e, l, ""))
		require.Less(e, callsServed(e, "evalsha", "eval")-before, 100)
	})
}

func TestListYieldsTheShardsThatAreUpAndThenAnError(t *testing.T) {
	t.Parallel()
	c := testredis.StartClusterWith(t, testredis.ClusterOptions{Config: []string{"cluster-require-full-coverage no"}})
	e := testenv.EnvWith(t, c.Client)
	l, keys := e.Locker(redislock.WithTTL(time.Hour)), []string{c.KeyOn(t, 0, "k"), c.KeyOn(t, 2, "k")}
	e.Take(l.Multi(keys))
	c.Primaries[1].Kill()
	for range 4 { // the shards come in no order
		var listed []string
		var last error
		for status, err := range l.List(e.Ctx, "") {
			require.NoError(e, last)
			if last = err; err == nil {
				listed = append(listed, status.Key)
			}
		}
		require.ElementsMatch(e, keys, listed)
		e.Only(last, redislock.ErrUnavailable)
	}
}
