package redislock_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestStalledMinorityCostsNoTimeAndItsLateGrantIsReleased(t *testing.T) {
	testenv.EachKind(t, testenv.Redlocks, func(e *testenv.Env, kind testenv.Maker) {
		l, ls := e.WarmLocker(redislock.WithTTL(time.Hour))
		e.Unlock(e.TakeAll(kind(l, "connect")))
		ls[3:].Mute()
		for i := range 3 {
			e.Within(0, func() {
				lease := e.Take(kind(l, fmt.Sprint(i)))
				e.Refused(kind(l, lease.Key()))
				require.NoError(e, lease.Extend(e.Ctx, time.Hour))
				e.Unlock(lease)
			})
		}
		ls.Heal()
		e.Empty()
	})
}

func TestFrozenAndDeadNodesDoNotStopRenewal(t *testing.T) {
	t.Parallel()
	var all []*testredis.Server
	for range 5 {
		all = append(all, testredis.Start(t))
	}
	e := testenv.EnvOn(t, all...)
	l, _ := e.WarmLocker()
	e.Unlock(e.TakeAll(l.Mutex("connect")))
	lease := e.TakeAll(l.Mutex("k", redislock.WithTTL(testenv.ShortTTL)))
	require.NoError(t, all[0].Freeze())
	all[1].Kill()
	time.Sleep(testenv.ShortTTL * 5 / 4)
	require.NoError(t, lease.Err())
	e.Refused(e.Locker().Mutex("k"))
	all[2].Kill()
	e.Lost(lease)
}

func TestEverySubsetOfNodes(t *testing.T) {
	t.Parallel()
	for n := 2; n <= 4; n++ {
		t.Run(fmt.Sprint(n, " nodes"), func(t *testing.T) {
			testenv.Fake(n)(t, func(e *testenv.Env) {
				const free, taken, down = 0, 1, 2
				for combination := range map[int]int{2: 9, 3: 27, 4: 81}[n] {
					l, ls := e.LinkedLocker()
					key := fmt.Sprint(combination)
					var count [3]int
					for node, digits := 0, combination; node < n; node, digits = node+1, digits/3 {
						count[digits%3]++
						switch digits % 3 {
						case taken:
							e.Nodes[node].Set(e.Ctx, key, "theirs", time.Hour)
						case down:
							ls[node].Cut()
						}
					}
					switch err := l.Mutex(key).Do(e.Ctx, 0, testenv.Nothing); {
					case count[free] > n/2:
						require.NoError(e, err)
					case count[free]+count[taken] > n/2:
						e.Only(err, redislock.ErrLocked)
					default:
						e.Only(err, redislock.ErrUnavailable)
					}
					require.NoError(e, l.Close())
					require.Equal(e, count[taken], e.Copies(key), "free, taken, down: %v", count)
				}
			})
		})
	}
}

func TestSplitVoteDoesNotWaitForASilentNode(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		for _, node := range e.Nodes[:2] {
			node.Set(e.Ctx, "k", "theirs", time.Hour)
		}
		ls[4].Stall()
		e.Within(200*time.Millisecond, func() { e.Refused(l.Mutex("k")) })
		require.Equal(e, 2, e.Copies("k"))
	})
}

func TestOneLostReplyDoesNotLeaveACallToSilentNodes(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		l, ls := e.WarmLocker()
		lease := e.TakeAll(l.Mutex("k"))
		ls[:2].Stall()
		for _, call := range []func(){
			func() { e.Take(l.Reentrant("k2")) },
			func() { require.NoError(e, lease.Extend(e.Ctx, time.Minute)) },
			func() { e.Fence(lease) },
			func() { require.Len(e, e.Status(l, "k").Holders, 1) },
		} {
			ls[2].LoseReply("evalsha")
			e.Within(300*time.Millisecond, call)
			require.Zero(e, ls[2].Armed())
		}
	})
}

