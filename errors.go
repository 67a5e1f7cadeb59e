package redislock

import (
	"errors"
	"fmt"

	"github.com/redislock/redislock/internal/protocol"
)

// Test for these with errors.Is. A call ended by its context also matches the
// context's error.
var (
	// ErrLocked means that someone else holds the lock. Do and Once also pass on their
	// function's error, which may be another lock's ErrLocked; KeyError tells whose it is.
	ErrLocked = errors.New("redislock: held by another")

	// ErrUnavailable means that Redis could not give an answer. It wraps the
	// cause, and never comes together with ErrLocked.
	ErrUnavailable = errors.New("redislock: Redis unavailable")

	// ErrLost means that the lease ended before Unlock, so the work may have
	// overlapped another holder's.
	ErrLost = errors.New("redislock: lease lost")

	// ErrNotHeld means a lease that was already unlocked or abandoned, or a token that does not hold the key.
	ErrNotHeld = errors.New("redislock: not held")

	// ErrDeadlock means that a wait could never end. Either the context already holds the
	// key through the same Locker and the lock cannot nest (see Detach), or the wait is
	// part of a cycle, which the message gives (see EventDeadlock and WithDeadlockTimeout).
	ErrDeadlock = errors.New("redislock: deadlock")

	// ErrNoResult means that the job of a Lock.Once is done, but its result was over 1 MiB,
	// could not be stored or has been evicted. The job is not run again.
	ErrNoResult = errors.New("redislock: job done, but its result is not kept")

	// ErrClosed means that Close or Shutdown was called.
	ErrClosed = errors.New("redislock: locker closed")

	// ErrInvalid means a bad argument, which the message names. Nothing was
	// changed in Redis.
	ErrInvalid = errors.New("redislock: invalid argument")
)

// A KeyError is an error about a key. Every such error of this package is one, or wraps one
// where it is joined with another. Find it with errors.As, to tell a lock's own failure from
// that of a lock which its function took. It matches the errors above with errors.Is.
type KeyError struct {
	// Key is as the caller gave it, without the prefix. For a Multi it is the key that was busy,
	// lost or unreachable, and otherwise the first in sorted order.
	Key string

	err error // nil in one that a program has made
}

func (e *KeyError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("redislock: %q", e.Key)
	}
	return e.err.Error()
}

// Unwrap returns what went wrong.
func (e *KeyError) Unwrap() error { return e.err }

// errAlreadyDone is why a Once is refused.
var errAlreadyDone = errors.New("the job is already done")

var errorKinds = map[protocol.ErrorKind]error{
	protocol.Locked: ErrLocked, protocol.Unavailable: ErrUnavailable, protocol.Lost: ErrLost,
	protocol.NotHeld: ErrNotHeld, protocol.Closed: ErrClosed,
}

// explain turns the protocol's error into the API's. interrupted is the context's error,
// if that ended the call.
func (l *Locker) explain(e *protocol.Error, interrupted error) error {
	if e == nil {
		return nil
	}
	key, cause := l.userKey(e.Key), e.Cause
	switch {
	case e.Kind == protocol.Canceled:
		return stoppedError(key, interrupted)
	case e.Kind == protocol.AlreadyDone:
		return keyError(ErrLocked, key, errAlreadyDone)
	case cause == nil:
		cause = interrupted
	case interrupted != nil:
		cause = fmt.Errorf("%w: %w", cause, interrupted)
	}
	return keyError(errorKinds[e.Kind], key, cause)
}

// keyError is one of the exported errors, about a key, with its cause if any.
func keyError(kind error, key string, cause error) error {
	if cause == nil {
		return &KeyError{key, fmt.Errorf("%w: %q", kind, key)}
	}
	return &KeyError{key, fmt.Errorf("%w: %q: %w", kind, key, cause)}
}

// stoppedError is for a call that its context ended, while nothing else was wrong.
func stoppedError(key string, err error) error {
	return &KeyError{key, fmt.Errorf("redislock: %q: %w", key, err)}
}

// invalidKeyf is for a bad argument to a call about key.
func invalidKeyf(key, format string, args ...any) error {
	return &KeyError{key, invalidf("%q: %s", key, fmt.Sprintf(format, args...))}
}

// invalidf is for a bad argument that concerns no one key.
func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// also returns an error that matches both, without saying the same thing twice.
func also(err, other error) error {
	switch {
	case other == nil || errors.Is(err, other):
		return err
	case err == nil:
		return other
	default:
		return errors.Join(err, other)
	}
}
