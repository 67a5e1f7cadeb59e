package redislock

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/transport"
)

// Tx writes to the lock's own Redis, but only if the lease still holds all its keys at that
// moment. A holder that was paused past its lease therefore cannot write. For data that is
// kept anywhere else, use Fence.
//
// fn is called once, and queues commands as for go-redis's TxPipelined. Their keys do not get
// the prefix of WithPrefix. They run as one transaction, never more than once, and none of them
// changes after Tx returns. That takes two round trips, or more if a renewal gets in between.
// A Cluster's migration is waited out. WithReplicas applies, and adds a round trip. Until the
// commands are sent, Tx ends when the lease does.
//
// The error says what happened:
//
//   - ErrLost: the lease is lost, and nothing ran.
//   - ErrUnavailable: the commands may or may not have run, or too few replicas have them.
//     Once they have been sent the error is never ErrLost, even if the lease has ended since.
//     They may still be on their way, but cannot run after a later Tx or Extend of this lease has
//     succeeded, or a later nested lease has begun. So call Extend, and then look at the data.
//   - ErrInvalid: nothing ran. Tx needs a lease that excludes all others, so not a Shared one,
//     nor a Semaphore's unless it has all the permits, nor one WithOwner while another lease holds
//     the key too. It does not work on a Redlock. On a Cluster, all keys must be in the lock's slot.
//     fn must not call Exec, or queue a command such as MULTI, WATCH, SELECT or CLIENT, one that
//     cannot be copied, such as GetToBuffer's, or an argument that cannot be encoded.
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
	if misuse := batch.Err(); misuse != nil {
		err = also(invalidKeyf(l.Key(), "Tx: %v", misuse), err)
	}
	if err == nil {
		var status transport.TxStatus
		if status, err = l.transact(ctx, batch); status == transport.TxRan {
			return err
		}
		err = l.explainTx(ctx, status, err)
	}
	batch.Fail(err)
	return err
}

// transact runs batch, in order with the hold's earlier transactions.
func (l *Lease) transact(ctx context.Context, batch *transport.Batch) (transport.TxStatus, error) {
	s := l.state
	if err := s.abortLateTx(ctx); err != nil && errors.Is(err, ctx.Err()) {
		return transport.TxWithheld, err
	} else if err != nil {
		return transport.TxFailed, err
	}
	s.lateTx.running.Add(1)
	defer s.lateTx.running.Add(-1)
	status, err := s.driver().Transact(ctx, s.core, s.lock.cfg.Replicas, batch, l.checkTx)
	if status == transport.TxInDoubt {
		s.txMayBeLate(ctx)
	}
	return status, err
}

// checkTx returns nil while the lease may send a transaction.
func (l *Lease) checkTx() error { return cmp.Or(l.Err(), l.checkExclusive()) }

// checkExclusive returns ErrInvalid unless the lease's keys, on one server, keep all others out.
func (l *Lease) checkExclusive() error {
	lock := l.state.lock
	switch kind := l.state.kind(); {
	case lock.locker.redlock:
		return invalidKeyf(l.Key(), "a Redlock has no Tx, since no one server decides who holds a lock; use Fence")
	case kind == KindMutex, kind == KindReentrant, kind == KindSemaphore && format.TakesAllPermits(lock.spec.Kind, lock.spec.Holder):
		return nil
	default:
		return invalidKeyf(l.Key(), "Tx needs an exclusive lease, and others can hold this %s lock too", kind)
	}
}

// explainTx returns the error of a transaction that is not known to have succeeded.
func (l *Lease) explainTx(ctx context.Context, status transport.TxStatus, cause error) error {
	if interrupted := ctx.Err(); interrupted != nil && status != transport.TxRejected && !errors.Is(cause, interrupted) {
		cause = fmt.Errorf("%w: %w", cause, interrupted)
	}
	switch ended := l.checkTx(); {
	case status == transport.TxInDoubt, status == transport.TxUnreplicated:
		return keyError(ErrUnavailable, l.Key(), fmt.Errorf("the transaction may have run: %w", cause))
	case status == transport.TxRejected:
		return cause
	case status == transport.TxInvalid:
		return invalidKeyf(l.Key(), "Tx: %v", cause)
	case ended != nil:
		return ended
	case status == transport.TxWithheld:
		return stoppedError(l.Key(), cause)
	default:
		return keyError(ErrUnavailable, l.Key(), fmt.Errorf("nothing was written: %w", cause))
	}
}
