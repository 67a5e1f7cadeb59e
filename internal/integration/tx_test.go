package integration_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/link"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func incrInTx(ctx context.Context, lease *redislock.Lease, keys ...string) error {
	return lease.Tx(ctx, func(tx redis.Pipeliner) error {
		for _, key := range keys {
			tx.Incr(ctx, key)
		}
		return nil
	})
}

func TestTxWithoutARightWritesNothing(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvOn(t, s)
	client := testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "app", Password: "secret"})
	allow := func(rule string) {
		require.NoError(t, e.Redis.Do(e.Ctx, "acl", "setuser", "app", "on", ">secret", "~*", "+@all", rule).Err())
	}
	allow("-discard")
	lease := e.Take(e.LockerOn(client).Mutex("k"))
	for _, command := range []string{"watch", "multi", "exec", "eval"} {
		allow("-" + command)
		err := incrInTx(e.Ctx, lease, "n")
		e.Only(err, redislock.ErrUnavailable)
		require.ErrorContains(t, err, "nothing was written")
		require.ErrorContains(t, err, "'"+command+"'")
		require.Equal(t, redis.Nil, client.Get(e.Ctx, "n").Err(), "neither written nor left inside MULTI")
	}
	allow("-incr")
	require.ErrorContains(t, incrInTx(e.Ctx, lease, "n"), "NOPERM")
	allow("-@transaction")
	require.NoError(t, e.Redis.Do(e.Ctx, "acl", "setuser", "app", "+watch", "+multi", "+exec").Err())
	require.NoError(t, incrInTx(e.Ctx, lease, "n"))
}

func TestTxBehindAProxyWithoutTransactions(t *testing.T) {
	t.Parallel()
	backend := testredis.Start(t)
	e := testenv.EnvWith(t, testredis.StartTwemproxy(t, backend).Client)
	lease := e.Take(e.Locker().Mutex("k"))
	err := incrInTx(e.Ctx, lease, "n")
	e.Only(err, redislock.ErrUnavailable)
	require.ErrorContains(t, err, "nothing was written: cannot open a transaction with WATCH and MULTI")
	require.Zero(t, backend.Client(t).Exists(e.Ctx, "n").Val())
	e.Unlock(lease)
}

// A limiter is a go-redis Limiter, which is asked just before each round trip.
type limiter func() error

func (l limiter) Allow() error     { return l() }
func (limiter) ReportResult(error) {}

func TestTxThatABreakerCutsShortLeavesItsConnectionClean(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvOn(t, s)
	for _, key := range []string{"limiter", "hook"} { // where the breaker is
		var open atomic.Bool
		breaker := func(where string) error {
			if where == key && open.Load() {
				return errors.New("the breaker is open")
			}
			return nil
		}
		client := testredis.NewClient(t, &redis.Options{Addr: s.Addr, Limiter: limiter(func() error { return breaker("limiter") })})
		client.AddHook(commandHook(func(_ context.Context, cmd redis.Cmder) error {
			if cmd.Name() == "incr" {
				open.Store(true)
			}
			return breaker("hook")
		}))
		e.Only(incrInTx(e.Ctx, e.Take(e.LockerOn(client).Mutex(key)), "n"), redislock.ErrUnavailable)
		open.Store(false)

		require.True(t, e.Redis.PExpire(e.Ctx, key, time.Minute).Val())
		conn := client.Conn()
		require.NoError(t, conn.Do(e.Ctx, "multi").Err())
		require.NoError(t, conn.Do(e.Ctx, "exec").Err(), "the lock is no longer watched")
		require.NoError(t, conn.Close())
		require.Equal(t, redis.Nil, client.Get(e.Ctx, "n").Err())
	}
}

func TestTxWithAHookThatRewritesOnlySomeKeys(t *testing.T) {
	testenv.On(t, []string{"redis", "cluster"}, func(e *testenv.Env) {
		lease := e.Take(withClientHook(e, prefixKeys).Locker().Mutex("{k}"))
		require.ErrorContains(e, incrInTx(e.Ctx, lease, "{k}n"), "hook")
		require.Equal(e, []string{"app:{k}"}, e.Keys())
		e.Unlock(lease)
	})
}

func TestTxOnAFrozenOrFullServer(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvWith(t, s.Client)
	lease := e.Take(e.Locker().Reentrant("k"))
	require.NoError(t, incrInTx(e.Ctx, lease, "n"))

	require.NoError(t, s.Freeze())
	ctx, cancel := context.WithTimeout(e.Ctx, 100*time.Millisecond)
	defer cancel()
	err := incrInTx(ctx, lease, "n")
	require.NoError(t, s.Thaw())
	e.Only(err, redislock.ErrUnavailable)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	require.NoError(t, e.Redis.ConfigSet(e.Ctx, "maxmemory", "1").Err())
	require.ErrorContains(t, incrInTx(e.Ctx, lease, "n"), "OOM")
	require.Equal(t, "1", e.Redis.Get(e.Ctx, "n").Val())
	require.NoError(t, lease.Err())
}

