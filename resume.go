package redislock

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

// Resume takes over the hold that token has on key, of whatever kind, to renew or
// release it in this process. A wrong or expired token is ErrNotHeld and creates
// nothing. The hold keeps its description, owner and weight, whatever opts say, so the
// options that took a hold can also resume it.
//
// The first holder is not told, and neither is anyone else who resumed the token: all
// of their leases are valid until one unlocks. The first should stop work and call
// Lease.Abandon, not Unlock.
func (l *Locker) Resume(ctx context.Context, key, token string, opts ...Option) (*Lease, error) {
	lock := l.newLock(format.Kind{}, opts, key)
	if token = strings.TrimSpace(token); token == "" {
		lock.reject(errors.New("token is empty"))
	}
	if err := lock.check(ctx); err != nil {
		return nil, err
	}
	return lock.obtain(ctx, func() (*Lease, error) { return lock.resume(ctx, token) })
}

// resume makes l, which nobody else has yet, describe token's hold, and takes it over.
func (l *Lock) resume(ctx context.Context, token string) (*Lease, error) {
	if l.locker.isClosing() {
		return nil, keyError(ErrClosed, l.key(), nil)
	}
	survey, err := query(ctx, l.locker, format.Inspect(l.keys[0], format.Inspection{Token: token}), driver.FewTries)
	if err != nil {
		return nil, err
	}
	holds := survey.Anywhere()
	i := slices.IndexFunc(holds, func(h format.StoredHold) bool { return h.Token == token && Kind(h.Kind) != KindForeign })
	if i < 0 || !format.IsOurs(token) {
		return nil, keyError(ErrNotHeld, l.key(), nil)
	}
	stored, cfg := holds[i], *l.cfg
	described := format.ParseDescription(token, stored.Holder)
	cfg.owner, cfg.weight = described.Owner, max(described.Weight, 1)
	l.kind, l.cfg = Kind(format.ParseKind(stored.Kind).Name), &cfg
	l.spec = protocol.Spec{Options: &cfg.Options, Kind: stored.Kind, Holder: stored.Holder}

	var since protocol.Time
	if l.kind == KindMutex && stored.Since != format.TokenTime(token) {
		since = l.locker.driver.Now() - time.Since(time.UnixMilli(stored.Since))
	}
	lease, _, err := l.begin(ctx, 0, func(c *protocol.Client, core *protocol.Lease, call *protocol.Call) {
		c.Resume(core, call, &l.spec, l.keys[0], token, since)
	})
	return lease, err
}
