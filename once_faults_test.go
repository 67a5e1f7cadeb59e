package redislock_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

var largeResult = bytes.Repeat([]byte("0123456789abcdef"), 1<<16)

func TestJobThatEndsInAnOutageIsRecordedOnceThatIsOver(t *testing.T) {
	for name, outage := range map[string]func(testenv.Links){"cut": testenv.Links.Cut, "stalled": testenv.Links.Stall} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
				for key, result := range map[string][]byte{"small": []byte("receipt"), "large": largeResult[:100_000]} {
					l, links := e.LinkedLocker()
					shutDown := make(chan error)
					o := outcomeOf(l.Mutex(key).Once(e.Ctx, 0, time.Hour, func(context.Context) ([]byte, error) {
						e.Settle()
						outage(links)
						time.AfterFunc(13*time.Second, links.Heal)
						go func() { shutDown <- l.Shutdown(e.Ctx) }()
						return result, nil
					}))
					require.NoError(e, o.err, key)
					require.NoError(e, testenv.Receive(e, shutDown))
					require.Equal(e, outcome{result, false, nil}, outcomeOf(e.Locker().Mutex(key).Once(e.Ctx, 0, time.Hour, returning(nil))))
				}
			})
		})
	}
}

func TestOnceTriesToRecordUntilItsLeaseOrItsContextEnds(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		for key, result := range map[string][]byte{"small": nil, "large": largeResult} {
			record := func(ctx context.Context, key string) (time.Duration, error) {
				l, links := e.LinkedLocker()
				began := time.Now()
				_, _, err := l.Mutex(key).Once(ctx, 0, time.Hour, func(context.Context) ([]byte, error) {
					links.Cut()
					return result, nil
				})
				e.Only(err, redislock.ErrUnavailable)
				return time.Since(began), err
			}
			took, _ := record(e.Ctx, key+":lease")
			require.InDelta(e, 30*time.Second, took, float64(time.Second), key)

			ctx, cancel := context.WithTimeout(e.Ctx, 8*time.Second)
			took, err := record(ctx, key+":context")
			cancel()
			require.InDelta(e, 8*time.Second, took, float64(time.Second), key)
			require.ErrorIs(e, err, context.DeadlineExceeded)
		}
	})
}

func TestJobWhoseContextHasEndedStillStoresItsResult(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		ctx, cancel := context.WithCancel(e.Ctx)
		require.NoError(e, outcomeOf(e.Locker().Mutex("k").Once(ctx, 0, time.Hour, func(context.Context) ([]byte, error) {
			cancel()
			return largeResult, nil
		})).err)
	})
}

func TestSuccessWhoseReplyIsLostIsReportedAfterKeepHasEnded(t *testing.T) {
	for name, c := range map[string]struct {
		outage  time.Duration
		another bool // runs the job during the outage
	}{"brief": {time.Second, false}, "run again": {time.Second, true}, "outlasts the record": {time.Minute, false}} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
				l, links := e.WarmLocker(redislock.WithTTL(5 * time.Minute))
				other, done := e.Locker(), make(chan outcome)
				go func() {
					done <- outcomeOf(l.Mutex("k").Once(e.Ctx, 0, time.Millisecond, func(context.Context) ([]byte, error) {
						time.Sleep(time.Millisecond)
						links.Mute()
						return []byte("receipt"), nil
					}))
				}()
				time.Sleep(100 * time.Millisecond)
				links.Cut()
				if c.another {
					require.True(e, outcomeOf(other.Mutex("k").Once(e.Ctx, 0, time.Millisecond, returning(nil))).ran)
				}
				time.Sleep(c.outage)
				links.Heal()
				if err := testenv.Receive(e, done).err; c.outage < time.Minute {
					require.NoError(e, err)
				} else {
					e.Only(err, redislock.ErrNoResult)
				}
			})
		})
	}
}

func TestSuccessIsNotReportedIfItsKeyWasGone(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.WarmLocker()
		_, err := l.Once(e.Ctx, "k", time.Millisecond, func(context.Context) error {
			e.Remove("k")
			links.LoseReply("#done")
			return nil
		})
		e.Only(err, redislock.ErrUnavailable)
	})
}

// A limitedConn is a connection to a proxy that hangs up on a large request.
type limitedConn struct {
	net.Conn
	limit int
}

func (c limitedConn) Write(data []byte) (int, error) {
	if len(data) > c.limit {
		return 0, errors.Join(net.ErrClosed, c.Close())
	}
	return c.Conn.Write(data)
}

