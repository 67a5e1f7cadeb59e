package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestOneHolderAtATime(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		a, b := kind(e.Locker(), "order:1"), kind(e.Locker(), "order:1")
		lease := e.Take(a)
		require.Equal(e, "order:1", lease.Key())
		require.NoError(e, lease.Err())
		require.Same(e, lease, redislock.LeaseFrom(lease.Context()))
		e.Refused(a)
		e.Refused(b)
		_, err := b.TryLock(e.Ctx)
		require.ErrorContains(e, err, `"order:1"`)

		e.Unlock(lease)
		require.Error(e, lease.Context().Err())
		e.Only(lease.Err(), redislock.ErrNotHeld)
		next := e.Granted(testenv.Start(e.Ctx, b, time.Minute))
		require.NotEqual(e, lease.Token(), next.Token())
		e.Unlock(next)
		e.Empty()
	})
}

func TestMutexIsAPlainStringWithAnExpiry(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		lease := e.Take(e.Locker().Mutex("k", redislock.WithMetadata("two words\n")))
		require.Equal(e, []string{"k"}, e.Keys())
		require.Equal(e, lease.Token(), e.Redis.Get(e.Ctx, "k").Val())
		require.NoError(e, uuid.Validate(lease.Token()[:36]))
		require.Regexp(e, `^[!-~]+$`, lease.Token())
		require.InDelta(e, 30*time.Second, e.Redis.PTTL(e.Ctx, "k").Val(), float64(e.Slack))
		require.False(e, e.Redis.SetNX(e.Ctx, "k", "by hand", time.Minute).Val())
	})
}

func TestForeignValuesMeanHeldAndAreNeverTouched(t *testing.T) {
	testenv.EachKind(t, testenv.Single, func(e *testenv.Env, kind testenv.Maker) {
		e.Redis.Set(e.Ctx, "string", "theirs", 0)
		e.Redis.RPush(e.Ctx, "list", "theirs")
		e.Redis.HSet(e.Ctx, "hash", "field", "theirs")
		l := e.Locker()
		for _, key := range []string{"string", "list", "hash"} {
			e.Refused(kind(l, key))
			_, err := kind(l, key).Lock(e.Ctx, 20*time.Millisecond)
			e.Only(err, redislock.ErrLocked)
			require.EqualValues(e, -1, e.Redis.PTTL(e.Ctx, key).Val())
		}
		require.Equal(e, "theirs", e.Redis.Get(e.Ctx, "string").Val())
		require.Equal(e, []string{"theirs"}, e.Redis.LRange(e.Ctx, "list", 0, -1).Val())
		require.Equal(e, map[string]string{"field": "theirs"}, e.Redis.HGetAll(e.Ctx, "hash").Val())
		require.Len(e, e.Keys(), 3)
	})
}

var oddKeys = []string{
	"plain", "{tag}x", "x{tag}", "{}", "{}{tag}", "}", "{", "a{b", "a}b", "}{", "{{}}", " ", "*", "a b\r\n\x00\xff",
	"订单:1", `'); redis.call('FLUSHALL') --`, "%s%d", strings.Repeat("k", 4096),
}

func TestAnyKeyAndTextIsJustData(t *testing.T) {
	testenv.On(t, testenv.Queued, func(e *testenv.Env) {
		a, b := e.Locker(), e.Locker()
		for _, text := range oddKeys {
			first := e.Take(a.Mutex(text, redislock.WithMetadata(text)))
			require.Equal(e, text, e.Status(a, text).Holders[0].Metadata)
			waiter := e.Enqueue(e.Ctx, text, b.Reentrant(text, redislock.WithOwner(text), redislock.WithMetadata(text)))
			e.Unlock(first)
			second := e.Granted(waiter)
			holder := e.Status(a, text).Holders[0]
			require.Equal(e, []string{text, text}, []string{holder.Owner, holder.Metadata})
			_, err := second.Fence(e.Ctx)
			require.NoError(e, err)
			e.Unlock(second)
		}
		require.Len(e, e.Keys(), len(oddKeys), "one fence counter for each key")
	})
}

func TestContendersNeverOverlap(t *testing.T) {
	testenv.EachKind(t, testenv.Everybody, func(e *testenv.Env, kind testenv.Maker) {
		var inside, total atomic.Int32
		var wg sync.WaitGroup
		for range 3 {
			lock := kind(e.Locker(), "hot")
			for range 3 {
				wg.Go(func() {
					for range 5 {
						assert.NoError(e, lock.Do(e.Ctx, redislock.Forever, func(context.Context) error {
							assert.EqualValues(e, 1, inside.Add(1))
							time.Sleep(time.Millisecond)
							inside.Add(-1)
							total.Add(1)
							return nil
						}))
					}
				})
			}
		}
		wg.Wait()
		require.EqualValues(e, 45, total.Load())
		e.Empty()
	})
}

func TestWaitEndsOnTime(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		lease, lock := e.TakeAll(e.Locker().Mutex("k")), e.Locker().Mutex("k")
		e.Within(200*time.Millisecond, func() {
			began := time.Now()
			_, err := lock.Lock(e.Ctx, 200*time.Millisecond)
			e.Only(err, redislock.ErrLocked)
			require.GreaterOrEqual(e, time.Since(began), 200*time.Millisecond)
		})
		limit := 200*time.Millisecond + e.Slack/5
		ctx, cancel := context.WithTimeout(e.Ctx, limit)
		defer cancel()
		e.Within(limit, func() {
			_, err := lock.Lock(ctx, redislock.Forever)
			e.Only(err, redislock.ErrLocked)
			require.ErrorIs(e, err, context.DeadlineExceeded)
		})
		e.Unlock(lease)
		e.Empty()
	})
}

