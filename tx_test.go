package redislock_test

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// The counter that these tests write, and the lock that guards it, are in one Cluster slot.
const txLock, txCounter = "{t}lock", "{t}counter"

var txMiniredis = []string{"miniredis"}

func increment(ctx context.Context, lease *redislock.Lease) error {
	return lease.Tx(ctx, func(tx redis.Pipeliner) error { return tx.Incr(ctx, txCounter).Err() })
}

func requireCount(e *testenv.Env, want int) {
	e.Helper()
	got, err := e.Redis.IncrBy(e.Ctx, txCounter, 0).Result()
	require.NoError(e, err)
	require.EqualValues(e, want, got)
}

// requireCleanConnection fails if client's next connection is inside MULTI, or still watches txLock.
func requireCleanConnection(e *testenv.Env, client redis.UniversalClient) {
	e.Helper()
	require.True(e, e.Redis.PExpire(e.Ctx, txLock, time.Minute).Val())
	require.NoError(e, client.Watch(e.Ctx, func(tx *redis.Tx) error {
		_, err := tx.TxPipelined(e.Ctx, func(p redis.Pipeliner) error { return p.Ping(e.Ctx).Err() })
		return err
	}))
}

// withAFullPool runs a test that waits for go-redis's pool, alone and on miniredis. go-redis keeps
// the timers of such waits in a sync.Pool, and synctest ends the process if one enters or leaves its
// bubble. Two collections empty a sync.Pool.
func withAFullPool(t *testing.T, test func(*testenv.Env)) {
	dropTimers := func() {
		runtime.GC()
		runtime.GC()
	}
	dropTimers()
	defer dropTimers()
	testenv.Fake(1)(t, test)
}

// exclusiveLocks has each way to hold txLock alone.
func exclusiveLocks(l *redislock.Locker, opts ...redislock.Option) []*redislock.Lock {
	return []*redislock.Lock{
		l.Mutex(txLock, opts...),
		l.Multi([]string{"{t}a", "{t}b", txLock}, opts...),
		l.Reentrant(txLock, opts...),
		l.Reentrant(txLock, append(opts, redislock.WithOwner("me"))...),
		l.Semaphore(txLock, 1, opts...),
		l.Semaphore(txLock, 3, append(opts, redislock.WithWeight(3))...),
	}
}

// A commitHook is a go-redis hook that stands in for each pipeline that ends in EXEC.
type commitHook func(cmds []redis.Cmder, send func() error) error

func (commitHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (commitHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h commitHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[len(cmds)-1].Name() != "exec" {
			return next(ctx, cmds)
		}
		return h(cmds, func() error { return next(ctx, cmds) })
	}
}

func lockerWithCommitHook(e *testenv.Env, h commitHook) *redislock.Locker {
	clients, _ := e.Connect()
	clients[0].AddHook(h)
	return e.LockerOn(clients[0])
}

func TestTxRunsOnlyWhileTheLeaseHoldsItsKeys(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		events := testenv.NewRecorder()
		for i, lock := range exclusiveLocks(e.Locker(redislock.WithPrefix("app:"), events.Option())) {
			lease := e.Take(lock)
			require.NoError(e, increment(e.Ctx, lease))
			e.Remove("app:" + txLock)
			rival := e.Take(e.Locker().Mutex("app:" + txLock))

			e.Only(increment(e.Ctx, lease), redislock.ErrLost)
			e.Only(lease.Err(), redislock.ErrLost)
			require.ErrorIs(e, context.Cause(lease.Context()), redislock.ErrLost)
			events.Next(e, redislock.EventLost)
			e.Only(increment(lease.Context(), lease), redislock.ErrLost)
			requireCount(e, i+1)
			e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
			e.Unlock(rival)
			e.Eventually("the releases", func() bool { return len(e.Keys()) == 1 })
		}
	})
}

func TestTxOfAHolderThatIsPausedAfterItsCheck(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		for _, pause := range []func(){
			func() { e.Remove(txLock) },
			func() { time.Sleep(testenv.ShortTTL + 50*time.Millisecond) },
		} {
			l := lockerWithCommitHook(e, func(_ []redis.Cmder, send func() error) error {
				pause()
				return send()
			})
			lease := e.Take(kind(l, txLock, redislock.WithTTL(testenv.ShortTTL), redislock.WithoutWatchdog()))
			e.Only(increment(e.Ctx, lease), redislock.ErrLost)
			requireCount(e, 0)
		}
	})
}

