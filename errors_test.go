package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func ExampleKeyError() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	if _, err := locker.Mutex("printer").TryLock(ctx); err != nil { // someone else's work
		fmt.Println(err)
	}

	err := locker.Mutex("report").Do(ctx, 0, func(ctx context.Context) error {
		fmt.Println("writing the report")
		return locker.Mutex("printer").Do(ctx, 0, func(context.Context) error { return nil })
	})
	if busy, ok := errors.AsType[*redislock.KeyError](err); ok && errors.Is(busy, redislock.ErrLocked) {
		fmt.Println("the busy key is", busy.Key)
	}
	// Output:
	// writing the report
	// the busy key is printer
}

func TestErrorsAboutAKeyAreKeyErrors(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker(redislock.WithPrefix("app:"))
		about := func(key string, want, err error) {
			e.Helper()
			require.ErrorIs(e, err, want)
			var found *redislock.KeyError
			require.ErrorAs(e, err, &found)
			require.Equal(e, key, found.Key)
			require.Equal(e, err.Error(), found.Error())
		}
		try := func(ctx context.Context, lock *redislock.Lock) error { return lock.Do(ctx, 0, testenv.Nothing) }
		cancelled, cancel := context.WithCancel(e.Ctx)
		cancel()
		held := e.Take(l.Shared("k"))

		require.EqualError(e, try(e.Ctx, l.Mutex("k")), `redislock: held by another: "k"`)
		about("k", redislock.ErrLocked, try(e.Ctx, l.Mutex("k")))
		about("k", redislock.ErrLocked, try(e.Ctx, l.Multi([]string{"a", "k"})))
		about("k", redislock.ErrDeadlock, try(held.Context(), l.Mutex("k")))
		about("k", context.Canceled, try(cancelled, l.Mutex("k")))
		about("k", redislock.ErrNotHeld, l.Revoke(e.Ctx, "k", "nobody"))

		require.EqualError(e, l.Do(e.Ctx, "k", nil), `redislock: invalid argument: "k": fn is nil`)
		_, _, notAMutex := l.Shared("k").Once(e.Ctx, 0, 0, nil)
		for _, err := range []error{
			l.Do(e.Ctx, "k", nil), try(nil, l.Mutex("k")), try(e.Ctx, l.Semaphore("k", 0)),
			try(e.Ctx, l.Mutex("k", redislock.WithTTL(0))), notAMutex, l.ForceUnlockHolder(e.Ctx, "k", ""),
			held.Extend(e.Ctx, 0), held.Downgrade(e.Ctx), held.Tx(e.Ctx, nil),
		} {
			about("k", redislock.ErrInvalid, err)
		}

		links.Cut()
		about("b", redislock.ErrUnavailable, try(e.Ctx, l.Mutex("b")))
		e.Lost(held)
		about("k", redislock.ErrLost, context.Cause(held.Context()))
		require.NoError(e, l.Close())
		about("b", redislock.ErrClosed, try(e.Ctx, l.Mutex("b")))
	})
}
