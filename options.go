package redislock

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Forever is a wait that only the context ends.
const Forever time.Duration = math.MaxInt64

// longest stands in for Forever in sums, which keeps them on the monotonic clock.
const longest = 100 * 365 * 24 * time.Hour

const (
	defaultTTL  = 30 * time.Second
	minTTL      = 10 * time.Millisecond
	maxKey      = 4 << 10
	maxMetadata = 16 << 10
	maxKeys     = 1000
)

// An Option given to New or NewRedlock is a default for every lock; given to a
// lock it overrides that default. A bad value is reported as ErrInvalid, by New
// or by the lock's first use.
type Option func(*config) error

// config does not change once it is built, so locks share it.
type config struct {
	ttl        time.Duration
	renewEvery time.Duration // 0 for a third of the TTL
	maxHold    time.Duration // 0 for no limit
	minHold    time.Duration
	noWatchdog bool
	replicas   int
	owner      string
	holder     string // this process and its metadata, as stored
	hook       Hook

	// What the latest list of options said, as opposed to what it inherited.
	gaveOwner, gaveRenewEvery, gaveNoWatchdog bool
}

// WithTTL sets how long a lock outlives a holder that has stopped renewing it.
// The default is 30 s and the minimum 10 ms.
func WithTTL(d time.Duration) Option {
	return func(c *config) error {
		c.ttl = min(d, longest)
		return checkTTL("WithTTL", d)
	}
}

// WithRenewEvery sets how often the watchdog renews a lease, and so how soon it
// notices a deleted key. The default is a third of the TTL. It must be shorter
// than the TTL less the drift allowance of 1% and 2 ms.
func WithRenewEvery(d time.Duration) Option {
	return func(c *config) error {
		c.renewEvery, c.noWatchdog, c.gaveRenewEvery = d, false, true
		return atLeast("WithRenewEvery", d, time.Millisecond)
	}
}

// WithoutWatchdog turns renewal off: a lease is lost at the end of its TTL
// unless Extend is called.
func WithoutWatchdog() Option {
	return func(c *config) error {
		c.renewEvery, c.noWatchdog, c.gaveNoWatchdog = 0, true, true
		return nil
	}
}

// WithMaxHold makes a lease lost once it has been held for d, so that a stuck
// holder cannot keep a key for ever. The key is then freed by Unlock or by its
// TTL. The default, 0, is no limit.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) error {
		c.maxHold = min(d, longest)
		return atLeast("WithMaxHold", d, 0)
	}
}

// WithMinHold keeps the key held until d after it was acquired, even if Unlock
// comes sooner; Unlock does not wait for that. A job started on many hosts at
// about the same time then runs once. A holder that crashes still frees the key
// after its TTL. The default is 0.
func WithMinHold(d time.Duration) Option {
	return func(c *config) error {
		c.minHold = min(d, longest)
		return atLeast("WithMinHold", d, 0)
	}
}

// WithMetadata stores up to 16 KiB of text with each hold, for Inspect to show.
func WithMetadata(text string) Option {
	return func(c *config) error {
		if len(text) > maxMetadata {
			return fmt.Errorf("WithMetadata: %d bytes is over the limit of %d", len(text), maxMetadata)
		}
		c.holder = describeProcess(text)
		return nil
	}
}

// WithOwner lets calls that name the same id, in any process, re-enter a
// Reentrant lock. Those calls do not exclude each other. As a default it applies
// to Reentrant locks alone; given to another kind it is ErrInvalid.
func WithOwner(id string) Option {
	return func(c *config) error {
		c.owner, c.gaveOwner = id, true
		return checkName("WithOwner: id", id)
	}
}

// WithReplicas makes each acquire, renewal and fence count only once n replicas
// have it. An acquire that they do not acknowledge within half a second is undone
// and is ErrUnavailable. A lock then survives a failover to one of those replicas,
// but not to any other. The default is 0.
func WithReplicas(n int) Option {
	return func(c *config) error {
		c.replicas = n
		return atLeast("WithReplicas", n, 0)
	}
}

// WithHook sets the function that is told of events. The default, nil, is none.
func WithHook(h Hook) Option {
	return func(c *config) error {
		c.hook = h
		return nil
	}
}

// with returns a copy of c with opts applied.
func (c *config) with(opts []Option) (*config, error) {
	next := *c
	next.gaveOwner, next.gaveRenewEvery, next.gaveNoWatchdog = false, false, false
	for i, opt := range opts {
		if opt == nil {
			return nil, fmt.Errorf("option %d is nil", i)
		}
		if err := opt(&next); err != nil {
			return nil, err
		}
	}
	if next.gaveRenewEvery && next.gaveNoWatchdog {
		return nil, errors.New("WithRenewEvery contradicts WithoutWatchdog")
	}
	if valid := validity(next.ttl); next.renewEvery >= valid {
		return nil, fmt.Errorf("WithRenewEvery: %v is not under the %v for which a TTL of %v is valid", next.renewEvery, valid, next.ttl)
	}
	return &next, nil
}

func (c *config) renewInterval() time.Duration {
	if c.renewEvery == 0 {
		return c.ttl / 3
	}
	return c.renewEvery
}

// validity is how much of a TTL a holder may count on, given that its clock and
// the server's run at slightly different rates.
func validity(ttl time.Duration) time.Duration {
	return ttl - ttl/100 - 2*time.Millisecond
}

func checkTTL(name string, d time.Duration) error { return atLeast(name, d, minTTL) }

func atLeast[T int | time.Duration](name string, value, least T) error {
	if value < least {
		return fmt.Errorf("%s: %v is under the minimum of %v", name, value, least)
	}
	return nil
}

func checkName(name, value string) error {
	if value == "" {
		return fmt.Errorf("%s is empty", name)
	}
	if len(value) > maxKey {
		return fmt.Errorf("%s is %d bytes, over the limit of %d", name, len(value), maxKey)
	}
	return nil
}
