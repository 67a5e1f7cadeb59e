package redislock_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestLeaseOutlastsItsTTL(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker(redislock.WithTTL(testenv.ShortTTL))
		var leases []*redislock.Lease
		for _, key := range []string{"a", "b", "c"} { // on a Cluster, in three slots
			leases = append(leases, e.Take(kind(l, key)))
		}
		time.Sleep(testenv.ShortTTL * 5 / 4)
		for _, lease := range leases {
			require.NoError(e, lease.Context().Err())
			e.Refused(kind(e.Locker(), lease.Key()))
		}
		e.Unlock(leases...)
		e.Empty()
	})
}

func TestRenewalRunsAtItsInterval(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		for renewals, opts := range map[int][]redislock.Option{6: nil, 12: {redislock.WithRenewEvery(5 * time.Second)}} {
			l, ls := e.WarmLocker(opts...)
			lease := e.Take(l.Mutex("k"))
			time.Sleep(61 * time.Second)
			e.Unlock(lease)
			time.Sleep(time.Hour)
			require.Equal(e, 1+renewals+1, ls[0].Requests())
		}
	})
}

func TestValidityCountsFromTheRequestLessDrift(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, ls := e.WarmLocker(redislock.WithTTL(10*time.Second), redislock.WithoutWatchdog())
		for _, link := range ls {
			link.Delay(100 * time.Millisecond)
		}
		end := time.Now().Add(10*time.Second - 102*time.Millisecond)
		lease := e.Take(l.Mutex("k"))
		require.Equal(e, end, lease.Until())
		e.Lost(lease)
		require.Equal(e, end, time.Now())
		require.Equal(e, len(e.Nodes), e.Copies("k"))
	})
}

func TestHolderThatIsCutOffIsToldBeforeARivalGetsIn(t *testing.T) {
	testenv.EachKind(t, testenv.Linked, func(e *testenv.Env, kind testenv.Maker) {
		events := testenv.NewRecorder()
		l, ls := e.LinkedLocker(redislock.WithTTL(testenv.ShortTTL), events.Option())
		lease := e.Take(kind(l, "ledger"))
		ls.Stall()
		e.Granted(testenv.Start(e.Ctx, kind(e.Locker(), "ledger"), time.Minute))
		if e.Slack == 0 { // a starved process is a paused one, for which only Err is promised
			require.ErrorIs(e, context.Cause(lease.Context()), redislock.ErrLost)
		}
		e.Only(lease.Err(), redislock.ErrLost)
		ls.Heal()
		e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
		e.Only(events.Next(e, redislock.EventLost).Err, redislock.ErrLost)
		e.Refused(kind(e.Locker(), "ledger"))
	})
}

func TestLostLeaseNeverComesBack(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, ls := e.WarmLocker(redislock.WithTTL(time.Second))
		lease := e.Take(l.Mutex("k"))
		ls.Mute() // renewals run, but their replies come only after the loss
		e.Lost(lease)
		ls.Heal()
		time.Sleep(100 * time.Millisecond)
		e.Lost(lease)
		time.Sleep(time.Second)
		require.Empty(e, e.Keys())
	})
}

func TestFailedRenewalIsTriedAgain(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		l, ls := e.LinkedLocker(events.Option())
		lease := e.Take(l.Mutex("k"))
		ls.Cut()
		time.Sleep(27 * time.Second)
		ls.Heal()
		time.Sleep(time.Minute)
		e.Unlock(lease)
		event := events.Next(e, redislock.EventRenewalFailed)
		e.Only(event.Err, redislock.ErrUnavailable)
		require.InDelta(e, 10*time.Second, event.Held, float64(time.Second))
	})
}

func TestStuckRenewalDoesNotHoldUpTheNext(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, ls := e.WarmLocker(redislock.WithTTL(time.Second))
		lease := e.Take(l.Mutex("ledger"))
		ls[0].DelayReply("ledger", time.Minute)
		time.Sleep(10 * time.Second)
		require.Zero(e, ls[0].Armed())
		e.Unlock(lease)
	})
}

func TestDeletedKeyIsNoticedAndNotRecreated(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.TakeAll(kind(e.Locker(), "k", redislock.WithTTL(time.Hour), redislock.WithRenewEvery(time.Second)))
		e.Remove("k")
		e.Within(time.Second, func() { e.Lost(lease) })
		e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
		e.Empty()
	})
}

func TestMaxHoldEndsAStuckHolder(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		began := time.Now()
		lease := e.Take(e.Locker().Mutex("k", redislock.WithMaxHold(95*time.Second)))
		require.NoError(e, lease.Extend(e.Ctx, redislock.Forever))
		require.Equal(e, began.Add(95*time.Second), lease.Until())
		e.Lost(lease)
		require.Equal(e, 95*time.Second, time.Since(began))
		require.ErrorContains(e, lease.Err(), "WithMaxHold")
		e.Refused(e.Locker().Mutex("k")) // the work may still be running
		e.Granted(testenv.Start(e.Ctx, e.Locker().Mutex("k"), 31*time.Second))
	})
}

func TestExtendLengthensAndNothingShortens(t *testing.T) {
	testenv.EachKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.LinkedLocker()
		lease := e.Take(kind(l, "k"))
		require.NoError(e, lease.Extend(e.Ctx, 3*time.Minute))
		until := lease.Until()
		require.Greater(e, time.Until(until), 177*time.Second)
		require.NoError(e, lease.Extend(e.Ctx, time.Second))
		time.Sleep(time.Minute) // the watchdog renews for 30 s meanwhile
		ls.Cut()
		time.Sleep(100 * time.Second)
		require.Equal(e, until, lease.Until())
		e.Refused(kind(e.Locker(), "k"))
	})
}

func TestForeverIsAUsableDuration(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker(redislock.WithTTL(redislock.Forever), redislock.WithMaxHold(redislock.Forever))
		lease := e.Take(kind(l, "k"))
		require.NoError(e, lease.Extend(e.Ctx, redislock.Forever))
		require.Greater(e, e.Status(l, "k").Holders[0].Left, 99*365*24*time.Hour)
		e.Unlock(lease)
	})
}

func TestSlowHookDelaysNoRenewal(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		unblock := make(chan struct{})
		defer close(unblock)
		l := e.Locker(redislock.WithTTL(time.Second), redislock.WithHook(func(_ context.Context, event redislock.Event) {
			if event.Type == redislock.EventLost {
				<-unblock
			}
		}))
		var leases []*redislock.Lease
		for i := range 4 {
			leases = append(leases, e.Take(l.Mutex(fmt.Sprint(i))))
		}
		for _, lease := range leases[:2] {
			e.Remove(lease.Key())
			e.Lost(lease)
		}
		time.Sleep(10 * time.Second)
		e.Unlock(leases[2:]...)
	})
}
