// Package exit has the statuses of the redislock command, as errors that end it.
package exit

import (
	"fmt"
	"syscall"
)

// A Code is an error that ends the program with that status and no message.
type Code int

// These follow flock(1), timeout(1), sysexits.h and the shell.
const (
	Success     Code = 0
	Failure     Code = 1
	Usage       Code = 64
	Unavailable Code = 69
	CannotPrint Code = 74
	Lost        Code = 75
	MaxHold     Code = 124
	CannotRun   Code = 126
	NotFound    Code = 127
	Signal      Code = 128 // plus the signal's number
)

func (c Code) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// An Error ends the program with a message and a status.
type Error struct {
	error
	Code Code
}

// With returns an Error that has the message of err.
func With(code Code, err error) error { return Error{err, code} }

// Usagef returns an Error for bad usage.
func Usagef(format string, args ...any) error {
	return With(Usage, fmt.Errorf(format, args...))
}

// Signalled means that a signal ended the wait or the child.
type Signalled struct {
	Signal    syscall.Signal
	ChildOnly bool // the child had the terminal, so the rest of the job saw nothing
}

func (s Signalled) Error() string { return s.Signal.String() }
