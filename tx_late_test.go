package redislock_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// lateBy is how late the packet with a transaction's EXEC is in these tests.
const lateBy = 400 * time.Millisecond

// A slowLocks is a go-redis hook that holds back the lock's own scripts, such as a renewal.
type slowLocks struct{ commitHook }

func (slowLocks) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() == "evalsha" {
			time.Sleep(lateBy)
		}
		return next(ctx, cmds)
	}
}

// lockerWithALateExec returns a Locker whose first EXEC is late.
func lockerWithALateExec(e *testenv.Env, hooks ...redis.Hook) (*redislock.Locker, testenv.Links) {
	clients, links := e.Connect()
	late := true
	for _, hook := range append(hooks, commitHook(func(_ []redis.Cmder, send func() error) error {
		if late {
			late = false
			links.Delay(lateBy)
			time.AfterFunc(time.Millisecond, links.Heal)
		}
		return send()
	})) {
		clients[0].AddHook(hook)
	}
	return e.LockerOn(clients[0]), links
}

// giveUpOnIncrement returns while the EXEC of a Locker from lockerWithALateExec is on its way.
func giveUpOnIncrement(e *testenv.Env, lease *redislock.Lease) {
	ctx, cancel := context.WithTimeout(e.Ctx, 150*time.Millisecond)
	defer cancel()
	err := increment(ctx, lease)
	e.Only(err, redislock.ErrUnavailable)
	require.ErrorContains(e, err, "may have run")
	requireCount(e, 0)
}

func TestLateTxIsAborted(t *testing.T) {
	testenv.EachKind(t, txMiniredis, func(e *testenv.Env, kind testenv.Maker) {
		l, _ := lockerWithALateExec(e)
		giveUpOnIncrement(e, e.Take(kind(l, txLock)))
		time.Sleep(2 * lateBy)
		requireCount(e, 0)
	})
}

func TestLateTxNeverTakesEffectAfterALaterOne(t *testing.T) {
	testenv.EachKind(t, txMiniredis, func(e *testenv.Env, kind testenv.Maker) {
		l, _ := lockerWithALateExec(e, slowLocks{})
		lease := e.Take(kind(l, txLock))
		giveUpOnIncrement(e, lease)
		set := func(tx redis.Pipeliner) error { return tx.Set(e.Ctx, txCounter, 10, 0).Err() }
		require.NoError(e, lease.Tx(e.Ctx, set))
		time.Sleep(2 * lateBy)
		requireCount(e, 10)
		e.Within(0, func() { require.NoError(e, lease.Tx(e.Ctx, set)) })
	})
}

func TestLateTxNeverTakesEffectUnderALaterNestedLease(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l, _ := lockerWithALateExec(e, slowLocks{})
		outer := e.Take(l.Reentrant(txLock))
		first := e.TakeWith(outer.Context(), l.Reentrant(txLock))
		giveUpOnIncrement(e, first)
		e.Unlock(first)

		e.TakeWith(outer.Context(), l.Reentrant(txLock))
		seen := e.Redis.Get(e.Ctx, txCounter).Val()
		time.Sleep(2 * lateBy)
		require.Equal(e, seen, e.Redis.Get(e.Ctx, txCounter).Val())
	})
}

func TestLateTxNeverTakesEffectInTheNextTurnOfALingeringHold(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l, _ := lockerWithALateExec(e, slowLocks{})
		lock := l.Mutex(txLock, redislock.WithLinger(time.Hour))
		first := e.Take(lock)
		giveUpOnIncrement(e, first)
		e.Unlock(first)

		next := e.Take(lock)
		require.Equal(e, first.Token(), next.Token())
		seen := e.Redis.Get(e.Ctx, txCounter).Val()
		time.Sleep(2 * lateBy)
		require.Equal(e, seen, e.Redis.Get(e.Ctx, txCounter).Val())
	})
}

func TestNothingFollowsALateTxUntilItCanBeAborted(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l, links := lockerWithALateExec(e, slowLocks{})
		outer := e.Take(l.Reentrant(txLock, redislock.WithTTL(time.Hour)))
		giveUpOnIncrement(e, outer)
		links.Cut()
		_, err := l.Reentrant(txLock).TryLock(outer.Context())
		e.Only(err, redislock.ErrUnavailable)
		err = increment(e.Ctx, outer)
		e.Only(err, redislock.ErrUnavailable)
		require.ErrorContains(e, err, "nothing was written")

		links.Heal()
		time.Sleep(2 * time.Second) // go-redis dials again
		e.Unlock(e.TakeWith(outer.Context(), l.Reentrant(txLock)), outer)
	})
}