func TestTxWaitsForReplicas(t *testing.T) {
	t.Parallel()
	primary := testredis.Start(t)
	addr, replication := primary.Proxy(t)
	replica := testredis.StartReplica(t, primary, addr).Client(t)
	testredis.StartReplica(t, primary, primary.Addr) // it keeps up, but one of two is too few
	e := testenv.EnvWith(t, primary.Client)
	lease := e.Granted(testenv.Start(e.Ctx, e.Locker(redislock.WithReplicas(2)).Mutex("k"), time.Minute))
	require.NoError(t, incrInTx(e.Ctx, lease, "n"))
	require.Equal(t, "1", replica.Get(e.Ctx, "n").Val())

	replication.Stall()
	err := incrInTx(e.Ctx, lease, "n")
	e.Only(err, redislock.ErrUnavailable)
	require.ErrorContains(t, err, "too few replicas")
	require.ErrorContains(t, err, "may have run")
	require.Equal(t, "2", e.Redis.Get(e.Ctx, "n").Val())
}

func TestTxIsNotMisledByAConnectionToAReplicaThatLags(t *testing.T) {
	t.Parallel()
	primary, stale := testredis.Start(t), testredis.Start(t)
	e := testenv.EnvWith(t, primary.Client)
	endpoint := link.New(stale.Dial)
	t.Cleanup(endpoint.Close)
	client := testredis.NewClient(t, &redis.Options{Addr: primary.Addr, Dialer: endpoint.Dial})
	require.NoError(t, client.Ping(e.Ctx).Err()) // leaves a connection in the pool that Tx uses
	nobody := testredis.Start(t)
	nobody.Kill()
	require.NoError(t, stale.Client(t).Do(e.Ctx, "replicaof", "127.0.0.1", nobody.Port).Err())
	endpoint.Move(primary.Dial)

	lease := e.Take(e.LockerOn(client).Mutex("k"))
	require.NoError(t, incrInTx(e.Ctx, lease, "n"))
	require.Equal(t, "1", e.Redis.Get(e.Ctx, "n").Val())
}

func TestTxThroughSentinel(t *testing.T) {
	t.Parallel()
	s := testredis.StartSentinel(t)
	e := testenv.EnvWith(t, s.Client)
	lease := e.Granted(testenv.Start(e.Ctx, e.Locker().Mutex("k", redislock.WithTTL(time.Minute)), time.Minute))
	require.NoError(t, incrInTx(e.Ctx, lease, "n"))
	testredis.AwaitReplica(t, s.Primary.Client(t), "marker")
	s.Primary.Kill()
	e.Eventually("the failover", func() bool { return e.Redis.Set(e.Ctx, "marker", 1, 0).Err() == nil })
	require.NoError(t, incrInTx(e.Ctx, lease, "n"))
	require.Equal(t, "2", e.Redis.Get(e.Ctx, "n").Val())
}

func TestTxOnACluster(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, false)
	e := testenv.EnvWith(t, c.Client)
	l, tag := e.Locker(redislock.WithTTL(time.Minute)), c.KeyOn(t, 0, "a")
	key, old, fresh := "{"+tag+"}lock", "{"+tag+"}old", "{"+tag+"}fresh"
	lease := e.Take(l.Mutex(key))

	for _, elsewhere := range []string{c.KeyOn(t, 0, "b"), c.KeyOn(t, 1, "b")} {
		e.Only(incrInTx(e.Ctx, lease, elsewhere), redislock.ErrInvalid)
		e.Only(incrInTx(e.Ctx, lease, old, elsewhere), redislock.ErrInvalid)
		scattered := e.Take(l.Multi([]string{tag, elsewhere}))
		e.Only(incrInTx(e.Ctx, scattered, old), redislock.ErrInvalid)
		e.Unlock(scattered)
	}
	require.Equal(t, []string{key}, e.Keys())
	require.NoError(t, incrInTx(e.Ctx, lease, old))

	m := c.Migration(t, 0, 1, key)
	m.SetImporting()
	m.SetMigrating()
	done := make(chan error, 1)
	go func() { done <- incrInTx(e.Ctx, lease, old, fresh) }()
	for _, step := range []func(){
		func() { m.MoveSome(func(k string) bool { return k == old }) }, m.MoveAll, m.AssignOnTarget,
	} {
		time.Sleep(200 * time.Millisecond)
		require.Empty(t, done)
		step()
	}
	m.AssignOnSource()
	require.NoError(t, testenv.Receive(e, done))
	require.Equal(t, []any{"2", "1"}, e.Redis.MGet(e.Ctx, old, fresh).Val())
	e.Unlock(lease)
}

