//go:build unix

package child

import (
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// relayDelay is ample for a service manager to signal all the processes of a service.
const relayDelay = 250 * time.Millisecond

// An audience is those of the command's processes that have had a signal.
type audience int

const (
	nobody audience = iota
	wholeGroup
	everybody
)

// A relay decides which signals to pass on, so that the command gets each one once. systemd sends
// TERM to redislock, the guard and the command alike, and many programs take a second TERM to mean
// "do not tidy up". So a signal waits for relayDelay, and is dropped if the witness gets it too.
type relay struct {
	waiting   []receipt // oldest first, and one for each signal
	witnessed map[syscall.Signal]time.Time
	hadTerm   audience
}

type receipt struct {
	signal syscall.Signal
	at     time.Time
}

// add takes a signal that redislock or the guard has got.
func (r *relay) add(s syscall.Signal) {
	if time.Since(r.witnessed[s]) > relayDelay && !slices.ContainsFunc(r.waiting, func(w receipt) bool { return w.signal == s }) {
		r.waiting = append(r.waiting, receipt{s, time.Now()})
	}
}

// drop takes a signal that the witness has got.
func (r *relay) drop(s syscall.Signal) {
	r.witnessed[s] = time.Now()
	r.waiting = slices.DeleteFunc(r.waiting, func(w receipt) bool { return w.signal == s })
	if s == unix.SIGTERM {
		r.hadTerm = everybody
	}
}

// due fires when it is time to call next.
func (r *relay) due() <-chan time.Time {
	if len(r.waiting) == 0 {
		return nil
	}
	return time.After(relayDelay - time.Since(r.waiting[0].at))
}

// next returns the signal that has waited longest, which the caller must send to the command's group.
func (r *relay) next() syscall.Signal {
	s := r.waiting[0].signal
	if r.waiting = r.waiting[1:]; s == unix.SIGTERM {
		r.hadTerm = wholeGroup
	}
	return s
}
