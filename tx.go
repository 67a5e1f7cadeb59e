package redislock

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
)

// Tx writes to the lock's own Redis, but only if the lease still holds all its keys at that
// moment. A holder that was paused past its lease therefore cannot write. For data that is
// kept anywhere else, use Fence.
//
// fn is called once, and queues commands as for go-redis's TxPipelined. Their keys do not get
// the prefix of WithPrefix. They run as one transaction, never more than once, and none of them
// changes after Tx returns. That takes two round trips, or more if a renewal gets in between.
// A Cluster's migration is waited out, and WithReplicas applies. Until the commands are sent, Tx
// ends when the lease does.
//
// The error says what happened:
//
//   - ErrLost: the lease is lost, and nothing ran.
//   - ErrUnavailable: the commands may or may not have run, or too few replicas have them.
//     Once they have been sent the error is never ErrLost, even if the lease has ended since.
//   - ErrInvalid: nothing ran. Tx needs a lease that excludes all others, so not a Shared one,
//     nor a Semaphore's unless it has all the permits. It does not work on a Redlock. On a
//     Cluster, all keys must be in the lock's slot. fn must not call Exec, or queue a command
//     such as MULTI, WATCH or SELECT.
//   - fn's own error, ErrNotHeld after Unlock, ErrClosed after Close, or the context's error
//     alone: nothing ran.
//   - The error of the first command that failed, which may be redis.Nil. As in any Redis
//     transaction the others have run all the same, unless Redis refused the whole with EXECABORT.
func (l *Lease) Tx(ctx context.Context, fn func(redis.Pipeliner) error) error {
	if err := cmp.Or(checkContext(ctx, l.Key()), l.checkExclusive()); err != nil {
		return err
	} else if fn == nil {
		return invalidKeyf(l.Key(), "fn is nil")
	}
	batch := l.state.driver().NewBatch()
	err := fn(batch)
	if misuse := batch.Seal(); misuse != nil {
		err = also(invalidKeyf(l.Key(), "Tx: %v", misuse), err)
	}
	if err == nil {
		var result driver.TxResult
		result, err = l.state.driver().Transact(ctx, &l.state.core, l.state.lock.cfg.Replicas, batch, l.checkTx)
		if result == driver.TxRan {
			return err
		}
		err = l.explainTx(ctx, result, err)
	}
	batch.Fail(err)
	return err
}

// checkTx returns nil while the lease may send a transaction.
func (l *Lease) checkTx() error { return cmp.Or(l.Err(), l.checkExclusive()) }

// checkExclusive returns ErrInvalid unless the lease's keys, on one server, keep all others out.
func (l *Lease) checkExclusive() error {
	lock := l.state.lock
	switch kind := l.state.kind(); {
	case !lock.locker.policy.Ordered:
		return invalidKeyf(l.Key(), "a Redlock has no Tx, since no one server decides who holds a lock; use Fence")
	case kind == KindMutex, kind == KindReentrant, kind == KindSemaphore && format.TakesAllPermits(lock.spec.Kind, lock.spec.Holder):
		return nil
	default:
		return invalidKeyf(l.Key(), "Tx needs an exclusive lease, and others can hold this %s lock too", kind)
	}
}

// explainTx returns the error of a transaction that is not known to have succeeded.
func (l *Lease) explainTx(ctx context.Context, result driver.TxResult, cause error) error {
	if interrupted := ctx.Err(); interrupted != nil && result != driver.TxRejected && !errors.Is(cause, interrupted) {
		cause = fmt.Errorf("%w: %w", cause, interrupted)
	}
	switch ended := l.checkTx(); {
	case result == driver.TxInDoubt:
		return keyError(ErrUnavailable, l.Key(), fmt.Errorf("the transaction may have run: %w", cause))
	case result == driver.TxRejected:
		return cause
	case result == driver.TxInvalid:
		return invalidKeyf(l.Key(), "Tx: %v", cause)
	case ended != nil:
		return ended
	case result == driver.TxStopped:
		return stoppedError(l.Key(), cause)
	default:
		return keyError(ErrUnavailable, l.Key(), fmt.Errorf("nothing was written: %w", cause))
	}
}
