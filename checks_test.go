package redislock_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestHolderHearsOfARemovedHoldWithinHalfASecond(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(*testenv.Env){
		"deleted": func(e *testenv.Env) { e.Remove("k") },
		"revoked": func(e *testenv.Env) { revoke(e, "k") },
		"taken by another kind": func(e *testenv.Env) {
			kind := (*redislock.Locker).Mutex
			if e.Redis.Type(e.Ctx, "k").Val() == "string" {
				kind = (*redislock.Locker).Shared
			}
			require.NoError(e, e.Locker().ForceUnlock(e.Ctx, "k"))
			e.Take(kind(e.Locker(), "k"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
				l := e.Locker(redislock.WithTTL(time.Hour))
				for _, opts := range [][]redislock.Option{nil, {redislock.WithoutWatchdog()}} {
					lease := e.TakeAll(kind(l, "k", opts...))
					e.Settle()
					remove(e)
					e.Within(500*time.Millisecond, func() { e.Lost(lease) })
					e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
					require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
					e.Settle()
				}
			})
		})
	}
}

func TestChecksTakeTurnsAtAFixedCost(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker(redislock.WithTTL(time.Hour))
		sentInASecond := func() int {
			time.Sleep(time.Second)
			e.Settle()
			before := links[0].Sent()
			time.Sleep(time.Second)
			e.Settle()
			return links[0].Sent() - before
		}
		var leases []*redislock.Lease
		takeUpTo := func(n int) {
			for len(leases) < n {
				leases = append(leases, e.Take(l.Mutex(fmt.Sprintf("k%04d", len(leases)))))
			}
		}
		takeUpTo(100)
		hundred := sentInASecond()
		require.Positive(e, hundred)
		takeUpTo(450)
		require.InEpsilon(e, hundred, sentInASecond(), 0.1) // go-redis may open a connection

		for _, lease := range []*redislock.Lease{leases[0], leases[222], leases[449]} {
			e.Remove(lease.Key())
			e.Within(5*250*time.Millisecond, func() { e.Lost(lease) })
		}
		for _, lease := range leases {
			_ = lease.Unlock(e.Ctx) // three are lost
		}
		require.Zero(e, sentInASecond(), "a Locker without leases sends nothing")
	})
}

func TestChecksReadNoShortLeaseAndShortenNothing(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		for range 20 {
			lease := e.Take(l.Mutex("k", redislock.WithMetadata(strings.Repeat("m", 100))))
			before := links[0].Sent()
			time.Sleep(240 * time.Millisecond)
			require.Equal(e, before, links[0].Sent())
			e.Unlock(lease)
		}
		lease := e.Take(l.Mutex("k", redislock.WithoutWatchdog()))
		until := lease.Until()
		time.Sleep(20 * time.Second)
		require.True(e, until.Equal(lease.Until()), "a check renews nothing")
	})
}

func TestWithoutChecksSendsOnlyRenewals(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, links := e.LinkedLocker(redislock.WithoutChecks())
		lease := e.TakeAll(l.Mutex("k"))
		e.Settle()
		before := links[0].Sent()
		e.Remove("k")
		time.Sleep(9 * time.Second)
		require.Equal(e, before, links[0].Sent())
		e.Lost(lease)

		err := e.Locker().Do(e.Ctx, "k", testenv.Nothing, redislock.WithoutChecks())
		e.Only(err, redislock.ErrInvalid)
		require.ErrorContains(e, err, "WithoutChecks")
	})
}

// Work that starves the watchdog is like a link that stalls.
func TestLeaseThatWasHandedOverBeginsWithItsWholeTTLUnlessItsKeyIsHot(t *testing.T) {
	testenv.EachKind(t, []string{"miniredis"}, func(e *testenv.Env, kind testenv.Maker) {
		l, links := e.LinkedLocker()
		leader := e.HandOver("k", kind(l, "k"), time.Second)
		links.Stall()
		time.Sleep(8 * time.Second)
		require.NoError(e, leader.Err())
		links.Heal()
		e.Unlock(leader)

		validity := func(work time.Duration) time.Duration {
			lease := e.HandOver("k", kind(l, "k"), 100*time.Millisecond)
			left := time.Until(lease.Until())
			time.Sleep(work)
			e.Unlock(lease)
			return left
		}
		require.Greater(e, validity(0), 29*time.Second)
		require.Less(e, validity(0), 3*time.Second, "a hot key saves the round trip")
		require.Less(e, validity(100*time.Millisecond), 3*time.Second)
		require.Greater(e, validity(0), 29*time.Second, "the key has cooled")
	})
}