func TestSuccessIsRecordedWithoutAResultThatIsRefused(t *testing.T) {
	refused := func(e *testenv.Env, l *redislock.Locker) {
		for _, ran := range []bool{true, false} {
			o := outcomeOf(l.Mutex("k").Once(e.Ctx, 0, time.Hour, returning(largeResult)))
			e.Only(o.err, redislock.ErrNoResult)
			require.Equal(e, ran, o.ran)
		}
	}
	t.Run("by the server", func(t *testing.T) {
		testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
			require.NoError(e, e.Redis.ConfigSet(e.Ctx, "client-query-buffer-limit", "1mb").Err())
			refused(e, e.Locker())
		})
	})
	t.Run("by a proxy", func(t *testing.T) {
		testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
			client, _ := fakeredis.Connect(e, m, wrapConns(func(c net.Conn) net.Conn { return limitedConn{c, 64 << 10} }))
			e.Within(time.Second, func() { refused(e, e.LockerOn(client)) })
		})
	})
	t.Run("by a link that is too slow", func(t *testing.T) {
		testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
			l, links := e.LinkedLocker(redislock.WithTTL(10*time.Second), redislock.WithoutWatchdog())
			links[0].Narrow(50_000)
			refused(e, l)
		})
	})
}

func wrapConns(wrap func(net.Conn) net.Conn) func(*redis.Options) {
	return func(o *redis.Options) {
		dial := o.Dialer
		o.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			c, err := dial(ctx, network, addr)
			return wrap(c), err
		}
	}
}

type countedConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countedConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	c.received.Add(int64(n))
	return n, err
}

func TestLockerReadsAResultOnceForAllWhoWait(t *testing.T) {
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		const callers = 30
		var received atomic.Int64
		client, _ := fakeredis.Connect(e, m, wrapConns(func(c net.Conn) net.Conn { return countedConn{c, &received} }))
		l := e.LockerOn(client)
		var wg sync.WaitGroup
		require.NoError(e, outcomeOf(e.Locker().Mutex("k").Once(e.Ctx, 0, time.Hour, func(context.Context) ([]byte, error) {
			for range callers {
				wg.Go(func() {
					o := outcomeOf(l.Mutex("k").Once(e.Ctx, time.Minute, time.Hour, returning(nil)))
					if assert.NoError(e, o.err) && assert.True(e, bytes.Equal(largeResult, o.result)) {
						o.result[0]++ // each has a copy of its own
					}
				})
			}
			e.Eventually("all to queue", func() bool { return e.Status(l, "k").Waiting == callers })
			return largeResult, nil
		})).err)
		wg.Wait()
		require.Less(e, received.Load(), int64(len(largeResult)*3/2))
	})
}

func TestKeptKeyKeepsTheTimeAtWhichItWasTaken(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l := e.Locker()
		for key, work := range map[string]func(key string, fn func(context.Context) error) error{
			"once": func(key string, fn func(context.Context) error) error {
				_, err := l.Once(e.Ctx, key, time.Hour, fn)
				return err
			},
			"minimum hold": func(key string, fn func(context.Context) error) error {
				return l.Do(e.Ctx, key, fn, redislock.WithMinHold(time.Hour))
			},
		} {
			first := e.TakeAll(e.Locker().Mutex(key))
			time.AfterFunc(3*time.Second, func() { assert.NoError(e, first.Unlock(e.Ctx)) })
			var began time.Time
			require.NoError(e, work(key, func(context.Context) error {
				began = time.Now()
				return nil
			}))
			time.Sleep(59 * time.Minute)
			require.WithinDuration(e, began, e.Status(l, key).Holders[0].Since, 100*time.Millisecond, key)
			time.Sleep(time.Minute + time.Second)
			require.Empty(e, e.Keys())
		}
	})
}

func TestWorkThatFinishesDespiteRevokeCounts(t *testing.T) {
	for name, noticed := range map[string]bool{"noticed": true, "unnoticed": false} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
				l := e.Locker()
				if noticed {
					l = e.Locker(redislock.WithRenewEvery(100 * time.Millisecond))
				}
				work := func(ctx context.Context) error {
					if revoke(e, redislock.LeaseFrom(ctx).Key()); noticed {
						<-ctx.Done()
					}
					return nil
				}
				_, onceErr := l.Once(e.Ctx, "job", time.Hour, work)
				for _, err := range []error{onceErr, l.Reentrant("kept", redislock.WithMinHold(time.Hour)).Do(e.Ctx, 0, work)} {
					if noticed {
						e.Only(err, redislock.ErrLost)
					} else {
						require.NoError(e, err)
					}
				}
				ran, err := l.Once(e.Ctx, "job", time.Hour, testenv.Nothing)
				require.NoError(e, err)
				require.False(e, ran)
				for _, key := range []string{"job", "kept"} {
					holder := e.Status(l, key).Holders[0]
					require.True(e, holder.Kept)
					e.Only(l.Revoke(e.Ctx, key, holder.ID), redislock.ErrNotHeld)
				}
			})
		})
	}
}
