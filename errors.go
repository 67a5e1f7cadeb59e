package redislock

import (
	"errors"
	"fmt"
)

// Test for these with errors.Is. A call ended by its context also matches the
// context's error.
var (
	// ErrLocked means that someone else holds the lock.
	ErrLocked = errors.New("redislock: held by another")

	// ErrUnavailable means that Redis could not give an answer. It wraps the
	// cause, and never comes together with ErrLocked.
	ErrUnavailable = errors.New("redislock: Redis unavailable")

	// ErrLost means that the lease ended before Unlock, so the work may have
	// overlapped another holder's.
	ErrLost = errors.New("redislock: lease lost")

	// ErrNotHeld means a second Unlock, or a token that does not hold the key.
	ErrNotHeld = errors.New("redislock: not held")

	// ErrDeadlock means that the context already holds the key through the same
	// Locker, and the lock cannot nest. See Detach.
	ErrDeadlock = errors.New("redislock: already held by this context")

	// ErrClosed means that the Locker was closed.
	ErrClosed = errors.New("redislock: locker closed")

	// ErrInvalid means a bad argument, which the message names. Nothing was
	// changed in Redis.
	ErrInvalid = errors.New("redislock: invalid argument")
)

// Causes, which are wrapped in the errors above.
var (
	errNoAnswer     = errors.New("no answer in time")
	errLate         = errors.New("granted too late to use")
	errUnreplicated = errors.New("too few replicas acknowledged")
	errGone         = errors.New("the key no longer has this token")
	errForced       = errors.New("ForceUnlock was called")
	errSlipped      = errors.New("lost before the lease could begin")
	errExpired      = errors.New("not renewed in time")
	errMaxHold      = errors.New("held for longer than WithMaxHold allows")
)

// keyError is one of the exported errors, about a key, with its cause if any.
func keyError(kind error, key string, cause error) error {
	if cause == nil {
		return fmt.Errorf("%w: %q", kind, key)
	}
	return fmt.Errorf("%w: %q: %w", kind, key, cause)
}

// stoppedError is for a call that its context ended before anything was sent.
func stoppedError(key string, err error) error {
	return fmt.Errorf("redislock: %q: %w", key, err)
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
