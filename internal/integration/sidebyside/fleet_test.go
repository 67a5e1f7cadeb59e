package sidebyside

import (
	"io"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// patience bounds every wait. It is generous because tests share the machine.
const patience = time.Minute

// A fleet is the instances that share one deployment.
type fleet struct {
	*testing.T
	Deployment
	servers []*testredis.Server
}

type setup string

const (
	server  setup = "server"
	cluster setup = "cluster"
	redlock setup = "redlock"
)

// A Cluster takes seconds to start, so it is only for tests of helper keys and channels.
var (
	ordered    = []setup{server, cluster}
	everywhere = []setup{server, cluster, redlock}
)

// on runs test on each of the setups, which it has to itself.
func on(t *testing.T, setups []setup, test func(*fleet)) {
	t.Parallel()
	for _, s := range setups {
		t.Run(string(s), func(t *testing.T) {
			t.Parallel()
			test(newFleet(t, s))
		})
	}
}

func newFleet(t *testing.T, s setup) *fleet {
	testredis.Require(t)
	releasedProgram(t)
	f := &fleet{T: t, Deployment: Deployment{Cluster: s == cluster, Protocol: testredis.Protocol()}}
	if f.Cluster {
		f.servers = testredis.StartCluster(t, false).Primaries
		f.Addrs = []string{f.servers[0].Addr}
		return f
	}
	for range map[setup]int{server: 1, redlock: 3}[s] {
		node := testredis.Start(t)
		f.servers, f.Addrs = append(f.servers, node), append(f.Addrs, node.Addr)
	}
	return f
}

// bothWays runs test with a released instance as a and one of the checkout as b,
// and then the other way round.
func (f *fleet) bothWays(test func(a, b *peer)) {
	released, checkout := f.released(), f.checkout()
	test(released, checkout)
	test(checkout, released)
}

func (f *fleet) eventually(what string, ok func() bool) {
	f.Helper()
	for began := time.Now(); !ok(); time.Sleep(5 * time.Millisecond) {
		require.Less(f, time.Since(began), patience, "waiting for %s", what)
	}
}

// A peer steers an Instance.
type peer struct {
	*fleet
	name   string
	pid    int
	client *rpc.Client
	kill   func() // only for a released one
}

// released starts a process that runs the released version.
func (f *fleet) released() *peer {
	cmd := exec.Command(releasedProgram(f.T))
	cmd.Stderr = os.Stderr
	requests, err := cmd.StdinPipe()
	require.NoError(f, err)
	replies, err := cmd.StdoutPipe()
	require.NoError(f, err)
	require.NoError(f, cmd.Start())
	kill := func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	f.Cleanup(kill)
	p := f.open("released", cmd.Process.Pid, struct {
		io.Reader
		io.WriteCloser
	}{replies, requests})
	p.kill = kill
	return p
}

// checkout starts an instance in this process.
func (f *fleet) checkout() *peer {
	near, far := net.Pipe()
	go func() { assert.NoError(f, Serve(far)) }()
	p := f.open("checkout", os.Getpid(), near)
	f.Cleanup(func() {
		p.must("Close", None{}, nil)
		require.NoError(f, p.client.Close())
	})
	return p
}

func (f *fleet) open(name string, pid int, conn io.ReadWriteCloser) *peer {
	p := &peer{fleet: f, name: name, pid: pid, client: jsonrpc.NewClient(conn)}
	p.must("Open", f.Deployment, nil)
	return p
}

func (p *peer) call(method string, arg, result any) error {
	return p.client.Call("Instance."+method, arg, result)
}

func (p *peer) must(method string, arg, result any) {
	p.Helper()
	require.NoError(p, p.call(method, arg, result), "%s: %s %+v", p.name, method, arg)
}

// fails compares messages, since an error crosses the RPC as text.
func (p *peer) fails(method string, arg any, want error) {
	p.Helper()
	require.ErrorContains(p, p.call(method, arg, nil), want.Error(), "%s: %s %+v", p.name, method, arg)
}

// take takes a lock that is free. On a Redlock, the slowest node may still have
// an earlier hold.
func (p *peer) take(r Request) (h Hold) {
	p.Helper()
	if len(p.Addrs) > 1 {
		r.Wait = patience
	}
	p.must("Lock", r, &h)
	return h
}

func (p *peer) refused(r Request) {
	p.Helper()
	p.fails("Lock", r, redislock.ErrLocked)
}

func (p *peer) unlock(h Hold) {
	p.Helper()
	p.must("Unlock", h, nil)
}

func (p *peer) fence(h Hold) (fence int64) {
	p.Helper()
	p.must("Fence", h, &fence)
	return fence
}

func (p *peer) inspect(key string) (s redislock.Status) {
	p.Helper()
	p.must("Inspect", key, &s)
	return s
}

func (p *peer) awaitWaiters(key string, n int) {
	p.Helper()
	p.eventually("waiters to queue", func() bool { return p.inspect(key).Waiting == n })
}

// startOnce returns the hold under which j's function runs, or none if j is already done.
func (p *peer) startOnce(j Job) (h Hold) {
	p.Helper()
	p.must("StartOnce", j, &h)
	return h
}

// finishOnce ends a job's function, with a failure unless that is empty, and returns Once's error.
func (p *peer) finishOnce(h Hold, failure string) error {
	p.Helper()
	require.NotZero(p, h, "%s did not run the job", p.name)
	return p.call("FinishOnce", Outcome{Hold: h, Failure: failure}, nil)
}

// A waiter is a call of Lock or StartOnce in the background.
type waiter struct {
	*peer
	pending *rpc.Call
	hold    Hold
}

func (p *peer) start(method string, arg any) *waiter {
	w := &waiter{peer: p}
	w.pending = p.client.Go("Instance."+method, arg, &w.hold, nil)
	return w
}

// enqueue starts to wait, and returns once the queue has grown.
func (p *peer) enqueue(r Request) *waiter {
	p.Helper()
	r.Wait = patience
	return p.join(r.Key, "Lock", r)
}

// enqueueOnce does the same for a job. The waiter is granted no hold if the job gets done.
func (p *peer) enqueueOnce(j Job) *waiter {
	p.Helper()
	return p.join(j.Key, "StartOnce", j)
}

func (p *peer) join(key, method string, arg any) *waiter {
	p.Helper()
	// On a Redlock the tests have one waiter at a time. What a slow node shows now
	// is the previous one, who is about to leave.
	before := 0
	if len(p.Addrs) == 1 {
		before = p.inspect(key).Waiting
	}
	w := p.start(method, arg)
	p.awaitWaiters(key, before+1)
	return w
}

func (w *waiter) granted() Hold {
	w.Helper()
	require.NoError(w, (<-w.pending.Done).Error, w.name)
	return w.hold
}

func (w *waiter) stillWaits() {
	w.Helper()
	require.Empty(w, w.pending.Done, "%s has stopped waiting", w.name)
}

// Each version finds a key's helper keys by its braces.
var keyForms = []string{"order:1", "{shop}1", "a}b"}

// kinds returns a request for each kind of lock on key. No two can hold it together.
func (f *fleet) kinds(key string) []Request {
	all := []Request{
		{Kind: redislock.KindMutex, Key: key},
		{Kind: redislock.KindMutex, Key: key, Also: []string{key + " too"}},
		{Kind: redislock.KindReentrant, Key: key},
		{Kind: redislock.KindReentrant, Key: key, Owner: "job 7&8"},
		{Kind: redislock.KindShared, Key: key},
	}
	if len(f.Addrs) == 1 {
		all = append(all, Request{Kind: redislock.KindSemaphore, Key: key, Permits: 1})
	}
	return all
}

func (r Request) shares() bool { return r.Kind == redislock.KindShared || r.Owner != "" }
