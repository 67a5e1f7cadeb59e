package integration_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestAcquireWhoseReplyIsLostGetsTheLease(t *testing.T) {
	testenv.EachKind(t, testenv.Linked, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		ls.LoseReply("order:1")
		lease := e.Take(kind(l, "order:1"))
		e.Eventually("the replies to be lost", func() bool { return ls[0].Armed() == 0 })
		e.Refused(kind(e.Locker(), "order:1"))
		e.Unlock(lease)
		e.Empty()
	})
}

func TestAcquireWhoseReplyComesAfterTheReadTimeoutGetsTheLease(t *testing.T) {
	testenv.EachKind(t, []string{"miniredis"}, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		ls[0].DelayReply("order:1", 8*time.Second)
		lease := e.Take(kind(l, "order:1"))
		require.Zero(e, ls[0].Armed())
		e.Unlock(lease)
		e.Empty()
	})
}

func TestGrantThatArrivesAfterItsTTLIsNotUsed(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, ls := e.WarmLocker(redislock.WithTTL(testenv.ShortTTL), redislock.WithoutWatchdog())
		ls[0].DelayReply("order:1", testenv.ShortTTL+100*time.Millisecond)
		lease := e.Granted(testenv.Start(e.Ctx, l.Mutex("order:1"), time.Minute))
		require.NoError(e, lease.Err())
		require.Equal(e, lease.Token(), e.Redis.Get(e.Ctx, "order:1").Val())
	})
}

func TestAcquireThatIsNeverAnsweredIsCleanedUp(t *testing.T) {
	testenv.On(t, testenv.Linked, func(e *testenv.Env) {
		l, ls := e.WarmLocker()
		for range 3 {
			ls.LoseReply("order:1")
		}
		_, err := l.Mutex("order:1").TryLock(e.Ctx)
		e.Only(err, redislock.ErrUnavailable)
		e.Empty()
	})
}

func TestCleanUpDoesNotOvertakeASlowAcquire(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, ls := e.WarmLocker()
		var wg sync.WaitGroup
		for i := range 8 { // opens spare connections
			wg.Go(func() { assert.NoError(e, l.Do(e.Ctx, fmt.Sprint(i), testenv.Nothing)) })
		}
		wg.Wait()
		for _, link := range ls {
			link.Delay(time.Second)
		}
		ctx, cancel := context.WithCancel(e.Ctx)
		a := testenv.Start(ctx, l.Mutex("k"), 0)
		e.Pending(a)
		ls.Heal() // what is sent from now on is faster than the acquire
		cancel()
		require.ErrorIs(e, e.Failure(a), context.Canceled)
		time.Sleep(2 * time.Second)
		require.Empty(e, e.Keys())
	})
}

func TestReleaseWhoseReplyIsLostSucceeds(t *testing.T) {
	testenv.EachKind(t, testenv.Linked, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		lease := e.TakeAll(kind(l, "order:1"))
		ls.LoseReply("order:1")
		e.Unlock(lease)
		e.Eventually("the replies to be lost", func() bool { return ls[0].Armed() == 0 })
		e.Empty()
	})
}

func TestBrokenPipelineIsResentCommandByCommand(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, ls := e.WarmLocker()
		ls.Stall()
		var attempts []*testenv.Attempt
		for i := range 200 {
			attempts = append(attempts, testenv.Start(e.Ctx, l.Reentrant(fmt.Sprint("batch:", i)), time.Minute))
		}
		ls.LoseReply("batch:")
		ls.LoseReply("batch:")
		ls.Heal()
		for _, a := range attempts {
			e.Unlock(e.Granted(a))
		}
		require.Zero(e, ls[0].Armed())
		e.Empty()
	})
}

func TestHeldIsNotDown(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvWith(t, s.Client)
	lock := e.Locker().Mutex("k")
	lease := e.Take(lock)
	e.Refused(lock)
	s.Kill()
	_, err := lock.TryLock(e.Ctx)
	e.Only(err, redislock.ErrUnavailable)
	require.ErrorContains(t, err, "connection refused")

	require.NoError(t, s.Restart())
	next := e.Granted(testenv.Start(e.Ctx, lock, time.Minute))
	e.Only(lease.Extend(e.Ctx, time.Minute), redislock.ErrLost)
	e.Unlock(next)
}

