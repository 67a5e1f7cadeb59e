package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// inside starts a wait under a lease, as its work would. If the wait ends, so does the work.
func inside(e *testenv.Env, held *redislock.Lease, wanted *redislock.Lock) <-chan error {
	done := make(chan error, 1)
	go func() {
		err := wanted.Do(held.Context(), redislock.Forever, testenv.Nothing)
		_ = held.Unlock(e.Ctx)
		done <- err
	}()
	return done
}

// deadlocks returns a hook that keeps only the events of deadlocks.
func deadlocks() (testenv.Recorder, redislock.Option) {
	events := testenv.NewRecorder()
	return events, redislock.WithHook(func(_ context.Context, event redislock.Event) {
		if event.Type == redislock.EventDeadlock {
			events <- event
		}
	})
}

func TestCycleIsReportedOnceToEachWaitAndGoesOn(t *testing.T) {
	for name, c := range map[string]struct{ waits, lockers int }{"two": {2, 2}, "ten": {10, 10}, "within one": {3, 1}} {
		t.Run(name, func(t *testing.T) {
			backends := testenv.Everybody
			if c.waits == 10 {
				backends = testenv.Queued
			}
			testenv.On(t, backends, func(e *testenv.Env) {
				events, hook := deadlocks()
				var lockers []*redislock.Locker
				var leases []*redislock.Lease
				key := func(i int) string { return fmt.Sprint("key ", i%c.waits) }
				for i := range c.waits {
					if i < c.lockers {
						lockers = append(lockers, e.Locker(hook, redislock.WithPrefix("app:")))
					}
					leases = append(leases, e.Take(lockers[i%c.lockers].Mutex(key(i))))
				}
				var waits []<-chan error
				e.Within(4*time.Second, func() {
					for i, lease := range leases {
						waits = append(waits, inside(e, lease, lockers[i%c.lockers].Mutex(key(i+1))))
					}
					for range c.waits {
						event := testenv.Receive(e, events)
						e.Only(event.Err, redislock.ErrDeadlock)
						require.ErrorContains(e, event.Err, fmt.Sprintf(`pid %d holds "key 0" and waits for "key 1"`, os.Getpid()))
					}
				})
				time.Sleep(3 * time.Second)
				require.Empty(e, events)
				require.Equal(e, "key 1", e.Status(lockers[0], "key 0").Holders[0].WaitsFor)

				e.Unlock(leases[0])
				require.ErrorIs(e, testenv.Receive(e, waits[0]), context.Canceled)
				for _, done := range waits[1:] {
					require.NoError(e, testenv.Receive(e, done))
				}
				e.Empty()
			})
		})
	}
}

func TestDeadlockTimeoutEndsOnlyTheWaitWhoseTimeRunsOutFirst(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		events, hook := deadlocks()
		lockers := []*redislock.Locker{
			e.Locker(), e.Locker(redislock.WithDeadlockTimeout(4*time.Second + e.Slack)), e.Locker(redislock.WithDeadlockTimeout(3*time.Second), hook),
		}
		var leases []*redislock.Lease
		for i, l := range lockers {
			leases = append(leases, e.Take(l.Reentrant(fmt.Sprint(i))))
		}
		var waits []<-chan error
		began := time.Now()
		for i, l := range lockers {
			waits = append(waits, inside(e, leases[i], l.Mutex(fmt.Sprint((i+1)%3))))
		}
		e.Within(7*time.Second, func() {
			err := testenv.Receive(e, waits[2])
			require.ErrorIs(e, err, redislock.ErrLocked)
			require.ErrorIs(e, err, redislock.ErrDeadlock)
			require.ErrorIs(e, err, testenv.Receive(e, events).Err)
		})
		require.GreaterOrEqual(e, time.Since(began), 3*time.Second)
		require.NoError(e, errors.Join(testenv.Receive(e, waits[0]), testenv.Receive(e, waits[1])))
		e.Empty()
	})
}

