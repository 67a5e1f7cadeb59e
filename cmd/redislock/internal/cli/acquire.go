package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/child"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// An acquirer waits for the lock of one request, for run and for lock.
type acquirer struct {
	request
	locker  *connect.Deployment
	began   time.Time
	signals chan os.Signal

	// stopWaiting ends the wait for the lock, and returns the signal that did, if any.
	// From then on, signals stay in the channel.
	stopWaiting func() error
}

// newAcquirer sends nothing. The caller must close its locker.
func newAcquirer(r request) (*acquirer, error) {
	locker, err := r.target.Open()
	return &acquirer{request: r, locker: locker, began: time.Now()}, err
}

// attempt calls take with a context that a signal ends, until take calls stopWaiting.
// It turns such a signal, and a conflict, into the status that each calls for.
func (a *acquirer) attempt(take func(context.Context) error) error {
	a.signals = child.CatchSignals()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	a.stopWaiting = cancelOnSignal(cancel, a.signals)
	err := take(ctx)
	if interrupted := a.stopWaiting(); interrupted != nil {
		return interrupted
	}
	if errors.Is(err, redislock.ErrLocked) {
		if a.talkative() {
			display.Sayf("%q is %s", a.key, whoHolds(ctx, a.locker, a.key))
		}
		return a.conflict
	}
	return err
}

// cancelOnSignal is cancelOn for the first of signals.
func cancelOnSignal(cancel context.CancelCauseFunc, signals <-chan os.Signal) (stop func() error) {
	return cancelOn(cancel, func(ctx context.Context) error {
		select {
		case s := <-signals:
			return exit.Signalled{Signal: s.(syscall.Signal)}
		case <-ctx.Done():
			return nil
		}
	})
}

// cancelOn runs watch, and cancels with its error, if any. The function that it returns
// cancels watch's context, waits for watch and returns that error.
//
// It stands in for a deadline, which would also end the lease that the wait leads to.
func cancelOn(cancel context.CancelCauseFunc, watch func(context.Context) error) (stop func() error) {
	watching, stopWatching := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() {
		err := watch(watching)
		if err != nil {
			cancel(err)
		}
		result <- err
	}()
	return sync.OnceValue(func() error {
		stopWatching()
		return <-result
	})
}

// reach waits for Redis, unless lock has a bad argument.
func (a *acquirer) reach(ctx context.Context, lock *redislock.Lock) error {
	return reachFor(ctx, a.locker, a.key, func(ctx context.Context) error {
		_, err := lock.TryLock(ctx)
		return err
	})
}

// acquire tries once before it waits, to learn whether there is a wait to tell of.
func (a *acquirer) acquire(ctx context.Context, opts ...redislock.Option) (*redislock.Lease, error) {
	lock := a.lock(opts)
	if err := a.reach(ctx, lock); err != nil {
		return nil, err
	}
	first, giveUp := context.WithCancel(ctx)
	limit := time.AfterFunc(connect.Limit, giveUp)
	lease, err := lock.TryLock(first)
	if !limit.Stop() {
		if lease != nil {
			_ = lease.Unlock(ctx) // at worst it expires
		}
		return nil, connect.NoAnswer(a.key)
	}
	switch {
	case a.wait == 0:
		return lease, err
	case errors.Is(err, redislock.ErrLocked):
		if err := a.beforeWaiting(ctx); err != nil {
			return nil, err
		}
	case errors.Is(err, redislock.ErrUnavailable): // a wait outlasts a failover or --restart-guard, and ends at once on a denial
	default:
		return lease, err
	}
	return lock.Lock(ctx, a.wait-time.Since(a.began))
}

func (a *acquirer) lock(opts []redislock.Option) *redislock.Lock {
	opts = append(opts, a.options()...)
	switch {
	case a.shared:
		return a.locker.Shared(a.key, opts...)
	case a.permits > 0:
		return a.locker.Semaphore(a.key, a.permits, append(opts, redislock.WithWeight(a.weight))...)
	default:
		return a.locker.Mutex(a.key, opts...)
	}
}

// talkative reports whether to tell of waits and conflicts, which cron would mail.
func (a *acquirer) talkative() bool { return a.verbose || display.IsTerminal(os.Stderr) }

func (a *acquirer) sayAcquired() {
	if a.verbose {
		display.Sayf("getting lock took %.6f seconds", time.Since(a.began).Seconds())
	}
}

// beforeWaiting refuses a wait that could never end, and may tell of any other.
func (a *acquirer) beforeWaiting(ctx context.Context) error {
	if a.waitsForItself(ctx) {
		return exit.Usagef("%q is held by the redislock run that this is inside, so it would wait for itself", a.key)
	}
	if a.talkative() {
		display.Sayf("waiting for %q, which is %s", a.key, whoHolds(ctx, a.locker, a.key))
	}
	return nil
}

// whoHolds describes a lock that was just refused. It is only for a notice, so it
// spends little time and says less where it cannot tell.
func whoHolds(ctx context.Context, d *connect.Deployment, key string) string {
	s, err := d.Glance(ctx, key)
	if err != nil || s.Free() {
		return "busy"
	}
	return describeUse(s)
}

// describeUse says what keeps a key that is not free.
func describeUse(s redislock.Status) string {
	switch {
	case s.Kind == redislock.KindForeign:
		return "in use, for data or by another library"
	case finished(s):
		return fmt.Sprintf("finished, and kept for another %v", s.Holders[0].Left.Round(time.Second))
	default:
		return "held by " + describeAll(s.Holders)
	}
}