func TestCallsEndWithTheirContextOnASilentLink(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		lease := e.Take(l.Mutex("held"))
		ls.Stall()
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { return l.Do(ctx, "k", testenv.Nothing) },
			func(ctx context.Context) error { return lease.Extend(ctx, time.Minute) },
			func(ctx context.Context) error { _, err := lease.Fence(ctx); return err },
			func(ctx context.Context) error { _, err := l.Inspect(ctx, "k"); return err },
			func(ctx context.Context) error { return l.ForceUnlock(ctx, "k") },
			func(ctx context.Context) error { _, err := l.Resume(ctx, "held", lease.Token()); return err },
		} {
			ctx, cancel := context.WithTimeout(e.Ctx, 50*time.Millisecond)
			e.Within(50*time.Millisecond, func() {
				err := call(ctx)
				e.Only(err, redislock.ErrUnavailable)
				require.ErrorIs(e, err, context.DeadlineExceeded)
			})
			cancel()
		}
		e.Within(5*time.Second, func() { e.Only(lease.Unlock(e.Ctx), redislock.ErrUnavailable) })
		e.Within(5*time.Second, func() { require.NoError(e, l.Close()) })
	})
}

func TestFrozenServerEndsCallsAndKeepsNothingOnceThawed(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvWith(t, s.Client)
	l, _ := e.WarmLocker(redislock.WithTTL(time.Hour))
	lease := e.Take(l.Mutex("held", redislock.WithTTL(testenv.ShortTTL)))
	require.NoError(t, s.Freeze())
	ctx, cancel := context.WithTimeout(e.Ctx, 200*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, l.Do(ctx, "k", testenv.Nothing), context.DeadlineExceeded)
	e.Lost(lease)
	require.NoError(t, s.Thaw())
	e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
	require.NoError(t, l.Close())
	require.Empty(t, e.Keys())
}

// Not parallel: it counts the process's goroutines and heap.
func TestSilentNodeCostsBoundedGoroutinesAndMemory(t *testing.T) {
	testenv.Fake(1)(t, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		ls.Stall()
		abandon := func(calls int) (goroutines int, heap uint64) {
			for i := range calls {
				ctx, cancel := context.WithTimeout(e.Ctx, 10*time.Microsecond)
				require.ErrorIs(e, l.Do(ctx, fmt.Sprint(i), testenv.Nothing), context.DeadlineExceeded)
				cancel()
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return runtime.NumGoroutine(), stats.HeapAlloc
		}
		goroutines, heap := abandon(100)
		goroutinesAfter, heapAfter := abandon(20_000)
		require.LessOrEqual(e, goroutinesAfter, goroutines+2)
		require.Less(e, heapAfter, heap+2<<20)
		ls.Heal()
	})
}

func TestWaitRidesOutAnOutageOfUpTo30Seconds(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		for _, fail := range []func(){ls.Cut, ls.Stall} {
			fail()
			a := testenv.Start(e.Ctx, l.Mutex("k"), redislock.Forever)
			time.Sleep(25 * time.Second)
			ls.Heal()
			e.Unlock(e.Granted(a))

			fail()
			began := time.Now()
			e.Only(l.Do(e.Ctx, "other", testenv.Nothing), redislock.ErrUnavailable)
			require.InDelta(e, 30*time.Second, time.Since(began), float64(time.Second))
			ls.Heal()
			time.Sleep(time.Minute)
		}
	})
}

