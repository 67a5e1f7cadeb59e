package cli

import (
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// A request is the lock that run or lock was asked to take, and how to wait for it.
type request struct {
	target   connect.Target
	key      string
	shared   bool
	permits  int // 0 unless it takes a semaphore
	weight   int
	metadata string
	priority int
	nonblock bool
	wait     time.Duration
	conflict exit.Code
	verbose  bool
}

// addFlags declares the flags that run and lock share.
func (r *request) addFlags(f *flags) {
	f.SetNormalizeFunc(flockSpellings)
	f.BoolVarP(&r.shared, "shared", "s", false, "take a shared lock")
	exclusive := func(text string) error {
		exclusive, err := strconv.ParseBool(text)
		r.shared = !exclusive
		return err
	}
	f.BoolFuncP("exclusive", "x", "take an exclusive lock (the default; also -e)", exclusive)
	f.BoolFuncP("exclusive-e", "e", "", exclusive)
	f.Lookup("exclusive-e").Hidden = true
	f.IntVar(&r.permits, "permits", 0, "let at most `N` hold it at a time; not on a Redlock")
	f.IntVar(&r.weight, "weight", 1, "count as `W` of those N")
	f.BoolVarP(&r.nonblock, "nonblock", "n", false, "fail rather than wait for ever; overrides -w (also --nb)")
	f.VarP((*seconds)(&r.wait), "timeout", "w", "fail after waiting this long, in seconds or with a unit\n(also --wait)")
	f.IntVarP((*int)(&r.conflict), "conflict-exit-code", "E", int(exit.Failure), "exit with `CODE` if -n or -w fails")
	f.IntVar(&r.priority, "priority", 0, "wait ahead of those with a lower `N`, from 0 to 9; a steady stream\nof high priorities starves the rest; not on a Redlock")
	f.StringVar(&r.metadata, "metadata", "", "the `TEXT`, up to 16 KiB, that status and list show in place of\nthe command's name")
	f.BoolVar(&r.verbose, "verbose", false, "report on stderr how taking the lock went")
}

// readFlags checks those flags, once f is parsed, and fills in what follows from them.
func (r *request) readFlags(f *flags) error {
	switch {
	case r.conflict < 0 || r.conflict > 255:
		return exit.Usagef("-E must be from 0 to 255")
	case r.priority < 0 || r.priority > 9:
		return exit.Usagef("--priority must be from 0 to 9")
	case f.Changed("permits") && (r.permits < 1 || r.shared):
		return exit.Usagef("--permits must be at least 1, and cannot go with -s")
	case f.Changed("weight") && (r.weight < 1 || r.weight > r.permits):
		return exit.Usagef("--weight needs --permits N, and must be from 1 to N")
	}
	if r.nonblock {
		r.wait = 0
	} else if !f.Changed("timeout") {
		r.wait = redislock.Forever
	}
	r.target, r.key = f.target, f.Arg(0)
	return nil
}

// options are those that apply to every kind of lock.
func (r *request) options() []redislock.Option {
	return []redislock.Option{redislock.WithMetadata(r.metadata), redislock.WithPriority(r.priority)}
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
