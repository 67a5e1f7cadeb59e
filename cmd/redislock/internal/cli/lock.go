package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/child"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// Lock takes a lock, prints its token, and leaves it held. If it fails, it holds nothing.
func Lock(args []string) error {
	var (
		r   request
		ttl time.Duration
	)
	f := newFlags("lock", "--ttl TIME [flags] KEY\n\nIt prints a token, for extend and unlock. The wait does not shorten the TTL.")
	f.Var((*seconds)(&ttl), "ttl", "required: how long the lock lasts, unless it is extended")
	r.addFlags(f)
	if _, err := f.parseKey(args); err != nil {
		return err
	}
	if err := r.readFlags(f); err != nil {
		return err
	}
	if ttl == 0 {
		return exit.Usagef("lock needs --ttl with a time such as 10m, because nothing renews the lock")
	}
	if !f.Changed("metadata") {
		r.metadata = "redislock lock" // tells whoever looks for the pid why it has gone
	}
	a, err := newAcquirer(r)
	if err != nil {
		return err
	}
	defer a.locker.Finish()
	if child.StdoutWasClosed() {
		return cannotPrintToken(errors.New("stdout is closed; to discard the token, use >/dev/null"))
	}
	return a.attempt(func(ctx context.Context) error {
		lease, err := a.acquire(ctx, redislock.WithTTL(ttl))
		if err != nil {
			return err
		}
		if err = a.printToken(ctx, lease, ttl); err == nil {
			lease.Abandon()
			return nil
		}
		// Nobody has the token, so nobody else could release it.
		if failed := lease.Unlock(ctx); errors.Is(failed, redislock.ErrUnavailable) {
			display.Sayf("the lock is left to expire: %v", failed)
		}
		return err
	})
}

// printToken first makes sure of the whole TTL, some of which may have passed since the grant.
func (a *acquirer) printToken(ctx context.Context, lease *redislock.Lease, ttl time.Duration) error {
	if err := lease.Extend(ctx, ttl); err != nil {
		return err
	}
	a.sayAcquired()
	if err := a.stopWaiting(); err != nil {
		return err
	}
	if _, err := fmt.Println(lease.Token()); err != nil {
		return cannotPrintToken(err)
	}
	return nil
}

func cannotPrintToken(cause error) error {
	return exit.With(exit.CannotPrint, fmt.Errorf("cannot print the token: %w", cause))
}
