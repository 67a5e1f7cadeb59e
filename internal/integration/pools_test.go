package integration_test

import (
	"context"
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

// go-redis notices that a plain socket has been closed. A pipe, like a TLS connection, fails its next use.
func TestConnectionsThatTheServerHasClosedUseUpNoCall(t *testing.T) {
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		client, path := fakeredis.Connect(e, m)
		l := e.LockerOn(client)
		closeTen := func() {
			path.Delay(time.Millisecond)
			atOnce(10, func(int) {
				_, err := client.Pipelined(e.Ctx, func(p redis.Pipeliner) error { return p.Ping(e.Ctx).Err() })
				assert.NoError(e, err)
			})
			path.Cut()
			path.Heal()
		}
		closeTen()
		lease := e.Take(l.Mutex("k"))
		closeTen()
		require.Equal(e, 1, countLocks(e, l))
		closeTen()
		e.Unlock(lease)
	})
}

func countLocks(e *testenv.Env, l *redislock.Locker) (n int) {
	for _, err := range l.List(e.Ctx, "") {
		require.NoError(e, err)
		n++
	}
	return n
}

func TestCredentialsMayTakeLongerThanARequest(t *testing.T) {
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		var cached atomic.Bool
		client, _ := fakeredis.Connect(e, m, func(o *redis.Options) {
			o.CredentialsProviderContext = func(ctx context.Context) (user, password string, err error) {
				if !cached.Load() {
					select {
					case <-time.After(7 * time.Second):
						cached.Store(true)
					case <-ctx.Done():
						err = ctx.Err()
					}
				}
				return "", "", err
			}
		})
		l := e.LockerOn(client)
		e.Within(12*time.Second, func() { require.NoError(e, l.Do(e.Ctx, "k", testenv.Nothing)) })
	})
}

func TestListWorksWhileTheApplicationFillsTheMainPool(t *testing.T) {
	testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
		client, _ := fakeredis.Connect(e, m, func(o *redis.Options) { o.PoolSize = 1 })
		l, borrowed := e.LockerOn(client), client.Conn()
		defer func() { _ = borrowed.Close() }()
		require.NoError(e, borrowed.Ping(e.Ctx).Err())
		e.Take(l.Mutex("k"))
		e.Within(0, func() { require.Equal(e, 1, countLocks(e, l)) })
	})
}
