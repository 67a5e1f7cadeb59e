package redislock_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// collect lets several of ShortTTL pass, with the garbage collections that a service would have.
func collect() {
	for range 4 {
		time.Sleep(testenv.ShortTTL)
		runtime.GC()
	}
}

func TestForgottenLeaseExpiresAndTheHookIsToldWhy(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		type traceKey struct{}
		losses := make(chan string, 10)
		l := e.Locker(redislock.WithTTL(testenv.ShortTTL), redislock.WithHook(func(ctx context.Context, event redislock.Event) {
			if event.Type == redislock.EventLost {
				require.ErrorIs(e, event.Err, redislock.ErrLost)
				require.ErrorContains(e, event.Err, "forgotten")
				require.Equal(e, "trace", ctx.Value(traceKey{}))
				losses <- redislock.LeaseFrom(ctx).Key()
			}
		}))
		ctx, cancel := context.WithCancel(context.WithValue(e.Ctx, traceKey{}, "trace"))
		e.TakeWith(ctx, l.Multi([]string{"multi", "multi2"}))
		e.Fence(e.TakeWith(ctx, l.Mutex("fenced")))
		e.TakeWith(e.TakeWith(ctx, l.Reentrant("nested")).Context(), l.Reentrant("nested"))
		e.TakeWith(ctx, l.Mutex("lingering", redislock.WithLinger(time.Hour)))
		done := e.TakeWith(ctx, l.Shared("done")).Context().Done()
		require.NoError(e, l.Reentrant("in Do").Do(ctx, 0, func(ctx context.Context) error {
			e.TakeWith(ctx, l.Reentrant("in Do"))
			return nil
		}))
		cancel()
		<-done

		collect()
		var keys []string
		for len(losses) > 0 {
			keys = append(keys, <-losses)
		}
		require.ElementsMatch(e, []string{"multi", "fenced", "nested", "lingering", "done", "in Do"}, keys)
		require.Zero(e, l.Stats())
		for _, key := range keys {
			require.Zero(e, e.Copies(key), key)
		}
	})
}

func TestLeaseThatTheProgramMayRelyOnIsNotForgotten(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker(redislock.WithTTL(testenv.ShortTTL))
		type key struct{}
		nest := func(lease *redislock.Lease) *redislock.Lease {
			return e.TakeWith(context.WithoutCancel(lease.Context()), l.Reentrant(lease.Key()))
		}
		ways := map[string]func(*redislock.Lease) any{
			"lease":   func(lease *redislock.Lease) any { return lease },
			"context": func(lease *redislock.Lease) any { return lease.Context() },
			"derived": func(lease *redislock.Lease) any { return context.WithValue(lease.Context(), key{}, 1) },
			"token":   func(lease *redislock.Lease) any { return lease.Token() },
			"lost":    func(lease *redislock.Lease) any { return lease.Lost() },
			"wanted":  func(lease *redislock.Lease) any { return lease.Wanted(0) },
			"nested":  func(lease *redislock.Lease) any { return nest(lease) },
			"done":    func(lease *redislock.Lease) any { return nest(lease).Context().Done() },
		}
		ctx, cancel := context.WithCancel(e.Ctx)
		e.Take(l.Mutex("its context goes on"))
		var kept []any
		late := map[string]*redislock.Lease{}
		for name, keep := range ways {
			kept = append(kept, keep(e.TakeWith(ctx, l.Reentrant(name))))
			late[name] = e.TakeWith(ctx, l.Reentrant("late "+name))
		}
		cancel()
		time.Sleep(testenv.ShortTTL / 2) // past a renewal
		for name, keep := range ways {
			kept = append(kept, keep(late[name]))
		}
		clear(late)

		collect()
		require.Equal(e, 1+2*len(ways), l.Stats().Held)
		require.Len(e, e.Keys(), 1+2*len(ways))

		e.Remove("lease")
		for _, v := range kept {
			if lease, ok := v.(*redislock.Lease); ok && lease.Key() == "lease" {
				testenv.Receive(e, lease.Lost())
			}
		}
		runtime.KeepAlive(kept)
	})
}
