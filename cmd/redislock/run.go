package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/redislock/redislock"
)

// A job is what run was asked to do.
type job struct {
	target       target
	key          string
	argv         []string
	shared       bool
	wait         time.Duration
	ttl, minHold time.Duration
	conflict     exitCode
}

func parseJob(args []string) (*job, error) {
	j := &job{ttl: 30 * time.Second}
	f := newFlags("run", "[flags] KEY -- COMMAND [ARG...]")
	f.SetInterspersed(false) // what follows the key is the command's
	f.SetNormalizeFunc(flockSpellings)
	f.BoolVarP(&j.shared, "shared", "s", false, "take a shared lock")
	f.BoolFuncP("exclusive", "x", "take an exclusive lock (the default)", func(text string) error {
		exclusive, err := strconv.ParseBool(text)
		j.shared = !exclusive
		return err
	})
	nonblock := f.BoolP("nonblock", "n", false, "fail rather than wait")
	f.VarP((*seconds)(&j.wait), "timeout", "w", "fail after waiting this long, in seconds or with a unit")
	f.IntVarP((*int)(&j.conflict), "conflict-exit-code", "E", int(exitFailure), "exit with `CODE` if -n or -w fails")
	f.Var((*seconds)(&j.ttl), "ttl", "how long the lock outlives a holder that has crashed")
	f.Var((*seconds)(&j.minHold), "min-hold", "keep the lock this long, even if the command ends sooner")
	if err := f.parse(args); err != nil {
		return nil, err
	}
	if j.conflict < 0 || j.conflict > 255 {
		return nil, usagef("-E must be from 0 to 255")
	}
	if *nonblock {
		j.wait = 0
	} else if !f.Changed("timeout") {
		j.wait = redislock.Forever
	}
	if f.NArg() == 0 {
		return nil, usagef("run needs a KEY and a COMMAND")
	}
	j.target, j.key, j.argv = f.target, f.Arg(0), f.Args()[1:]
	if len(j.argv) > 0 && j.argv[0] == "--" {
		j.argv = j.argv[1:]
	} else if len(j.argv) > 0 && strings.HasPrefix(j.argv[0], "-") {
		return nil, usagef("flags go before KEY; for a shell command, use KEY -- sh -c COMMAND")
	} else if f.ArgsLenAtDash() == 0 {
		// Most likely an unset variable, and the command would be taken for the key.
		return nil, usagef("run needs a KEY before --")
	}
	if len(j.argv) == 0 {
		return nil, usagef("run needs a COMMAND after KEY")
	}
	return j, checkKey(j.key)
}

func flockSpellings(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	switch name {
	case "nb", "nonblocking":
		return "nonblock"
	case "wait":
		return "timeout"
	default:
		return pflag.NormalizedName(name)
	}
}

// run starts the command only once it holds the lock, and releases only once the
// command has ended. A loss outranks the command's own status.
func run(args []string) error {
	j, err := parseJob(args)
	if err != nil {
		return err
	}
	d, err := j.target.open()
	if err != nil {
		return err
	}
	defer d.close()
	path, err := exec.LookPath(j.argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // a PATH with "." is the user's choice
		return cannotRun(err)
	}

	signals := make(chan os.Signal, 16)
	for _, s := range endingSignals {
		if !signal.Ignored(s) { // under nohup, the child must inherit that
			signal.Notify(signals, s)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	g, err := j.acquire(ctx, cancel, d, signals)
	if errors.Is(err, redislock.ErrLocked) {
		if isTerminal(os.Stderr) {
			sayf("%q is %s", j.key, whoHolds(ctx, d, j.key))
		}
		return j.conflict
	} else if err != nil {
		return err
	}

	c, err := startChild(&exec.Cmd{
		Path: path, Args: j.argv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		Env: append(os.Environ(), "REDISLOCK_KEY="+j.key, "REDISLOCK_FENCE="+strconv.FormatInt(g.fence, 10)),
	}, signals)
	if err != nil {
		g.abandon()
		return cannotRun(err)
	}
	ending := c.supervise(g.lease)
	if g.lease.Err() == nil {
		if err = g.lease.Unlock(ctx); !errors.Is(err, redislock.ErrLost) {
			if err != nil {
				sayf("the lock is left to expire: %v", err)
			}
			return ending
		}
	}
	// Kill first: a release or a message could block while the command works on.
	c.terminate()
	g.abandon()
	return g.lease.Err()
}

// lock names the program to those who wait, but not its arguments, which may be secret.
func (j *job) lock(d *deployment) *redislock.Lock {
	kind := d.Mutex
	if j.shared {
		kind = d.Shared
	}
	return kind(j.key, redislock.WithTTL(j.ttl), redislock.WithMinHold(j.minHold), redislock.WithMetadata(filepath.Base(j.argv[0])))
}

func cannotRun(err error) error {
	code := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	return failure{fmt.Errorf("cannot run the command: %s", withoutURLs(err.Error())), code}
}
