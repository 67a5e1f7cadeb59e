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
)

func TestOneHolderAtATime(t *testing.T) {
	eachKind(t, everybody, func(e *env, kind maker) {
		a, b := kind(e.locker(), "order:1"), kind(e.locker(), "order:1")
		lease := e.take(a)
		require.Equal(e, "order:1", lease.Key())
		require.NoError(e, lease.Err())
		require.Same(e, lease, redislock.LeaseFrom(lease.Context()))
		e.refused(a)
		e.refused(b)
		_, err := b.TryLock(e.ctx)
		require.ErrorContains(e, err, `"order:1"`)

		e.unlock(lease)
		require.Error(e, lease.Context().Err())
		e.only(lease.Err(), redislock.ErrNotHeld)
		next := e.granted(start(e.ctx, b, time.Minute))
		require.NotEqual(e, lease.Token(), next.Token())
		e.unlock(next)
		e.empty()
	})
}

func TestMutexIsAPlainStringWithAnExpiry(t *testing.T) {
	on(t, single, func(e *env) {
		lease := e.take(e.locker().Mutex("k", redislock.WithMetadata("two words\n")))
		require.Equal(e, []string{"k"}, e.keys())
		require.Equal(e, lease.Token(), e.rdb.Get(e.ctx, "k").Val())
		require.NoError(e, uuid.Validate(lease.Token()[:36]))
		require.Regexp(e, `^[!-~]+$`, lease.Token())
		require.InDelta(e, 30*time.Second, e.rdb.PTTL(e.ctx, "k").Val(), float64(e.slack))
		require.False(e, e.rdb.SetNX(e.ctx, "k", "by hand", time.Minute).Val())
	})
}

func TestForeignValuesMeanHeldAndAreNeverTouched(t *testing.T) {
	eachKind(t, single, func(e *env, kind maker) {
		e.rdb.Set(e.ctx, "string", "theirs", 0)
		e.rdb.RPush(e.ctx, "list", "theirs")
		e.rdb.HSet(e.ctx, "hash", "field", "theirs")
		l := e.locker()
		for _, key := range []string{"string", "list", "hash"} {
			e.refused(kind(l, key))
			_, err := kind(l, key).Lock(e.ctx, 20*time.Millisecond)
			e.only(err, redislock.ErrLocked)
			require.EqualValues(e, -1, e.rdb.PTTL(e.ctx, key).Val())
		}
		require.Equal(e, "theirs", e.rdb.Get(e.ctx, "string").Val())
		require.Equal(e, []string{"theirs"}, e.rdb.LRange(e.ctx, "list", 0, -1).Val())
		require.Equal(e, map[string]string{"field": "theirs"}, e.rdb.HGetAll(e.ctx, "hash").Val())
		require.Len(e, e.keys(), 3)
	})
}

var oddKeys = []string{
	"plain", "{tag}x", "x{tag}", "{}", "{}{tag}", "}", "{", "a{b", "a}b", "}{", "{{}}", " ", "*", "a b\r\n\x00\xff",
	"订单:1", `'); redis.call('FLUSHALL') --`, "%s%d", strings.Repeat("k", 4096),
}

func TestAnyKeyAndTextIsJustData(t *testing.T) {
	on(t, queued, func(e *env) {
		a, b := e.locker(), e.locker()
		for _, text := range oddKeys {
			first := e.take(a.Mutex(text, redislock.WithMetadata(text)))
			require.Equal(e, text, e.status(a, text).Holders[0].Metadata)
			waiter := e.enqueue(e.ctx, text, b.Reentrant(text, redislock.WithOwner(text), redislock.WithMetadata(text)))
			e.unlock(first)
			second := e.granted(waiter)
			holder := e.status(a, text).Holders[0]
			require.Equal(e, []string{text, text}, []string{holder.Owner, holder.Metadata})
			_, err := second.Fence(e.ctx)
			require.NoError(e, err)
			e.unlock(second)
		}
		require.Len(e, e.keys(), len(oddKeys), "one fence counter for each key")
	})
}

