package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

const tokenVariable = "REDISLOCK_TOKEN"

// addToken declares --token. The function that it returns gives the token, from the flag or
// else the environment. A flag that is given empty, as by an unset variable, stays empty.
func (f *flags) addToken() func() string {
	token := f.String("token", "", "the `TOKEN` that lock printed (default $"+tokenVariable+")")
	return func() string {
		if f.Changed("token") {
			return strings.TrimSpace(*token)
		}
		return strings.TrimSpace(os.Getenv(tokenVariable))
	}
}

// Extend makes a token's hold last at least --ttl from now. It never shortens or releases it.
func Extend(args []string) error {
	f := newFlags("extend", "--token TOKEN --ttl TIME [flags] KEY")
	token := f.addToken()
	var ttl time.Duration
	f.Var((*seconds)(&ttl), "ttl", "required: the lock lasts at least this long from now; it is never shortened")
	key, err := f.parseKey(args)
	switch {
	case err != nil:
		return err
	case token() == "":
		return exit.Usagef("extend needs the token that lock printed, in --token or %s", tokenVariable)
	case ttl == 0:
		return exit.Usagef("extend needs --ttl with a time such as 10m")
	}
	d, err := f.target.Open()
	if err != nil {
		return err
	}
	defer d.Finish()
	return renew(d, key, token(), ttl)
}

// renew makes a token's hold last at least ttl from now. A failure leaves the hold in place.
func renew(d *connect.Deployment, key, token string, ttl time.Duration) error {
	resume := func(ctx context.Context) error {
		lease, err := d.Resume(ctx, key, token, redislock.WithTTL(ttl))
		if err == nil {
			lease.Abandon()
		}
		return err
	}
	if err := reachFor(context.Background(), d, key, resume); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), connect.Limit)
	defer cancel()
	err := resume(ctx)
	if !errors.Is(err, redislock.ErrNotHeld) {
		return connect.Unanswered(ctx, key, err)
	}
	s, err := d.Inspect(ctx, key)
	if err != nil {
		return connect.Unanswered(ctx, key, err)
	}
	if h, _ := holderWithID(s, redislock.HolderID(token)); h.Revoked {
		return fmt.Errorf("this token's hold on %q was revoked, and will end %s; stop the work, and then unlock", key, byWhen(h.Left))
	}
	return notHeldByToken(key)
}

// notHeldByToken does not quote the token, which would let any reader of a log release a lock.
func notHeldByToken(key string) error {
	return fmt.Errorf("%q is not held by this token: its hold has expired or was released, or the token or key is wrong", key)
}
