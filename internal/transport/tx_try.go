package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var (
	errOtherSlot        = errors.New("on a Cluster, the lock's keys and those of the transaction must all be in one slot; give them a hash tag")
	errWatchesOtherKeys = errors.New("a client hook rewrites the keys of scripts, but not those of WATCH in the same way")
)

// A txTry is one try at a transaction: two round trips on a connection that go-redis's Watch lends it.
type txTry struct {
	guard     *Guard
	cmds      []redis.Cmder // copies of the caller's
	server    Client
	onCluster bool
	admission noDeadline // ends the wait for a connection

	// claimed is set by whichever is first: the try to send the commands, or the caller to keep them back.
	claimed   atomic.Bool
	sent      []redis.Cmder // from MULTI to EXEC
	sentErr   error
	watching  bool // the connection may still have the WATCH
	pastHooks redis.ProcessHook

	done   chan struct{} // closed when the result is set, and the connection is back in the pool
	status TxStatus
	err    error
}

func (t *txTry) run() {
	defer close(t.done)
	defer func() {
		if p := recover(); p != nil { // on this goroutine it would end the process
			t.status, t.err = TxInDoubt, fmt.Errorf("a client hook panicked: %v", p)
		}
	}()
	ctx := context.WithoutCancel(t.admission.Context)
	t.err = t.server.Watch(ctx, func(tx *redis.Tx) (err error) {
		defer t.unwatch(ctx, tx)
		if t.status, err = t.check(tx); t.status == TxRan {
			t.status, err = t.commit(ctx, tx)
		}
		return err
	})
}

// check makes the first round trip, and returns TxRan if the checks have passed. Its empty
// transaction proves that MULTI and EXEC are allowed. Behind a MULTI that was refused, the
// caller's commands would run at once and unguarded.
func (t *txTry) check(tx *redis.Tx) (TxStatus, error) {
	keys := t.guard.Keys
	p := newPipeline(&t.admission, 1+len(keys))
	p.queue(other, "multi")
	p.queue(other, "exec")
	watch := p.reserve(other, 1+len(keys))
	watch[0] = "watch"
	for i, key := range keys {
		watch[1+i] = key
		// The script's source costs less than a round trip for NOSCRIPT.
		p.addScript(&Command{Script: t.guard.Check, Keys: keys[i : i+1], Args: []any{t.guard.Tokens[i]}}, attempt{noScripts: 1})
	}
	t.watching = true
	p.run(tx.Pipeline())
	t.watching = p.cmds[0].(*command).Val() != nil || answered(p.err)

	const firstCheck, keyOfScript = 3, 3
	for i, cmd := range p.cmds {
		reply, err := p.result(cmd.(*command))
		switch reason, refused := reply.(string); {
		case err != nil:
			return t.refusal(fmt.Errorf("cannot open a transaction with WATCH and MULTI: %w", err))
		case i < firstCheck:
		case cmd.Args()[keyOfScript] != watch[1+i-firstCheck]:
			return TxInvalid, errWatchesOtherKeys
		case refused:
			return TxInvalid, errors.New(reason)
		case reply != int64(1):
			return TxCheckFailed, nil
		}
	}
	return TxRan, nil
}

