package integration_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestReadersShareAndExcludeTheWriter(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker()
		read, write := l.Shared("doc:2"), l.Mutex("doc:2")
		a, b := e.TakeAll(read), e.Take(e.Locker().Shared("doc:2"))
		writer := e.Enqueue(e.Ctx, "doc:2", write)
		require.NoError(e, read.Do(a.Context(), 0, func(context.Context) error {
			return read.Do(a.Context(), 0, testenv.Nothing) // nested reads do not exclude each other
		}))
		e.Only(write.Do(a.Context(), redislock.Forever, testenv.Nothing), redislock.ErrDeadlock)
		e.Unlock(a)
		e.Pending(writer)
		e.Unlock(b)
		lease := e.Granted(writer)
		e.Refused(read)
		e.Unlock(lease)
		e.Empty()
	})
}

func TestArrivalOrderHoldsBetweenReadersAndWriters(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		read := func() *testenv.Attempt { return e.Enqueue(e.Ctx, "k", e.Locker().Shared("k")) }
		first := e.Take(e.Locker().Shared("k"))
		w1 := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		e.Refused(e.Locker().Shared("k"))
		r1, r2 := read(), read()
		w2 := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		r3 := read()
		e.Within(0, func() {
			e.Unlock(first)
			e.Pending(r1, r2, w2, r3)
			e.Unlock(e.Granted(w1))
			together := []*redislock.Lease{e.Granted(r1), e.Granted(r2)}
			e.Pending(w2, r3)
			e.Unlock(together...)
			e.Pending(r3)
			e.Unlock(e.Granted(w2))
			e.Unlock(e.Granted(r3))
		})
		e.Empty()
	})
}

func TestWriterThatGivesUpLetsTheReadersBehindItIn(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		e.Take(e.Locker().Shared("k"))
		ctx, cancel := context.WithCancel(e.Ctx)
		e.Enqueue(ctx, "k", e.Locker().Mutex("k"))
		reader := e.Enqueue(e.Ctx, "k", e.Locker().Shared("k"))
		cancel()
		e.Within(0, func() { e.Granted(reader) })
	})
}

func TestSemaphoreAdmitsNInOrder(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		pool := e.Locker().Semaphore("pool", 2)
		a, b := e.Take(pool), e.Take(pool)
		e.Refused(pool)
		c, d := e.Enqueue(e.Ctx, "pool", pool), e.Enqueue(e.Ctx, "pool", e.Locker().Semaphore("pool", 2))
		e.Unlock(b)
		third := e.Granted(c)
		e.Pending(d)
		e.Unlock(a)
		e.Unlock(third, e.Granted(d))
		e.Empty()
	})
}

func TestCallersThatDisagreeOnNKeepToTheLowest(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		l := e.Locker()
		two, four := l.Semaphore("pool", 2), l.Semaphore("pool", 4)
		low, high := e.Take(two), e.Take(four)
		require.Equal(e, 2, e.Status(l, "pool").Permits)
		e.Refused(four)
		waiters := []*testenv.Attempt{e.Enqueue(e.Ctx, "pool", four), e.Enqueue(e.Ctx, "pool", four)}
		e.Unlock(low)
		third := e.Granted(waiters[0])
		e.Granted(waiters[1])
		require.Equal(e, 4, e.Status(l, "pool").Permits)
		e.Refused(two)
		e.Unlock(high, third)
		e.Take(two)
		e.Refused(four)
	})
}

func TestEachHoldHasItsOwnExpiry(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		l := e.Locker()
		renewed := e.Take(l.Semaphore("pool", 3, redislock.WithTTL(testenv.ShortTTL)))
		long := e.Take(l.Semaphore("pool", 3, redislock.WithTTL(time.Hour), redislock.WithoutWatchdog()))
		crashed := e.Take(l.Semaphore("pool", 3, redislock.WithTTL(time.Second), redislock.WithoutWatchdog()))
		next := e.Granted(testenv.Start(e.Ctx, l.Semaphore("pool", 3), time.Minute))
		e.Lost(crashed)
		require.Greater(e, e.Redis.PTTL(e.Ctx, "pool").Val(), 59*time.Minute)
		e.Unlock(long, next)
		require.LessOrEqual(e, e.Redis.PTTL(e.Ctx, "pool").Val(), testenv.ShortTTL)
		e.Unlock(renewed)
		e.Empty()
	})
}

func TestKeyExpiresWithTheHoldsThatAReleaseLeaves(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker(redislock.WithoutWatchdog())
		for _, others := range []int{1, 2, 16} {
			key := fmt.Sprint("doc:", others)
			for range others {
				e.Take(l.Shared(key, redislock.WithTTL(time.Minute)))
			}
			e.Unlock(e.Take(l.Shared(key, redislock.WithTTL(time.Hour))))
			require.InDelta(e, time.Minute, e.Redis.PTTL(e.Ctx, key).Val(), float64(e.Slack), key)
		}
	})
}

func TestClientWhoseClockIsAheadExpelsNobody(t *testing.T) {
	t.Parallel()
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		m.SetTime(time.Now().Add(-10 * time.Minute))
		lease := e.Take(e.Locker().Semaphore("pool", 1))
		first := e.Enqueue(e.Ctx, "pool", e.Locker().Semaphore("pool", 1))
		e.Refused(e.Locker().Semaphore("pool", 1))
		status := e.Status(e.Locker(), "pool")
		require.Equal(e, 1, status.Waiting)
		require.Equal(e, 30*time.Second, status.Holders[0].Left)
		e.Unlock(lease)
		e.Unlock(e.Granted(first))
	})
}
