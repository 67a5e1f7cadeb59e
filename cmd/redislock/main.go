// Redislock runs a command under a lock in Redis, as flock(1) does on one machine,
// and finds, shows, frees and checks locks for those who operate them.
//
//	redislock run [flags] KEY -- COMMAND [ARG...]
//	redislock lock --ttl TIME [flags] KEY
//	redislock extend --token TOKEN --ttl TIME KEY
//	redislock unlock --token TOKEN KEY
//	redislock status [--json] [--watch] KEY
//	redislock list [--json] [--held] [PREFIX]
//	redislock revoke [--holder ID] KEY
//	redislock unlock --force [--holder ID] KEY
//	redislock check [--try] [PREFIX]
//
// The server comes from REDIS_URL or --url. See docs/cli.md for the manual.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/pflag"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/child"
	"github.com/redislock/redislock/cmd/redislock/internal/cli"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

const overview = `Usage:
  redislock run [flags] KEY -- COMMAND [ARG...]   run a command under a lock
  redislock lock --ttl TIME [flags] KEY           take a lock and print its token
  redislock extend --token TOKEN --ttl TIME KEY   make that lock last longer
  redislock unlock --token TOKEN KEY              release it
  redislock status [--json] [--watch] KEY         show who holds a lock
  redislock list [--json] [--held] [PREFIX]       find the locks that are held
  redislock revoke [--holder ID] KEY              free a stuck lock, giving its holder time to stop
  redislock unlock --force [--holder ID] KEY      free it now, though its holder may work on
  redislock check [--try] [PREFIX]                report what endangers locks

The server comes from REDIS_URL or --url. Add --help to a subcommand for its flags.
`

func main() {
	child.ServeIfGuard()
	logging.Disable() // stderr belongs to the command that is run
	end(dispatch(os.Args[1:]))
}

func dispatch(args []string) error {
	if len(args) == 0 {
		fmt.Fprint(os.Stderr, overview)
		return exit.Usage
	}
	var err error
	switch name, args := args[0], args[1:]; name {
	case "run":
		err = cli.Run(args)
	case "lock":
		err = cli.Lock(args)
	case "extend":
		err = cli.Extend(args)
	case "status":
		err = cli.Status(args)
	case "list":
		err = cli.List(args)
	case "revoke":
		err = cli.Revoke(args)
	case "unlock":
		err = cli.Unlock(args)
	case "check":
		err = cli.Check(args)
	case "help", "-h", "--help":
		fmt.Print(overview)
	case "version", "-V", "--version":
		cli.PrintVersion()
	default:
		err = exit.Usagef("the first argument must be run, lock, extend, unlock, status, list, revoke or check")
	}
	if errors.Is(err, pflag.ErrHelp) {
		return nil
	}
	return err
}

// end ends the program as err calls for.
func end(err error) {
	if err == nil {
		os.Exit(0)
	}
	if code, ok := errors.AsType[exit.Code](err); ok {
		os.Exit(int(code))
	}
	if s, ok := errors.AsType[exit.Signalled](err); ok {
		child.InterruptShell(s)
		os.Exit(int(exit.Signal) + int(s.Signal))
	}
	display.Sayf("%v", err)
	os.Exit(int(codeOf(err)))
}

func codeOf(err error) exit.Code {
	if f, ok := errors.AsType[exit.Error](err); ok {
		return f.Code
	}
	switch {
	case errors.Is(err, redislock.ErrLost):
		return exit.Lost
	case errors.Is(err, child.ErrMaxHold):
		return exit.MaxHold
	case errors.Is(err, redislock.ErrUnavailable):
		return exit.Unavailable
	case errors.Is(err, redislock.ErrInvalid):
		return exit.Usage
	default:
		return exit.Failure
	}
}