// commit makes the second round trip, and a third if it has to wait for replicas.
func (t *txTry) commit(ctx context.Context, tx *redis.Tx) (TxStatus, error) {
	if err := t.guard.Confirm(); err != nil || t.claimed.Load() {
		return TxWithheld, cmp.Or(err, errWithheld)
	}
	tx.AddHook(t)
	_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
		// This makes a Cluster refuse keys in another slot, and go-redis send an empty transaction.
		if t.onCluster || len(t.cmds) == 0 {
			p.Exists(ctx, t.guard.Keys[0])
		}
		return p.BatchProcess(ctx, t.cmds...)
	})
	if t.sent == nil {
		return TxFailed, cmp.Or(err, errNoReply)
	}
	if execErr := t.sent[len(t.sent)-1].Err(); execErr != nil {
		return t.execFailed(execErr)
	}
	t.watching = false
	if err != nil && !errors.Is(err, t.sentErr) { // a hook's own error
		return TxInDoubt, err
	}
	if want := t.guard.Replicas; want > 0 {
		acks := redis.NewIntCmd(ctx, "wait", want, waitLimit(t.server).Milliseconds()) // tx.Wait would add 10 s to the timeout
		if err := tx.Process(ctx, acks); acks.Val() < int64(want) {
			return TxUnreplicated, cmp.Or(err, fmt.Errorf("too few replicas acknowledged: %d of %d", acks.Val(), want))
		}
	}
	for _, cmd := range t.cmds {
		if err := cmd.Err(); err != nil {
			return TxRan, err
		}
	}
	return TxRan, nil
}

// execFailed judges an error in place of EXEC's results. go-redis also gives EXEC the error of a
// MULTI that was refused, but then leaves MULTI without a value.
func (t *txTry) execFailed(err error) (TxStatus, error) {
	status, refusal := t.refusal(err)
	switch {
	case errors.Is(err, redis.TxFailedErr):
		t.watching = false
		return TxConflict, err
	case redis.IsExecAbortError(err):
		t.watching = false
	case status != TxFailed, is(err, beforeStart) && t.sent[0].(*redis.StatusCmd).Val() != "":
		return status, refusal
	default:
		return TxInDoubt, err
	}
	for _, cmd := range t.sent {
		if cause := cmd.Err(); !redis.IsExecAbortError(cause) { // it was refused when it was queued
			if status, refusal := t.refusal(cause); status != TxFailed || is(cause, beforeStart|beforeWrites) && !Permanent(cause) {
				return status, refusal
			}
			return TxRejected, fmt.Errorf("%w %s: %w", err, cmd.Name(), cause)
		}
	}
	return status, refusal
}

// refusal judges an error that has kept the transaction from running.
func (t *txTry) refusal(err error) (TxStatus, error) {
	var code, detail string
	if reply, ok := errors.AsType[redis.Error](err); ok {
		code, detail, _ = strings.Cut(reply.Error(), " ")
	}
	redirected := t.onCluster && (code == "MOVED" || code == "ASK")
	switch {
	case code == "CROSSSLOT", redirected && !strings.HasPrefix(detail, strconv.Itoa(t.guard.Slot)+" "):
		return TxInvalid, errOtherSlot
	case redirected, t.onCluster && code == "TRYAGAIN":
		return TxRedirected, err
	}
	return TxFailed, err
}

// unwatch makes go-redis clean the connection when Watch returns: it sends UNWATCH, and closes the
// connection if that fails. It does so only after a call of Tx.Watch, which is not sent again.
func (t *txTry) unwatch(ctx context.Context, tx *redis.Tx) {
	if !t.watching {
		return
	}
	if tx.AddHook(t); tx.Watch(ctx, t.guard.Keys[0]).Err() != nil { // a client's hook refuses all, as a breaker does
		_ = t.pastHooks(ctx, redis.NewStatusCmd(ctx, "unwatch"))
	}
}

// A txTry is the innermost hook of its connection, once the checks are over.
func (*txTry) DialHook(next redis.DialHook) redis.DialHook { return next }

func (t *txTry) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	t.pastHooks = next
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "watch" { // see unwatch
			return nil
		}
		return next(ctx, cmd)
	}
}

// ProcessPipelineHook sends the commands at most once. The first EXEC ends the WATCH, so if a
// client's hook sent them again, they would run unguarded.
func (t *txTry) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if t.claimed.CompareAndSwap(false, true) {
			t.sent = cmds
			t.sentErr = next(ctx, cmds)
		} else if t.sent == nil {
			return errWithheld
		}
		return t.sentErr
	}
}
