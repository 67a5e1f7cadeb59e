package redislocktest_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/redislocktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestLoseEndsEveryLeaseOnTheKeyAndNoOther(t *testing.T) {
	l := redislocktest.New(t)
	var leases []*redislock.Lease
	for _, key := range []string{"k", "k", "other"} {
		lease, err := l.Shared(key).TryLock(t.Context())
		require.NoError(t, err)
		leases = append(leases, lease)
	}
	l.Lose("k")
	require.ErrorIs(t, context.Cause(leases[0].Context()), redislock.ErrLost)
	require.ErrorIs(t, leases[1].Err(), redislock.ErrLost)
	require.NoError(t, leases[2].Err())
	l.Hold("k")
}

func TestDownAndUpTakeEffectAtOnce(t *testing.T) {
	l := redislocktest.New(t)
	tryMany := func(want error) {
		var wg sync.WaitGroup
		for i := range 50 {
			wg.Go(func() {
				_, err := l.Mutex(fmt.Sprint(i)).TryLock(t.Context())
				assert.ErrorIs(t, err, want)
			})
		}
		wg.Wait()
	}
	l.Down()
	tryMany(redislock.ErrUnavailable)
	l.Up()
	tryMany(nil)
}

// complaints is a test that keeps its errors.
type complaints struct {
	testing.TB
	said []string
}

func (c *complaints) Errorf(format string, args ...any) {
	c.said = append(c.said, fmt.Sprintf(format, args...))
}

func TestHelperThatCannotWorkFailsTheTest(t *testing.T) {
	c := &complaints{TB: t}
	l := redislocktest.New(c)
	l.Lose("typo")
	l.Hold("k")
	l.Hold("k")()
	l.Down()
	l.Lose("k")
	require.Len(t, c.said, 3)
	for i, want := range []string{`nobody holds "typo"`, "held by another", "Down was called"} {
		require.Contains(t, c.said[i], want)
	}
}
