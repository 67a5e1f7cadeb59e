package redislock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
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

func (l *Locker) inspect(ctx context.Context, key string) (Status, *format.Survey, error) {
	if err := l.Mutex(key).check(ctx); err != nil {
		return Status{}, nil, err
	} else if err := ctx.Err(); err != nil {
		return Status{}, nil, stoppedError(key, err)
	}
	survey, o := l.driver.Inspect(ctx, l.cfg.prefix+key)
	if o.Err != nil {
		return Status{}, nil, l.explain(o.Err, o.Interrupted)
	}
	status, err := l.statusOf(key, survey)
	return status, survey, err
}

// storedHolds returns the holds that any node has on key, which include every live one.
func (l *Locker) storedHolds(ctx context.Context, key string) ([]format.StoredHold, error) {
	lock := l.Mutex(key)
	if err := lock.check(ctx); err != nil {
		return nil, err
	}
	survey, err := query(ctx, l, format.Inspect(lock.keys[0], format.Inspection{}), driver.FewTries)
	if err != nil {
		return nil, err
	}
	return survey.Anywhere(), nil
}

func (l *Locker) statusOf(key string, s *format.Survey) (Status, error) {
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

func holderOf(stored format.StoredHold) Holder {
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
