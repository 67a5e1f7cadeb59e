package integration_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestForceUnlockServesTheNextWaiterAndTheHolderLearns(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker(redislock.WithRenewEvery(time.Second))
		require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
		readers := []*redislock.Lease{e.TakeAll(l.Shared("k")), e.Take(l.Shared("k"))}
		waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		require.NoError(e, e.Locker().ForceUnlock(e.Ctx, "k"))
		e.Within(10*time.Millisecond, func() { e.Granted(waiter) })
		for _, reader := range readers {
			e.Within(time.Second, func() { e.Lost(reader) })
			e.Only(reader.Unlock(e.Ctx), redislock.ErrLost)
		}
		e.Unlock(waiter.Lease)
		e.Empty()
	})
}

func TestResentForceUnlockSparesTheNextHolder(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		operator, ls := e.WarmLocker()
		stuck := e.Take(e.Locker().Mutex("k"))
		waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		ls.LoseReply(stuck.Token())
		require.NoError(e, operator.ForceUnlock(e.Ctx, "k"))
		require.Zero(e, ls[0].Armed())
		e.Unlock(e.Granted(waiter))
	})
}

func TestForceUnlockHolderRemovesThatHoldAndNoOther(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker()
		stuck := e.TakeAll(l.Shared("k", redislock.WithMetadata("stuck")))
		id := e.Status(l, "k").Holders[0].ID
		fine := e.Take(l.Shared("k"))
		_, err := l.Resume(e.Ctx, "k", id)
		e.Only(err, redislock.ErrNotHeld)
		require.NoError(e, l.ForceUnlockHolder(e.Ctx, "k", " "+strings.ToUpper(id)+"\n"))
		e.Lost(stuck)
		e.Only(l.ForceUnlockHolder(e.Ctx, "k", id), redislock.ErrNotHeld)
		e.Unlock(fine)

		for _, node := range e.Nodes {
			node.Set(e.Ctx, "python", "a#token", 0)
			node.HSet(e.Ctx, "java", "uuid:1", 1)
		}
		require.Empty(e, e.Status(l, "java").Holders[0].ID)
		e.Only(l.ForceUnlockHolder(e.Ctx, "java", id), redislock.ErrNotHeld)
		require.NoError(e, l.ForceUnlockHolder(e.Ctx, "python", e.Status(l, "python").Holders[0].ID))
		e.Eventually("the removal", func() bool { return e.Copies("python") == 0 })
	})
}

func TestForceUnlockDoesNotTakeAReplicasWord(t *testing.T) {
	t.Parallel()
	primary := testredis.Start(t)
	e, replica := testenv.EnvOn(t, primary), testenv.EnvOn(t, testredis.StartReplica(t, primary, primary.Addr))
	e.Take(e.Locker().Mutex("k", redislock.WithMetadata("nightly")))
	e.Eventually("the replica to have it", func() bool { return replica.Copies("k") == 1 })

	l := replica.Locker()
	require.Equal(t, "nightly", e.Status(l, "k").Holders[0].Metadata)
	e.Only(l.ForceUnlock(e.Ctx, "free"), redislock.ErrUnavailable)
}
