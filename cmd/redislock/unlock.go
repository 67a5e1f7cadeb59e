package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redislock/redislock"
)

// unlock releases a token's hold, or with --force removes others'. It says on stderr what it did.
func unlock(args []string) error {
	f := newFlags("unlock", "--token TOKEN [flags] KEY\n       redislock unlock --force [--holder ID] [flags] KEY\n\n"+
		"For a stuck lock, try redislock revoke first. It gives the holder until its TTL runs out to stop.")
	token := f.addToken()
	force := f.Bool("force", false, "free it whoever holds it; the holder works on until its next renewal")
	holder := f.String("holder", "", "with --force, remove only the hold with this `ID`, which status shows")
	key, err := f.parseKey(args)
	id := strings.TrimSpace(*holder)
	switch {
	case err != nil:
		return err
	case f.Changed("token") && (*force || f.Changed("holder")):
		return usagef("--token cannot go with --force or --holder")
	case f.Changed("token") && token() == "":
		return usagef("--token is empty; it needs the token that lock printed")
	case !*force && f.Changed("holder"):
		return usagef("--holder needs --force, because the holder may still be at work")
	case !*force && token() == "":
		return usagef("unlock needs --force, because the holder may still be at work, or the holder's token in --token or %s; revoke is the safe way to free another's lock", tokenVariable)
	case f.Changed("holder") && id == "": // an unset variable must not free everyone's
		return usagef("--holder needs an ID, which status shows")
	}
	d, err := f.target.open()
	if err != nil {
		return err
	}
	defer d.close()
	ctx, cancel := context.WithTimeout(context.Background(), reachLimit)
	defer cancel()
	switch {
	case !*force:
		err = d.release(ctx, key, token())
	case id != "":
		err = d.removeHolder(ctx, key, id)
	default:
		err = d.removeAll(ctx, key)
	}
	return unanswered(ctx, key, err)
}

// release fails if the token does not hold key. It does not resume the hold, since that is
// a renewal, which needs replicas or a majority that a release can do without.
func (d *deployment) release(ctx context.Context, key, token string) error {
	id := redislock.HolderID(token)
	if id == "" { // or any string could be deleted by giving its value
		_, err := d.Inspect(ctx, key) // an unreachable Redis is status 69, whatever the token
		return cmp.Or(err, notHeldByToken(key))
	}
	before, unseen := d.glance(ctx, key)
	hold, held := holderWithID(before, id)
	switch err := d.ForceUnlockHolder(ctx, key, id); {
	case errors.Is(err, redislock.ErrNotHeld):
		return notHeldByToken(key)
	case err != nil:
		return err
	case unseen == nil && !held: // only a minority of a Redlock still had it
		return notHeldByToken(key)
	case hold.Revoked:
		sayf("released this token's hold on %q, which had been revoked", key)
	default:
		sayf("released this token's hold on %q", key)
	}
	return nil
}

func holderWithID(s redislock.Status, id string) (redislock.Holder, bool) {
	for _, h := range s.Holders {
		if strings.EqualFold(h.ID, id) {
			return h, true
		}
	}
	return redislock.Holder{}, false
}

// removeHolder fails if that hold is gone.
func (d *deployment) removeHolder(ctx context.Context, key, id string) error {
	before, _ := d.glance(ctx, key) // only for the message
	if err := d.ForceUnlockHolder(ctx, key, id); errors.Is(err, redislock.ErrNotHeld) {
		return fmt.Errorf("%q has no holder %q, so nothing was removed", key, withoutURLs(id))
	} else if err != nil {
		return err
	}
	who := id
	if h, ok := holderWithID(before, id); ok {
		who = describeAll([]redislock.Holder{h})
	}
	sayf("removed the hold of %s from %q", who, key)
	return nil
}

// removeAll succeeds if the key was free. A key that cannot be inspected may still be freed.
func (d *deployment) removeAll(ctx context.Context, key string) error {
	before, unseen := d.glance(ctx, key)
	switch err := d.ForceUnlock(ctx, key); {
	case errors.Is(err, redislock.ErrInvalid) && before.Kind == redislock.KindForeign:
		return usagef("%q: %s", key, doubt(before))
	case err != nil:
		return err
	case unseen != nil:
		sayf("cleared %q, without being able to tell who held it: %v", key, unseen)
	case before.Free():
		sayf("%q was not held", key)
		noteIfPattern(before)
	default:
		sayf("freed %q, which was %s", key, describeUse(before))
	}
	return nil
}
