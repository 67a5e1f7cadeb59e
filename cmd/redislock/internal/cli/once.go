package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/child"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

const (
	// lookEvery is how often a wait that has run out looks for the rival to blame.
	lookEvery = 100 * time.Millisecond
	// answerLimit is ample for Once to report a grant, or a job that is done.
	answerLimit = 2 * time.Second
)

// runOnce runs the command unless it has succeeded for the key, here or elsewhere.
func (r *runner) runOnce(ctx context.Context) error {
	if err := r.reach(ctx, r.lock(r.job.timing.Options())); err != nil {
		return err
	}
	s, err := r.locker.Status(ctx, r.key)
	if err != nil {
		return err
	}
	if !s.Free() && !finished(s) {
		if r.wait == 0 {
			return redislock.ErrLocked
		}
		if err := r.beforeWaiting(ctx); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopTiming := cancelOn(cancel, r.awaitConflict)
	stopListening := func() error { return nil }
	var ending error
	ran, err := r.locker.Once(ctx, r.key, r.job.keep, func(ctx context.Context) error {
		lease := redislock.LeaseFrom(ctx)
		if ending = stopTiming(); ending == nil {
			ending = r.work(lease)
		}
		if errors.Is(ending, exit.Success) {
			// A script that traps TERM may exit with 0 half way through its work.
			stop := r.child.ToldToStop()
			if stop == nil {
				// During an outage, Once tries to record the success for up to a TTL. A signal cuts that short.
				stopListening = cancelOnSignal(cancel, child.CatchSignals())
				return nil
			}
			r.child.Terminate() // the next host is about to do the same work
			display.Sayf("the command was told to stop (%v), so it is not recorded as a success", stop)
			ending = stop
		}
		ending = r.release(ctx, lease, ending) // Once would not tell of a release that fails
		return ending
	}, append(r.job.timing.Options(), r.options()...)...)
	_ = stopListening() // the command has succeeded all the same
	timedOut := stopTiming()

	switch {
	case !ran && err == nil:
		if r.talkative() {
			display.Sayf("%q is finished already, so the command is skipped", r.key)
		}
		return nil
	case !ran && timedOut != nil:
		return timedOut
	case !ran:
		return err
	case r.child == nil || errors.Is(ending, redislock.ErrLost):
	case errors.Is(err, redislock.ErrLost):
		r.child.Terminate() // what it left in the background
		return err
	case err != nil && errors.Is(ending, exit.Success):
		display.Sayf("the command succeeded, but that may not be recorded, and it may be run again: %v", err)
	}
	return ending
}

// awaitConflict returns ErrLocked once the wait has run out and the key is seen to be
// another's. Time alone would not do: with -n on a slow link, every host would skip the job.
func (r *runner) awaitConflict(ctx context.Context) error {
	host, _ := os.Hostname()
	mayBeOurs := func(h redislock.Holder) bool { return h.PID == os.Getpid() && h.Host == host }
	ranOut := time.NewTimer(r.wait - time.Since(r.began))
	defer ranOut.Stop()
	var heldSince time.Time
	for next := ranOut.C; ; next = time.After(lookEvery) {
		select {
		case <-ctx.Done():
			return nil
		case <-next:
		}
		switch s, err := r.locker.Status(ctx, r.key); {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case s.Free():
			heldSince = time.Time{}
		case !finished(s) && !slices.ContainsFunc(s.Holders, mayBeOurs):
			return redislock.ErrLocked
		case heldSince.IsZero():
			heldSince = time.Now()
		case time.Since(heldSince) > answerLimit:
			// It is kept by --min-hold, or held by a container with this one's name and pid.
			return redislock.ErrLocked
		}
	}
}
