package faultrun

import (
	"context"
	"errors"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/format"
)

// recoveryLimit is far above what recovery takes, because tests share the machine.
const recoveryLimit = time.Minute

// resume requires that the same Lockers get every key again, contending and with
// every kind of lock.
func (r *round) resume(survivors []*client) {
	var wg sync.WaitGroup
	for n, c := range survivors {
		// A hold that is not released must still be there for requireNoLeftovers. A
		// hasty client cannot promise that, as its requests may run late.
		ttl := 10 * recoveryLimit
		if c.timeout == hasty || r.deployment.guarded {
			ttl = longestTTL
		}
		for first := range contenders() {
			wg.Go(func() {
				for i := first; i < len(keys) && !r.t.Failed(); i += contenders() {
					r.retake(c, c.target(r.kinds[(n+i)%len(r.kinds)], neighbours(i), false, redislock.WithTTL(ttl)))
				}
			})
		}
	}
	wg.Wait()
}

// retake first makes an attempt that is likely to be cancelled in flight or in the
// queue, and must leave nothing either way.
func (r *round) retake(c *client, t target) {
	record := func(ctx context.Context) error {
		seen := r.history.witness(redislock.LeaseFrom(ctx), t.keys, t.class, c.name+", after the faults")
		seen.hold.client, seen.hold.asked = c.name, seen.hold.granted
		seen.end()
		return nil
	}
	brief, cancel := context.WithTimeout(r.t.Context(), time.Millisecond)
	defer cancel()
	_ = t.lock.Do(brief, redislock.Forever, record)

	err := t.lock.Do(r.t.Context(), recoveryLimit, record)
	if !errors.Is(err, redislock.ErrLost) { // it was granted, and then the machine stalled
		assert.NoError(r.t, err, "locking did not resume for %s", c.name)
	}
}

var libraryFrame = regexp.MustCompile(`(?m)^.*/redislock(/internal/[a-z]+)?\..*$`)

// requireNoLeftovers looks while the Lockers are still open, so Close cannot hide any.
func (r *round) requireNoLeftovers(survivors []*client) {
	for _, s := range r.deployment.servers {
		rdb := s.Client(r.t).Conn()
		if r.deployment.cluster { // or a replica would not say how long a key has left
			require.NoError(r.t, rdb.ReadOnly(r.t.Context()).Err())
		}
		require.EventuallyWithT(r.t, func(t *assert.CollectT) {
			stored, err := rdb.Keys(r.t.Context(), "*").Result()
			require.NoError(t, err)
			for _, key := range slices.DeleteFunc(stored, isFenceCounter) {
				ctx := r.t.Context()
				if left := rdb.PTTL(ctx, key).Val(); strings.HasSuffix(key, "redislock:success") && 0 < left && left <= format.SuccessLinger {
					continue // it is there for waiters that look late
				}
				t.Errorf("at %d, %q is left for %v: %s%v", time.Now().UnixMilli(), key,
					rdb.PTTL(ctx, key).Val(), rdb.Get(ctx, key).Val(), rdb.HGetAll(ctx, key).Val())
			}
			channels, err := rdb.PubSubChannels(r.t.Context(), "*").Result()
			require.NoError(t, err)
			assert.Empty(t, channels, "subscriptions")
		}, recoveryLimit, 200*time.Millisecond)
	}
	for _, c := range survivors {
		if c.timeout == hasty {
			c.crash() // it would go on for 30 s, cleaning up after requests that timed out
		}
	}
}

// requireNoGoroutines looks at the whole process, so every set-up's round must be over.
// The patient clients are still open.
func requireNoGoroutines(t *testing.T) {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		var stacks strings.Builder
		require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
		assert.Empty(t, libraryFrame.FindAllString(stacks.String(), -1), "goroutines")
	}, recoveryLimit, 200*time.Millisecond)
}