func TestWaitEndsAtOnceWhenRetryingCannotHelp(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "requirepass secret")
	e := testenv.EnvWith(t, s.Client)
	e.Within(0, func() {
		err := e.Locker().Do(e.Ctx, "k", testenv.Nothing)
		e.Only(err, redislock.ErrUnavailable)
		require.Regexp(t, "NOAUTH|unauthenticated", err)

		closed := s.Client(t)
		require.NoError(t, closed.Close())
		require.ErrorIs(t, e.LockerOn(closed).Do(e.Ctx, "k", testenv.Nothing), redis.ErrClosed)
		require.ErrorIs(t, e.LockerOn(closed).Mutex("k").Lead(e.Ctx, testenv.Nothing), redis.ErrClosed)
	})
}

func TestDoDoesNotFailFinishedWorkWhenTheReleaseFails(t *testing.T) {
	testenv.On(t, testenv.Linked, func(e *testenv.Env) {
		for i, result := range []error{nil, errors.New("out of stock")} {
			events := testenv.NewRecorder()
			l, ls := e.LinkedLocker(events.Option(), redislock.WithTTL(time.Hour))
			key := fmt.Sprint(i)
			require.Equal(e, result, l.Do(e.Ctx, key, func(context.Context) error {
				e.Eventually("every node to grant", func() bool { return e.Copies(key) == len(e.Nodes) })
				ls.Cut()
				return result
			}))
			e.Only(events.Next(e, redislock.EventReleaseFailed).Err, redislock.ErrUnavailable)
			ls.Heal()
			e.Eventually("the release to be finished in the background", func() bool { return e.Copies(key) == 0 })
		}
	})
}

func TestForgottenScriptsAreNeverSeen(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		together := func(f func(i int)) {
			for _, node := range e.Nodes {
				require.NoError(e, node.ScriptFlush(e.Ctx).Err())
			}
			var wg sync.WaitGroup
			for i := range 10 {
				wg.Go(func() { f(i) })
			}
			wg.Wait()
			require.False(e, e.Failed())
		}
		var leases [10]*redislock.Lease
		together(func(i int) {
			var err error
			leases[i], err = kind(l, fmt.Sprint(i)).TryLock(e.Ctx)
			assert.NoError(e, err)
		})
		together(func(i int) { assert.NoError(e, leases[i].Extend(e.Ctx, time.Minute)) })
		together(func(i int) { assert.NoError(e, leases[i].Unlock(e.Ctx)) })
		e.Empty()
	})
}

func TestFullServerStillRenewsReleasesAndHandsOver(t *testing.T) {
	testenv.EachKind(t, []string{"redis"}, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		lease, alone := e.Take(kind(l, "k")), e.Take(kind(l, "alone"))
		// The waiter's heartbeats would be refused too, so keep them from arriving.
		other, ls := e.LinkedLocker()
		waiter := e.Enqueue(e.Ctx, "k", kind(other, "k"))
		ls.Stall()
		require.NoError(e, e.Redis.ConfigSet(e.Ctx, "maxmemory", "1").Err())

		e.Unlock(lease)
		require.Equal(e, 1, e.Copies("k"))
		ls.Heal()
		e.Unlock(e.Granted(waiter))
		err := kind(l, "new").Do(e.Ctx, redislock.Forever, testenv.Nothing)
		e.Only(err, redislock.ErrUnavailable)
		require.ErrorContains(e, err, "OOM")
		require.NoError(e, alone.Extend(e.Ctx, time.Minute))
		e.Unlock(alone)
		e.Empty()
	})
}

func TestCancellationAndUnlockRacesLeaveNothing(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker(redislock.WithTTL(time.Hour), redislock.WithRenewEvery(time.Millisecond))
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for i := range 25 {
					ctx, cancel := context.WithTimeout(e.Ctx, time.Duration(i)*200*time.Microsecond)
					err := kind(l, "k").Do(ctx, redislock.Forever, func(context.Context) error {
						time.Sleep(time.Millisecond)
						return nil
					})
					if err != nil {
						assert.ErrorIs(e, err, context.DeadlineExceeded)
					}
					cancel()
				}
			})
		}
		wg.Wait()
		e.Empty()
	})
}

