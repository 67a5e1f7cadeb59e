package integration_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// A waiter that has won a Once's lock reads the record of successes before it runs the job.
func TestOnceDoesNotStartUnderALeaseThatEndedWhileItRead(t *testing.T) {
	for name, want := range map[string]error{"lost": nil, "closed": redislock.ErrClosed} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
				holder := e.Take(e.Locker().Mutex("k"))
				l, ls := e.LinkedLocker()
				ended := make(chan error, 1)
				go func() {
					_, err := l.Once(e.Ctx, "k", time.Hour, func(context.Context) error { return errors.New("the job ran") })
					ended <- err
				}()
				time.Sleep(2 * time.Second)
				ls.Delay(5 * time.Millisecond)
				e.Unlock(holder)
				time.Sleep(7 * time.Millisecond) // it has the message, and its read is on the way
				ls.Cut()
				if want != nil {
					go func() { _ = l.Close() }()
					e.Within(100*time.Millisecond, func() { e.Only(testenv.Receive(e, ended), want) })
					return
				}
				ran, err := e.Locker().Once(e.Ctx, "k", time.Hour, func(context.Context) error {
					ls.Heal()
					time.Sleep(5 * time.Second)
					return nil
				})
				require.True(e, ran)
				require.NoError(e, errors.Join(err, testenv.Receive(e, ended)))
			})
		})
	}
}

func TestWhoeverWasWaitingLearnsOfASuccessWithAShortKeep(t *testing.T) {
	for name, opts := range map[string][]redislock.Option{"queued": nil, "polling": {redislock.WithPolling(2 * time.Second)}} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
				e.Empty() // miniredis starts with its first connection
				for _, m := range e.Minis {
					withoutPubSub(e, m, (*server.Peer).Close)
				}
				var runs atomic.Int32
				job := func(ctx context.Context) error {
					runs.Add(1)
					time.Sleep(5300 * time.Millisecond)
					return ctx.Err()
				}
				var wg sync.WaitGroup
				for range 4 {
					l := e.Locker(opts...)
					wg.Go(func() {
						_, err := l.Once(e.Ctx, "k", 10*time.Millisecond, job)
						assert.NoError(e, err)
					})
					time.Sleep(10 * time.Millisecond)
				}
				wg.Wait()
				require.EqualValues(e, 1, runs.Load())

				// That success is nothing to those who come later, even if they have to wait.
				time.Sleep(time.Second)
				rival := e.TakeAll(e.Locker().Mutex("k"))
				time.AfterFunc(time.Second, func() { _ = rival.Unlock(e.Ctx) })
				ran, err := e.Locker(opts...).Once(e.Ctx, "k", 10*time.Millisecond, testenv.Nothing)
				require.NoError(e, err)
				require.True(e, ran)
				time.Sleep(40 * time.Second)
				e.Empty()
			})
		})
	}
}

func TestOnlyThisLibrarysRecordCountsAsADoneJob(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		for _, value := range []string{"import#done", "6ba7b810-9dad-11d1-80b4-00c04fd430c8#done"} {
			require.NoError(e, e.Redis.Set(e.Ctx, value, value, 300*time.Millisecond).Err())
			ran, err := e.Locker().Once(e.Ctx, value, time.Hour, testenv.Nothing)
			require.NoError(e, err)
			require.True(e, ran)
		}
	})
}
