package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/child"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

const slotVariable = "REDISLOCK_SLOT"

// A runner carries out one job.
type runner struct {
	*acquirer
	job   *job
	path  string       // the command's file
	child *child.Child // nil until the command has started
}

// Run starts the command only once it holds the lock, and releases only once the
// command has ended. A loss outranks the command's own status.
func Run(args []string) error {
	j, err := parseJob(args)
	if err != nil {
		return err
	}
	r := &runner{job: j}
	if r.acquirer, err = newAcquirer(j.request); err != nil {
		return err
	}
	defer r.locker.Finish()
	r.path, err = exec.LookPath(j.argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // a PATH with "." is the user's choice
		return cannotRun(err)
	}
	if j.keep > 0 {
		err = r.attempt(r.runOnce)
	} else {
		err = r.attempt(r.runLocked)
	}
	if r.child != nil {
		r.child.Close() // only now, since the release too can find that the lock was lost
	}
	return err
}

func (r *runner) runLocked(ctx context.Context) error {
	lease, err := r.acquire(ctx, append(r.job.timing.Options(), redislock.WithMinHold(r.job.minHold))...)
	if err != nil {
		return err
	}
	return r.release(ctx, lease, r.work(lease))
}

// release unlocks after work that ended so. It returns that ending, or a loss that it finds.
func (r *runner) release(ctx context.Context, lease *redislock.Lease, ending error) error {
	switch err := lease.Unlock(ctx); {
	case r.child == nil || errors.Is(ending, redislock.ErrLost):
	case errors.Is(err, redislock.ErrLost):
		r.child.Terminate() // what it left in the background
		return err
	case err != nil:
		display.Sayf("the lock is left to expire: %v", err)
	}
	return ending
}

// work runs the command under lease, and returns how it ended: an exit.Code, 0 too, or
// an exit.Signalled. Unless the command ended by itself, its processes have been ended too.
func (r *runner) work(lease *redislock.Lease) error {
	env, err := r.environment(lease)
	if err != nil {
		return err
	}
	limit, err := child.NewDeadline(lease, r.job.timing, r.job.maxHold)
	if err != nil {
		return err
	}
	r.sayAcquired()
	if r.verbose {
		display.Sayf("executing %s", r.job.argv[0])
	}
	if err := r.stopWaiting(); err != nil {
		return err
	}
	if r.child, err = child.Start(r.path, r.job.argv, env, limit, r.signals); err != nil {
		return cannotRun(err)
	}
	if r.job.keep > 0 {
		r.child.WatchKeyboard()
	}
	ending := r.child.Supervise()
	if errors.Is(ending, redislock.ErrLost) || errors.Is(ending, child.ErrMaxHold) || r.child.CutShort(ending) {
		r.child.Terminate() // first: a release or a message could block while the command works on
	}
	return ending
}

// environment returns this process's, with what the command is told about lease.
func (r *runner) environment(lease *redislock.Lease) ([]string, error) {
	fence, err := lease.Fence(lease.Context())
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, slotVariable+"=") })
	env = append(env, "REDISLOCK_KEY="+r.key, "REDISLOCK_FENCE="+strconv.FormatInt(fence, 10),
		holdsVariable+"="+strings.Join(append(outerHolds(), redislock.HolderID(lease.Token())), ","))
	switch slot, err := lease.Slot(lease.Context()); {
	case err == nil:
		env = append(env, slotVariable+"="+strconv.Itoa(slot))
	case !errors.Is(err, redislock.ErrInvalid): // which means that this hold can have none
		return nil, err
	}
	return (&exec.Cmd{Env: env}).Environ(), nil // which drops the other values that an outer run has set
}

func cannotRun(err error) error {
	code := exit.CannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exit.NotFound
	}
	return exit.With(code, fmt.Errorf("cannot run the command: %s", display.WithoutURLs(err.Error())))
}
