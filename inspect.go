package redislock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

// A Status is what was seen at a key. It may be out of date by the time it is read.
type Status struct {
	Kind    Kind     // empty if the lock is free
	Permits int      // a semaphore's n; the lowest, if its holders disagree
	Holders []Holder // oldest first; empty if the lock is free
	Waiting int      // past the first 256, this may count waiters that have just died
	Key     string
	Waiters []Waiter // the first 100, in order
}

// Free reports whether nobody held the lock.
func (s Status) Free() bool { return len(s.Holders) == 0 }

// A Holder describes one hold. Of another library's lock only ID and Left are known.
// The text is whatever the holder stored: escape it for display.
type Holder struct {
	Host     string
	PID      int
	Owner    string
	Metadata string
	// Since is when it was taken, by the server's clock. For a mutex it may be a second
	// off and by the holder's clock, and is zero for another library's lock.
	Since time.Time
	Left  time.Duration // until it expires unless renewed; Forever if it never does
	// ID names this hold for Revoke and ForceUnlockHolder, and is no use to Resume. It changes when the
	// hold becomes Kept. It is empty for a value that is not a string, or is a huge one.
	ID     string
	Weight int  // the permits that it takes of a semaphore; otherwise 0
	Kept   bool // its work has finished, and Once or WithMinHold keeps the key
	// WaitsFor is a key that the holder has been waiting for, for over a second or two. If it has
	// several such waits, this is the longest.
	WaitsFor string
	Revoked  bool // it can no longer be renewed; see Locker.Revoke
}

// HolderID returns the Holder.ID of the hold that has this Lease.Token, or "" for any other text.
// Unlike the token, the ID is fit for a log, and lets a program find its own hold in a Status.
func HolderID(token string) string {
	if token = strings.TrimSpace(token); !format.IsOurs(token) {
		return ""
	}
	return format.HolderID(token)
}

// A Waiter describes one place in a queue. Escape its text for display.
type Waiter struct {
	Host     string
	PID      int
	Metadata string
	Kind     Kind
	Priority int // see WithPriority
}

// Inspect reports who holds key and who waits, and changes nothing. A Redlock reports the
// holds that a majority has, and ErrUnavailable if silent nodes leave that in doubt.
//
// A lock with hundreds of holders is read in pages, so that Redis is never blocked for long.
// Every hold that lasts throughout is shown, but some of the others may not have overlapped.
//
// Inspect also works with a client that may only read, or that leads to a replica, which may lag.
func (l *Locker) Inspect(ctx context.Context, key string) (Status, error) {
	status, _, err := l.inspect(ctx, key)
	return status, err
}

func (l *Locker) inspect(ctx context.Context, key string) (Status, *protocol.Survey, error) {
	if err := l.Mutex(key).check(ctx); err != nil {
		return Status{}, nil, err
	} else if err := ctx.Err(); err != nil {
		return Status{}, nil, stoppedError(key, err)
	}
	o := l.driver.Inspect(ctx, l.cfg.prefix+key)
	if o.Err != nil {
		return Status{}, nil, l.explain(o.Err, o.Interrupted)
	}
	status, err := l.statusOf(key, o.Survey)
	return status, o.Survey, err
}

// storedHolds returns the holds that any node has on key, which include every live one.
func (l *Locker) storedHolds(ctx context.Context, key string) ([]protocol.StoredHold, error) {
	lock := l.Mutex(key)
	if err := lock.check(ctx); err != nil {
		return nil, err
	}
	o, err := l.query(ctx, key, func(c *protocol.Client, call *protocol.Call) { c.Inspect(call, lock.keys[0], protocol.AnyMajority) })
	if err != nil {
		return nil, err
	}
	return o.Survey.Anywhere(), nil
}

// query makes a call about key, unless ctx has already ended.
func (l *Locker) query(ctx context.Context, key string, start func(*protocol.Client, *protocol.Call)) (driver.Outcome, error) {
	if err := ctx.Err(); err != nil {
		return driver.Outcome{}, stoppedError(key, err)
	}
	o := l.driver.Await(ctx, true, start)
	return o, l.explain(o.Err, o.Interrupted)
}

// ask runs a script on the nodes, and returns the answers of those that gave one.
func ask[T any](ctx context.Context, l *Locker, q *format.Query[T], p driver.Patience) ([]*T, error) {
	answers, o := driver.Ask(ctx, l.driver, q, p)
	return slices.DeleteFunc(answers, func(answer *T) bool { return answer == nil }), l.explain(o.Err, o.Interrupted)
}

func (l *Locker) statusOf(key string, s *protocol.Survey) (Status, error) {
	status := Status{Key: key, Waiting: s.Waiting}
	for _, stored := range s.Majority() {
		if stored.Damaged {
			return Status{}, keyError(ErrUnavailable, key, fmt.Errorf("the lock is damaged: its field %.64q is not a hold; ForceUnlock clears it", stored.Token))
		}
		kind := format.ParseKind(stored.Kind)
		status.Kind, status.Permits = Kind(kind.Name), kind.Permits
		holder := holderOf(stored)
		holder.WaitsFor = l.userKey(stored.WaitsFor)
		status.Holders = append(status.Holders, holder)
	}
	slices.SortStableFunc(status.Holders, func(a, b Holder) int { return a.Since.Compare(b.Since) })
	for _, stored := range s.Waiters {
		token, _ := format.CutSuffix(stored.Token)
		d := format.ParseDescription(token, stored.Holder)
		status.Waiters = append(status.Waiters, Waiter{Host: d.Host, PID: d.PID, Metadata: d.Metadata, Kind: Kind(format.ParseKind(stored.Kind).Name), Priority: stored.Priority})
	}
	return status, nil
}

func holderOf(stored protocol.StoredHold) Holder {
	token, suffix := format.CutSuffix(stored.Token)
	d := format.ParseDescription(token, stored.Holder)
	h := Holder{Host: d.Host, PID: d.PID, Owner: d.Owner, Metadata: d.Metadata, Left: stored.Left, Kept: suffix == format.KeptSuffix || suffix == format.DoneSuffix}
	h.Revoked = suffix == format.RevokedSuffix
	if h.Kept { // or removing a job that looked stuck could erase its success, and it would run again
		h.ID = format.HolderID(stored.Token)
	} else if token != "" || Kind(stored.Kind) != KindForeign {
		h.ID = format.HolderID(token)
	}
	if stored.Since > 0 && d.PID != 0 {
		h.Since = time.UnixMilli(stored.Since)
	}
	if Kind(format.ParseKind(stored.Kind).Name) == KindSemaphore {
		h.Weight = max(d.Weight, 1)
	}
	return h
}
