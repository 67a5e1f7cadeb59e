package recipes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/redislock/redislock"
)

// Schema is the table that Transfer works on.
const Schema = `
CREATE TABLE accounts (
	id      text PRIMARY KEY,
	balance bigint NOT NULL CHECK (balance >= 0),
	fence   bigint NOT NULL DEFAULT 0
)`

// ErrFenced means that a transfer was refused, and moved nothing.
var ErrFenced = errors.New("no such account, or a later holder has it")

// Transfer moves money between two accounts. The total stays exact even if this
// process is paused past its lease.
func Transfer(ctx context.Context, locker *redislock.Locker, db *pgxpool.Pool, from, to string, amount int64) error {
	if from == to || amount <= 0 {
		return errors.New("a transfer needs two accounts and a positive amount")
	}
	return locker.Multi([]string{"account:" + from, "account:" + to}).Do(ctx, 10*time.Second, func(ctx context.Context) error {
		fence, err := redislock.LeaseFrom(ctx).Fence(ctx)
		if err != nil {
			return err
		}
		source, errFrom := read(ctx, db, fence, from)
		target, errTo := read(ctx, db, fence, to)
		if err := errors.Join(errFrom, errTo); err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			if err := write(ctx, tx, fence, from, source-amount); err != nil {
				return err
			}
			return write(ctx, tx, fence, to, target+amount)
		})
	})
}

// read stamps the row, which shuts every earlier holder out from now on.
func read(ctx context.Context, db *pgxpool.Pool, fence int64, id string) (balance int64, err error) {
	err = db.QueryRow(ctx, `UPDATE accounts SET fence = $1 WHERE id = $2 AND fence <= $1 RETURNING balance`, fence, id).Scan(&balance)
	if errors.Is(err, pgx.ErrNoRows) {
		err = fmt.Errorf("%q: %w", id, ErrFenced)
	}
	return balance, err
}

// write succeeds only if no later holder has read the row.
func write(ctx context.Context, tx pgx.Tx, fence int64, id string, balance int64) error {
	result, err := tx.Exec(ctx, `UPDATE accounts SET balance = $3 WHERE id = $2 AND fence = $1`, fence, id, balance)
	if err == nil && result.RowsAffected() == 0 {
		err = fmt.Errorf("%q: %w", id, ErrFenced)
	}
	return err
}
