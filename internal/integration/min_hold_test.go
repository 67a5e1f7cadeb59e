package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestMinHoldKeepsTheKeyButNotTheCaller(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		const minHold = time.Hour
		l := e.Locker(redislock.WithMinHold(minHold), redislock.WithMetadata("nightly"))
		lease := e.TakeAll(kind(l, "cron"))
		e.Within(0, func() { e.Unlock(lease) })
		e.Settle() // or a Redlock's nodes may disagree on the holder, and the next try pauses
		e.Refused(kind(e.Locker(), "cron"))
		holder := e.Status(l, "cron").Holders[0]
		require.InDelta(e, minHold, holder.Left, float64(e.Slack))
		require.Equal(e, "nightly", holder.Metadata)
		_, err := l.Resume(e.Ctx, "cron", lease.Token())
		e.Only(err, redislock.ErrNotHeld)
	})
}

func TestJobStartedOnTenHostsRunsOnce(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		runs := 0
		job := func(context.Context) error {
			runs++
			time.Sleep(500 * time.Millisecond)
			return nil
		}
		began := time.Now()
		for range 10 {
			_ = e.Locker().Mutex("cron", redislock.WithMinHold(20*time.Second)).Do(e.Ctx, 0, job)
			time.Sleep(time.Second)
		}
		require.Equal(e, 1, runs)
		time.Sleep(time.Until(began.Add(20*time.Second + time.Millisecond)))
		require.Empty(e, e.Keys())

		require.NoError(e, e.Locker().Do(e.Ctx, "cron", job, redislock.WithMinHold(100*time.Millisecond)))
		e.Empty()
	})
}
