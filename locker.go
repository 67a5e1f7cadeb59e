package redislock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/deadlock"
	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/observer"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/work"
)

// A Locker makes locks on one Redis deployment. It is safe for concurrent use.
// Make one for the process and share it: its locks share pipelines, one watchdog
// and one subscription.
type Locker struct {
	driver  *driver.Driver
	redlock bool
	cfg     *config
	notices notices
	watches watches
	lines   lines
	results sharedResults

	recording work.Group // the calls of Once that are recording a success

	detector *deadlock.Detector
	observer *observer.Observer

	closing     context.Context // ended by Close or Shutdown
	markClosing context.CancelFunc
}

// New returns a Locker on one server, a Sentinel group or a Cluster. It sends
// nothing, so it succeeds while Redis is down. A Ring or MultiDBClient is
// ErrInvalid, since those move keys between servers.
func New(client redis.UniversalClient, opts ...Option) (*Locker, error) {
	return newLocker([]redis.UniversalClient{client}, false, opts)
}

func newLocker(clients []redis.UniversalClient, redlock bool, opts []Option) (*Locker, error) {
	cfg, err := defaults().with(opts)
	if err != nil {
		return nil, invalidf("%v", err)
	}
	policy := protocol.Policy{Nodes: len(clients), Redlock: redlock, Checks: !cfg.gave.noChecks}
	l := &Locker{driver: driver.New(policy, scripts), redlock: redlock, cfg: cfg}
	l.closing, l.markClosing = context.WithCancel(context.Background())
	l.observer, l.detector = observer.New(l.closing, l.driver), deadlock.New(l.closing, l.driver)
	for i, client := range clients {
		if err := l.driver.AddNode(client); err != nil && redlock {
			return nil, invalidf("client %d %v", i, err)
		} else if err != nil {
			return nil, invalidf("client %v", err)
		}
	}
	if err := l.supports(cfg); err != nil {
		return nil, invalidf("%v", err)
	}
	return l, nil
}

// configure applies opts over the Locker's defaults.
func (l *Locker) configure(opts []Option) (*config, error) {
	cfg, err := l.cfg.with(opts)
	if err != nil {
		return nil, err
	}
	return cfg, l.supports(cfg)
}

// supports returns an error if the Locker's deployment cannot give what cfg asks for.
func (l *Locker) supports(cfg *config) error {
	switch {
	case cfg.QueuePriority > 0 && l.redlock:
		return errors.New("WithPriority: a Redlock serves waiters in no order")
	case cfg.Replicas > 0:
		return l.driver.CheckReplicas()
	}
	return nil
}

// userKey takes the prefix off a stored key. One that a note names may have another Locker's.
func (l *Locker) userKey(stored string) string { return strings.TrimPrefix(stored, l.cfg.prefix) }

// Do waits for the mutex at key, runs fn and releases. It is short for
// Mutex(key, opts...).Do(ctx, Forever, fn).
func (l *Locker) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	return l.Mutex(key, opts...).Do(ctx, Forever, fn)
}

// Stats describes a Locker's own leases and waiters. Nested leases are not counted. A key that
// WithLinger keeps is one lease, and those who wait for a turn on it are not counted.
type Stats struct {
	Held        int           // leases that are neither unlocked nor lost; Close stops looking for losses
	Waiting     int           // acquires in progress
	LongestHold time.Duration // how long the oldest of those leases has been held
	LongestWait time.Duration // how long the oldest of those acquires has taken
}

// Stats returns the present figures. It sends no request, and its cost does not grow with them.
func (l *Locker) Stats() (s Stats) {
	l.driver.Run(func(c *protocol.Client) { s = Stats(c.Stats()) })
	return s
}

// Close wakes waiters with ErrClosed, ends the contexts of leases, stops their
// renewal, and waits up to 5 s for pending clean-ups; what it could not clean up
// expires. It deletes no held key, since the work may still be running: Unlock
// still does. It does free a key that WithLinger keeps and nobody is using. It leaves the
// Redis client open, and always returns nil.
//
// A process that exits right after Close leaves its keys held until they expire. To
// hand them on at once, use Shutdown.
func (l *Locker) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), protocol.ReleaseLimit)
	defer cancel()
	l.markClosing()
	l.driver.Close(ctx)
	return nil
}

// Shutdown refuses new acquires, and wakes waiters and ends the contexts of leases with
// ErrClosed. It goes on renewing while their work stops, waits until each is unlocked or
// lost, and then closes as Close does. If ctx ends first it closes anyway, without
// waiting for clean-ups, and returns the context's error. A Close meanwhile ends the wait
// with ErrClosed.
//
// Called from work under a lease, it waits for itself until ctx ends.
func (l *Locker) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return invalidf("ctx is nil")
	}
	l.markClosing()
	l.driver.Run((*protocol.Client).Shutdown)
	select {
	case <-l.driver.When(func(c *protocol.Client) bool { return c.Stats().Held == 0 || c.Closed() }):
	case <-ctx.Done():
	}
	l.recording.Wait(ctx)
	var err error
	if held := l.Stats().Held; held > 0 {
		err = fmt.Errorf("redislock: shut down with %d leases not unlocked: %w", held, cmp.Or(ctx.Err(), ErrClosed))
	}
	ctx, cancel := context.WithTimeout(ctx, protocol.ReleaseLimit)
	defer cancel()
	l.driver.Close(ctx)
	return err
}

func (l *Locker) isClosing() bool { return l.closing.Err() != nil }
