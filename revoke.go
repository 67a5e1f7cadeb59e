package redislock

import (
	"context"
	"errors"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
)

// revokeRounds is how often Revoke tries to get ahead of a holder that spreads its token.
const revokeRounds = 5

// Revoke is the safe way to free a stuck lock. The hold with that Holder.ID can no longer be
// renewed, so its lease is lost at its next check, usually within 250 ms. The key stays taken until
// that holder unlocks or its TTL runs out, so unlike ForceUnlock this never makes two holders.
// Work that finishes all the same still records its Once, and keeps its WithMinHold.
//
// Revoking a hold again is no error. An ID that does not hold the key, or whose work has
// finished, is ErrNotHeld. Another library's hold is ErrInvalid.
func (l *Locker) Revoke(ctx context.Context, key, id string) error {
	holds, err := l.holdsWithID(ctx, key, id)
	if err != nil {
		return err
	}
	return l.revoke(ctx, key, holds[0])
}

func (l *Locker) revoke(ctx context.Context, key string, hold format.StoredHold) error {
	token, _ := format.CutSuffix(hold.Token)
	switch holder := holderOf(hold); {
	case !format.IsOurs(token) || holder.PID == 0 || Kind(hold.Kind) == KindForeign:
		return invalidKeyf(key, "the hold is another library's, which only ForceUnlock can remove")
	case holder.Kept:
		return keyError(ErrNotHeld, key, errors.New("that holder's work has finished"))
	}
	stored, revoked := l.cfg.prefix+key, false
	for range revokeRounds {
		found, err := query(ctx, l, format.Revoke(stored, token), driver.FewTries)
		if err != nil {
			return err
		}
		revoked = revoked || found
		// On a Redlock the holder may meanwhile have put its token on nodes that lacked it.
		survey, err := query(ctx, l, format.Inspect(stored, format.Inspection{Token: token}), driver.FewTries)
		switch {
		case err != nil:
			return err
		case !survey.Lacks(token):
		case revoked:
			return nil
		default:
			return keyError(ErrNotHeld, key, errors.New("that holder has just left"))
		}
	}
	return keyError(ErrUnavailable, key, errors.New("a majority of nodes may still have the hold"))
}
