package redislock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// A candidate leads until it is told to resign, or loses.
type candidate struct {
	terms  chan *redislock.Lease
	resign chan error
	result chan error
}

func campaign(ctx context.Context, lock *redislock.Lock) *candidate {
	c := &candidate{make(chan *redislock.Lease, 10), make(chan error, 1), make(chan error, 1)}
	go func() {
		c.result <- lock.Lead(ctx, func(ctx context.Context) error {
			c.terms <- redislock.LeaseFrom(ctx)
			select {
			case err := <-c.resign:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	}()
	return c
}

func TestLeaderHandsOverAtOnce(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		first := campaign(e.Ctx, e.Locker().Mutex("leader"))
		testenv.Receive(e, first.terms)
		ctx, cancel := context.WithCancel(e.Ctx)
		defer cancel()
		l := e.Locker()
		second := campaign(ctx, l.Mutex("leader"))
		e.Eventually("the second to queue", func() bool { return e.Status(l, "leader").Waiting == 1 })
		require.Empty(e, second.terms)

		done := errors.New("done")
		first.resign <- done
		require.Same(e, done, testenv.Receive(e, first.result))
		e.Within(10*time.Millisecond, func() { testenv.Receive(e, second.terms) })
		cancel()
		require.ErrorIs(e, testenv.Receive(e, second.result), context.Canceled)
		e.Empty()
	})
}

func TestLeaderCampaignsAgainAfterALoss(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		l := e.Locker(redislock.WithRenewEvery(200 * time.Millisecond))
		c := campaign(e.Ctx, l.Mutex("leader"))
		first := testenv.Receive(e, c.terms)
		require.NoError(e, e.Locker().ForceUnlock(e.Ctx, "leader"))
		testenv.Receive(e, c.terms)
		e.Lost(first)
		require.NoError(e, l.Close())
		e.Only(testenv.Receive(e, c.result), redislock.ErrClosed)
		e.Empty()
	})
}

func TestLeadRidesOutALongOutage(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		c := campaign(e.Ctx, l.Mutex("leader"))
		first := testenv.Receive(e, c.terms)
		ls.Cut()
		time.Sleep(10 * time.Minute)
		e.Lost(first)
		require.Empty(e, c.terms)
		ls.Heal()
		e.Within(3*time.Second, func() { testenv.Receive(e, c.terms) })
		c.resign <- nil
		require.NoError(e, testenv.Receive(e, c.result))
	})
}

func TestLeadWaitsForFnBeforeItCampaignsAgain(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		terms := 0
		require.NoError(e, e.Locker().Mutex("leader").Lead(e.Ctx, func(ctx context.Context) error {
			if terms++; terms == 1 {
				e.Remove("leader")
				<-ctx.Done()
				time.Sleep(time.Minute)
				require.Empty(e, e.Keys())
			}
			return ctx.Err()
		}))
		require.Equal(e, 2, terms)
	})
}

func TestLeadOutlastsAnOutageThoughAMinorityIsMisconfigured(t *testing.T) {
	t.Parallel()
	testenv.FakeServers(t, 3, func(e *testenv.Env, all []*miniredis.Miniredis) {
		all[0].RequireAuth("another password")
		l, ls := e.LinkedLocker()
		ls[1].Cut()
		err := l.Mutex("k").Do(e.Ctx, 0, testenv.Nothing)
		require.ErrorContains(e, err, "NOAUTH")
		time.AfterFunc(70*time.Second, ls.Heal) // over twice the outage that ends a wait
		require.NoError(e, l.Mutex("k").Lead(e.Ctx, testenv.Nothing))
	})
}
