package integration_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestWaitersAreServedInOrderWithoutDelay(t *testing.T) {
	testenv.EachKind(t, testenv.Queued, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.Take(kind(e.Locker(), "k"))
		var waiters []*testenv.Attempt
		for range 6 {
			waiters = append(waiters, e.Enqueue(e.Ctx, "k", kind(e.Locker(), "k")))
		}
		barger := kind(e.Locker(), "k")
		e.Within(0, func() {
			for i, next := range waiters {
				e.Pending(waiters[i:]...)
				e.Unlock(lease)
				e.Refused(barger)
				lease = e.Granted(next)
			}
		})
		e.Unlock(lease)
		e.Empty()
	})
}

func TestHandOverOfAHotKeyNeedsNoRoundTripAndIsThenExtended(t *testing.T) {
	testenv.EachKind(t, []string{"miniredis"}, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker()
		e.Unlock(e.HandOver("k", kind(l, "k"), 0))
		lease := e.Take(kind(e.Locker(), "k"))
		waiter := e.Enqueue(e.Ctx, "k", kind(l, "k"))
		time.Sleep(1500 * time.Millisecond)
		sent := ls[0].Requests()
		e.Unlock(lease)
		next := e.Granted(waiter)
		require.Equal(e, sent, ls[0].Requests())
		require.Less(e, time.Until(next.Until()), e.Redis.PTTL(e.Ctx, "k").Val())
		time.Sleep(101 * time.Millisecond)
		require.Greater(e, time.Until(next.Until()), 29*time.Second)
		require.Greater(e, e.Redis.PTTL(e.Ctx, "k").Val(), 29*time.Second)
	})
}

func TestLeaseDoesNotPayForItsWait(t *testing.T) {
	testenv.EachKind(t, testenv.Fakes, func(e *testenv.Env, kind testenv.Maker) {
		for _, ttl := range []time.Duration{100 * time.Millisecond, time.Minute} {
			key := ttl.String()
			lease := e.TakeAll(kind(e.Locker(), key))
			waiter := e.Enqueue(e.Ctx, key, kind(e.Locker(), key, redislock.WithTTL(ttl), redislock.WithoutWatchdog()))
			time.Sleep(35 * time.Second)
			e.Unlock(lease)
			require.Equal(e, ttl-ttl/100-2*time.Millisecond, time.Until(e.Granted(waiter).Until()))
			require.Equal(e, ttl, e.Status(e.Locker(), key).Holders[0].Left)
		}
	})
}

func TestStaleGrantMessageIsNotBelieved(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		e.Take(e.Locker().Mutex("k"))
		waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		time.Sleep(2 * time.Second)
		// As if a hand-over after the first request had been announced only now.
		ticket := e.Redis.ZRange(e.Ctx, "k{k}redislock:queue", 0, 0).Val()[0]
		for _, message := range []string{ticket + " 1", ticket, "noise"} {
			require.EqualValues(e, 1, e.Redis.Publish(e.Ctx, "redislock:"+ticket[:36], message).Val())
			e.Pending(waiter)
		}
	})
}

func TestGrantThatRacesWithCancellationIsPassedOn(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		for _, ttl := range []time.Duration{testenv.ShortTTL, time.Hour} {
			lease := e.Take(kind(e.Locker(), "k"))
			ctx, cancel := context.WithCancel(e.Ctx)
			l, ls := e.LinkedLocker(redislock.WithTTL(ttl))
			quitter := e.Enqueue(ctx, "k", kind(l, "k"))
			next := e.Enqueue(e.Ctx, "k", kind(e.Locker(), "k"))
			ls.Mute()
			e.Unlock(lease)
			cancel()
			require.ErrorIs(e, e.Failure(quitter), context.Canceled)
			ls.Heal()
			e.Within(0, func() { e.Unlock(e.Granted(next)) })
			e.Empty()
		}
	})
}

