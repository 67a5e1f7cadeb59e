package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// Unlock releases a token's hold, or with --force removes others'. It says on stderr what it did.
func Unlock(args []string) error {
	f := newFlags("unlock", "--token TOKEN [flags] KEY\n       redislock unlock --force [--holder ID] [flags] KEY\n\n"+
		"For a stuck lock, try redislock revoke first. It gives the holder until its TTL runs out to stop.")
	token := f.addToken()
	force := f.Bool("force", false, "free it whoever holds it; the holder works on until it notices")
	holder := f.String("holder", "", "with --force, remove only the hold with this `ID`, which status shows")
	key, err := f.parseKey(args)
	id := strings.TrimSpace(*holder)
	switch {
	case err != nil:
		return err
	case f.Changed("token") && (*force || f.Changed("holder")):
		return exit.Usagef("--token cannot go with --force or --holder")
	case f.Changed("token") && token() == "":
		return exit.Usagef("--token is empty; it needs the token that lock printed")
	case !*force && f.Changed("holder"):
		return exit.Usagef("--holder needs --force, because the holder may still be at work")
	case !*force && token() == "":
		return exit.Usagef("unlock needs --force, because the holder may still be at work, or the holder's token in --token or %s; revoke is the safe way to free another's lock", tokenVariable)
	case f.Changed("holder") && id == "": // an unset variable must not free everyone's
		return exit.Usagef("--holder needs an ID, which status shows")
	}
	d, err := f.target.Open()
	if err != nil {
		return err
	}
	defer d.Finish()
	if err := reach(d, key); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), connect.Limit)
	defer cancel()
	switch {
	case !*force:
		err = release(ctx, d, key, token())
	case id != "":
		err = removeHolder(ctx, d, key, id)
	default:
		err = removeAll(ctx, d, key)
	}
	return connect.Unanswered(ctx, key, err)
}

// release fails if the token does not hold key. It does not resume the hold, since that is
// a renewal, which needs replicas or a majority that a release can do without.
func release(ctx context.Context, d *connect.Deployment, key, token string) error {
	id := redislock.HolderID(token)
	if id == "" { // or any string could be deleted by giving its value
		return notHeldByToken(key)
	}
	before, unseen := d.Glance(ctx, key)
	hold, held := holderWithID(before, id)
	switch err := d.ForceUnlockHolder(ctx, key, id); {
	case errors.Is(err, redislock.ErrNotHeld):
		return notHeldByToken(key)
	case err != nil:
		return err
	case unseen == nil && !held: // only a minority of a Redlock still had it
		return notHeldByToken(key)
	case hold.Revoked:
		display.Sayf("released this token's hold on %q, which had been revoked", key)
	default:
		display.Sayf("released this token's hold on %q", key)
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
func removeHolder(ctx context.Context, d *connect.Deployment, key, id string) error {
	before, _ := d.Glance(ctx, key) // only for the message
	if err := d.ForceUnlockHolder(ctx, key, id); errors.Is(err, redislock.ErrNotHeld) {
		return fmt.Errorf("%q has no holder %q, so nothing was removed", key, display.WithoutURLs(id))
	} else if err != nil {
		return err
	}
	who := id
	if h, ok := holderWithID(before, id); ok {
		who = describeAll([]redislock.Holder{h})
	}
	display.Sayf("removed the hold of %s from %q", who, key)
	return nil
}

// removeAll succeeds if the key was free. A key that cannot be inspected may still be freed.
func removeAll(ctx context.Context, d *connect.Deployment, key string) error {
	before, unseen := d.Glance(ctx, key)
	switch err := d.ForceUnlock(ctx, key); {
	case errors.Is(err, redislock.ErrInvalid) && before.Kind == redislock.KindForeign:
		return exit.Usagef("%q: %s", key, doubt(before))
	case err != nil:
		return err
	case unseen != nil:
		display.Sayf("cleared %q, without being able to tell who held it: %v", key, unseen)
	case before.Free():
		display.Sayf("%q was not held", key)
		noteIfPattern(before)
	default:
		display.Sayf("freed %q, which was %s", key, describeUse(before))
	}
	return nil
}
