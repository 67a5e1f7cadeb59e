package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestResumeNeedsOnlyKeyAndToken(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		first, second := e.Locker(redislock.WithTTL(testenv.ShortTTL), redislock.WithOwner("ann")), e.Locker(redislock.WithTTL(testenv.ShortTTL))
		token := e.TakeAll(kind(first, "export:3", redislock.WithMetadata("q4"))).Token()
		require.NoError(e, first.Close())
		_, err := second.Resume(e.Ctx, "export:3", "00000000"+token[8:])
		e.Only(err, redislock.ErrNotHeld)

		lease, err := second.Resume(e.Ctx, "export:3", token+"\n")
		require.NoError(e, err)
		require.Equal(e, token, lease.Token())
		time.Sleep(testenv.ShortTTL * 5 / 4)
		require.Equal(e, "q4", e.Status(second, "export:3").Holders[0].Metadata)
		e.Unlock(lease)
		_, err = second.Resume(e.Ctx, "export:3", token)
		e.Only(err, redislock.ErrNotHeld)
		e.Empty()
	})
}

func TestResumedRedlockHoldIsRepairedAsItWas(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		lease := e.TakeAll(e.Locker().Reentrant("k", redislock.WithOwner("ann"), redislock.WithMetadata("q4"), redislock.WithoutWatchdog()))
		e.Nodes[0].Del(e.Ctx, "k")
		_, err := e.Locker().Resume(e.Ctx, "k", lease.Token())
		require.NoError(e, err)
		time.Sleep(11 * time.Second)
		repaired := e.Status(e.LockerOn(e.Nodes[0]), "k")
		require.Equal(e, redislock.KindReentrant, repaired.Kind)
		require.Equal(e, []string{"ann", "q4"}, []string{repaired.Holders[0].Owner, repaired.Holders[0].Metadata})
	})
}

func TestOptionsThatTookAHoldCanResumeIt(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		opts := []redislock.Option{redislock.WithWeight(2), redislock.WithoutWatchdog()}
		first := e.Take(e.Locker().Semaphore("k", 3, opts...))
		l := e.Locker()
		lease, err := l.Resume(e.Ctx, "k", first.Token(), opts...)
		require.NoError(e, err)
		e.Refused(l.Semaphore("k", 3, opts...))
		e.Unlock(lease)
		e.Empty()
	})
}

func TestRefusedResumeClaimsNoKindThatItDidNotSee(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		lease := e.TakeAll(e.Locker().Mutex("k"))
		e.Unlock(lease)
		e.Empty()
		_, err := e.Locker(events.Option()).Resume(e.Ctx, "k", lease.Token())
		e.Only(err, redislock.ErrNotHeld)
		require.Contains(e, []redislock.Kind{"", redislock.KindMutex}, events.Next(e, redislock.EventRefused).Kind)
	})
}