func TestTxGivesTypedRepliesAndUndoesNothing(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Mutex(txLock))
		var hash *redis.MapStringStringCmd
		var scores *redis.ZSliceCmd
		var missing, wrongType *redis.StringCmd
		var last *redis.IntCmd
		err := lease.Tx(e.Ctx, func(tx redis.Pipeliner) error {
			tx.HSet(e.Ctx, "{t}hash", "bytes", []byte("\r\n\x00"), "number", 7)
			hash = tx.HGetAll(e.Ctx, "{t}hash")
			tx.ZAdd(e.Ctx, "{t}set", redis.Z{Member: "m", Score: 1.5})
			scores = tx.ZRangeWithScores(e.Ctx, "{t}set", 0, -1)
			missing, wrongType = tx.Get(e.Ctx, "{t}missing"), tx.Get(e.Ctx, "{t}hash")
			last = tx.Incr(e.Ctx, txCounter)
			return nil
		})
		require.Equal(e, redis.Nil, err)
		require.Equal(e, map[string]string{"bytes": "\r\n\x00", "number": "7"}, hash.Val())
		require.Equal(e, []redis.Z{{Member: "m", Score: 1.5}}, scores.Val())
		require.Equal(e, redis.Nil, missing.Err())
		require.True(e, redis.HasErrorPrefix(wrongType.Err(), "WRONGTYPE"))
		require.NoError(e, last.Err())
		require.EqualValues(e, 1, last.Val())

		err = lease.Tx(e.Ctx, func(tx redis.Pipeliner) error {
			last = tx.Incr(e.Ctx, txCounter)
			return tx.Do(e.Ctx, "get").Err()
		})
		require.True(e, redis.IsExecAbortError(err), err)
		require.ErrorContains(e, err, "wrong number of arguments")
		require.NotErrorIs(e, err, redislock.ErrUnavailable)
		require.Error(e, last.Err())
		requireCount(e, 1)
		require.NoError(e, lease.Tx(e.Ctx, func(redis.Pipeliner) error { return nil }))
	})
}

func TestTxTakesTwoRoundTrips(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		lease := e.Take(l.Multi([]string{"a", "b", "c"}))
		require.NoError(e, increment(e.Ctx, lease)) // makes the connection
		e.Redis.ScriptFlush(e.Ctx)
		links.Delay(50 * time.Millisecond)
		for range 3 {
			e.Within(200*time.Millisecond, func() { require.NoError(e, increment(e.Ctx, lease)) })
		}
	})
}

func TestTxGetsPastTheLeasesOwnRenewals(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		done := 0
		for _, ttl := range []time.Duration{30 * time.Second, 300 * time.Millisecond} {
			l, links := e.LinkedLocker(redislock.WithoutChecks()) // a check could find the loss below in place of a renewal
			for _, lock := range exclusiveLocks(l, redislock.WithTTL(ttl), redislock.WithRenewEvery(5*time.Millisecond)) {
				lease := e.Take(lock)
				time.Sleep(50 * time.Millisecond)
				links.Delay(25 * time.Millisecond)
				time.Sleep(200 * time.Millisecond)
				var writers sync.WaitGroup
				for range 2 {
					writers.Go(func() {
						for range 3 {
							ctx, cancel := context.WithTimeout(e.Ctx, 5*time.Second)
							assert.NoError(e, increment(ctx, lease))
							cancel()
						}
					})
				}
				writers.Wait()
				done += 6
				requireCount(e, done)

				links.Heal()
				e.Remove(txLock)
				e.Within(100*time.Millisecond, func() { <-lease.Context().Done() }) // renewals are frequent again
				_ = lease.Unlock(e.Ctx)
				time.Sleep(100 * time.Millisecond)
			}
		}
	})
}

func TestTxGetsPastWaiters(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		for i, lock := range exclusiveLocks(l, redislock.WithTTL(time.Second)) {
			lease := e.Take(lock)
			ctx, leave := context.WithCancel(e.Ctx)
			for range 4 {
				e.Enqueue(ctx, txLock, e.Locker().Semaphore(txLock, 3))
				time.Sleep(110 * time.Millisecond)
			}
			links.Delay(25 * time.Millisecond)
			for range 20 {
				e.Within(2*time.Second, func() { require.NoError(e, increment(e.Ctx, lease)) })
			}
			requireCount(e, 20*(i+1))
			links.Heal()
			leave()
			e.Settle()
			e.Unlock(lease)
		}
	})
}

