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

func keysNamed(prefix string, n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint(prefix, i))
	}
	return keys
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
