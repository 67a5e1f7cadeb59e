// Package testenv runs a test of the public API on each kind of deployment, and has the
// assertions that those tests share.
package testenv

import (
	"context"
	"flag"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/link"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// Main is a TestMain that also fails the run if a goroutine is left.
func Main(m *testing.M) {
	logging.Disable()
	// Most tests wait rather than compute. A -parallel flag still overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	// With only a thread for each of two cores, every hop of a round trip waits its turn behind
	// the tests that do compute, for long enough to lose a lease. The kernel runs a thread that wakes at once.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 12))
	debug.SetGCPercent(400) // miniredis builds a Lua interpreter for each script that it runs
	goleak.VerifyTestMain(withAgedServers{m})
}

type withAgedServers struct{ tests *testing.M }

func (m withAgedServers) Run() int { return testredis.WithAgedServers(m.tests.Run) }

// An Env is a Redis deployment under test.
type Env struct {
	*testing.T
	Ctx context.Context
	// Nodes reach each independent node without faults; Redis is the first.
	Nodes []redis.UniversalClient
	Redis redis.UniversalClient
	// Connect returns a new client for each node, and their links if they have any.
	Connect func() ([]redis.UniversalClient, Links)
	// Slack is what a bound on time allows for a busy machine. Inside synctest it
	// is 0, so that is where bounds are exact.
	Slack time.Duration
	Minis []*miniredis.Miniredis // the nodes, if they are fake
}

// ReplyWith makes every fake node answer all commands with an error, or none if it is empty.
func (e *Env) ReplyWith(message string) {
	for _, m := range e.Minis {
		m.SetError(message)
	}
}

// A Backend runs a test on one kind of deployment.
type Backend func(t *testing.T, test func(*Env))

// NewEnv returns an Env on the nodes that connect reaches.
func NewEnv(t *testing.T, slack time.Duration, connect func() ([]redis.UniversalClient, Links)) *Env {
	limit := 24 * time.Hour
	if slack > 0 {
		limit = 2 * time.Minute
	}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	nodes, _ := connect()
	return &Env{T: t, Ctx: ctx, Nodes: nodes, Redis: nodes[0], Connect: connect, Slack: slack}
}

// Fake runs on n miniredis servers and synctest's clock.
func Fake(n int) Backend {
	return func(t *testing.T, test func(*Env)) {
		FakeServers(t, n, func(e *Env, _ []*miniredis.Miniredis) { test(e) })
	}
}

// FakeServer is Fake(1), and gives the test its server.
func FakeServer(t *testing.T, test func(*Env, *miniredis.Miniredis)) {
	FakeServers(t, 1, func(e *Env, all []*miniredis.Miniredis) { test(e, all[0]) })
}

// FakeServers is Fake(n), and gives the test its servers.
func FakeServers(t *testing.T, n int, test func(*Env, []*miniredis.Miniredis)) {
	synctest.Test(t, func(t *testing.T) {
		var all []*miniredis.Miniredis
		var dials []func() (*redis.Client, *link.Link)
		for range n {
			m := fakeredis.Start(t)
			all = append(all, m)
			dials = append(dials, func() (*redis.Client, *link.Link) { return fakeredis.Connect(t, m) })
		}
		// go-redis takes a second to notice that it need not redial.
		t.Cleanup(func() { time.Sleep(2 * time.Second) })
		e := NewEnv(t, 0, dialAll(dials))
		e.Minis = all
		test(e, all)
	})
}

// RealSlack is the Slack on the real clock.
const RealSlack = 10 * time.Second

// Servers runs on n real servers, each client behind its own TCP proxy.
func Servers(n int) Backend {
	return func(t *testing.T, test func(*Env)) {
		var all []*testredis.Server
		for range n {
			all = append(all, testredis.Start(t))
		}
		test(EnvOn(t, all...))
	}
}

// EnvOn returns an Env on real servers, each client behind its own TCP proxy.
func EnvOn(t *testing.T, servers ...*testredis.Server) *Env {
	var dials []func() (*redis.Client, *link.Link)
	for _, s := range servers {
		dials = append(dials, func() (*redis.Client, *link.Link) {
			addr, l := s.Proxy(t)
			return testredis.NewClient(t, &redis.Options{Addr: addr}), l
		})
	}
	return NewEnv(t, RealSlack, dialAll(dials))
}

// EnvWith returns an Env on the deployment that client reaches, without links.
func EnvWith[C redis.UniversalClient](t *testing.T, client func(testing.TB) C) *Env {
	return NewEnv(t, RealSlack, func() ([]redis.UniversalClient, Links) { return []redis.UniversalClient{client(t)}, nil })
}

// Cluster runs on a real Cluster of three primaries.
func Cluster(t *testing.T, test func(*Env)) {
	test(EnvWith(t, testredis.StartCluster(t, false).Client))
}

func dialAll(dials []func() (*redis.Client, *link.Link)) func() ([]redis.UniversalClient, Links) {
	return func() (clients []redis.UniversalClient, ls Links) {
		for _, dial := range dials {
			client, l := dial()
			clients, ls = append(clients, client), append(ls, l)
		}
		return clients, ls
	}
}

// Backends has each kind of deployment by name.
var Backends = map[string]Backend{
	"miniredis": Fake(1), "redis": Servers(1), "cluster": Cluster,
	"miniredis-redlock-3": Fake(3), "miniredis-redlock": Fake(5), "redlock": Servers(5),
}

// Sets of backends. Each miniredis costs much CPU, so the sets for tests that also run on a
// single server have a Redlock of three. Tests of Redlock itself use Redlocks, and get five nodes.
var (
	Fakes     = []string{"miniredis", "miniredis-redlock-3"}
	Single    = []string{"miniredis", "redis"}
	Redlocks  = []string{"miniredis-redlock", "redlock"}
	Linked    = []string{"miniredis", "redis", "miniredis-redlock-3", "redlock"}
	Queued    = append([]string{"cluster"}, Single...)
	Everybody = append([]string{"cluster"}, Linked...)
)

// On runs a test on each of the named backends, in parallel.
func On(t *testing.T, names []string, test func(*Env)) {
	t.Parallel()
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Backends[name](t, test)
		})
	}
}

