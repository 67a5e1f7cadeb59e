package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// A Guard is the condition under which a transaction runs.
type Guard struct {
	// Check is run on each key with the token at the same index, and changes nothing. It must reply
	// 1, and the key must then stay as it is until the transaction runs. A string says why it never can.
	Check        *Script
	Keys, Tokens []string
	Slot         int             // of the first key, on a Cluster
	Replicas     int             // how many must acknowledge the transaction
	RoundTrip    time.Duration   // about how long the server takes to answer
	Confirm      func() error    // called just before the commands are sent; an error keeps them back
	Ended        <-chan struct{} // receives a value when Confirm would fail from then on
}

// A TxStatus says how a transaction, or one try at it, ended. After any but the first three,
// none of its commands has run or ever will.
type TxStatus uint8

// The statuses.
const (
	TxRan          TxStatus = iota // the error, if any, is that of the first command that failed
	TxUnreplicated                 // it ran, but too few replicas are known to have it
	TxInDoubt                      // it may have run, or may run yet
	TxRejected                     // Redis refused one of the caller's commands
	TxInvalid                      // it can never run
	TxWithheld                     // the guard or the context ended, while nothing else was wrong
	TxCheckFailed                  // a check did not reply 1
	TxConflict                     // a watched key has changed
	TxRedirected                   // its slot is migrating, or has moved
	TxFailed                       // anything else; the error may be Permanent
)

var errWithheld = errors.New("the transaction was given up before it was sent")

// Transact makes one try at running b behind g. It returns when ctx ends, whatever the server is
// doing. The try then finishes in the background, on copies of b's commands, and sends them no more.
func (n *Node) Transact(ctx context.Context, g *Guard, b *Batch) (status TxStatus, err error) {
	t := &txTry{guard: g, server: n.Client, onCluster: n.cluster != nil, admission: noDeadline{ctx}, done: make(chan struct{})}
	if t.cmds, err = b.clone(); err != nil {
		return TxInvalid, err
	}
	if t.onCluster {
		defer func() {
			if status == TxRedirected || status == TxFailed || status == TxInDoubt {
				n.cluster.ReloadState(context.Background())
			}
		}()
		if t.server, err = n.primaryFor(g.Keys[0]); err != nil {
			return TxFailed, err
		}
	}
	server, ok := t.server.(singleClient)
	if !ok {
		return TxInvalid, fmt.Errorf("a transaction needs a *redis.Client or *redis.ClusterClient, not a %T", n.Client)
	} else if o := server.Options(); min(o.ReadTimeout, o.WriteTimeout) <= 0 || max(o.ReadTimeout, o.WriteTimeout) > readLimit {
		t.server = server.WithTimeout(readTimeout(server)) // or a dead connection would keep its place in the pool
	}

	// Under overload every try has waited for the pool. If those that are nearly out of time
	// took the connections, none would finish. A third round trip is the margin.
	if deadline, ok := ctx.Deadline(); ok {
		admission, cancel := context.WithDeadline(ctx, deadline.Add(-min(3*g.RoundTrip, time.Until(deadline)/2)))
		defer cancel()
		t.admission.Context = admission
	}
	n.work.Go(t.run)
	if status, err = t.await(ctx); status == TxRan {
		b.copyReplies(t.cmds)
	}
	return status, err
}

// await is the caller's side of a try. Once the commands are sent, only ctx ends the wait.
func (t *txTry) await(ctx context.Context) (TxStatus, error) {
	for {
		select {
		case <-t.done:
			if t.status == TxFailed && t.admission.Err() != nil && errors.Is(t.err, t.admission.Err()) {
				<-ctx.Done() // it waited too long for the pool, and so would another try
			}
			return t.status, t.err
		case <-t.guard.Ended:
			if t.claimed.CompareAndSwap(false, true) {
				return TxWithheld, cmp.Or(t.guard.Confirm(), errWithheld)
			}
		case <-ctx.Done():
			if t.claimed.CompareAndSwap(false, true) {
				return TxFailed, ctx.Err()
			}
			return TxInDoubt, ctx.Err()
		}
	}
}

// noDeadline ends with its context, but hides the deadline. A client with ContextTimeoutEnabled
// would cut a read short at that time, and close the connection.
type noDeadline struct{ context.Context }

func (noDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }
