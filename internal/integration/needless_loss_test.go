package integration_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestWorkThatEndedInTimeIsNotLostThoughItsReleaseIsLate(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		events := testenv.NewRecorder()
		l, ls := e.WarmLocker(events.Option())
		freeze := func() {
			ls.Stall()
			time.AfterFunc(3500*time.Millisecond, ls.Heal)
		}
		require.NoError(e, kind(l, "short", redislock.WithTTL(time.Second)).Do(e.Ctx, 0, func(context.Context) error {
			e.Settle()
			freeze()
			return nil
		}))

		lease := e.HotHandOver("busy", kind(l, "busy"), 0)
		e.Settle()
		freeze()
		e.Unlock(lease)
		e.Only(lease.Err(), redislock.ErrNotHeld)
		time.Sleep(time.Second)
		require.NotContains(e, events.Types(), redislock.EventLost)
		e.Empty()
	})
}

func TestLeaseWonFromTheQueueSurvivesAnOutageLikeAnyOther(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		for i, fail := range []func(){ls.Stall, ls.Cut} {
			for _, waited := range []time.Duration{0, 700 * time.Millisecond} {
				for _, outage := range []time.Duration{4 * time.Second, 15 * time.Second} {
					key := fmt.Sprint(i, waited, outage)
					lease := e.HotHandOver(key, kind(l, key), waited)
					time.Sleep(21 * time.Millisecond)
					fail()
					time.Sleep(outage)
					e.Refused(e.Locker().Mutex(key))
					ls.Heal()
					time.Sleep(30 * time.Second)
					e.Unlock(lease)
				}
			}
		}
	})
}

func TestUnlockAfterCloseIsNoLossJustAfterAHandOver(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		ls.Delay(5 * time.Millisecond)
		lease := e.HotHandOver("k", kind(l, "k"), 100*time.Millisecond)
		require.NoError(e, l.Close())
		time.Sleep(4 * time.Second)
		e.Only(lease.Err(), redislock.ErrClosed)
		e.Refused(e.Locker().Mutex("k"))
		e.Unlock(lease)
		e.Empty()
	})
}

// A stuckContext blocks in its methods once it has been used a number of times.
type stuckContext struct {
	context.Context
	callsLeft atomic.Int64
	freed     <-chan struct{}
}

func (c *stuckContext) use() {
	if c.callsLeft.Add(-1) < 0 {
		<-c.freed
	}
}

func (c *stuckContext) Deadline() (time.Time, bool) { c.use(); return c.Context.Deadline() }
func (c *stuckContext) Done() <-chan struct{}       { c.use(); return c.Context.Done() }
func (c *stuckContext) Err() error                  { c.use(); return c.Context.Err() }
func (c *stuckContext) Value(key any) any           { c.use(); return c.Context.Value(key) }

// This needs a real clock: synctest's stands still while a goroutine waits for a mutex.
func TestContextThatBlocksAffectsNoOtherLease(t *testing.T) {
	t.Parallel()
	// Each use gets stuck at the nth call of a method, and so in every place in turn.
	uses := map[string]func(e *testenv.Env, lock *redislock.Lock, stuck *stuckContext, n int64) (run func()){
		"to nest": func(e *testenv.Env, lock *redislock.Lock, stuck *stuckContext, n int64) func() {
			stuck.Context = e.Take(lock).Context()
			stuck.callsLeft.Store(n)
			return func() { _ = lock.Do(stuck, 0, testenv.Nothing) }
		},
		"by a lease that is then lost": func(e *testenv.Env, lock *redislock.Lock, stuck *stuckContext, n int64) func() {
			stuck.callsLeft.Store(1 << 40)
			key := e.TakeWith(stuck, lock).Key()
			stuck.callsLeft.Store(n)
			e.Remove(key)
			return func() {}
		},
		"by a nested lease that is then lost": func(e *testenv.Env, lock *redislock.Lock, stuck *stuckContext, n int64) func() {
			stuck.Context = e.Take(lock).Context()
			stuck.callsLeft.Store(1 << 40)
			key := e.TakeWith(stuck, lock).Key()
			stuck.callsLeft.Store(n)
			e.Remove(key)
			return func() {}
		},
	}
	for name, use := range uses {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
				l := e.Locker(redislock.WithRenewEvery(20 * time.Millisecond))
				bystander, doomed := e.Take(l.Mutex("bystander")), e.Take(l.Mutex("doomed"))
				var running sync.WaitGroup
				defer running.Wait()
				freed := make(chan struct{})
				defer close(freed)
				for n := range int64(12) {
					running.Go(use(e, l.Reentrant(fmt.Sprint(n)), &stuckContext{Context: e.Ctx, freed: freed}, n))
					for range 2 {
						until := bystander.Until()
						e.Eventually("a renewal of the other lease", func() bool { return bystander.Until().After(until) })
					}
				}
				e.Remove("doomed")
				e.Lost(doomed)
				e.Unlock(bystander)
			})
		})
	}
}

