package faultrun

import (
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/link"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// A pair is a primary and its replica, with the test in the part of Sentinel.
type pair struct {
	t           *testing.T
	primary     atomic.Pointer[testredis.Server] // where new connections go
	replica     *testredis.Server
	replication *link.Link
	host, port  string // of replication
}

func startPair(t *testing.T) *pair { return startPairWith(t, advanceFences) }

// startPairWith calls prepare on the primary, before it has a replica.
func startPairWith(t *testing.T, prepare func(*testing.T, *testredis.Server)) *pair {
	// A replica synchronised through a file is back in service sooner.
	start := func() *testredis.Server {
		return testredis.Start(t, deafUser, "repl-diskless-sync no", "rdbcompression no")
	}
	p := &pair{t: t, replica: start()}
	p.primary.Store(start())
	prepare(t, p.primary.Load())

	p.replication = link.New(p.dial)
	t.Cleanup(p.replication.Close)
	addr, err := p.replication.Listen()
	require.NoError(t, err)
	p.host, p.port, err = net.SplitHostPort(addr)
	require.NoError(t, err)
	p.rejoin()
	return p
}

func (p *pair) dial() (net.Conn, error) { return p.primary.Load().Dial() }

// promote swaps the roles. The old primary is not told, and keeps its clients.
func (p *pair) promote() {
	p.replication.Cut()
	command(p.t, p.replica, "replicaof", "no", "one")
	p.replica = p.primary.Swap(p.replica)
}

// rejoin makes the other server a replica, and waits until it is fit to be promoted.
func (p *pair) rejoin() {
	p.replication.Heal()
	command(p.t, p.replica, "replicaof", p.host, p.port)
	command(p.t, p.replica, "client", "kill", "type", "normal")
	command(p.t, p.replica, "client", "kill", "type", "pubsub")
	p.awaitReplica()
}

func (p *pair) awaitReplica() {
	rdb := p.primary.Load().Client(p.t)
	testredis.AwaitReplica(p.t, rdb, "probe")
	require.NoError(p.t, rdb.Close())
}

// lag leaves the replica behind, so that a promotion has something to lose.
func (p *pair) lag(rng *rand.Rand) {
	p.replication.Stall()
	time.Sleep(upTo(rng, 200*time.Millisecond))
}

// replicated relies on WithReplicas through promotions that lose what the replica lacks.
func (p *pair) replicated() *deployment {
	return &deployment{
		servers: []*testredis.Server{p.primary.Load(), p.replica},
		nodes:   []func() (net.Conn, error){p.dial},
		options: []redislock.Option{redislock.WithReplicas(1)},
		tracks: [][]fault{{
			{name: "primary frozen", harm: delays, strike: func(rng *rand.Rand) { freeze(p.t, p.primary.Load(), outage(rng)) }},
			{name: "replica frozen", harm: delays, strike: func(rng *rand.Rand) { freeze(p.t, p.replica, outage(rng)) }},
			{name: "promotion after a kill", harm: disconnects, strike: func(rng *rand.Rand) {
				p.lag(rng)
				p.primary.Load().Kill()
				p.promote()
				require.NoError(p.t, p.replica.Restart())
				p.rejoin()
			}},
			// The old primary lacks the tokens that the new one grants.
			{name: "promotion beside a live primary", harm: dropsKeys, strike: func(rng *rand.Rand) {
				p.lag(rng)
				p.promote()
				time.Sleep(outage(rng))
				p.rejoin()
			}},
		}},
	}
}

// A full resync takes as long as loading this many keys of ballast, slowly.
const (
	ballastKeys  = 1500
	keyLoadDelay = 2 * time.Millisecond
)

// endpoint is a managed service whose name moves in a planned failover. Nothing is lost,
// but the old primary keeps its clients, and answers LOADING for most of the longest TTL.
func (p *pair) endpoint() *deployment {
	// The ballast is in a database that the workload does not use.
	rdb := testredis.NewClient(p.t, &redis.Options{Addr: p.primary.Load().Addr, DB: 1})
	ballast := map[string]string{}
	for i := range ballastKeys {
		ballast[strconv.Itoa(i)] = strings.Repeat("x", 1024) // Redis answers between such keys
	}
	require.NoError(p.t, rdb.MSet(p.t.Context(), ballast).Err())
	for _, s := range []*testredis.Server{p.primary.Load(), p.replica} {
		// Redis 6.2 lacks this setting, and is silent while it loads so little.
		_ = s.Client(p.t).ConfigSet(p.t.Context(), "loading-process-events-interval-bytes", "1024").Err()
	}
	return &deployment{
		servers: []*testredis.Server{p.primary.Load(), p.replica},
		nodes:   []func() (net.Conn, error){p.dial},
		durable: true,
		tracks: [][]fault{{
			{name: "primary demoted with a full resync", harm: delays, strike: func(*rand.Rand) { p.demote() }, settle: p.awaitReplica},
		}},
	}
}

// demote swaps the roles without losing a write, and returns once the old primary is loading.
func (p *pair) demote() {
	old, next := p.primary.Load(), p.replica
	command(p.t, old, "config", "set", "key-load-delay", keyLoadDelay.Microseconds())
	command(p.t, old, "client", "pause", recoveryLimit.Milliseconds(), "write")
	p.awaitInfo(next, func(info map[string]string) bool {
		return info["slave_repl_offset"] == p.info(old)["master_repl_offset"]
	})
	p.promote()
	// A second promotion makes it forget the history that the two share. Its link is cut meanwhile.
	command(p.t, next, "replicaof", p.host, p.port)
	command(p.t, next, "replicaof", "no", "one")
	fullResyncs := p.info(next)["sync_full"]

	p.replication.Heal()
	command(p.t, old, "replicaof", p.host, p.port)
	p.awaitInfo(old, func(info map[string]string) bool { return info["loading"] == "1" || info["master_link_status"] == "up" })
	command(p.t, old, "client", "unpause")
	require.NotEqual(p.t, fullResyncs, p.info(next)["sync_full"], "the resync was not a full one")
}

func (p *pair) info(s *testredis.Server) map[string]string {
	rdb := s.Client(p.t)
	sections, err := rdb.InfoMap(p.t.Context()).Result()
	require.NoError(p.t, errors.Join(err, rdb.Close()))
	fields := map[string]string{}
	for _, section := range sections {
		maps.Copy(fields, section)
	}
	return fields
}

func (p *pair) awaitInfo(s *testredis.Server, ok func(map[string]string) bool) {
	for began := time.Now(); !ok(p.info(s)); time.Sleep(5 * time.Millisecond) {
		require.Less(p.t, time.Since(began), recoveryLimit, "waiting for replication")
	}
}
