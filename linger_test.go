package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func ExampleWithLinger() {
	ctx, locker, stop := exampleLocker()
	defer stop()

	var cachedUnder string // the lock guards it
	edit := func(ctx context.Context) error {
		if token := redislock.LeaseFrom(ctx).Token(); token != cachedUnder {
			fmt.Println("loading the document")
			cachedUnder = token
		}
		fmt.Println("editing")
		return nil
	}
	for range 3 { // only the first goes to Redis
		if err := locker.Do(ctx, "doc:7", edit, redislock.WithLinger(time.Minute)); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// loading the document
	// editing
	// editing
	// editing
}

var linger = redislock.WithLinger(time.Hour)

// turn takes and unlocks lock, and returns the token that it had.
func turn(e *testenv.Env, lock *redislock.Lock) string {
	e.Helper()
	lease := e.Take(lock)
	e.Unlock(lease)
	return lease.Token()
}

func TestLingeringLeasesShareAHoldUntilAVisitorQueues(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		l, other := e.Locker(events.Option()), e.Locker()
		lock := l.Mutex("k", linger)
		first := e.Take(lock)
		fence := e.Fence(first)
		e.Unlock(first)
		e.Only(first.Unlock(e.Ctx), redislock.ErrNotHeld)
		require.Error(e, first.Context().Err())
		e.Refused(other.Mutex("k"))
		require.Equal(e, 1, l.Stats().Held)

		second := e.Take(lock)
		require.Equal(e, first.Token(), second.Token())
		require.Equal(e, fence, e.Fence(second))
		require.Same(e, second, l.Held(second.Context(), "k"))
		_, err := lock.Lock(second.Context(), time.Second)
		e.Only(err, redislock.ErrDeadlock)
		second.Abandon()

		e.Within(300*time.Millisecond, func() { require.NoError(e, other.Do(e.Ctx, "k", testenv.Nothing)) })
		third := e.Granted(testenv.Start(e.Ctx, lock, time.Minute))
		require.NotEqual(e, first.Token(), third.Token())
		require.Greater(e, e.Fence(third), fence)
		e.Unlock(third)
		require.NoError(e, l.Close())
		require.Equal(e, []redislock.EventType{
			redislock.EventAcquired, redislock.EventRefused, redislock.EventReleased, redislock.EventAcquired, redislock.EventReleased,
		}, events.Types())
		e.Eventually("the key to go", func() bool { return e.Copies("k") == 0 })
	})
}

func TestLingeringTurnsCostNoRoundTripAndEndAfterD(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, links := e.LinkedLocker(redislock.WithLinger(time.Second))
		links.Delay(5 * time.Millisecond)
		ctx, cancel := context.WithCancel(e.Ctx)
		first := e.TakeWith(ctx, l.Mutex("k"))
		cancel() // the hold is not the first caller's
		e.Unlock(first)
		for range 2 {
			time.Sleep(900 * time.Millisecond)
			e.Within(0, func() { require.Equal(e, first.Token(), turn(e, l.Mutex("k", redislock.WithMetadata("other")))) })
		}
		time.Sleep(time.Second)
		e.Empty()
		require.Zero(e, l.Stats())
	})
}

func TestLingeringCallersKeepTheirOrderAcrossAVisitor(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		lock, other := e.Locker().Mutex("k", linger), e.Locker().Mutex("k")
		rival := e.TakeAll(other)
		ctx, cancel := context.WithCancel(e.Ctx)
		quitter := e.Enqueue(ctx, "k", lock)
		var callers []*testenv.Attempt
		for range 5 {
			callers = append(callers, testenv.Start(e.Ctx, lock, redislock.Forever))
			e.Settle()
		}
		cancel()
		require.ErrorIs(e, e.Failure(quitter), context.Canceled)
		e.Unlock(rival)

		tokens := map[string]bool{}
		for i, caller := range callers {
			lease := e.Granted(caller)
			tokens[lease.Token()] = true
			e.Refused(lock)
			_, err := lock.Lock(e.Ctx, time.Second)
			e.Only(err, redislock.ErrLocked)
			e.Pending(callers[i+1:]...)
			if i != 1 {
				e.Unlock(lease)
				continue
			}
			visitor := testenv.Start(e.Ctx, other, redislock.Forever)
			time.Sleep(time.Second)
			e.Pending(visitor)
			require.NoError(e, lease.Err())
			e.Unlock(lease)
			e.Unlock(e.Granted(visitor))
		}
		require.Len(e, tokens, 2)
	})
}

