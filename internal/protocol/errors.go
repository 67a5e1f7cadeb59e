package protocol

import (
	"errors"
	"fmt"
)

// An ErrorKind is how a call failed.
type ErrorKind uint8

// The kinds of Error.
const (
	Locked      ErrorKind = iota + 1 // the key had a holder or a queue
	Unavailable                      // a request failed, or got no answer in time
	Lost                             // the lease ended before it was released
	NotHeld                          // the token does not hold the key
	Closed                           // Close or Shutdown was called
	Canceled                         // the caller gave up, and nothing else was wrong
	AlreadyDone                      // a Once has succeeded on the key
)

// An Error is why a call failed or a lease was lost.
type Error struct {
	Kind  ErrorKind
	Key   string
	Cause error // may be nil
}

// Causes of an Error.
var (
	ErrNoAnswer      = errors.New("no answer in time")
	ErrGrantedLate   = errors.New("granted too late to use")
	ErrUnreplicated  = errors.New("too few replicas acknowledged")
	ErrRestarted     = errors.New("the server has been up for less than WithRestartGuard requires")
	ErrPaused        = errors.New("the server is new or has just taken over, and no lease begins until earlier holders have had time to notice")
	ErrSameServer    = errors.New("they reach the same server, which has only one vote")
	ErrTokenGone     = errors.New("the key no longer has this token")
	ErrRevoked       = fmt.Errorf("%w, because it was revoked", ErrTokenGone)
	ErrSlotGone      = fmt.Errorf("%w with its slot", ErrTokenGone)
	ErrForced        = errors.New("ForceUnlock was called")
	ErrLostEarly     = errors.New("lost before the lease could begin")
	ErrExpired       = errors.New("not renewed in time")
	ErrMaxHold       = errors.New("held for longer than WithMaxHold allows")
	ErrNotRemembered = errors.New("the lease ran out before the success was recorded")
)
