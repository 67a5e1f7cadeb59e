package redislock

import (
	"context"
	"errors"
	"strings"
	"time"
)

// ForceUnlock removes the holds that are on key now, and serves the next waiter.
// A lease of this Locker is lost at once. Any other learns of it only by its next
// renewal, so until then two can be at work. A free key is no error. A key that is plainly not a lock, such as a
// list or a value with no expiry, is ErrInvalid and is left alone.
func (l *Locker) ForceUnlock(ctx context.Context, key string) error {
	s, err := l.survey(ctx, key, false)
	if err != nil {
		return err
	}
	// Holds are removed by their tokens. A plain DEL that ran twice would also
	// remove the next holder's.
	t := &tenure{lock: l.Mutex(key)}
	for token, sightings := range s.holds {
		for _, seen := range sightings {
			if Kind(seen.kind) == KindForeign {
				return invalidf("%q: key is not a lock: it has another type, no expiry or a huge value", key)
			}
		}
		t.holds = append(t.holds, t.foundHold(key, token))
	}
	for _, local := range l.enrolled() {
		local.revoke(key, s)
	}
	return t.each(func(h *hold) error {
		votes, ok := l.await(ctx, whenAll, releaseLimit, func(p *poll) { h.release(p, 0) })
		if !ok {
			return keyError(ErrUnavailable, key, ctx.Err())
		}
		if !votes.answered() {
			return keyError(ErrUnavailable, key, votes.failure())
		}
		return nil
	})
}

// revoke loses t if s saw its hold on key.
func (t *tenure) revoke(key string, s *survey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.holds {
		if h.key == key && s.holds[h.token] != nil {
			t.lose(key, errForced)
		}
	}
}

// Resume takes over the hold that token has on key, of whatever kind, to renew or
// release it in this process. A wrong or expired token is ErrNotHeld and creates
// nothing. The hold keeps its description and owner; opts set the rest.
//
// The first holder is not told. It should stop work and not Unlock: let it take the
// lock WithoutWatchdog, or Close its Locker.
func (l *Locker) Resume(ctx context.Context, key, token string, opts ...Option) (*Lease, error) {
	lock := l.Reentrant(key, opts...)
	if token = strings.TrimSpace(token); token == "" {
		lock.reject(errors.New("token is empty"))
	}
	if err := lock.check(ctx); err != nil {
		return nil, err
	}
	began := time.Now()
	lease, err := lock.resume(ctx, token)
	lock.announce(ctx, began, lease, err)
	return lease, err
}

// resume makes l, which nobody else has yet, describe token's hold, and takes it over.
func (l *Lock) resume(ctx context.Context, token string) (*Lease, error) {
	key := l.keys[0]
	s, err := l.locker.survey(ctx, key, false)
	if err != nil {
		return nil, err
	}
	// Any majority has a node on which a live hold shows.
	seen := s.holds[token]
	if len(seen) == 0 || !isOurs(token) {
		return nil, keyError(ErrNotHeld, key, nil)
	}
	cfg := *l.cfg
	l.cfg = &cfg
	l.kind, l.permits = parseKind(seen[0].kind)
	cfg.owner, cfg.holder = parseHolder(token, "").Owner, seen[0].holder

	return l.begin(ctx, func(t *tenure) error {
		h := t.foundHold(key, token)
		votes, err := l.locker.insist(t.root.ctx, key, whenCertain, false, func(p *poll) { h.renew(p, cfg.ttl) }, tally.settled)
		switch {
		case err != nil:
			return err
		case votes.denied():
			return keyError(ErrNotHeld, key, nil)
		case !t.adoptGrant(h, votes):
			return keyError(ErrUnavailable, key, errLate)
		}
		return nil
	})
}
