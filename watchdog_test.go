package redislock_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestLeaseOutlastsItsTTL(t *testing.T) {
	eachKind(t, everybody, func(e *env, kind maker) {
		l := e.locker(redislock.WithTTL(shortTTL))
		var leases []*redislock.Lease
		for _, key := range []string{"a", "b", "c"} { // on a Cluster, in three slots
			leases = append(leases, e.take(kind(l, key)))
		}
		time.Sleep(shortTTL * 5 / 4)
		for _, lease := range leases {
			require.NoError(e, lease.Context().Err())
			e.refused(kind(e.locker(), lease.Key()))
		}
		e.unlock(leases...)
		e.empty()
	})
}

func TestRenewalRunsAtItsInterval(t *testing.T) {
	on(t, []string{"miniredis"}, func(e *env) {
		for renewals, opts := range map[int][]redislock.Option{6: nil, 12: {redislock.WithRenewEvery(5 * time.Second)}} {
			l, ls := e.warmLocker(opts...)
			lease := e.take(l.Mutex("k"))
			time.Sleep(61 * time.Second)
			e.unlock(lease)
			time.Sleep(time.Hour)
			require.Equal(e, 1+renewals+1, ls[0].Requests())
		}
	})
}

func TestValidityCountsFromTheRequestLessDrift(t *testing.T) {
	on(t, fakes, func(e *env) {
		l, ls := e.warmLocker(redislock.WithTTL(10*time.Second), redislock.WithoutWatchdog())
		for _, link := range ls {
			link.Delay(100 * time.Millisecond)
		}
		end := time.Now().Add(10*time.Second - 102*time.Millisecond)
		lease := e.take(l.Mutex("k"))
		require.Equal(e, end, lease.Until())
		e.lost(lease)
		require.Equal(e, end, time.Now())
		require.Equal(e, len(e.nodes), e.copies("k"))
	})
}

func TestHolderThatIsCutOffIsToldBeforeARivalGetsIn(t *testing.T) {
	eachKind(t, linked, func(e *env, kind maker) {
		events := newRecorder()
		l, ls := e.linkedLocker(redislock.WithTTL(shortTTL), events.option())
		lease := e.take(kind(l, "ledger"))
		ls.stall()
		e.granted(start(e.ctx, kind(e.locker(), "ledger"), time.Minute))
		if e.slack == 0 { // a starved process is a paused one, for which only Err is promised
			require.ErrorIs(e, context.Cause(lease.Context()), redislock.ErrLost)
		}
		e.only(lease.Err(), redislock.ErrLost)
		ls.heal()
		e.only(lease.Unlock(e.ctx), redislock.ErrLost)
		e.only(events.next(e, redislock.EventLost).Err, redislock.ErrLost)
		e.refused(kind(e.locker(), "ledger"))
	})
}

func TestLostLeaseNeverComesBack(t *testing.T) {
	on(t, fakes, func(e *env) {
		l, ls := e.warmLocker(redislock.WithTTL(time.Second))
		lease := e.take(l.Mutex("k"))
		ls.mute() // renewals run, but their replies come only after the loss
		e.lost(lease)
		ls.heal()
		time.Sleep(100 * time.Millisecond)
		e.lost(lease)
		time.Sleep(time.Second)
		require.Empty(e, e.keys())
	})
}

func TestFailedRenewalIsTriedAgain(t *testing.T) {
	on(t, fakes, func(e *env) {
		events := newRecorder()
		l, ls := e.linkedLocker(events.option())
		lease := e.take(l.Mutex("k"))
		ls.cut()
		time.Sleep(27 * time.Second)
		ls.heal()
		time.Sleep(time.Minute)
		e.unlock(lease)
		event := events.next(e, redislock.EventRenewalFailed)
		e.only(event.Err, redislock.ErrUnavailable)
		require.InDelta(e, 10*time.Second, event.Held, float64(time.Second))
	})
}

func TestStuckRenewalDoesNotHoldUpTheNext(t *testing.T) {
	on(t, []string{"miniredis"}, func(e *env) {
		l, ls := e.warmLocker(redislock.WithTTL(time.Second))
		lease := e.take(l.Mutex("ledger"))
		ls[0].DelayReply("ledger", time.Minute)
		time.Sleep(10 * time.Second)
		require.Zero(e, ls[0].Armed())
		e.unlock(lease)
	})
}

func TestDeletedKeyIsNoticedAndNotRecreated(t *testing.T) {
	eachKind(t, everybody, func(e *env, kind maker) {
		lease := e.takeAll(kind(e.locker(), "k", redislock.WithTTL(time.Hour), redislock.WithRenewEvery(time.Second)))
		e.remove("k")
		e.within(time.Second, func() { e.lost(lease) })
		e.only(lease.Unlock(e.ctx), redislock.ErrLost)
		e.empty()
	})
}

func TestMaxHoldEndsAStuckHolder(t *testing.T) {
	on(t, fakes, func(e *env) {
		began := time.Now()
		lease := e.take(e.locker().Mutex("k", redislock.WithMaxHold(95*time.Second)))
		require.NoError(e, lease.Extend(e.ctx, redislock.Forever))
		require.Equal(e, began.Add(95*time.Second), lease.Until())
		e.lost(lease)
		require.Equal(e, 95*time.Second, time.Since(began))
		require.ErrorContains(e, lease.Err(), "WithMaxHold")
		e.refused(e.locker().Mutex("k")) // the work may still be running
		e.granted(start(e.ctx, e.locker().Mutex("k"), 31*time.Second))
	})
}

func TestExtendLengthensAndNothingShortens(t *testing.T) {
	eachKind(t, fakes, func(e *env, kind maker) {
		l, ls := e.linkedLocker()
		lease := e.take(kind(l, "k"))
		require.NoError(e, lease.Extend(e.ctx, time.Hour))
		until := lease.Until()
		require.Greater(e, time.Until(until), 59*time.Minute)
		require.NoError(e, lease.Extend(e.ctx, time.Second))
		time.Sleep(time.Minute) // the watchdog renews for 30 s meanwhile
		ls.cut()
		time.Sleep(50 * time.Minute)
		require.Equal(e, until, lease.Until())
		e.refused(kind(e.locker(), "k"))
	})
}

func TestForeverIsAUsableDuration(t *testing.T) {
	eachKind(t, single, func(e *env, kind maker) {
		l := e.locker(redislock.WithTTL(redislock.Forever), redislock.WithMaxHold(redislock.Forever))
		lease := e.take(kind(l, "k"))
		require.NoError(e, lease.Extend(e.ctx, redislock.Forever))
		require.Greater(e, e.status(l, "k").Holders[0].Left, 99*365*24*time.Hour)
		e.unlock(lease)
	})
}

func TestSlowHookDelaysNoRenewal(t *testing.T) {
	on(t, []string{"miniredis"}, func(e *env) {
		unblock := make(chan struct{})
		defer close(unblock)
		l := e.locker(redislock.WithTTL(time.Second), redislock.WithHook(func(_ context.Context, event redislock.Event) {
			if event.Type == redislock.EventLost {
				<-unblock
			}
		}))
		var leases []*redislock.Lease
		for i := range 4 {
			leases = append(leases, e.take(l.Mutex(fmt.Sprint(i))))
		}
		for _, lease := range leases[:2] {
			e.remove(lease.Key())
			e.lost(lease)
		}
		time.Sleep(10 * time.Second)
		e.unlock(leases[2:]...)
	})
}
