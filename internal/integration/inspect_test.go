package integration_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestInspectSaysWhoHoldsIt(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		operator, l := e.Locker(), e.Locker(redislock.WithMetadata("monthly report"), redislock.WithOwner("ann"))
		host, err := os.Hostname()
		require.NoError(e, err)
		require.Equal(e, redislock.Status{Key: "report:8"}, e.Status(operator, "report:8"))
		require.True(e, e.Status(operator, "report:8").Free())

		for kind, lock := range map[redislock.Kind]*redislock.Lock{
			redislock.KindMutex: l.Mutex("report:8"), redislock.KindReentrant: l.Reentrant("report:8"), redislock.KindShared: l.Shared("report:8"),
		} {
			lease := e.TakeAll(lock)
			waiter := e.Enqueue(e.Ctx, "report:8", operator.Mutex("report:8"))
			got := e.Status(operator, "report:8")
			require.False(e, got.Free())
			want := redislock.Holder{Host: host, PID: os.Getpid(), Metadata: "monthly report", Left: got.Holders[0].Left, Since: got.Holders[0].Since, ID: got.Holders[0].ID}
			require.Regexp(e, "^[0-9a-f]{12}$", want.ID)
			require.InDelta(e, 30*time.Second, want.Left, float64(time.Second+e.Slack))
			require.WithinDuration(e, time.Now(), want.Since, time.Second+e.Slack)
			if kind == redislock.KindReentrant {
				want.Owner = "ann"
			}
			require.Equal(e, redislock.Status{
				Key: "report:8", Kind: kind, Holders: []redislock.Holder{want},
				Waiting: 1, Waiters: []redislock.Waiter{{Host: host, PID: os.Getpid(), Kind: redislock.KindMutex}},
			}, got)
			e.Unlock(lease)
			e.Unlock(e.Granted(waiter))
			e.Empty()
		}
	})
}

func TestInspectListsLivePermitsOldestFirstAndWritesNothing(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker()
		e.Take(l.Semaphore("pool", 5, redislock.WithTTL(time.Second), redislock.WithoutWatchdog()))
		names := []string{"first", "second", "third"}
		for _, name := range names {
			e.Take(l.Semaphore("pool", 5, redislock.WithMetadata(name)))
			time.Sleep(time.Millisecond)
		}
		time.Sleep(time.Second)
		before := e.Redis.HGetAll(e.Ctx, "pool").Val()
		status := e.Status(l, "pool")
		require.Equal(e, redislock.KindSemaphore, status.Kind)
		require.Equal(e, 5, status.Permits)
		require.Len(e, status.Holders, 3)
		for i, holder := range status.Holders {
			require.Equal(e, names[i], holder.Metadata)
		}
		require.Equal(e, before, e.Redis.HGetAll(e.Ctx, "pool").Val())
	})
}

func TestValuesThatAreNotLocksAreShownButNotForcedOrResumed(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		l := e.Locker()
		e.Redis.Set(e.Ctx, "setting", "on", 0)
		e.Redis.RPush(e.Ctx, "list", "x")
		e.Redis.HSet(e.Ctx, "hash", "field", "x")
		e.Redis.Set(e.Ctx, "page", make([]byte, 100<<10), time.Hour)
		for _, key := range []string{"setting", "list", "hash", "page"} {
			status := e.Status(l, key)
			require.Equal(e, redislock.KindForeign, status.Kind)
			require.Equal(e, key != "page", status.Holders[0].Left == redislock.Forever)
			e.Only(l.ForceUnlock(e.Ctx, key), redislock.ErrInvalid)
		}
		require.Len(e, e.Keys(), 4)

		e.Redis.Set(e.Ctx, "theirs", "token?host=x", time.Hour)
		status := e.Status(l, "theirs")
		require.Equal(e, redislock.Status{Key: "theirs", Kind: redislock.KindMutex, Holders: []redislock.Holder{{ID: "391abcd28483", Left: status.Holders[0].Left}}}, status)
		_, err := l.Resume(e.Ctx, "theirs", "token?host=x")
		e.Only(err, redislock.ErrNotHeld)
		require.NoError(e, l.ForceUnlock(e.Ctx, "theirs"))
		require.Zero(e, e.Copies("theirs"))
	})
}

func TestRedlockInspectReportsTheMajority(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		e.Nodes[0].Set(e.Ctx, "k", "a", 3*time.Hour)
		e.Nodes[1].Set(e.Ctx, "k", "a", 2*time.Hour)
		e.Nodes[2].Set(e.Ctx, "k", "b", time.Hour)
		require.True(e, e.Status(l, "k").Free())
		e.Nodes[3].Set(e.Ctx, "k", "a", time.Hour)
		require.Equal(e, []redislock.Holder{{ID: "ca978112ca1b", Left: time.Hour}}, e.Status(l, "k").Holders)
		ls[3].Stall()
		_, err := l.Inspect(e.Ctx, "k")
		e.Only(err, redislock.ErrUnavailable)
		require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
		require.Equal(e, 1, e.Copies("k"))
	})
}

func TestMutexIsHeldSinceItsGrantHoweverLongItWaited(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		since := func() time.Time { return e.Status(l, "k").Holders[0].Since }
		for _, opt := range []redislock.Option{redislock.WithTTL(time.Minute), redislock.WithTTL(time.Second), redislock.WithPolling(time.Second)} {
			first := e.TakeAll(l.Mutex("k"))
			other := e.Locker(opt)
			waiter := testenv.Start(e.Ctx, other.Mutex("k"), redislock.Forever)
			time.Sleep(5 * time.Second)
			e.Unlock(first)
			token, granted := e.Granted(waiter).Token(), time.Now()
			require.WithinDuration(e, granted, since(), time.Second)
			time.Sleep(4 * time.Second)
			require.WithinDuration(e, granted, since(), time.Second)

			require.NoError(e, other.Close())
			resumed, err := l.Resume(e.Ctx, "k", token)
			require.NoError(e, err)
			time.Sleep(2 * time.Minute)
			require.WithinDuration(e, granted, since(), time.Second)
			e.Unlock(resumed)
			e.Empty()
		}
	})
}

func TestInspectListsTheFirstWaitersInOrderAndCountsTheRest(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l := e.Locker()
		e.Take(l.Mutex("k"))
		e.Enqueue(e.Ctx, "k", l.Shared("k", redislock.WithMetadata("first")))
		e.Enqueue(e.Ctx, "k", l.Mutex("k", redislock.WithMetadata("second"), redislock.WithTTL(time.Second)))
		for range 298 {
			testenv.Start(e.Ctx, l.Reentrant("k"), redislock.Forever)
		}
		e.Eventually("all to queue", func() bool { return e.Status(l, "k").Waiting == 300 })
		waiters := e.Status(l, "k").Waiters
		require.Len(e, waiters, 100)
		host, _ := os.Hostname()
		require.Equal(e, []redislock.Waiter{
			{Host: host, PID: os.Getpid(), Metadata: "first", Kind: redislock.KindShared},
			{Host: host, PID: os.Getpid(), Metadata: "second", Kind: redislock.KindMutex},
			{Host: host, PID: os.Getpid(), Kind: redislock.KindReentrant},
		}, waiters[:3])
	})
}
