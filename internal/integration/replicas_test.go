package integration_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/link"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// A pair is a primary and a replica whose link can be stalled.
type pair struct {
	*testenv.Env
	primary, replica *testredis.Server
	replication      *link.Link
}

func startPair(t *testing.T) pair {
	primary := testredis.Start(t)
	addr, replication := primary.Proxy(t)
	return pair{testenv.EnvOn(t, primary), primary, testredis.StartReplica(t, primary, addr), replication}
}

// promote crashes the primary, and returns a Locker on what was its replica.
func (p pair) promote() *redislock.Locker {
	p.primary.Kill()
	client := p.replica.Client(p.T)
	require.NoError(p, client.Do(p.Ctx, "replicaof", "no", "one").Err())
	return p.LockerOn(client)
}

func TestPromotedReplicaGivesASecondHolderOnlyWithoutReplicas(t *testing.T) {
	t.Parallel()
	// Each way of acquiring calls cut just before the write that grants the lock.
	ways := map[string]func(p pair, l *redislock.Locker, ls testenv.Links, cut func()) (*redislock.Lease, error){
		"free": func(p pair, l *redislock.Locker, _ testenv.Links, cut func()) (*redislock.Lease, error) {
			cut()
			return l.Mutex("ledger").TryLock(p.Ctx)
		},
		"resent": func(p pair, l *redislock.Locker, ls testenv.Links, cut func()) (*redislock.Lease, error) {
			cut()
			ls.LoseReply("ledger")
			return l.Reentrant("ledger").TryLock(p.Ctx)
		},
		"handed over": func(p pair, l *redislock.Locker, _ testenv.Links, cut func()) (*redislock.Lease, error) {
			cut()
			first := p.Take(p.Locker().Mutex("ledger"))
			waiter := testenv.Start(p.Ctx, l.Mutex("ledger"), 4*time.Second)
			observer := p.Locker()
			p.Eventually("the waiter to queue", func() bool { return p.Status(observer, "ledger").Waiting == 1 })
			p.Unlock(first)
			err := p.Failure(waiter)
			return waiter.Lease, err
		},
	}
	for name, acquire := range ways {
		for replicas := range 2 {
			t.Run(fmt.Sprint(name, " with ", replicas), func(t *testing.T) {
				t.Parallel()
				p := startPair(t)
				l, ls := p.WarmLocker(redislock.WithReplicas(replicas))
				first, err := acquire(p, l, ls, p.replication.Stall)
				require.Zero(t, ls[0].Armed())
				if replicas == 1 {
					p.Only(err, redislock.ErrUnavailable)
					require.ErrorContains(t, err, "replicas")
					p.Empty()
				}
				second := p.Take(p.promote().Mutex("ledger"))
				require.NoError(t, second.Err())
				require.Equal(t, replicas == 0, first != nil && first.Err() == nil, "whether there are two holders")
			})
		}
	}
}

func TestAcknowledgedLockSurvivesPromotion(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	first := p.Take(p.Locker().Mutex("k"))
	waiter := p.Enqueue(p.Ctx, "k", p.Locker().Mutex("k", redislock.WithReplicas(1)))
	p.Unlock(first)
	fence := p.Fence(p.Granted(waiter))
	p.replication.Stall()
	p.Refused(p.promote().Mutex("k"))
	counter, err := p.replica.Client(t).Get(p.Ctx, "k{k}redislock:fence").Int64()
	require.NoError(t, err)
	require.Equal(t, fence, counter)
}

func TestRenewalAndFenceNeedTheReplicaToo(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	l := p.Locker(redislock.WithReplicas(1))
	short, long := p.Take(l.Mutex("short", redislock.WithTTL(testenv.ShortTTL))), p.Take(l.Mutex("long"))
	p.replication.Stall()
	p.Only(long.Extend(p.Ctx, time.Second), redislock.ErrUnavailable)
	ctx, cancel := context.WithTimeout(p.Ctx, time.Second)
	defer cancel()
	_, err := long.Fence(ctx)
	p.Only(err, redislock.ErrUnavailable)
	p.Refused(l.Mutex("long"))
	p.Lost(short)
}

