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

// storeHolds writes n holds of other processes, as docs/storage.md describes them.
func storeHolds(e *testenv.Env, key, kind, holder string, n int) (tokens []string) {
	now := time.Now().UnixMilli()
	fields := []string{"redislock:kind", kind, "redislock:sweep", fmt.Sprint(now + 600_000)}
	for range n {
		tokens = append(tokens, uuid.NewString())
		fields = append(fields, tokens[len(tokens)-1], fmt.Sprint(now+600_000, " ", now, " ", holder))
	}
	require.NoError(e, e.Redis.HSet(e.Ctx, key, fields).Err())
	require.NoError(e, e.Redis.Expire(e.Ctx, key, time.Hour).Err())
	return tokens
}

// requireNoWholeRead fails if f makes a script read a large hash in one command.
func requireNoWholeRead(e *testenv.Env, f func()) {
	before := callsServed(e, "hgetall")
	f()
	require.Equal(e, before, callsServed(e, "hgetall"))
}

func TestInspectAndResumeReadALargeLockInPages(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l := e.Locker()
		for key, size := range map[string]struct{ holders, metadata int }{"many": {5000, 1}, "wordy": {100, 16 << 10}} {
			tokens := storeHolds(e, key, "shared", "host=h&pid=1&meta="+strings.Repeat("x", size.metadata), size.holders)
			requireNoWholeRead(e, func() {
				e.Enqueue(e.Ctx, key, l.Mutex(key))
				before := callsServed(e, "evalsha")
				status := e.Status(l, key)
				require.Len(e, status.Holders, size.holders)
				require.Len(e, status.Waiters, 1)
				require.GreaterOrEqual(e, callsServed(e, "evalsha")-before, 4, "pages")

				lease, err := l.Resume(e.Ctx, key, tokens[7])
				require.NoError(e, err)
				e.Unlock(lease)
				require.Len(e, e.Status(l, key).Holders, size.holders-1)
			})
		}
	})
}

func TestLargeSemaphoreIsRecountedInSteps(t *testing.T) {
	const holders = 2000
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l := e.Locker()
		requireNoWholeRead(e, func() {
			// A script that failed has removed a hold of weight 6, and left its weight. Exactly 5 permits are free.
			const limit = 2*holders + 5
			storeHolds(e, "weights", fmt.Sprintf("semaphore:%d+%d", limit, holders+5), fmt.Sprintf("n=%d&w=2&host=h&pid=1", limit), holders)
			require.NoError(e, e.Redis.HSet(e.Ctx, "weights", "redislock:sweep", 1).Err())
			e.Granted(testenv.Start(e.Ctx, l.Semaphore("weights", limit, redislock.WithWeight(5)), time.Minute))
			e.Refused(l.Semaphore("weights", limit))

			// A caller lowers the limit, which rises again once it has left.
			storeHolds(e, "limits", fmt.Sprint("semaphore:", holders+3), fmt.Sprintf("n=%d&w=1&host=h&pid=1", holders+3), holders)
			lowest := e.Take(l.Semaphore("limits", holders+1))
			e.Refused(l.Semaphore("limits", holders+3))
			e.Unlock(lowest)
			require.NoError(e, e.Redis.HSet(e.Ctx, "limits", "redislock:sweep", 1).Err())
			for range 3 {
				e.Granted(testenv.Start(e.Ctx, l.Semaphore("limits", holders+3), time.Minute))
			}
			e.Refused(l.Semaphore("limits", holders+3))
		})
	})
}

// Each of these callers takes one step of a pass, and adds a hold that the pass may not meet.
func TestRecountKeepsTheWeightOfHoldsAddedDuringIt(t *testing.T) {
	const holders, added, limit = 2000, 30, 2000 + 30*10
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l := e.Locker()
		storeHolds(e, "k", fmt.Sprint("semaphore:", limit), fmt.Sprintf("n=%d&w=1&host=h&pid=1", limit), holders)
		require.NoError(e, e.Redis.HSet(e.Ctx, "k", "redislock:sweep", 1).Err())
		for range added {
			e.Take(l.Semaphore("k", limit, redislock.WithWeight(10)))
		}
		e.Refused(l.Semaphore("k", limit))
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

func keysNamed(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
	}
	return keys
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

func TestWhateverOnlyReadsWorksWithoutWriting(t *testing.T) {
	t.Parallel()
	primary := testredis.Start(t, "user reader on >secret ~* +@all -@write")
	replica := testredis.StartReplica(t, primary, primary.Addr)
	e := testenv.EnvOn(t, primary)
	e.Take(e.Locker().Mutex("k", redislock.WithReplicas(1)))
	reader := testredis.NewClient(t, &redis.Options{Addr: primary.Addr, Username: "reader", Password: "secret"})
	for _, client := range []*redis.Client{replica.Client(t), reader} {
		l := e.LockerOn(client)
		require.False(e, e.Status(l, "k").Free())
		require.Equal(e, []string{"k"}, listKeys(e, l, ""))
		ctx, cancel := context.WithCancel(e.Ctx)
		for status, err := range l.Watch(ctx, "k") {
			require.NoError(e, err)
			require.False(e, status.Free())
			cancel()
		}
		cancel()
	}
}