func TestTxNeverRunsTwice(t *testing.T) {
	// miniredis would stop before EXEC, at the first reply that it cannot deliver.
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		lease := e.Take(l.Mutex(txLock))
		links.LoseReply("watch")
		require.NoError(e, increment(e.Ctx, lease))
		requireCount(e, 1)
		links.LoseReply("incr")
		e.Only(increment(e.Ctx, lease), redislock.ErrUnavailable)
		requireCount(e, 2)
	})
}

func TestTxThatAHookRetriesRunsOnce(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := lockerWithCommitHook(e, func(_ []redis.Cmder, send func() error) error { return errors.Join(send(), send(), io.EOF) })
		lease := e.Take(l.Mutex(txLock))
		e.Only(increment(e.Ctx, lease), redislock.ErrUnavailable)
		requireCount(e, 1)

		// A hook is likeliest to try again after an error, such as that of one command.
		require.Error(e, lease.Tx(e.Ctx, func(tx redis.Pipeliner) error {
			tx.Incr(e.Ctx, txCounter)
			tx.LPush(e.Ctx, txCounter, "not a list")
			return nil
		}))
		requireCount(e, 2)
	})
}

func TestTxThatWasSentIsNeverReportedLost(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		lease := e.Take(l.Mutex(txLock, redislock.WithTTL(time.Second), redislock.WithoutWatchdog()))
		links[0].DelayReply("incr", 2*time.Second)
		var cmd *redis.IntCmd
		err := lease.Tx(lease.Context(), func(tx redis.Pipeliner) error {
			cmd = tx.Incr(e.Ctx, txCounter)
			return nil
		})
		e.Only(err, redislock.ErrUnavailable)
		e.Only(lease.Err(), redislock.ErrLost)

		time.Sleep(5 * time.Second) // the reply comes
		require.Zero(e, cmd.Val())
		require.Equal(e, err, cmd.Err())
		requireCount(e, 1)
	})
}

func TestTxEndsWithItsContextAndLeavesThePoolClean(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		clients, links := e.Connect()
		lease := e.Take(e.LockerOn(clients[0]).Mutex(txLock))
		require.NoError(e, increment(e.Ctx, lease))
		links.Stall()
		ctx, cancel := context.WithTimeout(e.Ctx, 100*time.Millisecond)
		defer cancel()
		e.Within(100*time.Millisecond, func() {
			err := increment(ctx, lease)
			e.Only(err, redislock.ErrUnavailable)
			require.ErrorIs(e, err, context.DeadlineExceeded)
		})
		links.Heal()
		e.Eventually("the connection to be back", func() bool { return clients[0].PoolStats().IdleConns == 1 })
		requireCleanConnection(e, clients[0])
		requireCount(e, 1)

		err := increment(ctx, lease)
		require.ErrorIs(e, err, context.DeadlineExceeded)
		require.NotErrorIs(e, err, redislock.ErrUnavailable)
		require.NoError(e, increment(e.Ctx, lease))
		requireCount(e, 2)
	})
}

func TestTxDuringAnOutage(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Mutex(txLock))
		e.ReplyWith("LOADING Redis is loading the dataset in memory")
		err := increment(e.Ctx, lease)
		e.Only(err, redislock.ErrUnavailable)
		require.ErrorContains(e, err, "nothing was written")
		time.AfterFunc(time.Second, func() { e.ReplyWith("") })
		require.NoError(e, increment(e.Ctx, lease))
		requireCount(e, 1)
	})
}

func TestClientHooksSeeTheCommandsOfATx(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		var tries atomic.Int32
		var seen []string
		l := lockerWithCommitHook(e, func(cmds []redis.Cmder, send func() error) error {
			incr := cmds[1].(*redis.IntCmd) // after MULTI
			incr.Args()[1] = "tenant:" + incr.Args()[1].(string)
			if tries.Add(1) == 1 {
				e.Redis.PExpire(e.Ctx, txLock, time.Minute) // aborts this try
			}
			err := send()
			seen = append(seen, incr.String())
			return err
		})
		require.NoError(e, increment(e.Ctx, e.Take(l.Mutex(txLock))))
		require.Equal(e, []string{"incr tenant:{t}counter: redis: transaction failed", "incr tenant:{t}counter: 1"}, seen)
	})
}

