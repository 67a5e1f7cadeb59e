package redislock

import (
	"context"
	"errors"
	"slices"
)

// RevokeAll is Revoke for every hold that is on key now, and returns those that it revoked,
// oldest first. It reads the lock once, where a call of Revoke for each holder would read all of
// them each time. It leaves alone waiters, later holders, and holds whose work has finished.
// A free key is no error, and data or another library's lock is ErrInvalid.
//
// After an error it still returns the holds that it had revoked, and it is safe to call again.
func (l *Locker) RevokeAll(ctx context.Context, key string) ([]Holder, error) {
	holds, err := l.storedHolds(ctx, key)
	if err != nil {
		return nil, err
	}
	var revoked []Holder
	seen := map[string]bool{} // the nodes of a Redlock may have one hold under two names
	for _, hold := range holds {
		holder := holderOf(hold)
		if seen[holder.ID] {
			continue
		}
		seen[holder.ID] = true
		failure := l.revoke(ctx, key, hold)
		if failure == nil {
			holder.Revoked = true
			revoked = append(revoked, holder)
		} else if !errors.Is(failure, ErrNotHeld) {
			err = failure
			break
		}
	}
	slices.SortStableFunc(revoked, func(a, b Holder) int { return a.Since.Compare(b.Since) })
	return revoked, err
}