func TestFreeLockIsGrantedHoweverShortTheWait(t *testing.T) {
	testenv.On(t, testenv.Linked, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		for _, link := range ls {
			link.Delay(5 * time.Millisecond)
		}
		for i, wait := range []time.Duration{-time.Hour, 0, 1, time.Millisecond} {
			require.NoError(e, l.Mutex(fmt.Sprint(i)).Do(e.Ctx, wait, testenv.Nothing))
		}
	})
}

func TestCancelledContextSendsNothing(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		ctx, cancel := context.WithCancel(e.Ctx)
		cancel()
		err := l.Do(ctx, "k", func(context.Context) error { return errors.New("ran") })
		require.ErrorIs(e, err, context.Canceled)
		require.NotErrorIs(e, err, redislock.ErrUnavailable)
		require.Zero(e, ls[0].Requests())
	})
}

func TestExpiredHolderCannotReleaseSuccessor(t *testing.T) {
	testenv.EachKind(t, testenv.Linked, func(e *testenv.Env, kind testenv.Maker) {
		a := e.Take(kind(e.Locker(), "k", redislock.WithTTL(time.Second), redislock.WithoutWatchdog()))
		b := e.Granted(testenv.Start(e.Ctx, kind(e.Locker(), "k"), time.Minute))
		e.Lost(a)
		e.Only(a.Extend(e.Ctx, time.Minute), redislock.ErrLost)
		e.Only(a.Unlock(e.Ctx), redislock.ErrLost)
		e.Refused(kind(e.Locker(), "k"))
		e.Unlock(b)
		e.Only(b.Unlock(e.Ctx), redislock.ErrNotHeld)
		e.Only(b.Extend(e.Ctx, time.Minute), redislock.ErrNotHeld)
	})
}

func TestDoReturnsTheErrorOfFnAndReleases(t *testing.T) {
	testenv.On(t, testenv.Linked, func(e *testenv.Env) {
		l, failure := e.Locker(), errors.New("out of stock")
		require.Same(e, failure, l.Do(e.Ctx, "k", func(ctx context.Context) error {
			require.Equal(e, "k", redislock.LeaseFrom(ctx).Key())
			return failure
		}))
		e.Empty()
		require.PanicsWithValue(e, "boom", func() {
			_ = l.Do(e.Ctx, "k", func(context.Context) error { panic("boom") })
		})
		e.Empty()
		require.NoError(e, l.Do(e.Ctx, "k", func(ctx context.Context) error { return redislock.LeaseFrom(ctx).Unlock(ctx) }))
	})
}

func TestDoReportsALossThatFnDidNotNotice(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		l, failure := e.Locker(), errors.New("out of stock")
		for _, result := range []error{nil, failure} {
			err := l.Do(e.Ctx, "k", func(context.Context) error {
				e.Remove("k")
				return result
			})
			e.Only(err, redislock.ErrLost)
			require.Equal(e, result != nil, errors.Is(err, failure))
		}
	})
}

func TestCloseWhileBusy(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker()
		lease := e.TakeAll(l.Mutex("k"))
		waiter := e.Enqueue(e.Ctx, "k", l.Mutex("k"))
		require.NoError(e, l.Close())

		e.Only(e.Failure(waiter), redislock.ErrClosed)
		e.Only(context.Cause(lease.Context()), redislock.ErrClosed)
		e.Only(lease.Err(), redislock.ErrClosed)
		e.Only(lease.Extend(e.Ctx, time.Minute), redislock.ErrClosed)
		e.Only(l.Do(e.Ctx, "other", testenv.Nothing), redislock.ErrClosed)
		e.Only(l.ForceUnlock(e.Ctx, "k"), redislock.ErrClosed)
		require.Len(e, e.Keys(), len(e.Nodes), "the held key, and no queue")
		e.Unlock(lease)
		e.Empty()
	})
}

func TestCloseStopsRenewal(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		lease := e.Take(l.Mutex("k"))
		require.NoError(e, l.Close())
		time.Sleep(31 * time.Second)
		require.Zero(e, e.Copies("k"))
		e.Only(lease.Unlock(e.Ctx), redislock.ErrLost)
	})
}

func TestWorksOnMiniredisAsUsersStartIt(t *testing.T) {
	t.Parallel()
	m := miniredis.RunT(t)
	e := testenv.EnvWith(t, func(t testing.TB) *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: m.Addr()})
		t.Cleanup(func() { _ = client.Close() })
		return client
	})
	lease := e.Take(e.Locker().Reentrant("k", redislock.WithRenewEvery(10*time.Millisecond)))
	waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k", redislock.WithRenewEvery(10*time.Millisecond)))
	until := lease.Until()
	e.Eventually("a renewal", func() bool { return lease.Until().After(until) })
	e.Unlock(lease)
	e.Unlock(e.Granted(waiter))

	// Not the waiter's lease: a hand-over can overtake an acquire, which would put the key back.
	next := e.Take(e.Locker().Mutex("other", redislock.WithRenewEvery(10*time.Millisecond)))
	m.FastForward(time.Minute)
	e.Lost(next)
}
