package redislock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestFencesGrowAcrossReleasesKindsAndDataLoss(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker()
		var last int64
		for i, lock := range []*redislock.Lock{
			l.Mutex("k"), l.Mutex("k"), l.Reentrant("k"), l.Shared("k"), l.Multi([]string{"a", "k"}), l.Mutex("k"),
		} {
			if i == 1 {
				e.Remove("k{k}redislock:fence")
				time.Sleep(time.Millisecond)
			}
			lease := e.Granted(testenv.Start(e.Ctx, lock, time.Minute))
			fence := e.Fence(lease)
			require.Greater(e, fence, last)
			e.Unlock(lease)
			require.Equal(e, fence, e.Fence(lease))
			last = fence
		}
		e.Eventually("only counters to be left", func() bool {
			keys := e.Keys()
			return strings.Count(strings.Join(keys, " "), "redislock:fence") == len(keys)
		})
		require.InDelta(e, time.Hour, e.Redis.PTTL(e.Ctx, "k{k}redislock:fence").Val(), float64(time.Minute))
	})
}

func TestFenceNeedsTheKey(t *testing.T) {
	testenv.EachKind(t, testenv.Linked, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.TakeAll(kind(e.Locker(), "k"))
		require.Len(e, e.Keys(), len(e.Nodes), "nothing is written until Fence is called")
		e.Remove("k")
		_, err := lease.Fence(e.Ctx)
		e.Only(err, redislock.ErrLost)
		e.Lost(lease)
		e.Empty()
	})
}

func TestFenceKeepsEveryDigitWhenTheCounterIsAheadOfTheClock(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		const ahead = 4_000_000_000_000_001
		e.Redis.Set(e.Ctx, "b{b}redislock:fence", ahead, time.Hour)
		l := e.Locker()
		for i, lock := range []*redislock.Lock{l.Mutex("b"), l.Multi([]string{"a", "b"}), l.Mutex("a")} {
			lease := e.Take(lock)
			require.EqualValues(e, ahead+1+i, e.Fence(lease))
			e.Unlock(lease)
		}
		require.Greater(e, e.Redis.TTL(e.Ctx, "a{a}redislock:fence").Val(), 10*365*24*time.Hour)
	})
}

func TestRedlockFenceOutlivesTheNodeThatDrewIt(t *testing.T) {
	testenv.On(t, testenv.Redlocks, func(e *testenv.Env) {
		const ahead = 4_000_000_000_000_001
		e.Nodes[0].Set(e.Ctx, "k{k}redislock:fence", ahead, time.Hour)
		for i, down := range [][]int{{3, 4}, {0, 1}} {
			l, ls := e.LinkedLocker()
			for _, node := range down {
				ls[node].Cut()
			}
			lease := e.Take(l.Mutex("k"))
			require.EqualValues(e, ahead+1+i, e.Fence(lease))
			e.Unlock(lease)
			e.Eventually("the release", func() bool { return e.Copies("k") == 0 })
		}
	})
}
