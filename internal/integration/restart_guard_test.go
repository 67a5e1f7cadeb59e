package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestRestartGuardKeepsOutASecondHolderAfterAnEmptyRestart(t *testing.T) {
	t.Parallel()
	for restarts := range 3 {
		t.Run(fmt.Sprint(restarts+1, " of 3 nodes"), func(t *testing.T) {
			t.Parallel()
			const guard = 3 * time.Second
			all := []*testredis.Server{testredis.Start(t), testredis.Start(t), testredis.Start(t)}
			e := testenv.EnvOn(t, all...)
			opts := []redislock.Option{redislock.WithRestartGuard(guard), redislock.WithTTL(guard), redislock.WithoutWatchdog(), redislock.WithoutChecks()}
			wait := func(lock *redislock.Lock) *redislock.Lease { return e.Granted(testenv.Start(e.Ctx, lock, time.Minute)) }

			// The rival has seen the servers old enough, and must not rely on that.
			rival := e.Locker(opts...)
			e.Unlock(wait(rival.Mutex("first")))

			holder, ls := e.LinkedLocker(opts...)
			ls[2].Cut() // so its majority is bare
			kinds := []testenv.Maker{(*redislock.Locker).Mutex, (*redislock.Locker).Reentrant, (*redislock.Locker).Shared}
			var leases []*redislock.Lease
			for i, kind := range kinds {
				leases = append(leases, wait(kind(holder, fmt.Sprint(i))))
			}
			ls.Cut()
			for _, s := range all[:restarts+1] {
				require.NoError(t, s.Restart())
			}
			e.Unlock(wait(e.Locker(redislock.WithoutChecks()).Mutex("0"))) // without the guard nothing stands in the way

			var rivals []*testenv.Attempt
			for i, lease := range leases {
				rivals = append(rivals, testenv.Start(e.Ctx, kinds[i%2](rival, lease.Key()), time.Minute))
			}
			for i, a := range rivals {
				// Its validity counts from its request, so that tells when it got in.
				require.Greater(t, e.Granted(a).Until().Sub(leases[i].Until()), guard*9/10, "two holders")
			}
		})
	}
}

// INFO subtracts whole seconds, so a server that shows an uptime of 2 may be 1.01 s old.
func TestRestartGuardAllowsForAnUptimeThatIsRoundedUp(t *testing.T) {
	t.Parallel()
	testenv.Servers(1)(t, func(e *testenv.Env) {
		uptime := func() time.Duration {
			d, err := time.ParseDuration(e.Nodes[0].(*redis.Client).InfoMap(e.Ctx, "server").Item("Server", "uptime_in_seconds") + "s")
			require.NoError(e, err)
			return d
		}
		var err error
		e.Eventually("a try during which the uptime stays the same", func() bool {
			shown := uptime()
			if shown == 0 {
				return false
			}
			err = e.Locker(redislock.WithRestartGuard(shown), redislock.WithTTL(shown)).Mutex("k").Do(e.Ctx, 0, testenv.Nothing)
			return uptime() == shown
		})
		require.ErrorContains(e, err, "WithRestartGuard")
	})
}

func TestRestartGuardRefusesHoldsThatWouldOutlastIt(t *testing.T) {
	t.Parallel()
	testenv.Servers(3)(t, func(e *testenv.Env) {
		l := e.Locker(redislock.WithRestartGuard(testenv.ShortTTL), redislock.WithTTL(testenv.ShortTTL))
		for _, opt := range []redislock.Option{redislock.WithTTL(testenv.ShortTTL + 1), redislock.WithMinHold(testenv.ShortTTL + 1)} {
			e.Only(l.Do(e.Ctx, "k", testenv.Nothing, opt), redislock.ErrInvalid)
		}
		lease := e.Granted(testenv.Start(e.Ctx, l.Mutex("k"), time.Minute))
		e.Only(lease.Extend(e.Ctx, testenv.ShortTTL+1), redislock.ErrInvalid)
		require.NoError(e, lease.Extend(e.Ctx, testenv.ShortTTL))
	})
}

func TestYoungServerGrantsNothingByAnyPath(t *testing.T) {
	t.Parallel()
	const guard = 4 * time.Second
	s := testredis.Start(t)
	e := testenv.EnvOn(t, s)
	// These stand for holds that came back from an old snapshot.
	e.Take(e.Locker().Mutex("expires", redislock.WithTTL(500*time.Millisecond), redislock.WithoutWatchdog()))
	released, stale := e.Take(e.Locker().Mutex("released")), e.Take(e.Locker().Shared("resumed"))
	require.NoError(e, e.Redis.Save(e.Ctx).Err())
	restarted := time.Now()
	require.NoError(e, s.Restart())

	l := e.Locker(redislock.WithRestartGuard(guard), redislock.WithTTL(guard))
	waiters := []*testenv.Attempt{testenv.Start(e.Ctx, l.Mutex("expires"), time.Minute), e.Enqueue(e.Ctx, "released", l.Shared("released"))}
	e.Unlock(released)
	if _, err := l.Resume(e.Ctx, "resumed", stale.Token()); time.Since(restarted) < guard {
		e.Only(err, redislock.ErrUnavailable)
	}
	select {
	case <-waiters[0].Done:
	case <-waiters[1].Done:
	}
	require.Greater(e, time.Since(restarted), guard)
	e.Unlock(e.Granted(waiters[0]), e.Granted(waiters[1]))
}