func TestDistantVisitorGetsAKeyThatIsAlwaysInUse(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, near := e.LinkedLocker(linger)
		other, far := e.LinkedLocker()
		near.Delay(time.Millisecond)
		far.Delay(10 * time.Millisecond)
		ctx, cancel := context.WithCancel(e.Ctx)
		var callers sync.WaitGroup
		defer callers.Wait()
		defer cancel()
		for range 2 {
			callers.Go(func() {
				for ctx.Err() == nil {
					_ = l.Do(ctx, "k", func(context.Context) error { time.Sleep(5 * time.Millisecond); return nil })
				}
			})
		}
		for i := range 4 {
			time.Sleep(200 * time.Millisecond)
			wait := 300 * time.Millisecond
			if i == 0 {
				wait = time.Second // it has yet to connect
			}
			require.NoError(e, other.Mutex("k").Do(e.Ctx, wait, testenv.Nothing))
		}
	})
}

func TestLingeringCallersErrorMatchesItsOwnContext(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker(linger)
		links.Delay(15 * time.Millisecond)
		other := e.Locker()
		for limit := time.Duration(0); limit < 80*time.Millisecond; limit += 7 * time.Millisecond {
			key := limit.String()
			rival := e.Take(other.Mutex(key))
			first := e.Enqueue(e.Ctx, key, l.Mutex(key))
			ctx, cancel := context.WithTimeout(e.Ctx, time.Second+limit) // about when the first is granted
			second := testenv.Start(ctx, l.Mutex(key), redislock.Forever)
			time.Sleep(time.Second)
			e.Unlock(rival)
			err := e.Failure(second)
			require.ErrorIs(e, err, context.DeadlineExceeded)
			require.ErrorIs(e, err, redislock.ErrLocked)
			e.Unlock(e.Granted(first))
			cancel()
		}
	})
}

func TestOneOfSeveralLingeringTryLocksGetsAFreeKey(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker(linger)
		for i := range 200 {
			var granted atomic.Int32
			var callers sync.WaitGroup
			for range 4 {
				callers.Go(func() {
					if _, err := l.Mutex(fmt.Sprint(i)).TryLock(e.Ctx); err == nil {
						granted.Add(1)
					}
				})
			}
			callers.Wait()
			require.EqualValues(e, 1, granted.Load())
		}
	})
}

func TestTxOfAnUnlockedTurnCannotRunInTheNext(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker(linger)
		links.Delay(10 * time.Millisecond)
		for after := time.Millisecond; after < 120*time.Millisecond; after += 4 * time.Millisecond {
			lease := e.Take(l.Mutex("k"))
			var tx sync.WaitGroup
			tx.Go(func() { _ = lease.Tx(e.Ctx, func(p redis.Pipeliner) error { return p.Incr(e.Ctx, "n").Err() }) })
			time.Sleep(after)
			e.Unlock(lease)

			next := e.Take(l.Mutex("k"))
			read := e.Redis.Get(e.Ctx, "n").Val()
			tx.Wait()
			require.Equal(e, read, e.Redis.Get(e.Ctx, "n").Val())
			e.Unlock(next)
		}
	})
}

func TestLingeringHoldMakesWayForTheLockersOtherCallers(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker(linger)
		for _, other := range []*redislock.Lock{
			l.Mutex("k", redislock.WithLinger(0)), l.Shared("k"), l.Multi([]string{"a", "k"}), l.Mutex("k", redislock.WithMaxHold(time.Hour)),
		} {
			require.NotEqual(e, turn(e, l.Mutex("k")), turn(e, other))
			e.Empty()
		}
		turn(e, l.Mutex("k"))
		require.NoError(e, l.Mutex("k").Lead(e.Ctx, testenv.Nothing))
		e.Empty()

		turn(e, l.Mutex("k"))
		_, err := l.Mutex("k", redislock.WithRestartGuard(time.Hour)).TryLock(e.Ctx)
		e.Only(err, redislock.ErrUnavailable) // miniredis does not tell its uptime
		ran, err := l.Once(e.Ctx, "k", time.Second, testenv.Nothing)
		require.NoError(e, err)
		require.True(e, ran)
	})
}

func TestLingeringHoldThatIsLostIsNotUsedAgain(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, links := e.LinkedLocker(linger)
		lock := l.Mutex("k")
		first := e.TakeAll(lock)
		next := testenv.Start(e.Ctx, lock, redislock.Forever)
		e.Remove("k")
		e.Lost(first)
		e.Only(first.Unlock(e.Ctx), redislock.ErrLost)
		second := e.Granted(next)
		require.NotEqual(e, first.Token(), second.Token())
		e.Unlock(second)

		links.Cut()
		time.Sleep(time.Minute)
		waiter := testenv.Start(e.Ctx, lock, redislock.Forever)
		e.Settle()
		_, err := lock.TryLock(e.Ctx)
		e.Only(err, redislock.ErrUnavailable)
		e.Only(e.Failure(waiter), redislock.ErrUnavailable)
	})
}