// A Maker describes a lock of one kind.
type Maker func(l *redislock.Locker, key string, opts ...redislock.Option) *redislock.Lock

// EachKind runs a test for a lock kept as a string and for one kept as a hash.
func EachKind(t *testing.T, names []string, test func(*Env, Maker)) {
	t.Parallel()
	for name, kind := range map[string]Maker{"mutex": (*redislock.Locker).Mutex, "reentrant": (*redislock.Locker).Reentrant} {
		t.Run(name, func(t *testing.T) { On(t, names, func(e *Env) { test(e, kind) }) })
	}
}

// Links are one client's paths to the nodes.
type Links []*link.Link

// Each calls f for each link.
func (ls Links) Each(f func(*link.Link)) {
	for _, l := range ls {
		f(l)
	}
}

// Cut closes every connection and refuses new ones.
func (ls Links) Cut() { ls.Each((*link.Link).Cut) }

// Stall holds back all data.
func (ls Links) Stall() { ls.Each((*link.Link).Stall) }

// Mute holds back replies.
func (ls Links) Mute() { ls.Each((*link.Link).Mute) }

// Heal ends the faults.
func (ls Links) Heal() { ls.Each((*link.Link).Heal) }

// Delay makes all data take d longer, each way.
func (ls Links) Delay(d time.Duration) { ls.Each(func(l *link.Link) { l.Delay(d) }) }

// LoseReply loses the reply to the next request that contains match.
func (ls Links) LoseReply(match string) { ls.Each(func(l *link.Link) { l.LoseReply(match) }) }

// EveryKind runs a test for each kind of lock that a backend has. A Multi also
// takes a key that sorts before the one it is given.
func EveryKind(t *testing.T, names []string, test func(*Env, Maker)) {
	t.Parallel()
	for name, kind := range map[string]Maker{
		"mutex": (*redislock.Locker).Mutex, "reentrant": (*redislock.Locker).Reentrant, "shared": (*redislock.Locker).Shared,
		"multi": func(l *redislock.Locker, key string, opts ...redislock.Option) *redislock.Lock {
			return l.Multi([]string{"!" + key, key}, opts...)
		},
		"semaphore": func(l *redislock.Locker, key string, opts ...redislock.Option) *redislock.Lock {
			return l.Semaphore(key, 1, opts...)
		},
	} {
		possible := slices.DeleteFunc(slices.Clone(names), func(b string) bool { return name == "semaphore" && strings.Contains(b, "redlock") })
		t.Run(name, func(t *testing.T) { On(t, possible, func(e *Env) { test(e, kind) }) })
	}
}
