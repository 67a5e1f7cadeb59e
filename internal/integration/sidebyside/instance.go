// Package sidebyside runs the last release beside the checkout, as a rollout does, and reads
// what every release has stored.
//
// Its tests take the released commit from git history, add this file and testdata/instance to
// it, and build a process that they steer by RPC. So this file may use only what the release
// exports. For anything newer, a test uses a Locker of the checkout directly.
package sidebyside

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// Serve answers calls of Instance's methods until conn closes.
func Serve(conn io.ReadWriteCloser) error {
	server, instance := rpc.NewServer(), &Instance{}
	if err := server.Register(instance); err != nil {
		return err
	}
	server.ServeCodec(jsonrpc.NewServerCodec(conn))
	return nil
}

// An Instance is one Locker and its leases, which callers name by their tokens.
type Instance struct {
	clients []redis.UniversalClient
	locker  *redislock.Locker
	leases  sync.Map // by Hold
	jobs    sync.Map // the calls of Once that are running, by Hold
}

// A Deployment says where the locks are. Several addresses make a Redlock.
type Deployment struct {
	Addrs    []string
	Cluster  bool
	Protocol int
}

// Connect returns a Locker on d, and the clients that the caller must close.
func (d Deployment) Connect(opts ...redislock.Option) (*redislock.Locker, []redis.UniversalClient, error) {
	var clients []redis.UniversalClient
	for _, addr := range d.Addrs {
		clients = append(clients, redis.NewUniversalClient(&redis.UniversalOptions{
			Addrs: []string{addr}, IsClusterMode: d.Cluster, Protocol: d.Protocol,
		}))
	}
	if len(clients) == 1 {
		locker, err := redislock.New(clients[0], opts...)
		return locker, clients, err
	}
	redlock, err := redislock.NewRedlock(clients, opts...)
	if err != nil {
		return nil, clients, err
	}
	return redlock.Locker, clients, nil
}

// A Request describes a lock, and how long to wait for it.
type Request struct {
	Kind             redislock.Kind
	Key              string
	Also             []string // further keys, which make a Multi
	Permits          int
	Owner, Metadata  string
	TTL, MinHold     time.Duration
	Wait             time.Duration
	Weight, Priority int
	PollEvery        time.Duration
	DeadlockTimeout  *time.Duration
	Under            Hold // a lease of the same instance, with whose context to wait
}

func (r Request) options() []redislock.Option {
	opts := []redislock.Option{redislock.WithMetadata(r.Metadata), redislock.WithMinHold(r.MinHold)}
	if r.Owner != "" {
		opts = append(opts, redislock.WithOwner(r.Owner))
	}
	if r.TTL > 0 {
		opts = append(opts, redislock.WithTTL(r.TTL))
	}
	if r.Weight > 0 {
		opts = append(opts, redislock.WithWeight(r.Weight))
	}
	if r.Priority > 0 {
		opts = append(opts, redislock.WithPriority(r.Priority))
	}
	if r.PollEvery > 0 {
		opts = append(opts, redislock.WithPolling(r.PollEvery))
	}
	if r.DeadlockTimeout != nil {
		opts = append(opts, redislock.WithDeadlockTimeout(*r.DeadlockTimeout))
	}
	return opts
}

// Lock describes the lock on l, with further options if there are any.
func (r Request) Lock(l *redislock.Locker, more ...redislock.Option) *redislock.Lock {
	opts := append(r.options(), more...)
	switch {
	case r.Kind == redislock.KindReentrant:
		return l.Reentrant(r.Key, opts...)
	case r.Kind == redislock.KindShared:
		return l.Shared(r.Key, opts...)
	case r.Kind == redislock.KindSemaphore:
		return l.Semaphore(r.Key, r.Permits, opts...)
	case len(r.Also) > 0:
		return l.Multi(append([]string{r.Key}, r.Also...), opts...)
	default:
		return l.Mutex(r.Key, opts...)
	}
}

// A Hold names a lease.
type Hold struct{ Key, Token string }

// None is the argument or result of a call that has none.
type None struct{}

// Open must be the first call.
func (i *Instance) Open(d Deployment, _ *None) (err error) {
	i.locker, i.clients, err = d.Connect()
	return err
}

// Close closes the Locker and its clients.
func (i *Instance) Close(None, *None) error {
	err := i.locker.Close()
	for _, client := range i.clients {
		err = errors.Join(err, client.Close())
	}
	return err
}

