package redislock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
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
	on(t, everybody, func(e *env) {
		first := campaign(e.ctx, e.locker().Mutex("leader"))
		receive(e, first.terms)
		ctx, cancel := context.WithCancel(e.ctx)
		defer cancel()
		l := e.locker()
		second := campaign(ctx, l.Mutex("leader"))
		e.eventually("the second to queue", func() bool { return e.status(l, "leader").Waiting == 1 })
		require.Empty(e, second.terms)

		done := errors.New("done")
		first.resign <- done
		require.Same(e, done, receive(e, first.result))
		e.within(10*time.Millisecond, func() { receive(e, second.terms) })
		cancel()
		require.ErrorIs(e, receive(e, second.result), context.Canceled)
		e.empty()
	})
}

func TestLeaderCampaignsAgainAfterALoss(t *testing.T) {
	on(t, everybody, func(e *env) {
		l := e.locker(redislock.WithRenewEvery(200 * time.Millisecond))
		c := campaign(e.ctx, l.Mutex("leader"))
		first := receive(e, c.terms)
		require.NoError(e, e.locker().ForceUnlock(e.ctx, "leader"))
		receive(e, c.terms)
		e.lost(first)
		require.NoError(e, l.Close())
		e.only(receive(e, c.result), redislock.ErrClosed)
		e.empty()
	})
}

func TestLeadRidesOutALongOutage(t *testing.T) {
	on(t, fakes, func(e *env) {
		l, ls := e.linkedLocker()
		c := campaign(e.ctx, l.Mutex("leader"))
		first := receive(e, c.terms)
		ls.cut()
		time.Sleep(10 * time.Minute)
		e.lost(first)
		require.Empty(e, c.terms)
		ls.heal()
		e.within(3*time.Second, func() { receive(e, c.terms) })
		c.resign <- nil
		require.NoError(e, receive(e, c.result))
	})
}

func TestLeadWaitsForFnBeforeItCampaignsAgain(t *testing.T) {
	on(t, []string{"miniredis"}, func(e *env) {
		terms := 0
		require.NoError(e, e.locker().Mutex("leader").Lead(e.ctx, func(ctx context.Context) error {
			if terms++; terms == 1 {
				e.remove("leader")
				<-ctx.Done()
				time.Sleep(time.Minute)
				require.Empty(e, e.keys())
			}
			return ctx.Err()
		}))
		require.Equal(e, 2, terms)
	})
}