func TestDeadWaitersDelayTheQueueOnce(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.Take(kind(e.Locker(), "k"))
		dead, ls := e.LinkedLocker(redislock.WithTTL(time.Hour))
		for range 10 {
			e.Enqueue(e.Ctx, "k", kind(dead, "k"))
		}
		live := e.Enqueue(e.Ctx, "k", kind(e.Locker(), "k"))
		ls.Cut()
		e.Unlock(lease)
		e.Within(4*time.Second, func() { e.Unlock(e.Granted(live)) })
		e.Empty()
	})
}

func TestWhatNoMessageAnnouncesIsNoticedWithinASecond(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		for _, node := range e.Nodes {
			node.Set(e.Ctx, "foreign", "theirs", time.Hour)
		}
		waiter := e.Enqueue(e.Ctx, "foreign", e.Locker().Mutex("foreign"))
		e.Remove("foreign")
		e.Within(time.Second, func() { e.Granted(waiter) })

		e.Take(e.Locker().Mutex("expiring", redislock.WithTTL(time.Second), redislock.WithoutWatchdog()))
		e.Within(1250*time.Millisecond, func() { e.Granted(testenv.Start(e.Ctx, e.Locker().Mutex("expiring"), time.Minute)) })
	})
}

func TestReleaseBeforeTheSubscriptionIsLiveIsNotMissed(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Mutex("job:5"))
		l, ls := e.LinkedLocker()
		ls.LoseReply("subscribe")
		ls.LoseReply("subscribe") // go-redis itself subscribes again once
		waiter := e.Enqueue(e.Ctx, "job:5", l.Mutex("job:5"))
		e.Eventually("the subscription to fail", func() bool { return ls[0].Armed() == 0 })
		e.Unlock(lease)
		e.Within(250*time.Millisecond, func() { e.Granted(waiter) })
	})
}

func TestWaiterIsQuietAndSubscribedOnlyWhileItWaits(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		channels := func() int { return len(e.Redis.PubSubChannels(e.Ctx, "*").Val()) }
		holder := e.Locker(redislock.WithTTL(300 * time.Millisecond))
		leases := []*redislock.Lease{e.TakeAll(holder.Mutex("a")), e.TakeAll(holder.Mutex("b"))}
		l, ls := e.WarmLocker()
		e.Refused(l.Mutex("a"))
		require.Zero(e, channels())

		waiters := []*testenv.Attempt{testenv.Start(e.Ctx, l.Mutex("a"), 5*time.Second), testenv.Start(e.Ctx, l.Mutex("b"), 5*time.Second)}
		time.Sleep(time.Second)
		require.Equal(e, 1, channels())
		for _, waiter := range waiters {
			e.Only(e.Failure(waiter), redislock.ErrLocked)
		}
		perSecond := map[int]int{1: 5, 3: 7}[len(ls)] // a Redlock's waiters add jitter
		require.LessOrEqual(e, ls[0].Requests(), 2*5*perSecond)
		e.Unlock(leases...)
		time.Sleep(2 * time.Second)
		require.Zero(e, channels())
		require.Empty(e, e.Keys())
	})
}

func TestQueueServesAThousandWaiters(t *testing.T) {
	alone(t, "redis", func(e *testenv.Env) {
		l := e.Locker()
		lease := e.Take(l.Mutex("k"))
		const n = 1000
		done := make(chan error, n)
		for range n {
			go func() { done <- l.Do(e.Ctx, "k", testenv.Nothing) }()
		}
		e.Eventually("all to queue", func() bool { return e.Status(l, "k").Waiting == n })
		e.Unlock(lease)
		for range n {
			require.NoError(e, testenv.Receive(e, done))
		}
		e.Empty()
	})
}

// pipelineSizes is a go-redis hook.
type pipelineSizes chan int

func (pipelineSizes) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (pipelineSizes) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (p pipelineSizes) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() == "set" {
			p <- len(cmds)
		}
		return next(ctx, cmds)
	}
}