func TestNodeThatIsAskedAgainDoesNotTakeItsOwnGrantForARivals(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		l, ls := e.WarmLocker()
		e.Unlock(e.TakeAll(l.Mutex("warm")))
		e.Settle()
		ls[:2].Stall()
		ls[2].LoseReply("set")
		e.Within(150*time.Millisecond, func() { e.Take(l.Mutex("k")) })
		require.Zero(e, ls[2].Armed())
	})
}

func TestHalfIsNoMajorityAndIsNeverRetaken(t *testing.T) {
	t.Parallel()
	testenv.Fake(4)(t, func(e *testenv.Env) {
		lease := e.TakeAll(e.Locker().Mutex("k"))
		for _, node := range e.Nodes[:2] {
			node.Del(e.Ctx, "k")
		}
		e.Within(10*time.Second, func() { e.Lost(lease) })
		time.Sleep(time.Second)
		require.Equal(e, 2, e.Copies("k"))
		e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
		e.Empty()
	})
}

func TestRenewalRepairsAMinority(t *testing.T) {
	testenv.EachKind(t, testenv.Redlocks, func(e *testenv.Env, kind testenv.Maker) {
		lease := e.TakeAll(kind(e.Locker(), "k", redislock.WithRenewEvery(50*time.Millisecond)))
		for _, node := range e.Nodes {
			node.Del(e.Ctx, "k")
			e.Within(55*time.Millisecond, func() { e.Eventually("a repair", func() bool { return e.Copies("k") == 5 }) })
		}
		e.Nodes[0].Set(e.Ctx, "k", "theirs", time.Hour)
		require.NoError(e, lease.Extend(e.Ctx, time.Minute))
		e.Unlock(lease)
		e.Eventually("the release", func() bool { return e.Copies("k") == 1 })
		require.Equal(e, "theirs", e.Nodes[0].Get(e.Ctx, "k").Val())
	})
}

func TestRedlockWaiterIsWokenByTheRelease(t *testing.T) {
	testenv.On(t, testenv.Redlocks, func(e *testenv.Env) {
		lease := e.TakeAll(e.Locker().Mutex("k"))
		waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		e.Within(10*time.Millisecond, func() {
			e.Unlock(lease)
			e.Unlock(e.Granted(waiter))
		})
		e.Empty()
	})
}

func TestRedlockHasNoSemaphore(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		e.Only(e.Locker().Semaphore("k", 2).Do(context.Background(), 0, testenv.Nothing), redislock.ErrInvalid)
	})
}

func TestUnlockWaitsForTheVoteThatDecidesALoss(t *testing.T) {
	t.Parallel()
	testenv.Fake(3)(t, func(e *testenv.Env) {
		l, ls := e.WarmLocker()
		lease := e.TakeAll(l.Mutex("k"))
		e.Nodes[0].Del(e.Ctx, "k")
		e.Nodes[1].Del(e.Ctx, "k")
		ls[1].Delay(time.Second)
		e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
	})
}

func TestReadersDoNotStarveARedlockWriter(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		reader := e.TakeAll(e.Locker().Shared("k"))
		writer := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k"))
		e.Refused(e.Locker().Shared("k"))
		e.Unlock(reader)
		e.Unlock(e.Granted(writer))
		e.Empty()
	})
}

func TestWaiterLeavesTheQueueOfANodeThatGetsItsRequestsLate(t *testing.T) {
	testenv.On(t, []string{"miniredis-redlock"}, func(e *testenv.Env) {
		e.TakeAll(e.Locker(redislock.WithoutChecks()).Reentrant("k"))
		e.Nodes[0].Del(e.Ctx, "k") // a partial grant makes each try use a new token
		l, ls := e.WarmLocker()
		e.Unlock(e.TakeAll(l.Mutex("connect")))
		ls[4].Delay(time.Second)
		waiter := testenv.Start(e.Ctx, l.Reentrant("k"), 50*time.Millisecond)
		e.Pending(waiter)
		ls.Heal()
		e.Only(e.Failure(waiter), redislock.ErrLocked)
		time.Sleep(1500 * time.Millisecond)
		require.Equal(e, []string{"k", "k", "k", "k"}, e.Keys())
	})
}
