package redislock_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// revoke revokes the oldest hold on key.
func revoke(e *testenv.Env, key string) (id string) {
	l := e.Locker()
	id = e.Status(l, key).Holders[0].ID
	require.NoError(e, l.Revoke(e.Ctx, key, id))
	return id
}

func TestRevokedLeaseIsLostButKeepsItsKeyUntilUnlock(t *testing.T) {
	testenv.EveryKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		lease := e.Take(kind(l, "k", redislock.WithRenewEvery(100*time.Millisecond)))
		waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		id := revoke(e, "k")
		e.Lost(lease)
		require.ErrorContains(e, lease.Err(), "revoked")
		require.NoError(e, l.Revoke(e.Ctx, "k", id), "again")
		time.Sleep(time.Second)
		e.Pending(waiter)
		holder := e.Status(l, "k").Holders[0]
		require.Equal(e, []any{id, true}, []any{holder.ID, holder.Revoked})

		e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
		e.Within(100*time.Millisecond, func() { e.Unlock(e.Granted(waiter)) })
		e.Empty()
		e.Only(l.Revoke(e.Ctx, "k", id), redislock.ErrNotHeld)
	})
}

func TestWhicheverCallMeetsARevocationNamesIt(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		for name, call := range map[string]func(*redislock.Lease) error{
			"Extend":    func(l *redislock.Lease) error { return l.Extend(e.Ctx, time.Minute) },
			"Downgrade": func(l *redislock.Lease) error { return l.Downgrade(e.Ctx) },
			"Fence": func(l *redislock.Lease) error {
				_, err := l.Fence(e.Ctx)
				return err
			},
		} {
			lease := e.TakeAll(e.Locker().Mutex(name))
			revoke(e, name)
			err := call(lease)
			e.Only(err, redislock.ErrLost)
			require.Regexp(e, "it was revoked$", err.Error())
		}
	})
}

func TestRevokedHoldThatIsNeverUnlockedLastsItsTTL(t *testing.T) {
	testenv.EachKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.TakeAll(kind(e.Locker(), "k", redislock.WithoutWatchdog()))
		time.Sleep(10 * time.Second)
		revoke(e, "k")
		e.Within(21*time.Second, func() { e.Granted(testenv.Start(e.Ctx, e.Locker().Mutex("k"), time.Hour)) })
		e.Only(lease.Err(), redislock.ErrLost)
	})
}

func TestRevokedPermitLastsItsOwnTTLBesideALongerOne(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		e.TakeAll(e.Locker().Semaphore("k", 2, redislock.WithoutWatchdog()))
		time.Sleep(10 * time.Second)
		e.TakeAll(e.Locker().Semaphore("k", 2, redislock.WithTTL(time.Hour)))
		revoke(e, "k")
		e.Within(21*time.Second, func() { e.Granted(testenv.Start(e.Ctx, e.Locker().Semaphore("k", 2), time.Hour)) })
	})
}

func TestRevokedReaderDoesNotSpreadBackAndOthersStay(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		first := e.TakeAll(e.Locker().Shared("k"))
		time.Sleep(10 * time.Millisecond)
		second := e.Take(e.Locker().Shared("k"))
		revoke(e, "k")
		e.Lost(first)
		time.Sleep(time.Minute)
		require.NoError(e, second.Err())
		require.Len(e, e.Status(e.Locker(), "k").Holders, 1)
	})
}

func TestAnotherLibrarysHoldCannotBeRevokedButARevokedOneCanBeForced(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		for _, value := range []string{"theirs", "6ba7b810-9dad-11d1-80b4-00c04fd430c8"} {
			require.NoError(e, e.Redis.Set(e.Ctx, "other", value, time.Hour).Err())
			e.Only(l.Revoke(e.Ctx, "other", e.Status(l, "other").Holders[0].ID), redislock.ErrInvalid)
			require.Equal(e, value, e.Redis.Get(e.Ctx, "other").Val())
		}
		lease := e.Take(l.Shared("k"))
		require.NoError(e, l.ForceUnlockHolder(e.Ctx, "k", revoke(e, "k")))
		e.Lost(lease)
		require.Zero(e, e.Copies("k"))
	})
}

// The operator reaches the first node, which has the hold, and the last two, which do not yet.
func TestRevokedLeaseIsLostThoughItHasSpreadToAMajority(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		holder, holderLinks := e.LinkedLocker()
		operator, operatorLinks := e.LinkedLocker()
		holderLinks[3:].Cut()
		lease := e.Take(holder.Mutex("k"))
		id := e.Status(operator, "k").Holders[0].ID
		operatorLinks[1:3].Cut()
		require.NoError(e, operator.Revoke(e.Ctx, "k", id))
		holderLinks.Heal()
		time.Sleep(11 * time.Second)
		require.ErrorContains(e, lease.Err(), "revoked")
	})
}

func TestUnlockRemovesARevokedHoldFromANodeWhoseGrantWasNeverHeard(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		l, links := e.WarmLocker(redislock.WithTTL(time.Hour), redislock.WithoutChecks())
		e.Unlock(e.TakeAll(l.Shared("connect")))
		e.Settle()
		links[4].LoseReply("evalsha")
		lease := e.Granted(testenv.Start(e.Ctx, l.Shared("k"), time.Minute))
		e.Settle()
		revoke(e, "k")
		time.Sleep(2 * time.Second) // the holder asks that node again, and is refused
		e.Unlock(lease)
		e.Empty()
	})
}
