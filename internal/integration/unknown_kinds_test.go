package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// Kinds that a later release might store.
var unknownKinds = []string{"barrier", "barrier:3", "shared:v2", "semaphore:many"}

// queueStrangers queues three waiters of a stored kind for the key "k".
func queueStrangers(e *testenv.Env, kind string) {
	deadline := time.Now().Add(time.Hour).UnixMilli()
	for i := range 3 {
		ticket := fmt.Sprint("11111111-1111-4111-8111-111111111111:", i)
		require.NoError(e, e.Redis.ZAdd(e.Ctx, "k{k}redislock:queue", redis.Z{Score: float64(i), Member: ticket}).Err())
		require.NoError(e, e.Redis.HSet(e.Ctx, "k{k}redislock:waiters", ticket, fmt.Sprintf("%d 1 fifo stranger%d %s host=h", deadline, i, kind)).Err())
	}
}

func TestKindFromALaterReleaseAdmitsNobody(t *testing.T) {
	testenv.EveryKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		for _, unknown := range unknownKinds {
			expiry := time.Now().Add(time.Hour).UnixMilli()
			stored := map[string]string{"redislock:kind": unknown, "redislock:sweep": fmt.Sprint(expiry), "holder": fmt.Sprint(expiry, " 1 host=h")}
			require.NoError(e, e.Redis.HSet(e.Ctx, "k", stored).Err())
			queueStrangers(e, unknown)
			e.Refused(kind(l, "k"))
			e.Only(kind(l, "k").Do(e.Ctx, 20*time.Millisecond, testenv.Nothing), redislock.ErrLocked)
			require.Equal(e, stored, e.Redis.HGetAll(e.Ctx, "k").Val())
		}
	})
}

func TestReleaseHandsNothingToAKindFromALaterRelease(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		for _, unknown := range unknownKinds {
			require.NoError(e, e.Redis.FlushAll(e.Ctx).Err())
			lease := e.Take(kind(e.Locker(), "k"))
			queueStrangers(e, unknown)
			e.Unlock(lease)
			require.Zero(e, e.Copies("k"), unknown)
		}
	})
}
