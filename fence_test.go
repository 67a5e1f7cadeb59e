package redislock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func (e *env) fence(lease *redislock.Lease) int64 {
	e.Helper()
	fence, err := lease.Fence(e.ctx)
	require.NoError(e, err)
	return fence
}

func TestFencesGrowAcrossReleasesKindsAndDataLoss(t *testing.T) {
	on(t, everybody, func(e *env) {
		l := e.locker()
		var last int64
		for i, lock := range []*redislock.Lock{
			l.Mutex("k"), l.Mutex("k"), l.Reentrant("k"), l.Shared("k"), l.Multi([]string{"a", "k"}), l.Mutex("k"),
		} {
			if i == 1 {
				e.remove("k{k}redislock:fence")
				time.Sleep(time.Millisecond)
			}
			lease := e.granted(start(e.ctx, lock, time.Minute))
			fence := e.fence(lease)
			require.Greater(e, fence, last)
			e.unlock(lease)
			require.Equal(e, fence, e.fence(lease))
			last = fence
		}
		e.eventually("only counters to be left", func() bool {
			keys := e.keys()
			return strings.Count(strings.Join(keys, " "), "redislock:fence") == len(keys)
		})
		require.InDelta(e, time.Hour, e.rdb.PTTL(e.ctx, "k{k}redislock:fence").Val(), float64(time.Minute))
	})
}

func TestStaleWriterHasTheLowerFence(t *testing.T) {
	on(t, everybody, func(e *env) {
		stale := e.take(e.locker().Mutex("k", redislock.WithTTL(shortTTL), redislock.WithoutWatchdog()))
		before := e.fence(stale)
		require.Greater(e, e.fence(e.granted(start(e.ctx, e.locker().Mutex("k"), time.Minute))), before)
		require.Equal(e, before, e.fence(stale))
	})
}

func TestFenceNeedsTheKey(t *testing.T) {
	eachKind(t, linked, func(e *env, kind maker) {
		lease := e.takeAll(kind(e.locker(), "k"))
		require.Len(e, e.keys(), len(e.nodes), "nothing is written until Fence is called")
		e.remove("k")
		_, err := lease.Fence(e.ctx)
		e.only(err, redislock.ErrLost)
		e.lost(lease)
		e.empty()
	})
}

func TestFenceKeepsEveryDigitWhenTheCounterIsAheadOfTheClock(t *testing.T) {
	on(t, queued, func(e *env) {
		const ahead = 4_000_000_000_000_001
		e.rdb.Set(e.ctx, "b{b}redislock:fence", ahead, time.Hour)
		l := e.locker()
		for i, lock := range []*redislock.Lock{l.Mutex("b"), l.Multi([]string{"a", "b"}), l.Mutex("a")} {
			lease := e.take(lock)
			require.EqualValues(e, ahead+1+i, e.fence(lease))
			e.unlock(lease)
		}
		require.Greater(e, e.rdb.TTL(e.ctx, "a{a}redislock:fence").Val(), 10*365*24*time.Hour)
	})
}

func TestRedlockFenceOutlivesTheNodeThatDrewIt(t *testing.T) {
	on(t, redlocks, func(e *env) {
		const ahead = 4_000_000_000_000_001
		e.nodes[0].Set(e.ctx, "k{k}redislock:fence", ahead, time.Hour)
		for i, down := range [][]int{{3, 4}, {0, 1}} {
			l, ls := e.linkedLocker()
			for _, node := range down {
				ls[node].Cut()
			}
			lease := e.take(l.Mutex("k"))
			require.EqualValues(e, ahead+1+i, e.fence(lease))
			e.unlock(lease)
			e.eventually("the release", func() bool { return e.copies("k") == 0 })
		}
	})
}
