package integration_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestWeightsAreTakenWholeAndInOrder(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		l := e.Locker()
		pool := func(w int) *redislock.Lock { return l.Semaphore("pool", 5, redislock.WithWeight(w)) }
		three, one := e.Take(pool(3)), e.Take(pool(1))
		e.Refused(pool(2))
		heavy := e.Enqueue(e.Ctx, "pool", pool(5))
		light := e.Enqueue(e.Ctx, "pool", pool(1)) // it would fit, but would starve the heavy one
		status := e.Status(l, "pool")
		require.Equal(e, 5, status.Permits)
		require.ElementsMatch(e, []int{3, 1}, []int{status.Holders[0].Weight, status.Holders[1].Weight})
		require.Equal(e, redislock.KindSemaphore, status.Waiters[0].Kind)

		e.Unlock(three)
		e.Pending(heavy, light)
		e.Within(0, func() {
			e.Unlock(one)
			lease := e.Granted(heavy)
			e.Pending(light)
			e.Unlock(lease)
			e.Unlock(e.Granted(light))
		})
		e.Empty()
	})
}

func TestWeightIsKeptByResumeAndMinHoldAndFreedByExpiry(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		const gigabyte = 1 << 30
		l := e.Locker(redislock.WithWeight(3 * gigabyte))
		e.Take(l.Mutex("a default weight is for semaphores alone"))
		pool, rest := l.Semaphore("pool", 4*gigabyte, redislock.WithoutWatchdog()), l.Semaphore("pool", 4*gigabyte, redislock.WithWeight(gigabyte))
		e.Take(rest)
		resumed, err := e.Locker().Resume(e.Ctx, "pool", e.Take(pool).Token(), redislock.WithMinHold(time.Minute))
		require.NoError(e, err)
		e.Unlock(resumed)
		e.Refused(l.Semaphore("pool", 4*gigabyte, redislock.WithWeight(1)))
		time.Sleep(time.Minute)
		e.Take(pool)
		e.Refused(rest)
	})
}

// Format 1 stored a hold without its limit and weight.
func TestLimitRisesAgainBesideAHoldThatHasNone(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		token := e.Take(l.Semaphore("k", 10)).Token()
		e.Redis.HSet(e.Ctx, "k", token, strings.Replace(e.Redis.HGet(e.Ctx, "k", token).Val(), "n=10&w=1&", "", 1))
		e.Unlock(e.Take(l.Semaphore("k", 2)))
		require.Equal(e, "semaphore:10", e.Redis.HGet(e.Ctx, "k", "redislock:kind").Val())
	})
}

func TestWeightOfAHoldThatWasOnlyDeletedIsNotCounted(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		heavy := l.Semaphore("k", 5, redislock.WithWeight(3))
		e.Take(l.Semaphore("k", 5))
		e.Redis.HDel(e.Ctx, "k", e.Take(heavy).Token())
		e.Take(heavy)
	})
}
