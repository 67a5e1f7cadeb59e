package cli

import (
	"cmp"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/child"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// A job is what run was asked to do.
type job struct {
	request request
	argv    []string
	keep    time.Duration // 0 unless it is to succeed once
	minHold time.Duration
	maxHold time.Duration // redislock.Forever if there is no limit
	timing  child.Timing
}

// parseJob returns pflag.ErrHelp once it has shown the help or the version.
func parseJob(args []string) (*job, error) {
	j, ttl, killAfter := &job{}, 30*time.Second, 5*time.Second
	f := newFlags("run", "[flags] KEY -- COMMAND [ARG...]\n       redislock run [flags] KEY -c LINE")
	f.SetInterspersed(false) // what follows the key is the command's
	j.request.addFlags(f)
	f.Var((*seconds)(&j.keep), "once", "skip the command if it has succeeded for KEY, and remember\na success for this long")
	f.Var((*seconds)(&ttl), "ttl", "how long the lock outlives a holder that has crashed")
	f.Var((*seconds)(&killAfter), "kill-after", "the time between TERM and KILL for a command that must be\nended; at most a third of the TTL is used")
	f.Var((*seconds)(&j.minHold), "min-hold", "keep the lock this long, even if the command ends sooner or\nfails; redislock exits without waiting for that")
	f.Var((*seconds)(&j.maxHold), "max-hold", "end the command after this long, not counting the wait, and\nexit with 124")
	line := f.StringP("command", "c", "", "have $SHELL run this `LINE`, or else /bin/sh; on Windows, %ComSpec%")
	f.BoolP("close", "o", false, "does nothing: the command never inherits the lock")
	version := f.BoolP("version", "V", false, "print the version")

	unlock, noFork := f.BoolP("unlock", "u", false, ""), f.BoolP("no-fork", "F", false, "")
	for _, name := range []string{"unlock", "no-fork"} {
		f.Lookup(name).Hidden = true
	}

	switch err := f.parse(args); {
	case err != nil:
		return nil, err
	case *version:
		PrintVersion()
		return nil, pflag.ErrHelp
	case *unlock:
		return nil, exit.Usagef("-u cannot work: no descriptor holds the lock, which ends with its command; see redislock unlock")
	case *noFork:
		return nil, exit.Usagef("-F cannot work: redislock must keep running to renew the lock")
	case f.Changed("once") && j.keep == 0:
		return nil, exit.Usagef("--once needs the time for which a success is remembered, such as 1h")
	case j.keep > 0 && (j.request.shared || j.request.permits > 0 || j.minHold > 0):
		return nil, exit.Usagef("--once cannot go with -s, --permits or --min-hold")
	case j.maxHold > 0 && j.minHold > j.maxHold:
		return nil, exit.Usagef("--min-hold must not exceed --max-hold")
	case f.NArg() == 0:
		return nil, exit.Usagef("run needs a KEY and a COMMAND")
	}
	err := j.request.readFlags(f)
	if err != nil {
		return nil, err
	}
	j.timing, j.maxHold = child.NewTiming(ttl, killAfter), cmp.Or(j.maxHold, redislock.Forever)
	rest := f.Args()[1:]
	if f.Changed("command") {
		rest = append([]string{"-c", *line}, rest...)
	}
	if j.argv, err = commandAfter(j.request.key, rest, f.ArgsLenAtDash() == 0); err != nil {
		return nil, exit.With(exit.Usage, err)
	}
	if !f.Changed("metadata") {
		j.request.metadata = filepath.Base(j.argv[0]) // but not its arguments, which may be secret
	}
	return j, checkKey(j.request.key)
}

// commandAfter finds the command in the arguments that follow the key.
func commandAfter(key string, rest []string, dashesBeforeKey bool) ([]string, error) {
	switch {
	case len(rest) == 0 && strings.Trim(key, "0123456789") == "" && key != "":
		return nil, errors.New("run needs a COMMAND after KEY; a descriptor cannot hold a lock that must be renewed")
	case len(rest) > 0 && (rest[0] == "-c" || rest[0] == "--command"):
		if len(rest) != 2 {
			return nil, errors.New("-c takes exactly one LINE, in quotes, and no other COMMAND")
		}
		return child.ShellCommand(rest[1]), nil
	case len(rest) > 0 && rest[0] == "--":
		rest = rest[1:]
	case len(rest) > 0 && strings.HasPrefix(rest[0], "-"):
		return nil, errors.New("flags go before KEY")
	case dashesBeforeKey:
		// Most likely an unset variable, and the command would be taken for the key.
		return nil, errors.New("run needs a KEY before --")
	}
	if len(rest) == 0 {
		return nil, errors.New("run needs a COMMAND after KEY")
	}
	return rest, nil
}
