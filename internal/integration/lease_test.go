package integration_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestCallOnALeaseEndsWhenTheLeaseDoes(t *testing.T) {
	for name, end := range map[string]func(*testenv.Env, *redislock.Locker, *redislock.Lease) error{
		"close": func(_ *testenv.Env, l *redislock.Locker, _ *redislock.Lease) error {
			go func() { _ = l.Close() }()
			return redislock.ErrClosed
		},
		"unlock": func(e *testenv.Env, _ *redislock.Locker, lease *redislock.Lease) error {
			go func() { _ = lease.Unlock(e.Ctx) }()
			return redislock.ErrNotHeld
		},
		"loss": func(_ *testenv.Env, _ *redislock.Locker, lease *redislock.Lease) error {
			<-lease.Context().Done()
			return redislock.ErrLost
		},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.FakeServer(t, func(e *testenv.Env, _ *miniredis.Miniredis) {
				l, ls := e.LinkedLocker()
				lease := e.Take(l.Mutex("k", redislock.WithTTL(3*time.Second)))
				ls.Stall()
				defer ls.Cut()
				failed := make(chan error, 2)
				go func() { failed <- lease.Extend(e.Ctx, time.Minute) }()
				go func() {
					_, err := lease.Fence(e.Ctx)
					failed <- err
				}()
				time.Sleep(time.Second)
				want := end(e, l, lease)
				e.Within(0, func() {
					e.Only(testenv.Receive(e, failed), want)
					e.Only(testenv.Receive(e, failed), want)
				})
			})
		})
	}
}

func TestUntilIsNotInTheFutureAfterALoss(t *testing.T) {
	testenv.EveryKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		l := e.Locker()
		for finder, lose := range map[string]func(lease *redislock.Lease, key string){
			"watchdog":    func(_ *redislock.Lease, key string) { e.Remove(key) },
			"Extend":      func(lease *redislock.Lease, key string) { e.Remove(key); _ = lease.Extend(e.Ctx, time.Hour) },
			"Fence":       func(lease *redislock.Lease, key string) { e.Remove(key); _, _ = lease.Fence(e.Ctx) },
			"ForceUnlock": func(_ *redislock.Lease, key string) { require.NoError(e, l.ForceUnlock(e.Ctx, key)) },
		} {
			lease := e.Take(kind(l, finder))
			e.Settle()
			lose(lease, finder)
			e.Lost(lease)
			require.LessOrEqual(e, time.Until(lease.Until()), time.Duration(0), finder)
		}
	})
}

func TestContextHasEndedByTheTimeErrReportsIt(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l := e.Locker()
		leases := takeMany(e, 2000, func(i int) *redislock.Lock { return l.Mutex(fmt.Sprint(i)) })
		for _, lease := range leases {
			require.NoError(e, lease.Context().Err())
		}
		var closing sync.WaitGroup
		defer closing.Wait()
		closing.Go(func() { _ = l.Close() }) // which takes a while to reach them all
		for _, lease := range slices.Backward(leases) {
			for lease.Err() == nil {
				runtime.Gosched()
			}
			require.Error(e, lease.Context().Err())
		}
	})
}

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
					time.Sleep(31*time.Second - outage) // past the TTL, so only a renewal after the outage keeps it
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