func TestTxSendsItsArgumentsAsTheyWereWhenItWasCalled(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvOn(t, s)
	ctx, leave := context.WithCancel(e.Ctx)
	left := make(chan struct{})
	// The caller leaves and reuses its memory just as go-redis is about to write the commands.
	var queued atomic.Bool
	client := testredis.NewClient(t, &redis.Options{Addr: s.Addr, Limiter: limiter(func() error {
		if queued.Swap(false) {
			leave()
			<-left
		}
		return nil
	})})
	client.AddHook(commandHook(func(_ context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "mset" {
			queued.Store(true)
		}
		select {
		case <-ctx.Done():
			return errors.New("the write that would abort the transaction is kept back")
		default:
			return nil
		}
	}))
	lease := e.Take(e.LockerOn(client).Mutex("k"))

	data, number, address := []byte("old"), 1, net.IP("old")
	link := &url.URL{Path: "old"} // a BinaryMarshaler
	args := []any{"mset", "data", data, "number", &number, "address", address, "link", link, "text", "old"}
	err := lease.Tx(ctx, func(tx redis.Pipeliner) error { return tx.Do(ctx, args...).Err() })
	copy(data, "new")
	copy(address, "new")
	number, link.Path, args[len(args)-1] = 2, "new", "new"
	close(left)

	e.Only(err, redislock.ErrUnavailable)
	e.Eventually("the transaction to run", func() bool { return e.Redis.Exists(e.Ctx, "data").Val() == 1 })
	require.Equal(t, []any{"old", "1", "old", "old", "old"}, e.Redis.MGet(e.Ctx, "data", "number", "address", "link", "text").Val())
}

// A cutConn breaks in the middle of the first reply that contains a mark.
type cutConn struct {
	net.Conn
	mark []byte
}

func (c cutConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	if i := bytes.Index(data[:n], c.mark); i >= 0 {
		return i, c.Close()
	}
	return n, err
}

func TestTxWhoseReplyIsCutShort(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvOn(t, s)
	client := testredis.NewClient(t, &redis.Options{Addr: s.Addr, Dialer: func(context.Context, string, string) (net.Conn, error) {
		conn, err := s.Dial()
		return cutConn{conn, []byte("second half")}, err
	}})
	require.NoError(t, e.Redis.Set(e.Ctx, "text", "first half, second half", 0).Err())
	var text *redis.StringCmd
	err := e.Take(e.LockerOn(client).Mutex("k")).Tx(e.Ctx, func(tx redis.Pipeliner) error {
		text = tx.Get(e.Ctx, "text")
		return nil
	})
	e.Only(err, redislock.ErrUnavailable)
	require.Equal(t, err, text.Err())
	require.Empty(t, text.Val())
}

func TestTxWithClientSideCaching(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvOn(t, s)
	client := redis.NewClient(&redis.Options{
		Addr: s.Addr, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}, ClientSideCacheTrackingMode: redis.TrackingModeOptOut,
	})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	var n *redis.StringCmd
	require.NoError(t, e.Take(e.LockerOn(client).Mutex("k")).Tx(e.Ctx, func(tx redis.Pipeliner) error {
		tx.Incr(e.Ctx, "n")
		n = tx.Get(e.Ctx, "n")
		return nil
	}))
	require.Equal(t, "1", n.Val())
}

// A poolCounter is a go-redis metrics recorder that is turned off, and so hears only of pools.
type poolCounter struct {
	redis.OTelRecorder
	registered atomic.Int32
}

func (*poolCounter) RecordConnectionWaitTime(context.Context, time.Duration, redis.ConnInfo)   {}
func (*poolCounter) RecordConnectionCreateTime(context.Context, time.Duration, redis.ConnInfo) {}
func (*poolCounter) RecordConnectionClosed(context.Context, redis.ConnInfo, string, error)     {}

func (*poolCounter) Enabled() bool                                   { return false }
func (c *poolCounter) RegisterPool(string, redis.Pooler)             { c.registered.Add(1) }
func (c *poolCounter) RegisterPubSubPool(string, redis.PubSubPooler) { c.registered.Add(1) }
func (*poolCounter) UnregisterPool(redis.Pooler)                     {}
func (*poolCounter) UnregisterPubSubPool(redis.PubSubPooler)         {}

// It is not parallel, because the recorder is the whole program's.
func TestTxRegistersNoPoolsForMetrics(t *testing.T) {
	e := testenv.EnvWith(t, testredis.Start(t).Client)
	lease, pools := e.Take(e.Locker().Mutex("k")), new(poolCounter)
	redis.SetOTelRecorder(pools)
	defer redis.SetOTelRecorder(nil)
	require.Positive(t, pools.registered.Swap(0), "it is told of the pools that exist")
	require.NoError(t, incrInTx(e.Ctx, lease, "n"))
	require.Zero(t, pools.registered.Load())
}
