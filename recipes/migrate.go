package recipes

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/redislock/redislock"
)

// Migrate applies the migrations that db lacks. Every instance may call it as it starts.
func Migrate(ctx context.Context, locker *redislock.Locker, db *sql.DB, migrations fs.FS) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	adapter := &gooseLocker{mutex: locker.Mutex("migrations"), abort: abort}
	provider, err := goose.NewProvider(goose.DialectPostgres, db, migrations, goose.WithLocker(adapter))
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// A gooseLocker is a lock.Locker for goose. That interface has no way to report a loss while
// migrations run, so this one ends their context instead.
type gooseLocker struct {
	mutex *redislock.Lock
	abort context.CancelCauseFunc
	lease *redislock.Lease
}

func (g *gooseLocker) Lock(ctx context.Context, _ *sql.DB) error {
	lease, err := g.mutex.Lock(ctx, 10*time.Minute)
	if err != nil {
		return err
	}
	g.lease = lease
	go func() {
		select {
		case <-lease.Lost():
			g.abort(lease.Err())
		case <-ctx.Done(): // at the latest, when Migrate returns
		}
	}()
	return nil
}

func (g *gooseLocker) Unlock(ctx context.Context, _ *sql.DB) error {
	if err := g.lease.Unlock(ctx); errors.Is(err, redislock.ErrLost) {
		return err
	}
	return nil // a release that failed is no reason to fail the start, since the key expires
}
