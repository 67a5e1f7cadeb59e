package integration_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// After a failover and back, the primary is the same process as before, and the client's connections
// are still open. But it has been a replica meanwhile, so it may lack holds as any successor may.
func TestPrimaryThatTakesOverAgainCausesAPause(t *testing.T) {
	t.Parallel()
	primary := testredis.Start(t)
	e := testenv.EnvWith(t, primary.Client)
	l := e.Locker()
	e.Unlock(e.Take(l.Mutex("k")))
	standIn := testredis.Start(t)
	for range 2 { // the second time, the Locker knows of an earlier promotion from the same primary
		require.NoError(t, standIn.Client(t).Incr(e.Ctx, "writes").Err())
		require.NoError(t, e.Redis.Do(e.Ctx, "replicaof", standIn.Host, standIn.Port).Err())
		e.Eventually("the data to be replaced", func() bool { return strings.Contains(e.Redis.Info(e.Ctx, "replication").Val(), "link_status:up") })
		time.Sleep(300 * time.Millisecond) // longer than a Locker relies on what a server has said of itself
		require.NoError(t, e.Redis.Do(e.Ctx, "replicaof", "no", "one").Err())

		began := time.Now()
		lease := e.Take(l.Mutex("k"))
		require.GreaterOrEqual(t, time.Since(began), 2*time.Second)
		e.Unlock(lease)
	}
}
