package redislock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// A Tx that returns without knowing its outcome may have left an EXEC on its way. Suppose that the
// caller sees no change and pays again, and the late EXEC then arrives: it would pay twice. But
// that EXEC watches the lock's keys, so any write to them aborts it. The hold is therefore written
// at once, and whoever uses the hold next makes sure that it has been.

// lateTx counts a hold's transactions that may be late.
type lateTx struct {
	left    atomic.Uint32
	aborted atomic.Uint32 // what left was before a write that has succeeded
	running atomic.Int32  // calls of Tx that may have sent their commands, and have not returned
}

// leaveRunning is called when a lease is unlocked and its hold goes on. Another goroutine may still be
// in that lease's Tx, and there is no release to keep its EXEC out of the next lease's turn.
func (t *lateTx) leaveRunning() {
	if t.running.Load() > 0 {
		t.left.Add(1)
	}
}

func (s *leaseState) txMayBeLate(ctx context.Context) {
	s.lateTx.left.Add(1)
	s.driver().Work.Go(func() { _ = s.abortLateTx(context.WithoutCancel(ctx)) }) // if it fails, the next user tries again
}

// abortLateTx returns nil once no transaction that has returned can still run, or the hold has ended.
func (s *leaseState) abortLateTx(ctx context.Context) error {
	left := s.lateTx.left.Load()
	if left == s.lateTx.aborted.Load() {
		return nil
	}
	if err := s.driver().Touch(ctx, s.core); err != nil {
		return fmt.Errorf("an earlier transaction may still be on its way: %w", err)
	}
	s.lateTx.aborted.Store(left) // overwriting a higher count only costs another write
	return nil
}

// afterLateTx returns l, a nested lease that has just got its turn, once the transactions of
// those before it cannot run. If it fails, it unlocks l.
func (l *Lease) afterLateTx(ctx context.Context) (*Lease, error) {
	if l.state.lock.locker.endedByShutdown(ctx) {
		ctx = context.WithoutCancel(ctx)
	}
	err := l.state.abortLateTx(ctx)
	if err == nil {
		return l, nil
	}
	if _ = l.Unlock(ctx); errors.Is(err, ctx.Err()) {
		return nil, stoppedError(l.Key(), err)
	}
	return nil, keyError(ErrUnavailable, l.Key(), also(err, ctx.Err()))
}
