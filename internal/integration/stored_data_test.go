package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestAnotherLocksHelperKeyIsInvalid(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker()
		for _, key := range []string{
			"{u}1:redislock:waiters", "{u}1:redislock:queue", "order:1{order:1}redislock:fence", "a}b:redislock:queue:8hv",
			"{u}redislock:queue:redislock:success",
		} {
			for _, lock := range []*redislock.Lock{l.Mutex(key), l.Shared(key), l.Multi([]string{"a", key})} {
				_, err := lock.TryLock(e.Ctx)
				e.Only(err, redislock.ErrInvalid)
			}
		}
		_, err := e.Locker(redislock.WithPrefix("{u}1:")).Mutex("redislock:queue").TryLock(e.Ctx)
		e.Only(err, redislock.ErrInvalid)
		for _, key := range []string{
			"redislock:queue", "u1:redislock:waiters", "{u}1:redislock:jobs", "{u}1:redislock:queue:2", "a{b}redislock:queue", "{}redislock:fence",
		} {
			e.Unlock(e.Take(l.Mutex(key)))
		}
	})
}

// Redis 7.2.4 passes a multiple of 10^8 from Lua to a command as 1e+8.
func TestRoundDurationsReachRedisAsDigits(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l := e.Locker()
		for _, d := range []time.Duration{100_000 * time.Second, redislock.Forever} {
			for i := range 20 { // the time that is left of keep is only sometimes round
				key := d.String() + string(rune('a'+i))
				for _, want := range []bool{true, false} {
					ran, err := l.Once(e.Ctx, key, d, testenv.Nothing)
					require.NoError(e, err)
					require.Equal(e, want, ran)
				}
			}
			for _, lock := range []*redislock.Lock{l.Mutex("k", redislock.WithTTL(d)), l.Semaphore("k", 1e8, redislock.WithTTL(d))} {
				lease := e.Take(lock)
				require.NoError(e, lease.Extend(e.Ctx, d))
				e.Unlock(lease)
			}
		}
	})
}

func TestDamagedFenceCounterIsAQuickErrorUntilForceUnlock(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		for _, counter := range []string{"nan", "inf", "-5", "1.5", "", "9007199254740992"} {
			require.NoError(e, e.Redis.Set(e.Ctx, "k{k}redislock:fence", counter, time.Hour).Err())
			lease := e.Take(l.Mutex("k"))
			e.Within(0, func() {
				_, err := lease.Fence(e.Ctx)
				e.Only(err, redislock.ErrUnavailable)
				require.ErrorContains(e, err, `"k"`)
				require.ErrorContains(e, err, "fence counter")
			})
			require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
			lease = e.Take(l.Mutex("k"))
			require.Positive(e, e.Fence(lease))
			e.Unlock(lease)
		}
		require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
		require.Equal(e, 1, e.Copies("k{k}redislock:fence"), "a sound counter stays")
	})
}

func TestJunkFieldIsAQuickErrorUntilForceUnlock(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		e.Take(l.Mutex("sound"))
		for _, junk := range []string{"junk", "two words", "", "99999999999999 x"} {
			reader := e.Take(l.Shared("k"))
			require.NoError(e, e.Redis.HSet(e.Ctx, "k", "note", junk).Err())
			_, err := l.Inspect(e.Ctx, "k")
			e.Only(err, redislock.ErrUnavailable)
			require.ErrorContains(e, err, `"k": the lock is damaged: its field "note"`)
			var listed []string
			for status, listErr := range l.List(e.Ctx, "") {
				listed, err = append(listed, status.Key), listErr
			}
			require.Equal(e, []string{"sound", ""}, listed)
			require.ErrorContains(e, err, "damaged")

			e.Unlock(reader)
			require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
			require.Zero(e, e.Copies("k"))
		}

		reader := e.Take(l.Shared("k"))
		require.NoError(e, e.Redis.HSet(e.Ctx, "k", "note", "junk").Err())
		e.Unlock(reader)
		_, err := l.Mutex("k").Lock(e.Ctx, redislock.Forever)
		e.Only(err, redislock.ErrUnavailable)
		require.ErrorContains(e, err, "not a hold")
	})
}

func TestDamagedQueueDoesNotKeepALockHeld(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.Take(kind(e.Locker(), "k"))
		require.NoError(e, e.Redis.Set(e.Ctx, "k{k}redislock:queue", "junk", time.Minute).Err())
		require.ErrorContains(e, lease.Unlock(e.Ctx), "WRONGTYPE")
		require.Zero(e, e.Copies("k"))
	})
}