// Lock takes a lock.
func (i *Instance) Lock(r Request, h *Hold) error {
	ctx := context.Background()
	if r.Under != (Hold{}) {
		ctx = i.lease(r.Under).Context()
	}
	lease, err := r.Lock(i.locker).Lock(ctx, r.Wait)
	if err == nil {
		*h = i.remember(lease)
	}
	return err
}

// Resume takes over another instance's hold.
func (i *Instance) Resume(h Hold, _ *None) error {
	lease, err := i.locker.Resume(context.Background(), h.Key, h.Token)
	if err == nil {
		i.remember(lease)
	}
	return err
}

func (i *Instance) remember(lease *redislock.Lease) Hold {
	h := Hold{lease.Key(), lease.Token()}
	i.leases.Store(h, lease)
	return h
}

func (i *Instance) lease(h Hold) *redislock.Lease {
	lease, _ := i.leases.Load(h)
	return lease.(*redislock.Lease)
}

// Unlock releases a lease.
func (i *Instance) Unlock(h Hold, _ *None) error { return i.lease(h).Unlock(context.Background()) }

// Err says whether a lease is still held.
func (i *Instance) Err(h Hold, _ *None) error { return i.lease(h).Err() }

// Extend makes a lease last an hour.
func (i *Instance) Extend(h Hold, _ *None) error {
	return i.lease(h).Extend(context.Background(), time.Hour)
}

// Fence draws a lease's fence.
func (i *Instance) Fence(h Hold, fence *int64) (err error) {
	*fence, err = i.lease(h).Fence(context.Background())
	return err
}

// Inspect describes a key.
func (i *Instance) Inspect(key string, s *redislock.Status) (err error) {
	*s, err = i.locker.Inspect(context.Background(), key)
	return err
}

// ForceUnlock frees a key.
func (i *Instance) ForceUnlock(key string, _ *None) error {
	return i.locker.ForceUnlock(context.Background(), key)
}

// Revoke revokes the oldest hold on a key.
func (i *Instance) Revoke(key string, _ *None) error {
	s, err := i.locker.Inspect(context.Background(), key)
	if err != nil {
		return err
	}
	return i.locker.Revoke(context.Background(), key, s.Holders[0].ID)
}

// Downgrade turns a mutex into a shared lock.
func (i *Instance) Downgrade(h Hold, _ *None) error {
	return i.lease(h).Downgrade(context.Background())
}

// A Job is a call of Once.
type Job struct {
	Request
	Keep time.Duration
}

// An Outcome says how a job's function is to end.
type Outcome struct {
	Hold
	Failure string // empty for a success
}

// A running job's function waits for its outcome, and Once's error follows that.
type running struct{ outcome, result chan error }

// StartOnce calls Once, and returns as soon as the function runs, which it does until
// FinishOnce. It leaves h empty if the job is already done.
func (i *Instance) StartOnce(j Job, h *Hold) error {
	started, job := make(chan Hold), running{make(chan error), make(chan error, 1)}
	go func() {
		_, err := i.locker.Once(context.Background(), j.Key, j.Keep, func(ctx context.Context) error {
			started <- i.remember(redislock.LeaseFrom(ctx))
			return <-job.outcome
		}, j.options()...)
		job.result <- err
	}()
	select {
	case *h = <-started:
		i.jobs.Store(*h, job)
		return nil
	case err := <-job.result:
		return err
	}
}

// FinishOnce ends a job's function, and returns Once's error.
func (i *Instance) FinishOnce(o Outcome, _ *None) error {
	stored, _ := i.jobs.LoadAndDelete(o.Hold)
	job := stored.(running)
	if o.Failure == "" {
		job.outcome <- nil
	} else {
		job.outcome <- errors.New(o.Failure)
	}
	return <-job.result
}

// A Computation is a call of Lock.Once, whose function returns Result at once.
type Computation struct {
	Job
	Result []byte
}

// Computed is what Lock.Once returned.
type Computed struct {
	Result []byte
	Ran    bool
}

// Compute calls Lock.Once.
func (i *Instance) Compute(c Computation, got *Computed) (err error) {
	got.Result, got.Ran, err = c.Lock(i.locker).Once(context.Background(), c.Wait, c.Keep, func(context.Context) ([]byte, error) {
		return c.Result, nil
	})
	return err
}
