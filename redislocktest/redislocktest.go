// Package redislocktest gives a unit test a Locker that needs no Redis, and ways
// to make it fail. Peer adds further instances of the service under test.
//
// It runs miniredis in memory, so it works inside testing/synctest, where a TTL
// of 30 s takes no real time. It takes a service's production options: its
// server has as many replicas as WithReplicas asks for, and has been up for longer
// than any WithRestartGuard.
package redislocktest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
)

// A Locker is a redislock.Locker with a Redis of its own, which only its peers share. Its
// helpers fail the test if they cannot do their job, and may be called from any goroutine.
type Locker struct {
	*redislock.Locker

	t      testing.TB
	shared *sharedRedis
	opts   *[]redislock.Option // a slice would make Locker incomparable
	client *redis.Client
	rival  *redislock.Locker
	down   atomic.Bool
}

// A sharedRedis is the server of a Locker and its peers.
type sharedRedis struct {
	mini *miniredis.Miniredis
	// holders has, for the ID of each hold, the *Locker that last sent its token.
	holders sync.Map
}

// New returns a Locker with the given defaults, which is closed when the test
// ends. With synctest, call it inside the bubble.
func New(t testing.TB, opts ...redislock.Option) *Locker {
	t.Helper()
	mini := fakeredis.Start(t)
	// miniredis makes the server that takes the hook on its first connection.
	conn, err := mini.Dial()
	if err != nil {
		t.Fatalf("redislocktest: %v", err)
	}
	_ = conn.Close()
	mini.Server().SetPreHook(answerAsInProduction)
	return connect(t, &sharedRedis{mini: mini}, slices.Clone(opts))
}

// Peer returns another instance of the service, on the same Redis. It has l's options and
// then opts, as if New had been given both. Down and Up on one instance do not affect the
// other. Like New, Peer must be called from the test's own goroutine.
func (l *Locker) Peer(opts ...redislock.Option) *Locker {
	l.t.Helper()
	return connect(l.t, l.shared, slices.Concat(*l.opts, opts))
}

// Client returns the Locker's Redis client, for the data that Lease.Tx writes. Between Down
// and Up its commands fail too, so look at the data through a Peer's.
func (l *Locker) Client() *redis.Client { return l.client }

func connect(t testing.TB, shared *sharedRedis, opts []redislock.Option) *Locker {
	t.Helper()
	newLocker := func(opts ...redislock.Option) (*redislock.Locker, *redis.Client) {
		t.Helper()
		client, _ := fakeredis.Connect(t, shared.mini)
		locker, err := redislock.New(client, opts...)
		if err != nil {
			t.Fatalf("redislocktest: %v", err)
		}
		t.Cleanup(func() { _ = locker.Close() })
		return locker, client
	}
	l := &Locker{t: t, shared: shared, opts: &opts}
	// The rival needs the prefix, which only opts have. Hold overrides the rest.
	l.rival, _ = newLocker(append(slices.Clone(opts), redislock.WithRestartGuard(0))...)
	l.Locker, l.client = newLocker(opts...)
	l.client.AddHook(clientHook{l})
	return l
}

// answerAsInProduction answers for the replicas and the uptime that miniredis lacks.
func answerAsInProduction(c *server.Peer, command string, args ...string) (answered bool) {
	switch {
	case command == "WAIT" && len(args) == 2:
		replicas, _ := strconv.Atoi(args[0]) // the library wrote it
		c.WriteInt(replicas)
	case command == "INFO" && len(args) == 1 && strings.EqualFold(args[0], "server"):
		c.WriteBulk("# Server\r\nuptime_in_seconds:10000000000\r\n") // more than a Duration holds
	default:
		return false
	}
	return true
}

// Hold takes the free key as another process would, against peers too, and keeps it until
// release is called or the test ends. Calling release again does nothing.
func (l *Locker) Hold(key string) (release func()) {
	l.t.Helper()
	lease, err := l.rival.Mutex(key,
		redislock.WithMetadata("redislocktest rival"), redislock.WithHook(nil),
		redislock.WithTTL(30*time.Second), redislock.WithRenewEvery(10*time.Second),
		redislock.WithMinHold(0), redislock.WithMaxHold(0), redislock.WithLinger(0),
	).TryLock(context.Background())
	if err != nil {
		l.t.Errorf("redislocktest: Hold: %v", err)
		return func() {}
	}
	return func() { _ = lease.Unlock(context.Background()) } // Lose may have freed it
}

// Lose frees the held key. By the time it returns, the leases on it are lost and their
// contexts have ended, those of peers too. A peer that is down finds out by itself, as it
// would in production. Lose does not work between l's own Down and Up.
func (l *Locker) Lose(key string) {
	l.t.Helper()
	// When a timer calls Lose, the loss can end the test before Lose has returned. The test's
	// clean-up must not close the Lockers under it.
	returned := make(chan struct{})
	defer close(returned)
	l.t.Cleanup(func() { <-returned })

	status, err := l.rival.Inspect(context.Background(), key)
	if err == nil && status.Free() {
		err = fmt.Errorf("nobody holds %q", key)
	} else if l.down.Load() {
		err = errDown
	}
	for _, h := range status.Holders {
		if err == nil {
			err = l.force(key, h.ID)
		}
	}
	if err != nil {
		l.t.Errorf("redislocktest: Lose: %v", err)
	}
}

// force removes a hold through the instance that has it, since only that one's lease is lost at once.
func (l *Locker) force(key, id string) error {
	if holder, ok := l.shared.holders.Load(id); ok && !holder.(*Locker).down.Load() {
		_ = holder.(*Locker).ForceUnlockHolder(context.Background(), key, id) // it may be closed, or have another prefix
	}
	if err := l.rival.ForceUnlockHolder(context.Background(), key, id); !errors.Is(err, redislock.ErrNotHeld) {
		return err
	}
	return nil
}

// Down makes Redis unreachable for the Locker and its Client, but not for its peers. Keys go
// on expiring meanwhile, so a lease is lost once its TTL has passed.
func (l *Locker) Down() { l.down.Store(true) }

// Up undoes Down.
func (l *Locker) Up() { l.down.Store(false) }

// A clientHook is a go-redis hook that refuses every command while its Locker is down. Failing
// to dial instead would leave go-redis backing off for a while after Up. It also notes which
// holds are the Locker's.
type clientHook struct{ locker *Locker }

var errDown = &net.OpError{Op: "dial", Net: "redislocktest", Err: errors.New("Down was called")}

func (h clientHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return clientConn{conn, h.locker}, nil
	}
}

// A clientConn breaks if anything arrives while its Locker is down. No hook sees a pub/sub
// message, which could hand the Locker a lock.
type clientConn struct {
	net.Conn
	locker *Locker
}

func (c clientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.locker.down.Load() {
		return 0, errDown
	}
	return n, err
}

func (h clientHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if h.locker.down.Load() {
			return errDown
		}
		return next(ctx, cmd)
	}
}

func (h clientHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if h.locker.down.Load() {
			for _, cmd := range cmds {
				cmd.SetErr(errDown)
			}
			return errDown
		}
		h.noteTokens(cmds) // the library sends nothing but pipelines
		return next(ctx, cmds)
	}
}

func (h clientHook) noteTokens(cmds []redis.Cmder) {
	for _, cmd := range cmds {
		for _, arg := range cmd.Args() {
			if token, ok := arg.(string); ok && format.IsOurs(token) {
				h.locker.shared.holders.Store(format.HolderID(token), h.locker)
			}
		}
	}
}
