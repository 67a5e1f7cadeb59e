package redislock_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

type watched struct {
	redislock.Status
	err error
}

// watch returns what Watch yields. The channel is closed when the sequence ends.
func watch(ctx context.Context, l *redislock.Locker, key string) chan watched {
	seen := make(chan watched, 100)
	go func() {
		defer close(seen)
		for status, err := range l.Watch(ctx, key) {
			seen <- watched{status, err}
		}
	}()
	return seen
}

func requireEnd(e *testenv.Env, seen chan watched) {
	e.Helper()
	require.Zero(e, testenv.Receive(e, seen))
}

func TestWatchYieldsEachChangeOfHolders(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		ctx, cancel := context.WithCancel(e.Ctx)
		defer cancel()
		seen := watch(ctx, e.Locker(), "k")
		require.Equal(e, watched{Status: redislock.Status{Key: "k"}}, testenv.Receive(e, seen))
		next := func() (holder redislock.Holder) {
			e.Within(250*time.Millisecond, func() {
				w := testenv.Receive(e, seen)
				for w.Free() && e.Slack > 0 { // a Redlock is free between two holders
					w = testenv.Receive(e, seen)
				}
				holder = w.Holders[0]
			})
			return holder
		}
		lease := e.TakeAll(e.Locker().Mutex("k", redislock.WithMetadata("first"), redislock.WithRenewEvery(50*time.Millisecond)))
		require.Equal(e, "first", next().Metadata)
		waiter := e.Enqueue(e.Ctx, "k", e.Locker().Mutex("k", redislock.WithMetadata("second"), redislock.WithMinHold(time.Hour)))
		time.Sleep(400 * time.Millisecond)
		require.Empty(e, seen, "neither a renewal nor a waiter is a change")
		e.Unlock(lease)
		require.Equal(e, "second", next().Metadata)
		e.Unlock(e.Granted(waiter))
		require.True(e, next().Kept)
		cancel()
		requireEnd(e, seen)
	})
}

func TestWatchGoesOnThroughAnOutageAndEndsWithClose(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		seen := watch(e.Ctx, l, "k")
		require.NoError(e, testenv.Receive(e, seen).err)
		for _, fail := range []func(){ls.Cut, ls.Stall} {
			fail()
			err := testenv.Receive(e, seen).err
			e.Only(err, redislock.ErrUnavailable)
			require.NotErrorIs(e, err, context.DeadlineExceeded)
			time.Sleep(time.Minute)
			require.Empty(e, seen)
			ls.Heal()
			require.Equal(e, watched{Status: redislock.Status{Key: "k"}}, testenv.Receive(e, seen))
		}
		require.NoError(e, l.Close())
		e.Only(testenv.Receive(e, seen).err, redislock.ErrClosed)
		requireEnd(e, seen)
		e.Only(testenv.Receive(e, watch(e.Ctx, l, "")).err, redislock.ErrInvalid)
	})
}

func TestWatchersShareTheirRequestsAndNewOnesSeeThePresent(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		ctx, cancel := context.WithCancel(e.Ctx)
		defer cancel()
		for range 50 {
			watch(ctx, l, "k")
		}
		e.Settle() // a watcher who joins after an inspection has begun gets another
		joined := ls[0].Requests()
		time.Sleep(10 * time.Second)
		require.Less(e, ls[0].Requests()-joined, 80)
		e.Take(e.Locker().Mutex("k"))
		require.False(e, testenv.Receive(e, watch(ctx, l, "k")).Free())

		cancel()
		e.Settle()
		sent := ls[0].Requests()
		time.Sleep(10 * time.Second)
		require.Equal(e, sent, ls[0].Requests())
	})
}

// Watch shares its poll with Wanted and WithLinger, which need the key's queue while it does not.
func TestWatchHidesNoWaiterFromTheHolder(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		ctx, cancel := context.WithCancel(e.Ctx)
		defer cancel()
		l, other := e.Locker(), e.Locker()
		testenv.Receive(e, watch(ctx, l, "k"))
		testenv.Receive(e, watch(ctx, l, "another"))

		e.Unlock(e.Take(l.Mutex("k", redislock.WithLinger(time.Hour))))
		e.Unlock(e.Granted(testenv.Start(e.Ctx, other.Mutex("k"), time.Second)))

		wanted := e.Take(l.Mutex("k")).Wanted(0)
		testenv.Start(ctx, other.Mutex("k"), redislock.Forever)
		e.Within(250*time.Millisecond, func() { testenv.Receive(e, wanted) })
	})
}
