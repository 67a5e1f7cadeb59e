package redislock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestRevokeAllEndsEveryHolderAndSparesTheWaiter(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		readers, operator := e.Locker(redislock.WithRenewEvery(100*time.Millisecond)), e.Locker()
		leases := []*redislock.Lease{e.TakeAll(readers.Shared("k")), e.TakeAll(readers.Shared("k"))}
		waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		for range 2 { // revoking again is no error
			revoked, err := operator.RevokeAll(e.Ctx, "k")
			require.NoError(e, err)
			require.Len(e, revoked, 2)
			require.True(e, revoked[0].Revoked)
			require.ElementsMatch(e, []string{redislock.HolderID(leases[0].Token()), redislock.HolderID(leases[1].Token())}, []string{revoked[0].ID, revoked[1].ID})
		}
		for _, lease := range leases {
			e.Lost(lease)
			e.Pending(waiter)
			e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
		}
		e.Unlock(e.Granted(waiter))
	})
}

func TestRevokeAllLeavesAloneWhatIsNotAtWork(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		l := e.Locker()
		_, err := l.Once(e.Ctx, "finished", time.Hour, testenv.Nothing)
		require.NoError(e, err)
		for _, key := range []string{"free", "finished"} {
			revoked, err := l.RevokeAll(e.Ctx, key)
			require.NoError(e, err, key)
			require.Empty(e, revoked, key)
		}
		require.NoError(e, e.Redis.Set(e.Ctx, "foreign", "token", time.Hour).Err())
		_, err = l.RevokeAll(e.Ctx, "foreign")
		e.Only(err, redislock.ErrInvalid)
	})
}

func TestHolderIDIsOnlyForTokens(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		lease := e.Take(kind(l, "k"))
		require.Equal(e, e.Status(l, "k").Holders[0].ID, redislock.HolderID(lease.Token()+"\n"))
		require.Empty(e, redislock.HolderID("a cached value"))
		e.Unlock(lease)
	})
}
