package testenv

import (
	"context"
	"sync"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

// LinkedLocker returns a Locker with connections of its own, like another process's.
func (e *Env) LinkedLocker(opts ...redislock.Option) (*redislock.Locker, Links) {
	clients, ls := e.Connect()
	if len(clients) == 1 {
		return e.LockerOn(clients[0], opts...), ls
	}
	r, err := redislock.NewRedlock(clients, opts...)
	require.NoError(e, err)
	e.Cleanup(func() {
		ls.Cut() // a stalled link would hold up Close
		require.NoError(e, r.Close())
	})
	return r.Locker, ls
}

// LockerOn returns a Locker on one client, which closes with the test.
func (e *Env) LockerOn(client redis.UniversalClient, opts ...redislock.Option) *redislock.Locker {
	l, err := redislock.New(client, opts...)
	require.NoError(e, err)
	e.Cleanup(func() { require.NoError(e, l.Close()) })
	return l
}

// Locker is LinkedLocker without the links.
func (e *Env) Locker(opts ...redislock.Option) *redislock.Locker {
	l, _ := e.LinkedLocker(opts...)
	return l
}

// WarmLocker is a LinkedLocker whose scripts every node knows, so that the next
// request is the one that runs.
func (e *Env) WarmLocker(opts ...redislock.Option) (*redislock.Locker, Links) {
	for _, node := range e.Nodes {
		lease := e.Take(e.LockerOn(node).Reentrant("warm-up"))
		require.NoError(e, lease.Extend(e.Ctx, time.Minute))
		e.Unlock(lease)
	}
	return e.LinkedLocker(opts...)
}

// Take requires TryLock to succeed.
func (e *Env) Take(l *redislock.Lock) *redislock.Lease {
	e.Helper()
	return e.TakeWith(e.Ctx, l)
}

// TakeWith is Take with another context.
func (e *Env) TakeWith(ctx context.Context, l *redislock.Lock) *redislock.Lease {
	e.Helper()
	lease, err := l.TryLock(ctx)
	require.NoError(e, err)
	return lease
}

// TakeAll takes l and waits until every node has it, not only a majority.
func (e *Env) TakeAll(l *redislock.Lock) *redislock.Lease {
	e.Helper()
	lease := e.Take(l)
	e.Eventually("every node to grant", func() bool { return e.Copies(lease.Key()) == len(e.Nodes) })
	return lease
}

// Unlock requires each Unlock to succeed.
func (e *Env) Unlock(leases ...*redislock.Lease) {
	e.Helper()
	for _, lease := range leases {
		require.NoError(e, lease.Unlock(e.Ctx))
	}
}

// Fence requires Lease.Fence to succeed.
func (e *Env) Fence(lease *redislock.Lease) int64 {
	e.Helper()
	fence, err := lease.Fence(e.Ctx)
	require.NoError(e, err)
	return fence
}

// Refused requires TryLock to return ErrLocked.
func (e *Env) Refused(l *redislock.Lock) {
	e.Helper()
	_, err := l.TryLock(e.Ctx)
	e.Only(err, redislock.ErrLocked)
}

// Only requires err to match want and none of the library's other errors.
func (e *Env) Only(err, want error) {
	e.Helper()
	require.ErrorIs(e, err, want)
	for _, other := range []error{
		redislock.ErrLocked, redislock.ErrUnavailable, redislock.ErrLost, redislock.ErrNotHeld,
		redislock.ErrDeadlock, redislock.ErrClosed, redislock.ErrInvalid, redislock.ErrNoResult,
	} {
		if other != want { //nolint:errorlint // these are the sentinels themselves
			require.NotErrorIs(e, err, other)
		}
	}
}

// Settle lets everything happen that takes no time, where the clock is synctest's.
func (e *Env) Settle() {
	if e.Slack == 0 {
		synctest.Wait()
	}
}

// Eventually waits for up to a minute until ok is true.
func (e *Env) Eventually(what string, ok func() bool) {
	e.Helper()
	e.Settle()
	for began := time.Now(); !ok(); time.Sleep(5 * time.Millisecond) {
		require.Less(e, time.Since(began), time.Minute, "waiting for %s", what)
	}
}

// Within requires f to return in time.
func (e *Env) Within(limit time.Duration, f func()) {
	e.Helper()
	began := time.Now()
	f()
	require.LessOrEqual(e, time.Since(began), limit+e.Slack)
}

// Receive requires a value to arrive.
func Receive[T any](e *Env, c <-chan T) (v T) {
	e.Helper()
	select {
	case v = <-c:
	case <-time.After(2 * time.Minute):
		e.Fatal("nothing arrived")
	}
	return v
}

// Lost waits until the lease is lost.
func (e *Env) Lost(lease *redislock.Lease) {
	e.Helper()
	Receive(e, lease.Context().Done())
	e.Only(context.Cause(lease.Context()), redislock.ErrLost)
	e.Only(lease.Err(), redislock.ErrLost)
}

// An Attempt is a Lock call in the background.
type Attempt struct {
	Done  chan struct{}
	Lease *redislock.Lease
	Err   error
}

// Start calls Lock in the background.
func Start(ctx context.Context, l *redislock.Lock, wait time.Duration) *Attempt {
	a := &Attempt{Done: make(chan struct{})}
	go func() {
		defer close(a.Done)
		a.Lease, a.Err = l.Lock(ctx, wait)
	}()
	return a
}

// Enqueue starts to wait for l, and returns once key's queue has grown.
func (e *Env) Enqueue(ctx context.Context, key string, l *redislock.Lock) *Attempt {
	e.Helper()
	observer := e.Locker()
	before := e.Status(observer, key).Waiting
	a := Start(ctx, l, redislock.Forever)
	e.Eventually("a waiter to queue", func() bool { return e.Status(observer, key).Waiting > before })
	return a
}

// Status requires Inspect to succeed.
func (e *Env) Status(l *redislock.Locker, key string) redislock.Status {
	e.Helper()
	s, err := l.Inspect(e.Ctx, key)
	require.NoError(e, err)
	return s
}

// Granted waits for an attempt, and requires it to succeed.
func (e *Env) Granted(a *Attempt) *redislock.Lease {
	e.Helper()
	Receive(e, a.Done)
	require.NoError(e, a.Err)
	return a.Lease
}

// Failure waits for an attempt, and returns its error.
func (e *Env) Failure(a *Attempt) error {
	e.Helper()
	Receive(e, a.Done)
	return a.Err
}

// Pending requires the attempts to be waiting still.
func (e *Env) Pending(attempts ...*Attempt) {
	e.Helper()
	e.Settle()
	for _, a := range attempts {
		select {
		case <-a.Done:
			e.Fatalf("the wait has ended, with error %v", a.Err)
		default:
		}
	}
}

// Copies returns how many nodes have key.
func (e *Env) Copies(key string) (n int) {
	for _, node := range e.Nodes {
		found, err := node.Exists(e.Ctx, key).Result()
		require.NoError(e, err)
		n += int(found)
	}
	return n
}

// Remove deletes key from every node.
func (e *Env) Remove(key string) {
	for _, node := range e.Nodes {
		require.NoError(e, node.Del(e.Ctx, key).Err())
	}
}

// Keys returns the keys on every node.
func (e *Env) Keys() (keys []string) {
	var mu sync.Mutex
	list := func(ctx context.Context, c *redis.Client) error {
		found, err := c.Keys(ctx, "*").Result()
		mu.Lock()
		defer mu.Unlock()
		keys = append(keys, found...)
		return err
	}
	for _, node := range e.Nodes {
		if c, ok := node.(*redis.ClusterClient); ok {
			require.NoError(e, c.ForEachMaster(e.Ctx, list))
		} else {
			require.NoError(e, list(e.Ctx, node.(*redis.Client)))
		}
	}
	return keys
}

// Empty requires Redis to be emptied by clean-up, sooner than expiry would do it.
func (e *Env) Empty() {
	e.Helper()
	e.Within(time.Second, func() { e.Eventually("Redis to be empty", func() bool { return len(e.Keys()) == 0 }) })
}

// A Recorder is a hook that keeps its events.
type Recorder chan redislock.Event

// NewRecorder returns a Recorder with room for 1,000 events.
func NewRecorder() Recorder { return make(Recorder, 1000) }

// Option makes r a hook.
func (r Recorder) Option() redislock.Option {
	return redislock.WithHook(func(_ context.Context, e redislock.Event) { r <- e })
}

// Next skips to the next event of a type.
func (r Recorder) Next(e *Env, what redislock.EventType) redislock.Event {
	e.Helper()
	for {
		if event := Receive(e, r); event.Type == what {
			return event
		}
	}
}

// Types takes the events that have come, and returns their types.
func (r Recorder) Types() (types []redislock.EventType) {
	for len(r) > 0 {
		types = append(types, (<-r).Type)
	}
	return types
}

// Nothing is work that succeeds at once.
func Nothing(context.Context) error { return nil }

// ShortTTL is one that a test can outlast, yet a busy machine can renew in time.
const ShortTTL = 2 * time.Second

// HandOver returns a lease on l that was won from key's queue after waiting for d.
func (e *Env) HandOver(key string, l *redislock.Lock, d time.Duration) *redislock.Lease {
	e.Helper()
	first := e.TakeAll(e.Locker().Mutex(key))
	waiter := e.Enqueue(e.Ctx, key, l)
	time.Sleep(d)
	e.Unlock(first)
	return e.Granted(waiter)
}

// HotHandOver is HandOver for a key that l's Locker has just held for a moment. Only such a lease
// begins on the hand-over's message alone.
func (e *Env) HotHandOver(key string, l *redislock.Lock, d time.Duration) *redislock.Lease {
	e.Helper()
	e.Unlock(e.HandOver(key, l, 0))
	e.Settle()
	return e.HandOver(key, l, d)
}
