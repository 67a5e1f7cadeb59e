package integration_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// Each load takes longer than a read timeout to cross the link, and a lease beside it has a TTL of a second.
func TestLargeValuesOnANarrowLinkGetThroughAndDelayNoRenewal(t *testing.T) {
	const bytesPerSecond = 1 << 20
	result, metadata := make([]byte, 1<<20), redislock.WithMetadata(strings.Repeat("é", 8<<10))
	once := func(e *testenv.Env, l *redislock.Locker, i int) error {
		_, _, err := l.Mutex(fmt.Sprint("job:", i)).Once(e.Ctx, 0, time.Hour, func(context.Context) ([]byte, error) { return result, nil })
		return err
	}
	for name, load := range map[string]struct {
		callers int
		prepare func(*testenv.Env)
		call    func(e *testenv.Env, l *redislock.Locker, i int) error
	}{
		"storing results": {callers: 8, call: once},
		"reading results": {callers: 14, call: once, prepare: func(e *testenv.Env) {
			for i := range 14 {
				require.NoError(e, once(e, e.Locker(), i))
			}
		}},
		"metadata": {callers: 120, call: func(e *testenv.Env, l *redislock.Locker, i int) error {
			return l.Do(e.Ctx, fmt.Sprint("key:", i), testenv.Nothing, metadata)
		}},
		"pages": {callers: 60, prepare: func(e *testenv.Env) {
			for l := e.Locker(metadata, redislock.WithTTL(time.Hour)); l.Stats().Held < 3; {
				e.Take(l.Shared("large"))
			}
		}, call: func(e *testenv.Env, l *redislock.Locker, _ int) error {
			_, err := l.Inspect(e.Ctx, "large")
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
				if load.prepare != nil {
					load.prepare(e)
				}
				l, links := e.WarmLocker()
				lease := e.Take(l.Mutex("held", redislock.WithTTL(time.Second)))
				links[0].Narrow(bytesPerSecond)
				atOnce(load.callers, func(i int) { assert.NoError(e, load.call(e, l, i)) })
				require.NoError(e, lease.Err())
				links.Heal()
			})
		})
	}
}

func TestPollsGiveWayToAcquires(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.WarmLocker(redislock.WithTTL(time.Hour))
		leases := takeMany(e, 750, func(i int) *redislock.Lock { return l.Mutex(fmt.Sprint("order:", i)) })
		links.Delay(5 * time.Millisecond)
		links[0].Narrow(400_000)
		locksIn := func(d time.Duration) (n int) {
			for began := time.Now(); time.Since(began) < d; n++ {
				require.NoError(e, l.Do(e.Ctx, "free", testenv.Nothing))
			}
			return n
		}
		alone := locksIn(time.Second)
		for _, lease := range leases {
			lease.Wanted(0)
		}
		locksIn(time.Second)
		beside := locksIn(time.Second)
		t.Logf("%d locks beside the polls, against %d", beside, alone)
		require.Greater(e, beside, alone*2/3)

		// Every key still has its turn.
		testenv.Start(e.Ctx, e.Locker().Mutex(leases[0].Key()), time.Minute)
		locksIn(2 * time.Second)
		e.Within(0, func() { testenv.Receive(e, leases[0].Wanted(0)) })
		links.Heal()
	})
}
