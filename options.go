package redislock

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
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
	maxWeighted = 1 << 52 // the scripts add weights as floating-point numbers
)

// An Option given to New or NewRedlock is a default for every lock; given to a
// lock it overrides that default. A bad value is reported as ErrInvalid, by New
// or by the lock's first use.
type Option func(*config) error

// config does not change once it is built, so locks share it.
type config struct {
	protocol.Options
	prefix string
	owner  string
	weight int
	holder string // this process and its metadata, as stored
	hook   Hook
	linger time.Duration

	deadlockTimeout *time.Duration // nil for the default
	gave            given
}

// given is what the latest list of options said, as opposed to what it inherited.
type given struct{ prefix, owner, weight, linger, renewEvery, noWatchdog, noChecks bool }

func defaults() *config {
	return &config{Options: protocol.Options{TTL: defaultTTL}, weight: 1, holder: format.DescribeProcess("")}
}

// WithTTL sets how long a lock outlives a holder that has stopped renewing it.
// The default is 30 s and the minimum 10 ms.
func WithTTL(d time.Duration) Option {
	return func(c *config) error {
		c.TTL = min(d, longest)
		return checkTTL("WithTTL", d)
	}
}

// WithMinHold keeps the key held until d after it was acquired, even if Unlock
// comes sooner; Unlock does not wait for that. A job started on many hosts at
// about the same time then runs once. A holder that crashes still frees the key
// after its TTL. The default is 0.
func WithMinHold(d time.Duration) Option {
	return func(c *config) error {
		c.MinHold = min(d, longest)
		return atLeast("WithMinHold", d, 0)
	}
}

// WithMetadata stores up to 16 KiB of text with each hold, for Inspect to show.
func WithMetadata(text string) Option {
	return func(c *config) error {
		if len(text) > maxMetadata {
			return fmt.Errorf("WithMetadata: %d bytes is over the limit of %d", len(text), maxMetadata)
		}
		c.holder = format.DescribeProcess(text)
		return nil
	}
}

// WithOwner lets calls that name the same id, in any process, re-enter a
// Reentrant lock. Those calls do not exclude each other. As a default it applies
// to Reentrant locks alone; given to another kind it is ErrInvalid.
func WithOwner(id string) Option {
	return func(c *config) error {
		c.owner, c.gave.owner = id, true
		return checkName("WithOwner: id", id)
	}
}

// WithReplicas makes each acquire, renewal and fence count only once n replicas
// have it. An acquire that they do not acknowledge within half a second is undone
// and is ErrUnavailable, and a release is repeated in the background. A lock then
// survives a failover to one of those replicas, but not to any other. The default is 0.
func WithReplicas(n int) Option {
	return func(c *config) error {
		c.Replicas = n
		return atLeast("WithReplicas", n, 0)
	}
}

// WithWeight makes each hold of a Semaphore take w of its permits, all or none. Waiters
// stay in order, so lighter ones do not starve a heavy one. The default is 1. As a default
// it applies to semaphores alone; given to another kind, or over n, it is ErrInvalid.
func WithWeight(w int) Option {
	return func(c *config) error {
		c.weight, c.gave.weight = w, true
		return atLeast("WithWeight", w, 1)
	}
}

// WithPolling makes a waiter try again about every d, with jitter, instead of queueing.
// Use it while a key is shared with another library, whose clients a queue would starve.
// Waiters are then served in no order, but one that polls does join the queue for as long as
// someone who does not poll is in it. The minimum is 1 ms, and the default is to queue.
func WithPolling(d time.Duration) Option {
	return func(c *config) error {
		c.PollEvery = min(d, longest)
		return atLeast("WithPolling", d, time.Millisecond)
	}
}

// WithRestartGuard keeps a server that has been up for less than d from counting towards
// a new grant, so that a node of a Redlock that restarts empty cannot make two holders.
// Every client of the keys must use it. A TTL, Extend or minimum hold over d is ErrInvalid.
//
// The default, 0, is no guard, since it needs INFO and new servers grant nothing for up
// to d and two seconds. Until then TryLock is ErrUnavailable, and a wait goes on.
func WithRestartGuard(d time.Duration) Option {
	return func(c *config) error {
		c.RestartGuard = min(d, longest)
		return atLeast("WithRestartGuard", d, 0)
	}
}

// WithoutChecks turns off two defaults that keep holders apart when Redis loses a lock. Only New
// and NewRedlock take it. Use it on a service that bills each request, or in a test that has a
// short deadline on a new server.
//
// By default a Locker reads its held keys every 250 ms, so a holder hears of a restart, a failover
// or a removed key at once, and LRU and LFU eviction spare the key. It also begins no lease for
// 2 s on a server that has replaced the one that it knew, and for half a second on one that it
// first meets just after its start. Without those, a holder finds out at its next renewal, and
// someone else may have the lock by then. The Locker also cannot tell a writable replica from a
// primary, or that two clients of a Redlock reach one server.
func WithoutChecks() Option {
	return func(c *config) error {
		c.gave.noChecks = true
		return nil
	}
}

// WithPrefix stores every key under p, which is any text of up to 4,096 bytes. Keys that
// are passed in and handed back are without it. Only New and NewRedlock take it. On a
// Cluster, a hash tag in p puts all locks in one slot. The default is none.
func WithPrefix(p string) Option {
	return func(c *config) error {
		if c.prefix, c.gave.prefix = p, true; p == "" {
			return nil
		}
		return checkName("WithPrefix", p)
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
	next.gave = given{}
	for i, opt := range opts {
		if opt == nil {
			return nil, fmt.Errorf("option %d is nil", i)
		}
		if err := opt(&next); err != nil {
			return nil, err
		}
	}
	if next.gave.renewEvery && next.gave.noWatchdog {
		return nil, errors.New("WithRenewEvery contradicts WithoutWatchdog")
	}
	if next.gave.linger && !next.mayLinger() {
		return nil, errLingerContradicts
	}
	if next.QueuePriority > 0 && next.PollEvery > 0 {
		return nil, errors.New("WithPriority contradicts WithPolling, which serves waiters in no order")
	}
	if valid := protocol.Validity(next.TTL); next.RenewEvery >= valid {
		return nil, fmt.Errorf("WithRenewEvery: %v is not under the %v for which a TTL of %v is valid", next.RenewEvery, valid, next.TTL)
	}
	return &next, cmp.Or(next.checkGuard("WithTTL", next.TTL), next.checkGuard("WithMinHold", next.MinHold))
}

// checkGuard refuses to hold a key for longer than a restarted server is kept out.
func (c *config) checkGuard(name string, d time.Duration) error {
	if c.RestartGuard > 0 && d > c.RestartGuard {
		return fmt.Errorf("%s: %v is over the %v of WithRestartGuard", name, d, c.RestartGuard)
	}
	return nil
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