func TestAcquireThatArrivesAfterUnlockIsCleanedUp(t *testing.T) {
	testenv.EachKind(t, []string{"miniredis"}, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker(redislock.WithTTL(time.Hour))
		e.Unlock(e.Take(kind(l, "connect")))
		ls[0].Delay(9 * time.Second) // past the read timeout, so it is sent again
		a := testenv.Start(e.Ctx, kind(l, "k"), 0)
		e.Pending(a)
		ls.Heal()
		e.Unlock(e.Granted(a))
		e.Eventually("the first request to arrive", func() bool { return e.Copies("k") == 1 })
		e.Within(4*time.Second, func() { e.Eventually("the clean-up", func() bool { return e.Copies("k") == 0 }) })
	})
}

func TestReleaseIsRetriedForAsLongAsAnExtendedHoldLasts(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		lease := e.Take(l.Mutex("k"))
		require.NoError(e, lease.Extend(e.Ctx, time.Hour))
		ls.Cut()
		e.Only(lease.Unlock(e.Ctx), redislock.ErrUnavailable)
		time.Sleep(5 * time.Minute)
		ls.Heal()
		time.Sleep(2 * time.Second)
		require.Empty(e, e.Keys())
	})
}

func TestScriptThatFailsHalfwayIsCleanedUp(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		require.NoError(e, e.Redis.Do(e.Ctx, "acl", "setuser", "default", "-pexpire").Err())
		e.Only(e.Locker().Reentrant("k").Do(e.Ctx, 0, testenv.Nothing), redislock.ErrUnavailable)
		e.Empty()
	})
}

func TestCancellingACallToAHealthyServerIsNoOutage(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		lease := e.Take(kind(l, "held"))
		ls.Delay(5 * time.Millisecond)
		for name, call := range map[string]func(context.Context) error{
			"TryLock":     func(ctx context.Context) error { return kind(l, "k").Do(ctx, 0, testenv.Nothing) },
			"Lock":        func(ctx context.Context) error { return kind(l, "k").Do(ctx, time.Minute, testenv.Nothing) },
			"Lead":        func(ctx context.Context) error { return kind(l, "k").Lead(ctx, testenv.Nothing) },
			"Extend":      func(ctx context.Context) error { return lease.Extend(ctx, time.Minute) },
			"Fence":       func(ctx context.Context) error { _, err := lease.Fence(ctx); return err },
			"Inspect":     func(ctx context.Context) error { _, err := l.Inspect(ctx, "k"); return err },
			"ForceUnlock": func(ctx context.Context) error { return l.ForceUnlock(ctx, "k") },
			"Resume":      func(ctx context.Context) error { _, err := l.Resume(ctx, "held", lease.Token()); return err },
		} {
			ctx, cancel := context.WithCancel(e.Ctx)
			time.AfterFunc(7*time.Millisecond, cancel)
			for _, when := range []string{"in flight", "beforehand"} {
				err := call(ctx)
				require.ErrorIs(e, err, context.Canceled, "%s, cancelled %s", name, when)
				require.NotErrorIs(e, err, redislock.ErrUnavailable, "%s, cancelled %s", name, when)
				require.NotErrorIs(e, err, redislock.ErrLocked, "%s, cancelled %s", name, when)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestTidyingUpOutlastsTheContextBy40MillisecondsAtMost(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		ls.Delay(60 * time.Millisecond)
		for _, wait := range []time.Duration{0, 200 * time.Millisecond} {
			for limit := 10 * time.Millisecond; limit < 700*time.Millisecond; limit += 47 * time.Millisecond {
				key := fmt.Sprint(wait, limit)
				for _, node := range e.Nodes[len(e.Nodes)/3:] { // a Redlock has a partial grant to undo
					node.Set(e.Ctx, key, "theirs", time.Hour)
				}
				ctx, cancel := context.WithTimeout(e.Ctx, limit)
				e.Within(limit+40*time.Millisecond, func() { require.Error(e, kind(l, key).Do(ctx, wait, testenv.Nothing)) })
				cancel()
				time.Sleep(time.Second)
			}
		}
	})
}