func TestWhichWaitsAreDeadlocked(t *testing.T) {
	// In each case x holds "a" and waits for "k", and y holds "k" and waits for "a".
	type locks struct{ yHolds, xWants *redislock.Lock }
	for name, c := range map[string]struct {
		deadlock, redlock bool
		arrange           func(e *testenv.Env, x, y *redislock.Locker) locks
	}{
		"a writer waits for a reader": {true, true, func(e *testenv.Env, x, y *redislock.Locker) locks {
			e.Take(e.Locker().Shared("k"))
			return locks{y.Shared("k"), x.Mutex("k")}
		}},
		"a reader waits behind a writer": {true, true, func(_ *testenv.Env, x, y *redislock.Locker) locks {
			return locks{y.Shared("k"), x.Shared("k")}
		}},
		"a semaphore has a busy holder": {false, false, func(e *testenv.Env, x, y *redislock.Locker) locks {
			e.Take(e.Locker().Semaphore("k", 2))
			return locks{y.Semaphore("k", 2), x.Semaphore("k", 2)}
		}},
		"the busy holder's permit is not enough": {true, false, func(e *testenv.Env, x, y *redislock.Locker) locks {
			e.Take(e.Locker().Semaphore("k", 2))
			return locks{y.Semaphore("k", 2), x.Semaphore("k", 2, redislock.WithWeight(2))}
		}},
		"a hold will expire": {false, true, func(_ *testenv.Env, x, y *redislock.Locker) locks {
			return locks{y.Mutex("k", redislock.WithoutWatchdog()), x.Mutex("k")}
		}},
		"a wait polls": {false, true, func(_ *testenv.Env, x, y *redislock.Locker) locks {
			return locks{y.Mutex("k"), x.Mutex("k", redislock.WithPolling(time.Second))}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			backends := testenv.Single
			if c.redlock {
				backends = testenv.Linked
			}
			testenv.On(t, backends, func(e *testenv.Env) {
				events, hook := deadlocks()
				x, y := e.Locker(hook), e.Locker(hook)
				locks := c.arrange(e, x, y)
				xHolds, yHolds := e.TakeAll(x.Mutex("a")), e.TakeAll(locks.yHolds)
				if name == "a reader waits behind a writer" {
					e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
					e.Eventually("the writer to queue on every node", func() bool { return e.Copies("k{k}redislock:queue") == len(e.Nodes) })
				}
				inside(e, xHolds, locks.xWants)
				inside(e, yHolds, y.Mutex("a"))
				if c.deadlock {
					e.Within(4*time.Second, func() { _, _ = testenv.Receive(e, events), testenv.Receive(e, events) })
				} else {
					time.Sleep(5 * time.Second)
					e.Within(0, func() { e.Eventually("the note", func() bool { return e.Status(x, "a").Holders[0].WaitsFor == "k" }) })
					require.Empty(e, events)
				}
			})
		})
	}
}

func TestMultisEarlierKeysCanBePartOfACycle(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		y := e.Locker()
		held := e.TakeAll(y.Mutex("b"))
		multi := e.Enqueue(e.Ctx, "b", e.Locker(redislock.WithDeadlockTimeout(0)).Multi([]string{"a", "b"}))
		done := inside(e, held, y.Mutex("a"))
		require.ErrorIs(e, e.Failure(multi), redislock.ErrDeadlock)
		require.NoError(e, testenv.Receive(e, done))
		e.Empty()
	})
}

func TestCycleWithAProcessThatHasJustDiedIsNoDeadlock(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		events, hook := deadlocks()
		x := e.Locker(hook)
		y, links := e.LinkedLocker()
		xHolds := e.Take(x.Mutex("a"))
		inside(e, e.Take(y.Mutex("b")), y.Mutex("a"))
		time.Sleep(2500 * time.Millisecond) // its note and its entry will both last three more seconds
		links.Cut()
		done := inside(e, xHolds, x.Mutex("b"))
		require.NoError(e, testenv.Receive(e, done))
		require.Empty(e, events)
	})
}

func TestHundredWaitsOfOneLockerAreReportedInTime(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		events, hook := deadlocks()
		l := e.Locker(hook)
		var leases []*redislock.Lease
		for i := range 100 {
			leases = append(leases, e.Take(l.Mutex(fmt.Sprint(i))))
		}
		e.Within(4*time.Second, func() {
			for i, lease := range leases {
				inside(e, lease, l.Mutex(fmt.Sprint(i^1)))
			}
			for range leases {
				testenv.Receive(e, events)
			}
		})
	})
}

