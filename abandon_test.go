package redislock_test

import (
	"context"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func ExampleLease_Abandon() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	// A handler takes the lock, and passes it on with the job.
	lease, err := locker.Mutex("export:7", redislock.WithTTL(time.Minute)).TryLock(ctx)
	if err != nil {
		log.Fatal(err)
	}
	token := lease.Token()
	lease.Abandon()
	_, err = locker.Mutex("export:7").TryLock(ctx)
	fmt.Println(locker.Stats().Held, err)

	// A worker, in any process, resumes it within that minute.
	resumed, err := locker.Resume(ctx, "export:7", token)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(resumed.Unlock(ctx))
	// Output:
	// 0 redislock: held by another: "export:7"
	// <nil>
}

func TestAbandonedLeaseIsLeftForWhoeverResumesIt(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		events := testenv.NewRecorder()
		l, other := e.Locker(events.Option()), e.Locker()
		lease := e.TakeAll(kind(l, "k"))
		lease.Abandon()
		lease.Abandon()

		require.ErrorIs(e, context.Cause(lease.Context()), context.Canceled)
		require.Zero(e, l.Stats())
		require.False(e, lease.Until().After(time.Now()))
		e.Only(lease.Err(), redislock.ErrNotHeld)
		e.Only(lease.Unlock(e.Ctx), redislock.ErrNotHeld)
		require.NoError(e, l.Shutdown(e.Ctx))
		e.Refused(kind(other, "k"))

		resumed, err := other.Resume(e.Ctx, "k", lease.Token())
		require.NoError(e, err)
		e.Unlock(resumed)
		e.Empty()
		require.Equal(e, []redislock.EventType{redislock.EventAcquired, redislock.EventReleased}, events.Types())
	})
}

func TestAbandonedHoldLastsForOneWholeTTL(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, links := e.WarmLocker()
		for round := range 4 { // a key that keeps being handed over is not renewed before the call returns
			lease := e.HandOver("k", l.Mutex("k"), 0)
			if round < 3 {
				e.Unlock(lease)
				continue
			}
			links.Cut()
			lease.Abandon()
		}
		time.AfterFunc(300*time.Millisecond, links.Heal)
		require.NoError(e, l.Close())
		time.Sleep(28 * time.Second)
		require.Greater(e, e.Copies("k"), len(e.Nodes)/2)
		time.Sleep(4 * time.Second)
		require.Empty(e, e.Keys())
	})
}

func TestAbandonWithNestedLeasesAndAfterALoss(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		l := e.Locker(events.Option())
		lock := l.Reentrant("k")
		outer := e.Take(lock)
		e.TakeWith(outer.Context(), lock).Abandon()
		e.Unlock(outer)
		e.Empty()

		outer = e.Take(lock)
		inner := e.TakeWith(outer.Context(), lock)
		e.Unlock(outer)
		outer.Abandon() // as a deferred call would
		e.Unlock(inner)
		e.Empty()

		outer = e.Take(lock)
		inner = e.TakeWith(outer.Context(), lock)
		outer.Abandon()
		time.Sleep(time.Minute)
		e.Unlock(inner)
		e.Refused(lock)
		time.Sleep(31 * time.Second)
		require.Empty(e, e.Keys())

		events.Types()
		lost := e.TakeAll(lock)
		e.Remove("k")
		e.Lost(lost)
		lost.Abandon()
		e.Only(lost.Err(), redislock.ErrLost)
		e.Settle()
		require.Equal(e, []redislock.EventType{redislock.EventAcquired, redislock.EventLost}, events.Types())
	})
}