func TestContendersNeverOverlap(t *testing.T) {
	eachKind(t, everybody, func(e *env, kind maker) {
		var inside, total atomic.Int32
		var wg sync.WaitGroup
		for range 3 {
			lock := kind(e.locker(), "hot")
			for range 3 {
				wg.Go(func() {
					for range 5 {
						assert.NoError(e, lock.Do(e.ctx, redislock.Forever, func(context.Context) error {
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
		e.empty()
	})
}

func TestWaitEndsOnTime(t *testing.T) {
	on(t, everybody, func(e *env) {
		lease, lock := e.takeAll(e.locker().Mutex("k")), e.locker().Mutex("k")
		e.within(200*time.Millisecond, func() {
			began := time.Now()
			_, err := lock.Lock(e.ctx, 200*time.Millisecond)
			e.only(err, redislock.ErrLocked)
			require.GreaterOrEqual(e, time.Since(began), 200*time.Millisecond)
		})
		limit := 200*time.Millisecond + e.slack/5
		ctx, cancel := context.WithTimeout(e.ctx, limit)
		defer cancel()
		e.within(limit, func() {
			_, err := lock.Lock(ctx, redislock.Forever)
			e.only(err, redislock.ErrLocked)
			require.ErrorIs(e, err, context.DeadlineExceeded)
		})
		e.unlock(lease)
		e.empty()
	})
}

func TestFreeLockIsGrantedHoweverShortTheWait(t *testing.T) {
	on(t, linked, func(e *env) {
		l, ls := e.linkedLocker()
		for _, link := range ls {
			link.Delay(5 * time.Millisecond)
		}
		for i, wait := range []time.Duration{-time.Hour, 0, 1, time.Millisecond} {
			require.NoError(e, l.Mutex(fmt.Sprint(i)).Do(e.ctx, wait, nothing))
		}
	})
}

func TestCancelledContextSendsNothing(t *testing.T) {
	on(t, single, func(e *env) {
		l, ls := e.linkedLocker()
		ctx, cancel := context.WithCancel(e.ctx)
		cancel()
		err := l.Do(ctx, "k", func(context.Context) error { return errors.New("ran") })
		require.ErrorIs(e, err, context.Canceled)
		require.NotErrorIs(e, err, redislock.ErrUnavailable)
		require.Zero(e, ls[0].Requests())
	})
}

func TestCancellingTheContextEndsTheWorkButNotTheHold(t *testing.T) {
	on(t, linked, func(e *env) {
		ctx, cancel := context.WithCancel(e.ctx)
		lease := e.takeWith(ctx, e.locker().Mutex("k", redislock.WithTTL(shortTTL)))
		cancel()
		require.ErrorIs(e, lease.Context().Err(), context.Canceled)
		time.Sleep(shortTTL * 5 / 4)
		require.NoError(e, lease.Err())
		e.refused(e.locker().Mutex("k"))
		require.NoError(e, lease.Unlock(ctx))
		e.empty()
	})
}

func TestExpiredHolderCannotReleaseSuccessor(t *testing.T) {
	eachKind(t, linked, func(e *env, kind maker) {
		a := e.take(kind(e.locker(), "k", redislock.WithTTL(time.Second), redislock.WithoutWatchdog()))
		b := e.granted(start(e.ctx, kind(e.locker(), "k"), time.Minute))
		e.lost(a)
		e.only(a.Extend(e.ctx, time.Minute), redislock.ErrLost)
		e.only(a.Unlock(e.ctx), redislock.ErrLost)
		e.refused(kind(e.locker(), "k"))
		e.unlock(b)
		e.only(b.Unlock(e.ctx), redislock.ErrNotHeld)
		e.only(b.Extend(e.ctx, time.Minute), redislock.ErrNotHeld)
	})
}

func TestDoReturnsTheErrorOfFnAndReleases(t *testing.T) {
	on(t, linked, func(e *env) {
		l, failure := e.locker(), errors.New("out of stock")
		require.Same(e, failure, l.Do(e.ctx, "k", func(ctx context.Context) error {
			require.Equal(e, "k", redislock.LeaseFrom(ctx).Key())
			return failure
		}))
		e.empty()
		require.PanicsWithValue(e, "boom", func() {
			_ = l.Do(e.ctx, "k", func(context.Context) error { panic("boom") })
		})
		e.empty()
		require.NoError(e, l.Do(e.ctx, "k", func(ctx context.Context) error { return redislock.LeaseFrom(ctx).Unlock(ctx) }))
	})
}

func TestDoReportsALossThatFnDidNotNotice(t *testing.T) {
	on(t, single, func(e *env) {
		l, failure := e.locker(), errors.New("out of stock")
		for _, result := range []error{nil, failure} {
			err := l.Do(e.ctx, "k", func(context.Context) error {
				e.remove("k")
				return result
			})
			e.only(err, redislock.ErrLost)
			require.Equal(e, result != nil, errors.Is(err, failure))
		}
	})
}

func TestCloseWhileBusy(t *testing.T) {
	on(t, everybody, func(e *env) {
		l := e.locker()
		lease := e.takeAll(l.Mutex("k"))
		waiter := e.enqueue(e.ctx, "k", l.Mutex("k"))
		require.NoError(e, l.Close())

		e.only(e.failure(waiter), redislock.ErrClosed)
		e.only(context.Cause(lease.Context()), redislock.ErrClosed)
		e.only(lease.Err(), redislock.ErrClosed)
		e.only(lease.Extend(e.ctx, time.Minute), redislock.ErrClosed)
		e.only(l.Do(e.ctx, "other", nothing), redislock.ErrClosed)
		e.only(l.ForceUnlock(e.ctx, "k"), redislock.ErrClosed)
		require.Len(e, e.keys(), len(e.nodes), "the held key, and no queue")
		e.unlock(lease)
		e.empty()
	})
}

func TestCloseStopsRenewal(t *testing.T) {
	on(t, fakes, func(e *env) {
		l := e.locker()
		lease := e.take(l.Mutex("k"))
		require.NoError(e, l.Close())
		time.Sleep(31 * time.Second)
		require.Zero(e, e.copies("k"))
		e.only(lease.Unlock(e.ctx), redislock.ErrLost)
	})
}

func TestWorksOnMiniredisAsUsersStartIt(t *testing.T) {
	t.Parallel()
	m := miniredis.RunT(t)
	e := envWith(t, func(t testing.TB) *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: m.Addr()})
		t.Cleanup(func() { _ = client.Close() })
		return client
	})
	lease := e.take(e.locker().Reentrant("k", redislock.WithRenewEvery(10*time.Millisecond)))
	waiter := e.enqueue(e.ctx, "k", e.locker().Mutex("k", redislock.WithRenewEvery(10*time.Millisecond)))
	until := lease.Until()
	e.eventually("a renewal", func() bool { return lease.Until().After(until) })
	e.unlock(lease)
	next := e.granted(waiter)
	m.FastForward(time.Minute)
	e.lost(next)
}