func TestClosingGivesUpLingeringHoldsAfterThePresentTurn(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		for _, shutdown := range []bool{false, true} {
			l := e.Locker(linger)
			turn(e, l.Mutex("idle"))
			busy := e.TakeAll(l.Mutex("busy"))
			waiter := testenv.Start(e.Ctx, l.Mutex("busy"), redislock.Forever)
			e.Settle()
			closed := make(chan error, 1)
			if shutdown {
				go func() { closed <- l.Shutdown(e.Ctx) }()
			} else {
				closed <- l.Close()
			}
			e.Only(e.Failure(waiter), redislock.ErrClosed)
			e.Settle()
			e.Only(context.Cause(busy.Context()), redislock.ErrClosed)
			require.Zero(e, e.Copies("idle"))
			require.Equal(e, len(e.Nodes), e.Copies("busy"))
			e.Unlock(busy)
			require.NoError(e, testenv.Receive(e, closed))
			e.Empty()
		}
	})
}

func TestLingeringLeaseWithTxDowngradeAndWanted(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, other := e.Locker(linger), e.Locker()
		incr := func(p redis.Pipeliner) error { return p.Incr(e.Ctx, "n").Err() }
		old := e.Take(l.Mutex("k"))
		e.Unlock(old)
		lease := e.Take(l.Mutex("k"))
		e.Only(old.Tx(e.Ctx, incr), redislock.ErrNotHeld)
		e.Only(old.Downgrade(e.Ctx), redislock.ErrNotHeld)
		require.NoError(e, lease.Tx(e.Ctx, incr))
		e.Unlock(lease)

		lease = e.Granted(testenv.Start(e.Ctx, l.Mutex("k"), time.Minute))
		wanted := lease.Wanted(0)
		next := testenv.Start(e.Ctx, l.Mutex("k"), redislock.Forever)
		testenv.Receive(e, wanted)
		e.Unlock(lease)

		lease = e.Granted(next)
		require.NoError(e, lease.Downgrade(e.Ctx))
		reader := e.Take(other.Shared("k"))
		e.Unlock(lease)
		e.Refused(l.Mutex("k"))
		e.Unlock(reader)
		require.Equal(e, "1", e.Redis.Get(e.Ctx, "n").Val())
	})
}

func TestDeadlockThroughLingeringKeysIsBroken(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker(linger, redislock.WithDeadlockTimeout(time.Second))
		a, b := e.Take(l.Mutex("a")), e.Take(l.Mutex("b"))
		results := make(chan error)
		for lease, key := range map[*redislock.Lease]string{a: "b", b: "a"} {
			go func() { results <- errors.Join(l.Do(lease.Context(), key, testenv.Nothing), lease.Unlock(e.Ctx)) }()
		}
		e.Within(5*time.Second, func() {
			require.ErrorIs(e, errors.Join(testenv.Receive(e, results), testenv.Receive(e, results)), redislock.ErrDeadlock)
		})
	})
}

func TestLingeringLockersExcludeEachOther(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		var inside, turns atomic.Int32
		var lastToken string
		var mu sync.Mutex
		seen := map[string]bool{}
		var workers sync.WaitGroup
		for _, d := range []time.Duration{time.Hour, time.Nanosecond, 3 * time.Millisecond} {
			l := e.Locker(redislock.WithLinger(d))
			for i := range 3 {
				workers.Go(func() {
					for range 8 {
						err := l.Do(e.Ctx, "k", func(ctx context.Context) error {
							defer inside.Add(-1)
							if turns.Add(1); inside.Add(1) > 1 {
								return errors.New("two holders")
							}
							time.Sleep(time.Millisecond)
							mu.Lock()
							defer mu.Unlock()
							token := redislock.LeaseFrom(ctx).Token()
							if token != lastToken && seen[token] {
								return errors.New("an equal token, though another came between")
							}
							lastToken, seen[token] = token, true
							return nil
						})
						if err != nil {
							e.Error(err)
						}
						time.Sleep(time.Duration(i) * 4 * time.Millisecond)
					}
				})
			}
		}
		workers.Wait()
		require.EqualValues(e, 3*3*8, turns.Load())
	})
}

func TestWithLingerIsInvalidWhereItCannotApply(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker()
		for _, lock := range []*redislock.Lock{
			l.Mutex("k", redislock.WithLinger(-1)), l.Mutex("k", linger, redislock.WithoutWatchdog()),
			l.Mutex("k", redislock.WithMinHold(1), linger), l.Mutex("k", linger, redislock.WithMaxHold(time.Hour)),
			l.Mutex("k", linger, redislock.WithPolling(time.Second)), e.Locker(redislock.WithoutWatchdog()).Mutex("k", linger),
			l.Shared("k", linger), l.Reentrant("k", linger), l.Semaphore("k", 1, linger), l.Multi([]string{"k"}, linger),
		} {
			_, err := lock.TryLock(e.Ctx)
			e.Only(err, redislock.ErrInvalid)
			require.ErrorContains(e, err, "WithLinger")
		}
		_, err := l.Once(e.Ctx, "k", time.Second, testenv.Nothing, linger)
		e.Only(err, redislock.ErrInvalid)
		require.Empty(e, e.Keys())
	})
}