// unacknowledged checks that WAIT reaches the primary of each key: the replica of
// the first is frozen, and those of the others are not.
func unacknowledged(e *testenv.Env, replica *testredis.Server, cutOff string, others ...string) {
	l := e.Locker(redislock.WithReplicas(1))
	require.NoError(e, l.Do(e.Ctx, cutOff, testenv.Nothing))
	require.NoError(e, replica.Freeze())
	for range 3 {
		e.Only(l.Mutex(cutOff).Do(e.Ctx, 0, testenv.Nothing), redislock.ErrUnavailable)
		e.Empty()
		for _, key := range others {
			require.NoError(e, l.Mutex(key).Do(e.Ctx, time.Minute, testenv.Nothing))
		}
	}
	require.NoError(e, replica.Thaw())
	require.NoError(e, l.Do(e.Ctx, cutOff, testenv.Nothing))
}

func TestReplicasOnSentinel(t *testing.T) {
	t.Parallel()
	s := testredis.StartSentinel(t)
	unacknowledged(testenv.EnvWith(t, s.Client), s.Replica, "k")
}

func TestReplicasOnCluster(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, true)
	e := testenv.EnvWith(t, c.Client)
	unacknowledged(e, c.Replicas[0], c.KeyOn(t, 0, "k"), c.KeyOn(t, 1, "k"), c.KeyOn(t, 2, "k"))

	// WAIT follows its script through a redirect.
	key := c.KeyOn(t, 1, "moving")
	lease := e.Granted(testenv.Start(e.Ctx, e.Locker().Mutex(key, redislock.WithReplicas(1)), time.Minute))
	move, finish := c.Migrate(t, key, 1, 2)
	move()
	require.NoError(t, lease.Extend(e.Ctx, time.Minute))
	require.NoError(t, c.Replicas[2].Freeze())
	e.Only(lease.Extend(e.Ctx, time.Minute), redislock.ErrUnavailable)
	require.NoError(t, c.Replicas[2].Thaw())
	finish()
	e.Unlock(lease)
}

func TestTwoReplicasMustBothAcknowledge(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	testredis.StartReplica(t, p.primary, p.primary.Addr)
	two := p.Locker(redislock.WithReplicas(2))
	lease := p.Granted(testenv.Start(p.Ctx, two.Mutex("held"), time.Minute))

	p.replication.Stall()
	p.Only(lease.Extend(p.Ctx, time.Minute), redislock.ErrUnavailable)
	p.Only(two.Mutex("two").Do(p.Ctx, 0, testenv.Nothing), redislock.ErrUnavailable)
	require.NoError(t, p.Locker(redislock.WithReplicas(1)).Do(p.Ctx, "one", testenv.Nothing))
	p.replication.Heal()
	require.NoError(t, two.Do(p.Ctx, "two", testenv.Nothing))
}

func TestReleaseThatTheReplicaMissedIsRepeatedAfterItsPromotion(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	l, ls := p.LinkedLocker(redislock.WithReplicas(1), redislock.WithTTL(time.Hour))
	var leases []*redislock.Lease
	for _, lock := range []*redislock.Lock{
		l.Mutex("mutex"), l.Reentrant("reentrant"), l.Shared("shared"), l.Semaphore("semaphore", 2), l.Multi([]string{"a", "b"}),
		l.Mutex("kept briefly", redislock.WithMinHold(10*time.Minute)),
		l.Reentrant("kept for long", redislock.WithMinHold(24*time.Hour)),
	} {
		leases = append(leases, p.Granted(testenv.Start(p.Ctx, lock, time.Minute)))
	}
	p.replication.Stall()
	p.Unlock(leases...)
	require.Len(t, p.Keys(), 2)

	p.promote()
	ls[0].Move(p.replica.Dial)
	promoted := p.replica.Client(t)
	p.Eventually("the releases to reach the new primary", func() bool {
		return promoted.DBSize(p.Ctx).Val() == 2 &&
			promoted.PTTL(p.Ctx, "kept briefly").Val() <= 10*time.Minute && promoted.PTTL(p.Ctx, "kept for long").Val() > 23*time.Hour
	})
	require.Greater(t, promoted.PTTL(p.Ctx, "kept briefly").Val(), 5*time.Minute)
}
