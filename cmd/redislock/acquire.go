package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/redislock/redislock"
)

// A grant is a lease and its fence.
type grant struct {
	lease *redislock.Lease
	fence int64
}

// abandon releases the lease, if any, where there is a worse error to report.
func (g grant) abandon() {
	if g.lease != nil {
		_ = g.lease.Unlock(context.Background())
	}
}

// acquire takes the job's lock, unless a signal comes first; it then calls cancel,
// which must end ctx. On an error it leaves nothing held or queued.
func (j *job) acquire(ctx context.Context, cancel context.CancelFunc, d *deployment, signals <-chan os.Signal) (grant, error) {
	var g grant
	done := make(chan error)
	go func() {
		var err error
		if g.lease, err = j.take(ctx, d); err == nil {
			g.fence, err = g.lease.Fence(ctx)
		}
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case s := <-signals:
		cancel()
		<-done
		err = signalled{signal: s.(syscall.Signal)}
	}
	if err != nil {
		g.abandon()
	}
	return g, err
}

// take tries once before it waits. A wait rides out a long outage, which is right
// for a failover but not for a wrong address. It may return a lease with an error.
func (j *job) take(ctx context.Context, d *deployment) (*redislock.Lease, error) {
	lock, began := j.lock(d), time.Now()
	// Not a deadline, because the lease's context descends from this one.
	first, giveUp := context.WithCancel(ctx)
	limit := time.AfterFunc(reachLimit, giveUp)
	lease, err := lock.TryLock(first)
	if !limit.Stop() {
		return lease, fmt.Errorf("%w: %q: no answer in %v", redislock.ErrUnavailable, j.key, reachLimit)
	}
	if !errors.Is(err, redislock.ErrLocked) || j.wait == 0 {
		return lease, err
	}
	if isTerminal(os.Stderr) {
		sayf("waiting for %q, which is %s", j.key, whoHolds(ctx, d, j.key))
	}
	return lock.Lock(ctx, j.wait-time.Since(began))
}

// whoHolds describes a lock that was just refused. It is only for a notice, so it
// spends little time and says less where it cannot tell.
func whoHolds(ctx context.Context, d *deployment, key string) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	s, err := d.Inspect(ctx, key)
	switch {
	case err != nil || s.Free():
		return "busy"
	case s.Kind == redislock.KindForeign:
		return "in use for data that is not a lock"
	case len(s.Holders) > 1:
		return fmt.Sprintf("held by %s and %d more", describe(s.Holders[0]), len(s.Holders)-1)
	default:
		return "held by " + describe(s.Holders[0])
	}
}
