package redislock_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func returning(result []byte) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) { return result, nil }
}

type outcome struct {
	result []byte
	ran    bool
	err    error
}

func outcomeOf(result []byte, ran bool, err error) outcome { return outcome{result, ran, err} }

func TestEveryCallerGetsTheResultOfTheOneSuccess(t *testing.T) {
	for name, keep := range map[string]time.Duration{"long keep": time.Hour, "short keep": time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
				receipt, l, waited := []byte("receipt \x00\xff\r\n"), e.Locker(), make(chan outcome, 2)
				first := outcomeOf(l.Mutex("k").Once(e.Ctx, 0, keep, func(ctx context.Context) ([]byte, error) {
					e.Only(outcomeOf(e.Locker().Mutex("k").Once(e.Ctx, 50*time.Millisecond, keep, returning(nil))).err, redislock.ErrLocked)
					for _, other := range []*redislock.Locker{e.Locker(), e.Locker(redislock.WithPolling(time.Second))} {
						go func() { waited <- outcomeOf(other.Mutex("k").Once(e.Ctx, time.Minute, keep, returning(nil))) }()
						e.Eventually("a waiter", func() bool { return other.Stats().LongestWait > 200*time.Millisecond })
					}
					return receipt, ctx.Err()
				}))
				require.Equal(e, outcome{receipt, true, nil}, first)
				require.Equal(e, outcome{receipt, false, nil}, testenv.Receive(e, waited))
				require.Equal(e, outcome{receipt, false, nil}, testenv.Receive(e, waited))

				want := outcome{receipt, false, nil}
				if keep < time.Second {
					e.Eventually("every node to forget the success", func() bool { return e.Copies("k") == 0 })
					time.Sleep(10 * time.Millisecond) // ages are in whole ms
					want = outcome{[]byte("second"), true, nil}
				}
				require.Equal(e, want, outcomeOf(l.Mutex("k").Once(e.Ctx, time.Minute, keep, returning([]byte("second")))))
			})
		})
	}
}

func TestBothFormsOfOnceShareRecordsAndNoResultIsFromAnEarlierRun(t *testing.T) {
	testenv.On(t, testenv.Linked, func(e *testenv.Env) {
		l := e.Locker()
		call := func(result string) outcome {
			return outcomeOf(l.Mutex("k").Once(e.Ctx, time.Minute, time.Hour, returning([]byte(result))))
		}
		plain := func() bool {
			ran, err := l.Once(e.Ctx, "k", time.Hour, testenv.Nothing)
			require.NoError(e, err)
			return ran
		}
		failure := errors.New("declined")
		require.Equal(e, outcome{nil, true, failure}, outcomeOf(l.Mutex("k").Once(e.Ctx, 0, time.Hour, func(context.Context) ([]byte, error) { return nil, failure })))
		require.Equal(e, outcome{[]byte{}, true, nil}, call(""))
		require.Equal(e, outcome{[]byte{}, false, nil}, call("other"))
		require.False(e, plain())

		time.Sleep(200 * time.Millisecond) // for a Redlock's slower nodes
		e.Remove("k")
		require.True(e, plain())
		require.Equal(e, outcome{nil, false, nil}, call("other"))

		require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
		require.True(e, call("last").ran)
		require.NoError(e, l.ForceUnlock(e.Ctx, "k"))
		if len(e.Nodes) == 1 { // a Redlock's slower nodes may keep the earlier record
			e.Empty()
		}
	})
}

// A Locker's overlapping calls share the download of a large result. A slow hook makes one call
// overlap with the readers of two successes.
func TestSharedDownloadIsNotTakenForALaterSuccess(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, runner, slowCall := e.Locker(), e.Locker().Mutex("k"), make(chan outcome, 1)
		slow := l.Mutex("k", redislock.WithHook(func(context.Context, redislock.Event) { time.Sleep(time.Minute) }))
		for i, letter := range []string{"a", "b"} {
			result := bytes.Repeat([]byte(letter), 10_000)
			require.Equal(e, outcome{result, true, nil}, outcomeOf(runner.Once(e.Ctx, 0, time.Second, returning(result))))
			if i == 0 {
				go func() { slowCall <- outcomeOf(slow.Once(e.Ctx, 0, time.Second, returning(nil))) }()
				e.Settle()
			}
			require.Equal(e, outcome{result, false, nil}, outcomeOf(l.Mutex("k").Once(e.Ctx, 0, time.Second, returning(nil))))
			time.Sleep(2 * time.Second)
		}
		testenv.Receive(e, slowCall)
	})
}

func TestResultThatIsTooLargeOrEvictedIsErrNoResult(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, largest := e.Locker(), bytes.Repeat([]byte("x"), 1<<20)
		call := func(key string, result []byte) outcome {
			return outcomeOf(l.Mutex(key).Once(e.Ctx, 0, time.Hour, returning(result)))
		}
		require.NoError(e, call("fits", largest).err)
		require.True(e, bytes.Equal(largest, call("fits", nil).result))
		e.Remove("fits{fits}redislock:success")
		require.NoError(e, e.Redis.Set(e.Ctx, "blocked{blocked}redislock:success", "in the way", time.Hour).Err())

		for key, result := range map[string][]byte{"large": append(largest, 'x'), "blocked": []byte("x")} {
			o := call(key, result)
			e.Only(o.err, redislock.ErrNoResult)
			require.True(e, o.ran && len(o.result) == len(result))
		}
		for _, key := range []string{"fits", "large", "blocked"} {
			o := call(key, nil)
			e.Only(o.err, redislock.ErrNoResult)
			require.Equal(e, outcome{nil, false, o.err}, o)
			ran, err := l.Once(e.Ctx, key, time.Hour, testenv.Nothing)
			require.Equal(e, outcome{}, outcome{nil, ran, err})
		}
	})
}

func TestOnceWithAResultNeedsAMutexAndGoodArguments(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		for _, lock := range []*redislock.Lock{l.Shared("k"), l.Reentrant("k"), l.Multi([]string{"k"}), l.Multi(nil), l.Mutex(""), {}} {
			e.Only(outcomeOf(lock.Once(e.Ctx, 0, time.Hour, returning(nil))).err, redislock.ErrInvalid)
		}
		e.Only(outcomeOf(l.Mutex("k").Once(e.Ctx, 0, 0, returning(nil))).err, redislock.ErrInvalid)
		e.Only(outcomeOf(l.Mutex("k").Once(e.Ctx, 0, time.Hour, nil)).err, redislock.ErrInvalid)
		require.Zero(e, links[0].Sent())
	})
}

func TestOnceKeepsItsResultAfterATxThatWasTriedAgain(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		var tries atomic.Int32
		l := lockerWithCommitHook(e, func(_ []redis.Cmder, send func() error) error {
			if tries.Add(1) == 1 {
				e.Redis.PExpire(e.Ctx, txLock, time.Minute) // as a renewal would
			}
			return send()
		})
		for _, runs := range []bool{true, false} {
			result, ran, err := l.Mutex(txLock).Once(e.Ctx, 0, time.Hour, func(ctx context.Context) ([]byte, error) {
				return []byte("receipt"), increment(ctx, redislock.LeaseFrom(ctx))
			})
			require.NoError(e, err)
			require.Equal(e, runs, ran)
			require.Equal(e, "receipt", string(result))
		}
		require.EqualValues(e, 2, tries.Load())
		requireCount(e, 1)
	})
}