func TestOnlyLongWaitsThatHoldSomethingCostMore(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		e.Take(e.Locker().Mutex("k"))
		held := e.Take(l.Mutex("a", redislock.WithTTL(time.Hour)))
		requests := func(ctx context.Context, wait time.Duration) int {
			time.Sleep(5 * time.Second)
			before := links[0].Requests()
			ctx, cancel := context.WithTimeout(ctx, wait)
			defer cancel()
			_, err := l.Mutex("k").Lock(ctx, redislock.Forever)
			require.ErrorIs(e, err, redislock.ErrLocked)
			return links[0].Requests() - before
		}
		requests(e.Ctx, time.Second) // loads the scripts
		require.Equal(e, requests(e.Ctx, 900*time.Millisecond), requests(held.Context(), 900*time.Millisecond))
		require.Less(e, requests(redislock.Detach(held.Context()), 3*time.Second), requests(held.Context(), 3*time.Second))

		time.Sleep(500 * time.Millisecond)
		require.Empty(e, e.Status(l, "a").Holders[0].WaitsFor)
		require.ElementsMatch(e, []string{"a", "k"}, e.Keys())

		testenv.Start(held.Context(), l.Mutex("k"), redislock.Forever)
		time.Sleep(2 * time.Second)
		require.NoError(e, l.Close())
		require.ElementsMatch(e, []string{"a", "k"}, e.Keys())
	})
}

func TestByDefaultOneWaitOfADeadlockEndsAfterThirtySeconds(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		x, y := e.Locker(), e.Locker()
		xHolds, yHolds := e.Take(x.Mutex("a")), e.Take(y.Mutex("b"))
		began := time.Now()
		first := inside(e, xHolds, x.Mutex("b"))
		time.Sleep(time.Millisecond)
		second := inside(e, yHolds, y.Mutex("a"))
		require.ErrorIs(e, testenv.Receive(e, first), redislock.ErrDeadlock)
		require.WithinRange(e, time.Now(), began.Add(30*time.Second), began.Add(34*time.Second))
		require.NoError(e, testenv.Receive(e, second))
		e.Empty()
	})
}

func TestDeadlockTimeoutOfForeverEndsNoWait(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker(redislock.WithDeadlockTimeout(redislock.Forever))
		a, b := e.Take(l.Mutex("a")), e.Take(l.Mutex("b"))
		first, second := testenv.Start(a.Context(), l.Mutex("b"), redislock.Forever), testenv.Start(b.Context(), l.Mutex("a"), redislock.Forever)
		time.Sleep(time.Minute)
		e.Pending(first, second)
	})
}

// Each instance leads one job, and under that lease stands by for the other's.
func TestLeadGivesUpInACycleOnlyIfItIsToldTo(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		x, y := e.Locker(), e.Locker()
		xHolds, yHolds := e.Take(x.Mutex("a")), e.Take(y.Mutex("b"))
		returned := make(chan error, 3)
		standBy := func(held *redislock.Lease, lock *redislock.Lock) {
			go func() { returned <- lock.Lead(held.Context(), testenv.Nothing) }()
		}
		standBy(xHolds, x.Mutex("b"))
		standBy(yHolds, y.Mutex("a"))
		time.Sleep(time.Minute)
		require.Empty(e, returned)

		standBy(yHolds, y.Mutex("a", redislock.WithDeadlockTimeout(0)))
		require.ErrorIs(e, testenv.Receive(e, returned), redislock.ErrDeadlock)
	})
}

// Whenever the detector reads, it sees a cycle. But it is never the same one a second later.
func TestWaitsThatSoonEndByThemselvesAreNoDeadlock(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		x, y := e.Locker(redislock.WithDeadlockTimeout(0)), e.Locker()
		xHolds, yHolds := e.Take(x.Mutex("a")), e.Take(y.Mutex("b"))
		done := inside(e, xHolds, x.Mutex("b"))
		for range 30 {
			testenv.Start(yHolds.Context(), y.Mutex("a"), 1900*time.Millisecond)
			time.Sleep(300 * time.Millisecond)
		}
		require.Equal(e, "a", e.Status(x, "b").Holders[0].WaitsFor)
		e.Unlock(yHolds)
		require.NoError(e, testenv.Receive(e, done))
	})
}

// The key stays held for the nested lease, whose owner waits for nothing.
func TestWaitUnderALeaseThatWasUnlockedHoldsNothing(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		x, y := e.Locker(), e.Locker()
		outer, yHolds := e.Take(x.Reentrant("a")), e.Take(y.Mutex("b"))
		later := context.WithoutCancel(outer.Context())
		nested := e.TakeWith(later, x.Reentrant("a"))
		e.Unlock(outer)
		first, second := testenv.Start(later, x.Mutex("b"), redislock.Forever), inside(e, yHolds, y.Mutex("a"))
		time.Sleep(40 * time.Second)
		e.Unlock(nested)
		require.NoError(e, testenv.Receive(e, second))
		e.Granted(first)
	})
}
