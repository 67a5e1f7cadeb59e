package redislock

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"time"
)

const (
	maxSpreadKeys = 10_000
	// settleTime is how long a change of members waits for others, so that instances which
	// start together do not take keys only to give them up.
	settleTime = 300 * time.Millisecond
)

// Spread shares out up to 10,000 keys among the instances that call it with the same group. It
// calls fn, in a goroutine of its own, for each key that falls to this instance, while it holds
// Mutex(key, opts...). Loads differ by at most one. When an instance joins, leaves or dies, few
// keys move: fn's context ends, its result is discarded, and the key's next owner starts once
// it has returned. So fn should work until its context ends. After a lost lease, the next owner
// does not wait for that.
//
// Otherwise Spread is Lead for many keys. It rides out losses and outages, and returns when ctx
// ends, after Close or Shutdown, or when an fn returns of its own accord. It first stops the
// other calls of fn, and waits for them. The error is that of the first fn to fail, joined with
// the context's or ErrClosed. If an fn panics, so does Spread, with an error that has fn's stack.
//
// The order of keys and any duplicates do not matter. Instances with different lists, as in a
// rollout, share out each list separately, so every key is still worked on, by one of them.
// The instances hold Shared(group), so group must not be one of keys, or be used for another lock.
func (l *Locker) Spread(ctx context.Context, group string, keys []string, fn func(ctx context.Context, key string) error, opts ...Option) error {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	s := &spread{
		locker: l, group: group, keys: keys, fn: fn, opts: opts,
		members: make(chan []string), ended: make(chan ending), running: map[string]context.CancelFunc{},
	}
	if err := s.check(ctx); err != nil {
		return err
	}
	s.list = fmt.Sprintf("spread %016x ", hashOf(fmt.Sprintf("%q", keys)))
	s.name = s.list + rand.Text()

	work, stop := context.WithCancelCause(ctx)
	first := s.run(work)
	stop(first.err)
	for len(s.running) > 0 {
		e := <-s.ended
		delete(s.running, e.key)
		first.result, first.panicked = cmp.Or(first.result, e.result), cmp.Or(first.panicked, e.panicked)
	}
	if first.panicked != nil {
		panic(first.panicked)
	}
	return also(also(first.result, first.err), ctx.Err())
}

// A spread is one call of Spread, and one member of its group. It calls Lead on the group and on
// each of its own keys. Safety rests on the keys' mutexes alone, so members may disagree.
type spread struct {
	locker *Locker
	group  string
	keys   []string
	fn     func(context.Context, string) error
	opts   []Option

	list string // begins the name of every member that has the same keys
	name string // the metadata of its hold on the group; it outlasts a loss, so no key moves then

	reported bool // reportMembers has sent members; only it uses this

	members chan []string
	ended   chan ending
	running map[string]context.CancelFunc // the calls of Lead, by key; only Spread's goroutine uses it
}

// An ending is how a call of Lead ended.
type ending struct {
	key      string
	final    bool  // nobody had told it to stop
	err      error // Lead's own, if it is final
	result   error // fn's, unless it only says that fn was told to stop
	panicked error
}

func (s *spread) check(ctx context.Context) error {
	if err := checkName("group", s.group); err != nil {
		return invalidKeyf(s.group, "%v", err)
	} else if err := s.locker.Mutex(s.group, s.opts...).check(ctx); err != nil {
		return err
	}
	switch {
	case s.fn == nil:
		return invalidKeyf(s.group, "fn is nil")
	case len(s.keys) == 0 || len(s.keys) > maxSpreadKeys:
		return invalidKeyf(s.group, "keys has %d keys; it needs 1 to %d", len(s.keys), maxSpreadKeys)
	case slices.Contains(s.keys, s.group):
		return invalidKeyf(s.group, "the group is also one of keys")
	case s.locker.Held(ctx, s.group) != nil:
		return invalidKeyf(s.group, "ctx holds a lock on the group")
	}
	for _, key := range s.keys {
		if err := s.locker.Mutex(key).check(ctx); err != nil {
			return err
		}
	}
	return nil
}