func TestTxOfNestedAndResumedLeases(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := e.Locker()
		outer := e.Take(l.Reentrant(txLock))
		inner := e.TakeWith(outer.Context(), l.Reentrant(txLock))
		require.NoError(e, increment(e.Ctx, inner))
		e.Unlock(outer)
		e.Only(increment(e.Ctx, outer), redislock.ErrNotHeld)
		require.NoError(e, increment(e.Ctx, inner))
		e.Unlock(inner)

		resume := func(lock *redislock.Lock) *redislock.Lease {
			resumed, err := e.Locker().Resume(e.Ctx, txLock, e.Take(lock).Token())
			require.NoError(e, err)
			return resumed
		}
		for _, lock := range slices.Delete(exclusiveLocks(l), 1, 2) { // a Multi cannot be resumed whole
			resumed := resume(lock)
			require.NoError(e, increment(e.Ctx, resumed))
			e.Unlock(resumed)
		}
		e.Only(increment(e.Ctx, resume(l.Semaphore(txLock, 3, redislock.WithWeight(2)))), redislock.ErrInvalid)
		requireCount(e, 7)

		lease := e.Take(l.Mutex("other"))
		require.NoError(e, l.Close())
		e.Only(increment(e.Ctx, lease), redislock.ErrClosed)
	})
}

func TestTxRefusesWhatItCannotGuard(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l := e.Locker()
		redlock, err := redislock.NewRedlock(e.Nodes)
		require.NoError(e, err)
		defer func() { _ = redlock.Close() }()
		opaque := e.LockerOn(struct{ redis.UniversalClient }{e.Redis})
		for _, lock := range []*redislock.Lock{
			l.Shared("a"), l.Semaphore("b", 2), l.Semaphore("c", 11, redislock.WithWeight(10)), redlock.Mutex("d"), opaque.Mutex("e"),
		} {
			e.Only(increment(e.Ctx, e.Take(lock)), redislock.ErrInvalid)
		}

		lease := e.Take(l.Mutex(txLock))
		e.Only(lease.Tx(e.Ctx, nil), redislock.ErrInvalid)
		nothing := func(redis.Pipeliner) error { return nil }
		for name, misuse := range map[string]func(redis.Pipeliner){
			"Exec":          func(tx redis.Pipeliner) { _, _ = tx.Exec(e.Ctx) },
			"inner Exec":    func(tx redis.Pipeliner) { _, _ = tx.Pipeline().TxPipeline().Exec(e.Ctx) },
			"Pipelined":     func(tx redis.Pipeliner) { _, _ = tx.Pipelined(e.Ctx, nothing) },
			"TxPipelined":   func(tx redis.Pipeliner) { _, _ = tx.TxPipelined(e.Ctx, nothing) },
			"EXEC":          func(tx redis.Pipeliner) { tx.Do(e.Ctx, "EXEC") },
			"DISCARD":       func(tx redis.Pipeliner) { tx.Do(e.Ctx, []byte("Discard")) },
			"MULTI":         func(tx redis.Pipeliner) { tx.Do(e.Ctx, "multi") },
			"UNWATCH":       func(tx redis.Pipeliner) { tx.Do(e.Ctx, "unwatch") },
			"SELECT":        func(tx redis.Pipeliner) { tx.Select(e.Ctx, 1) },
			"UNSUBSCRIBE":   func(tx redis.Pipeliner) { tx.Do(e.Ctx, "unsubscribe", "a", "b") },
			"CLIENT REPLY":  func(tx redis.Pipeliner) { tx.Do(e.Ctx, "client", "reply", "off") },
			"GetToBuffer":   func(tx redis.Pipeliner) { tx.GetToBuffer(e.Ctx, "k", make([]byte, 8)) },
			"a plain value": func(tx redis.Pipeliner) { tx.Set(e.Ctx, "k", struct{}{}, 0) },
		} {
			err := lease.Tx(e.Ctx, func(tx redis.Pipeliner) error {
				tx.Incr(e.Ctx, txCounter)
				misuse(tx)
				return nil
			})
			require.ErrorIs(e, err, redislock.ErrInvalid, name)
		}
		err = lease.Tx(e.Ctx, func(tx redis.Pipeliner) error {
			tx.Incr(e.Ctx, txCounter)
			return io.EOF
		})
		require.Equal(e, io.EOF, err)
		requireCount(e, 0)
		require.NoError(e, increment(e.Ctx, lease))
	})
}

