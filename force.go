package redislock

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

// ForceUnlock removes the holds that are on key now, and serves the next waiter. A lease
// of this Locker is lost at once. Any other learns of it at its next check, usually within 250 ms,
// so until then two can be at work. Revoke is the safe way. A free key is no error. ForceUnlock also
// clears a lock or a fence counter that another program has damaged.
//
// A key that is plainly not a lock, such as a list or a value with no expiry, is
// ErrInvalid and is left alone. Any other string with an expiry passes for another
// library's lock. To remove the hold that you looked at and no other, use ForceUnlockHolder.
func (l *Locker) ForceUnlock(ctx context.Context, key string) error {
	holds, err := l.storedHolds(ctx, key)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(holds, func(h format.StoredHold) bool { return Kind(h.Kind) == KindForeign }) {
		return invalidKeyf(key, "key is not a lock: it has another type, no expiry or a huge value")
	}
	// The counter comes first, as the next holder may ask for a fence at once. A failure to
	// look at it is no reason to leave the lock held.
	if _, err := query(ctx, l, format.RepairFence(l.cfg.prefix+key), driver.FewTries); err != nil && ctx.Err() != nil {
		return err
	}
	return l.remove(ctx, key, holds)
}

// ForceUnlockHolder is ForceUnlock for the one hold with a Holder.ID. If that no longer
// holds key it returns ErrNotHeld, and spares its successor. It also removes a string
// with no expiry, which is how some libraries lock. Holds of another library that store
// the same value have the same ID.
func (l *Locker) ForceUnlockHolder(ctx context.Context, key, id string) error {
	holds, err := l.holdsWithID(ctx, key, id)
	if err != nil {
		return err
	}
	return l.remove(ctx, key, holds)
}

// holdsWithID returns at least one hold, or an error.
func (l *Locker) holdsWithID(ctx context.Context, key, id string) ([]format.StoredHold, error) {
	if id = strings.ToLower(strings.TrimSpace(id)); id == "" {
		return nil, &KeyError{key, invalidf("%.256q: id is empty", key)}
	}
	holds, err := l.storedHolds(ctx, key)
	if err != nil {
		return nil, err
	}
	holds = slices.DeleteFunc(holds, func(h format.StoredHold) bool { return holderOf(h).ID != id })
	if len(holds) == 0 {
		return nil, keyError(ErrNotHeld, key, fmt.Errorf("no holder has the ID %.64q", id))
	}
	return holds, nil
}

func (l *Locker) remove(ctx context.Context, key string, holds []format.StoredHold) error {
	var tokens []string
	for _, h := range holds {
		switch token, suffix := format.CutSuffix(h.Token); {
		case suffix == format.ClaimSuffix || suffix == format.RevokedSuffix:
			h.Token = token // a release removes the hold under any of these names
		case suffix == format.DoneSuffix && format.HasResult(token):
			if _, err := query(ctx, l, format.ForgetSuccess(l.cfg.prefix+key, token), driver.FewTries); err != nil {
				return err
			}
		}
		tokens = append(tokens, h.Token)
	}
	if len(tokens) == 0 {
		return nil
	}
	_, err := l.call(ctx, key, func(c *protocol.Client, call *protocol.Call) { c.Remove(call, l.cfg.prefix+key, tokens) })
	return err
}
