package protocol

import "time"

// A Policy is how a deployment's nodes are used.
type Policy struct {
	// Nodes is the number of independent nodes. A majority of them decides.
	Nodes int
	// Redlock makes a release only wake the first waiter, and not hand it the lock. Several nodes'
	// queues would disagree on who that is.
	Redlock bool
	// Checks turns on the checks of held keys (check.go), and the pause on a new server (server.go).
	Checks bool
}

// Options are the limits of a lease. They are valid, and do not change once used.
type Options struct {
	TTL           time.Duration
	RenewEvery    time.Duration // 0 for a third of the TTL
	NoWatchdog    bool
	MaxHold       time.Duration // 0 for no limit
	MinHold       time.Duration
	Replicas      int
	QueuePriority int           // higher ones are served first
	PollEvery     time.Duration // 0 to queue
	RestartGuard  time.Duration // 0 for none
}

// A Spec describes a lock. It does not change once used.
type Spec struct {
	*Options
	Kind   string // as the scripts know it
	Holder string // what is stored beside a token
	// Remember is how long a success is remembered, if the lock is a Once.
	Remember time.Duration
	// Result is stored with that success, if it is not nil. It may be set until the release.
	Result *string
	// Slot is the number that a semaphore's hold has claimed, or nil. A renewal checks it.
	Slot *int
}

// MutexKind is the one Kind that is a plain string in Redis.
const MutexKind = "mutex"

// trustsHandOver reports whether a waiter may start work on a hand-over's message alone.
// Any other has to ask first, and so meets every check that acquire.lua makes.
func (s *Spec) trustsHandOver() bool {
	switch {
	case s.PollEvery > 0: // it always learns of its hold by asking
		return false
	case s.NoWatchdog, s.TTL < QueueEntryTTL: // the hold is not of the length that they asked for
		return false
	default: // the script that handed over has not waited for replicas, or read the server's uptime
		return s.Replicas == 0 && s.RestartGuard == 0
	}
}

func (o *Options) renewInterval() time.Duration {
	if o.RenewEvery == 0 {
		return o.TTL / 3
	}
	return o.RenewEvery
}

// Validity is how much of a TTL a holder may count on, given that its clock and the
// server's run at slightly different rates.
func Validity(ttl time.Duration) time.Duration {
	return ttl - ttl/100 - 2*time.Millisecond
}
