package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// Revoke stops holds from being renewed. It says on stderr whose they are, and when they will end.
func Revoke(args []string) error {
	f := newFlags("revoke", "[--holder ID] [flags] KEY\n\n"+
		"The holder can no longer renew the lock, and is told to stop, mostly within a second. The key\n"+
		"stays taken until it unlocks or its TTL runs out. A holder that is paused, ignores the\n"+
		"loss or took the key with redislock lock can work on after that, beside the next one.")
	holder := f.String("holder", "", "revoke only the hold with this `ID`, which status shows")
	key, err := f.parseKey(args)
	if err != nil {
		return err
	}
	id := strings.TrimSpace(*holder)
	if f.Changed("holder") && id == "" { // an unset variable must not revoke everyone's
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
	before, err := d.Status(context.Background(), key)
	if err != nil {
		return err
	}

	revoked, err := revokeHolds(d, before, id)
	switch {
	case err != nil:
		return err
	case len(revoked) > 0:
		sayWhenFree(d, key, revoked)
	case id != "":
		return fmt.Errorf("%q has no holder %q at work, so nothing was revoked", key, display.WithoutURLs(id))
	case finished(before):
		display.Sayf("%q is %s, so there is nothing to revoke; unlock --force frees it now", key, describeUse(before))
	case before.Free():
		display.Sayf("%q was not held", key)
		noteIfPattern(before)
	default:
		display.Sayf("whoever held %q has just left, so nothing was revoked", key)
	}
	return nil
}

// revokeHolds revokes the hold with that ID, or all if it is empty. It returns the IDs of those
// that it revoked, which leaves out any that had ended.
func revokeHolds(d *connect.Deployment, before redislock.Status, id string) (ids []string, err error) {
	key := before.Key
	ctx, cancel := context.WithTimeout(context.Background(), connect.Limit*time.Duration(max(len(before.Holders), 1)))
	defer cancel()
	var revoked []redislock.Holder
	if id == "" {
		revoked, err = d.RevokeAll(ctx, key)
	} else if h, found := holderWithID(before, id); found {
		if err = d.Revoke(ctx, key, id); err == nil {
			revoked = append(revoked, h)
		}
	}
	for _, h := range revoked {
		display.Sayf("revoked the hold of %s on %q", describeAll([]redislock.Holder{h}), key)
		ids = append(ids, h.ID)
	}
	switch {
	case errors.Is(err, redislock.ErrNotHeld):
		return nil, nil
	case errors.Is(err, redislock.ErrInvalid):
		return nil, exit.Usagef("%q is data or another library's lock, which cannot be revoked; see redislock status and unlock --force", key)
	default:
		return ids, connect.Unanswered(ctx, key, err)
	}
}

// sayWhenFree looks again, because a hold may have been renewed just before it was revoked.
func sayWhenFree(d *connect.Deployment, key string, revoked []string) {
	s, err := d.Status(context.Background(), key)
	if err != nil {
		display.Sayf("cannot tell when %q will be free: %v", key, err)
		return
	}
	slices.Sort(revoked)
	var lastRevoked, lastOfAll time.Duration
	working := 0
	for _, h := range s.Holders {
		lastOfAll = max(lastOfAll, h.Left)
		if _, found := slices.BinarySearch(revoked, h.ID); found {
			lastRevoked = max(lastRevoked, h.Left)
		} else if !h.Kept && !h.Revoked {
			working++
		}
	}
	switch {
	case s.Free():
		display.Sayf("%q is free", key)
	case lastRevoked == 0:
		display.Sayf("what was revoked has ended, and %q is now %s", key, describeUse(s))
	case working > 0:
		display.Sayf("what was revoked will end %s; %q stays held by %d more", byWhen(lastRevoked), key, working)
	default:
		display.Sayf("%q will be free %s, or sooner if its holders unlock", key, byWhen(lastOfAll))
	}
}

// byWhen rounds up, so that the time which it gives is never too early.
func byWhen(left time.Duration) string {
	const roundUp = time.Second - 1
	return fmt.Sprintf("by %s (in %v)", timestamp(time.Now().Add(left+roundUp)), (left + roundUp).Truncate(time.Second))
}