func TestBareMajoritySpreadsOnceTheOtherNodeIsFree(t *testing.T) {
	testenv.EveryKind(t, []string{"miniredis-redlock"}, func(e *testenv.Env, kind testenv.Maker) {
		for _, obstacle := range []string{"held", "down"} {
			for _, lasts := range []time.Duration{5 * time.Millisecond, 3 * time.Second} {
				key := fmt.Sprint(obstacle, lasts)
				l, ls := e.LinkedLocker()
				for node := range 2 {
					if obstacle == "down" {
						ls[node].Cut()
					} else {
						e.Nodes[node].Set(e.Ctx, key, "theirs", lasts)
					}
				}
				lease := e.Take(kind(l, key))
				time.Sleep(lasts)
				ls.Heal()
				// go-redis itself takes up to a second to dial a server again.
				time.Sleep(map[string]time.Duration{"held": time.Second, "down": 2 * time.Second}[obstacle])
				require.Equal(e, 5, e.Copies(key), key)
				ls[3:].Cut()
				time.Sleep(45 * time.Second)
				e.Unlock(lease)
			}
		}
	})
}

func TestSplitVoteOnAFreeKeyHasAWinner(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]testenv.Maker{"mutex": (*redislock.Locker).Mutex, "reentrant": (*redislock.Locker).Reentrant} {
		t.Run(name, func(t *testing.T) {
			testenv.Fake(3)(t, func(e *testenv.Env) {
				var hosts []*redislock.Locker
				for near := range 3 {
					l, ls := e.WarmLocker()
					e.Unlock(e.TakeAll(kind(l, "connect")))
					ls.Delay(2 * time.Millisecond)
					ls[near].Delay(100 * time.Microsecond)
					hosts = append(hosts, l)
				}
				for tick := range 10 {
					time.Sleep(time.Minute)
					var tries []*testenv.Attempt
					for _, l := range hosts {
						tries = append(tries, testenv.Start(e.Ctx, kind(l, fmt.Sprint(tick)), 0))
					}
					var winners []*redislock.Lease
					for _, a := range tries {
						if err := e.Failure(a); err != nil {
							e.Only(err, redislock.ErrLocked)
						} else {
							winners = append(winners, a.Lease)
						}
					}
					require.Len(e, winners, 1)
					e.Unlock(winners...)
				}
			})
		})
	}
}

func TestWaitingMultiRidesOutAnyNumberOfShortOutages(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		last := e.TakeAll(e.Locker().Mutex("b"))
		l, ls := e.LinkedLocker(redislock.WithTTL(testenv.ShortTTL))
		waiter := e.Enqueue(e.Ctx, "b", l.Multi([]string{"a", "b"}))
		for _, fail := range []func(){ls.Cut, ls.Stall, ls.Cut, ls.Stall, ls.Cut} {
			fail()
			time.Sleep(2 * testenv.ShortTTL) // long enough to lose the first key
			ls.Heal()
			time.Sleep(5 * time.Second)
			e.Pending(waiter)
		}
		e.Unlock(last)
		lease := e.Granted(waiter)
		e.Refused(e.Locker().Mutex("a"))
		e.Unlock(lease)
	})
}

func TestWaitingMultiGivesUpAfter30SecondsOfOneOutage(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		for _, ttl := range []time.Duration{testenv.ShortTTL, 20 * time.Second, 30 * time.Second} {
			keys := []string{fmt.Sprint(ttl, "a"), fmt.Sprint(ttl, "b")}
			e.TakeAll(e.Locker().Mutex(keys[1]))
			l, ls := e.LinkedLocker(redislock.WithTTL(ttl))
			waiter := e.Enqueue(e.Ctx, keys[1], l.Multi(keys))
			ls.Cut()
			began := time.Now()
			e.Only(e.Failure(waiter), redislock.ErrUnavailable)
			require.InDelta(e, 31, time.Since(began).Seconds(), 1.5, "with a TTL of %v", ttl)
		}
	})
}