func TestConcurrentRequestsSharePipelines(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		clients, ls := e.Connect()
		sizes := make(pipelineSizes, 1000)
		clients[0].AddHook(sizes)
		l := e.LockerOn(clients[0])
		e.Within(0, func() { e.Take(l.Mutex("alone")) })
		ls.Stall()
		var attempts []*testenv.Attempt
		for i := range 100 {
			attempts = append(attempts, testenv.Start(e.Ctx, l.Mutex(fmt.Sprint(i)), 0))
			e.Pending(attempts[i])
		}
		ls.Heal()
		for _, a := range attempts {
			e.Granted(a)
		}
		require.LessOrEqual(e, len(sizes), 6, "pipelines for 101 locks")
	})
}

func TestNewcomerDoesNotJumpTheQueueWhenTheKeyExpires(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		e.Redis.Set(e.Ctx, "k", "theirs", time.Hour)
		l, ls := e.LinkedLocker()
		waiter := e.Enqueue(e.Ctx, "k", l.Mutex("k"))
		ls.Stall() // or its own heartbeat might find the key free
		e.Remove("k")
		e.Refused(e.Locker().Mutex("k"))
		ls.Heal()
		e.Unlock(e.Granted(waiter))
		e.Empty()
	})
}

func TestCloseJustAfterAHandOverLeavesTheWholeTTL(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker(redislock.WithTTL(time.Hour))
		e.HotHandOver("k", l.Mutex("k"), 0)
		require.NoError(e, l.Close())
		require.Greater(e, e.Redis.PTTL(e.Ctx, "k").Val(), 59*time.Minute)
	})
}

func TestPollingWaiterDoesNotQueue(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		lease := e.TakeAll(e.Locker().Mutex("k"))
		l, ls := e.WarmLocker(redislock.WithPolling(100 * time.Millisecond))
		waiter := testenv.Start(e.Ctx, l.Mutex("k"), redislock.Forever)
		time.Sleep(5 * time.Second)
		require.InDelta(e, 50, ls[0].Requests(), 12)
		require.Len(e, e.Keys(), len(e.Nodes))
		require.Empty(e, e.Redis.PubSubChannels(e.Ctx, "*").Val())
		e.Within(time.Second, func() { e.Only(l.Mutex("k").Do(e.Ctx, time.Second, testenv.Nothing), redislock.ErrLocked) })
		e.Unlock(lease)
		e.Within(150*time.Millisecond, func() { e.Granted(waiter) })
	})
}

func TestWaiterThatWasCutOffGetsItsPlaceBack(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Mutex("k"))
		l, ls := e.LinkedLocker()
		first, second := e.Enqueue(e.Ctx, "k", l.Mutex("k")), e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		ls.Cut()
		time.Sleep(10 * time.Second)
		require.Equal(e, 1, e.Status(e.Locker(), "k").Waiting)
		ls.Heal()
		time.Sleep(2 * time.Second)
		e.Unlock(lease)
		e.Granted(first)
		e.Pending(second)
	})
}

func TestPollersGetTheirTurnsBesideAQueueAndLeaveItWithTheOthers(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		var queued, polled atomic.Int32
		var queuers, pollers sync.WaitGroup
		polling, stop := context.WithCancel(e.Ctx)
		defer stop()
		turn := func(count *atomic.Int32) func(context.Context) error {
			return func(context.Context) error {
				count.Add(1)
				time.Sleep(5 * time.Millisecond)
				return nil
			}
		}
		for range 4 {
			queuer, poller := e.Locker(), e.Locker(redislock.WithPolling(20*time.Millisecond))
			queuers.Go(func() {
				for range 20 {
					assert.NoError(e, queuer.Do(e.Ctx, "k", turn(&queued)))
				}
			})
			pollers.Go(func() {
				for polling.Err() == nil {
					_ = poller.Do(polling, "k", turn(&polled))
				}
			})
		}
		queuers.Wait()
		require.GreaterOrEqual(e, polled.Load(), queued.Load()/5)

		time.Sleep(100 * time.Millisecond)
		for range 20 {
			time.Sleep(7 * time.Millisecond)
			require.Zero(e, e.Copies("k{k}redislock:queue"), "a queue of pollers would starve other libraries")
		}
		stop()
		pollers.Wait()
		e.Empty()
	})
}