func TestTxOfARevokedOrDowngradedLease(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		operator := e.Locker()
		lease := e.Take(kind(e.Locker(), txLock))
		require.NoError(e, operator.Revoke(e.Ctx, txLock, e.Status(operator, txLock).Holders[0].ID))
		e.Only(increment(e.Ctx, lease), redislock.ErrLost)
		e.Refused(operator.Mutex(txLock))

		lease = e.Take(operator.Mutex("other"))
		err := lease.Tx(e.Ctx, func(tx redis.Pipeliner) error {
			tx.Incr(e.Ctx, txCounter)
			return lease.Downgrade(e.Ctx)
		})
		e.Only(err, redislock.ErrInvalid)
		e.Only(increment(e.Ctx, lease), redislock.ErrInvalid)
		requireCount(e, 0)
	})
}

// The first try has ended the transaction, so commands that were sent again would run unguarded.
func TestHookThatRetriesAnAbortedTxWritesNothing(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l := lockerWithCommitHook(e, func(_ []redis.Cmder, send func() error) error {
			e.Remove(txLock)
			return errors.Join(send(), send())
		})
		e.Only(increment(e.Ctx, e.Take(l.Mutex(txLock))), redislock.ErrLost)
		requireCount(e, 0)
	})
}

func TestTxGetsPastARivalThatKeepsRecountingPermits(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		lease := e.Take(l.Semaphore(txLock, 3, redislock.WithWeight(3)))
		ctx, cancel := context.WithTimeout(e.Ctx, 2*time.Second)
		defer cancel()
		testenv.Start(ctx, e.Locker().Semaphore(txLock, 3, redislock.WithPolling(20*time.Millisecond)), time.Minute)
		links.Delay(25 * time.Millisecond)
		require.NoError(e, increment(ctx, lease))
	})
}

func TestTxThatHasSentNothingEndsWithItsLease(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		for want, end := range map[error]func(*redislock.Locker, *redislock.Lease){
			redislock.ErrLost:    func(*redislock.Locker, *redislock.Lease) {}, // it expires
			redislock.ErrClosed:  func(l *redislock.Locker, _ *redislock.Lease) { _ = l.Close() },
			redislock.ErrNotHeld: func(_ *redislock.Locker, lease *redislock.Lease) { _ = lease.Unlock(e.Ctx) },
		} {
			l, links := e.LinkedLocker()
			lease := e.Take(l.Mutex(txLock, redislock.WithTTL(time.Second)))
			links.Stall()
			time.AfterFunc(900*time.Millisecond, func() { end(l, lease) })
			e.Within(time.Second, func() { e.Only(increment(e.Ctx, lease), want) })
			links.Heal()
			time.Sleep(2 * time.Second)
			requireCount(e, 0)
		}
	})
}

func TestTxOfAResumedLeaseDoesNotWriteBesideReaders(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		first := e.Take(e.Locker().Mutex(txLock))
		resumed, err := e.Locker().Resume(e.Ctx, txLock, first.Token())
		require.NoError(e, err)
		require.NoError(e, first.Downgrade(e.Ctx))
		e.Within(0, func() { e.Only(increment(e.Ctx, resumed), redislock.ErrInvalid) })
		requireCount(e, 0)
	})
}

func TestTxEndsWithItsContextWhileThePoolIsFull(t *testing.T) {
	withAFullPool(t, func(e *testenv.Env) {
		clients, _ := e.Connect()
		dial := clients[0].(*redis.Client).Options().Dialer
		client := redis.NewClient(&redis.Options{Dialer: dial, PoolSize: 1, PoolTimeout: time.Second})
		e.Cleanup(func() { require.NoError(e, client.Close()) })
		lease := e.Take(e.LockerOn(client).Mutex(txLock))
		borrowed := client.Conn()
		require.NoError(e, borrowed.Ping(e.Ctx).Err())

		ctx, cancel := context.WithTimeout(e.Ctx, 1200*time.Millisecond) // after the pool's first timeout
		defer cancel()
		e.Within(1200*time.Millisecond, func() { e.Only(increment(ctx, lease), redislock.ErrUnavailable) })
		require.NoError(e, borrowed.Close())
		require.NoError(e, increment(e.Ctx, lease))
		requireCount(e, 1)
	})
}

