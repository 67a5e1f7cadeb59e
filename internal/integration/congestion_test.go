package integration_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// Together the callers' requests take over a second to cross the link.
func TestShortReadTimeoutKeepsHalfTheRateOfANarrowLink(t *testing.T) {
	t.Parallel()
	const callers, bytesPerSecond, lasts = 1000, 200_000, 5 * time.Second
	locksWith := func(readTimeout, freeze time.Duration) (locks int64) {
		testenv.FakeServer(t, func(e *testenv.Env, m *miniredis.Miniredis) {
			client, path := clientWith(e, m, redis.Options{
				ReadTimeout: readTimeout, MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
			})
			l := e.LockerOn(client)
			held := takeMany(e, 20, func(i int) *redislock.Lock {
				return l.Mutex(fmt.Sprint("held:", i), redislock.WithTTL(3*time.Second))
			})
			e.Unlock(e.Take(l.Mutex("warm-up")))
			path.Narrow(bytesPerSecond)
			if freeze > 0 {
				path.Stall()
				time.AfterFunc(freeze, func() { path.Heal(); path.Narrow(bytesPerSecond) })
			}
			ctx, cancel := context.WithTimeout(e.Ctx, freeze+lasts)
			defer cancel()
			var done atomic.Int64
			atOnce(callers, func(caller int) {
				for i := 0; ctx.Err() == nil; i++ {
					if l.Do(ctx, fmt.Sprint(caller, ":", i), testenv.Nothing) == nil {
						done.Add(1)
					}
				}
			})
			for _, lease := range held {
				require.NoError(e, lease.Err(), "with a read timeout of %v", readTimeout)
			}
			path.Heal()
			locks = done.Load()
		})
		return locks
	}
	patient := locksWith(5*time.Second, 0)
	for _, freeze := range []time.Duration{0, time.Second} {
		hasty := locksWith(300*time.Millisecond, freeze)
		t.Logf("%d locks after a freeze of %v, against %d", hasty, freeze, patient)
		require.Greater(t, hasty, patient/2)
	}
}