// membership describes the hold on the group. It has the keys' TTL, so that a dead member leaves
// when its keys come free, and none of the options that would end it early or keep it late.
func (s *spread) membership() *Lock {
	keys := s.locker.Mutex(s.group, s.opts...).cfg
	return s.locker.Shared(s.group, WithMetadata(s.name), WithHook(keys.hook),
		WithTTL(keys.TTL), WithRenewEvery(cmp.Or(keys.RenewEvery, keys.TTL/3)), WithMinHold(0), WithMaxHold(0),
		WithReplicas(keys.Replicas), WithRestartGuard(keys.RestartGuard))
}

// run keeps this member working on its share, until the ending that ends Spread.
func (s *spread) run(ctx context.Context) ending {
	s.lead(ctx, s.membership(), s.reportMembers)
	var (
		members []string
		settled <-chan time.Time
		share   []string // sorted
	)
	for {
		select {
		case members = <-s.members:
			if settled == nil {
				settled = time.After(settleTime)
			}
		case <-settled:
			settled, share = nil, slices.Sorted(slices.Values(assign(s.keys, members)[s.name]))
			for key, stop := range s.running {
				if _, mine := slices.BinarySearch(share, key); !mine && key != s.group {
					stop()
				}
			}
			for _, key := range share {
				if s.running[key] == nil {
					s.lead(ctx, s.locker.Mutex(key, s.opts...), s.fn)
				}
			}
		case e := <-s.ended:
			if delete(s.running, e.key); e.final || ctx.Err() != nil {
				return e
			}
			if _, mine := slices.BinarySearch(share, e.key); mine { // it came back while its fn was stopping
				s.lead(ctx, s.locker.Mutex(e.key, s.opts...), s.fn)
			}
		}
	}
}

// reportMembers runs for as long as this member holds the group. Through a loss or an outage
// it keeps its share. If it has never been able to read the group, it takes itself to be alone.
func (s *spread) reportMembers(ctx context.Context, group string) error {
	for status, err := range s.locker.Watch(ctx, group) {
		var members []string
		for _, holder := range status.Holders {
			if strings.HasPrefix(holder.Metadata, s.list) && !holder.Revoked {
				members = append(members, holder.Metadata)
			}
		}
		if err != nil && s.reported {
			continue
		}
		// The others are about to take this member's keys. If its hold is gone, it rejoins first.
		if err == nil && !slices.Contains(members, s.name) && errors.Is(LeaseFrom(ctx).Extend(ctx, minTTL), ErrLost) {
			break
		}
		members = append(members, s.name)
		slices.Sort(members)
		select {
		case s.members <- slices.Compact(members):
			s.reported = true
		case <-ctx.Done():
		}
	}
	return nil
}

// lead calls lock.Lead in the background, and sends its ending.
func (s *spread) lead(ctx context.Context, lock *Lock, fn func(context.Context, string) error) {
	key := lock.key()
	ctx, stop := context.WithCancel(ctx)
	s.running[key] = stop
	go func() {
		e := ending{key: key, final: true, err: &KeyError{key, fmt.Errorf("redislock: %q: fn called runtime.Goexit", key)}}
		defer func() {
			if value := recover(); value != nil {
				e.panicked = fmt.Errorf("redislock: %q: fn panicked: %v\n\n%s", key, value, debug.Stack())
			}
			stop()
			s.ended <- e
		}()

		var lease *Lease
		var result error
		var finished bool
		err := lock.Lead(ctx, func(ctx context.Context) error {
			lease, result = LeaseFrom(ctx), fn(ctx, key)
			if finished = ctx.Err() == nil; errors.Is(result, ctx.Err()) || errors.Is(result, context.Cause(ctx)) {
				result = nil
			}
			return nil
		})
		if lease != nil && errors.Is(lease.Err(), ErrLost) { // as Lead discards it
			result, finished = nil, false
		}
		if e = (ending{key: key, final: finished, result: result}); ctx.Err() == nil {
			e.final, e.err = true, err
		}
	}()
}