func TestTxIsRefusedWhileAnotherHoldsTheKeyForTheSameOwner(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		take := func(opts ...redislock.Option) *redislock.Lease {
			return e.Take(e.Locker(opts...).Reentrant(txLock, redislock.WithOwner("me")))
		}
		first, second := take(), take(redislock.WithMinHold(time.Hour))
		e.Only(increment(e.Ctx, first), redislock.ErrInvalid)
		e.Only(increment(e.Ctx, second), redislock.ErrInvalid)
		requireCount(e, 0)

		// Neither a hold that is only kept for its minimum nor one that has expired has a holder.
		e.Unlock(second)
		take(redislock.WithTTL(testenv.ShortTTL), redislock.WithoutWatchdog())
		e.Eventually("the short hold to expire", func() bool { return increment(e.Ctx, first) == nil })
		requireCount(e, 1)
	})
}

// A marshaler is an argument that encodes itself.
type marshaler func() ([]byte, error)

func (m marshaler) MarshalBinary() ([]byte, error) { return m() }

func TestTxWithAnArgumentThatCannotBeEncoded(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Mutex(txLock))
		set := func(value marshaler) error {
			return lease.Tx(e.Ctx, func(tx redis.Pipeliner) error {
				tx.Incr(e.Ctx, txCounter)
				return tx.Set(e.Ctx, "k", value, 0).Err()
			})
		}
		err := set(func() ([]byte, error) { return nil, io.ErrShortBuffer })
		e.Only(err, redislock.ErrInvalid)
		require.ErrorContains(e, err, io.ErrShortBuffer.Error())
		require.PanicsWithValue(e, "a bug", func() { _ = set(func() ([]byte, error) { panic("a bug") }) })
		requireCount(e, 0)

		require.NoError(e, set(func() ([]byte, error) { return []byte("v"), nil }))
		require.Equal(e, "v", e.Redis.Get(e.Ctx, "k").Val())
	})
}

func TestTxReportsAHookThatPanics(t *testing.T) {
	testenv.On(t, txMiniredis, func(e *testenv.Env) {
		clients, _ := e.Connect()
		clients[0].AddHook(commitHook(func(cmds []redis.Cmder, send func() error) error {
			if cmds[1].Name() == "incr" {
				panic("a bug")
			}
			return send()
		}))
		require.ErrorContains(e, increment(e.Ctx, e.Take(e.LockerOn(clients[0]).Mutex(txLock))), "a bug")
		requireCount(e, 0)
		requireCleanConnection(e, clients[0])
	})
}

// Ten connections with a 10 ms round trip can carry 500 transactions a second.
func TestOverloadedTxKeepsItsRateAndItsConnections(t *testing.T) {
	withAFullPool(t, func(e *testenv.Env) {
		const callers, pool, deadline = 150, 10, 200 * time.Millisecond
		var dials, done atomic.Int32
		client, link := fakeredis.Connect(e, e.Minis[0], func(o *redis.Options) {
			dial := o.Dialer
			o.PoolSize, o.ContextTimeoutEnabled = pool, true
			o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
				dials.Add(1)
				return dial(ctx, network, addr)
			}
		})
		link.Delay(5 * time.Millisecond)
		l := e.LockerOn(client)
		var leases []*redislock.Lease
		for i := range callers {
			leases = append(leases, e.Take(l.Mutex(strconv.Itoa(i), redislock.WithTTL(time.Minute))))
		}
		dials.Store(0)

		var wg sync.WaitGroup
		end := time.Now().Add(time.Second)
		repeat := func(f func(context.Context)) {
			time.Sleep(time.Millisecond)
			wg.Go(func() {
				for time.Now().Before(end) {
					ctx, cancel := context.WithTimeout(e.Ctx, deadline)
					f(ctx)
					cancel()
				}
			})
		}
		for _, lease := range leases {
			repeat(func(ctx context.Context) {
				if increment(ctx, lease) == nil {
					done.Add(1)
				}
			})
		}
		repeat(func(ctx context.Context) { assert.NoError(e, client.Ping(ctx).Err()) })
		wg.Wait()
		require.Greater(e, int(done.Load()), 450)
		require.LessOrEqual(e, int(dials.Load()), pool)
		requireCount(e, int(done.Load()))
	})
}
