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
func (n *Node[R]) Transact(ctx context.Context, g *Guard, b *Batch) (TxStatus, error) {
	cmds, err := b.clone()
	if err != nil {
		return TxInvalid, err
	}
	server, err := n.txServer(g.Keys[0])
	if err != nil && n.cluster == nil {
		return TxInvalid, err
	} else if err != nil {
		n.cluster.ReloadState(context.Background())
		return TxFailed, err
	}

	// Under overload every try has waited for the pool. If those that are nearly out of time
	// took the connections, none would finish. A third round trip is the margin.
	admission := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		admission, cancel = context.WithDeadline(ctx, deadline.Add(-min(3*g.RoundTrip, time.Until(deadline)/2)))
		defer cancel()
	}
	t := &txTry{guard: g, cmds: cmds, server: server, cluster: n.cluster, admission: noDeadline{admission}, done: make(chan struct{})}
	n.work.Go(t.run)
	status, err := t.await(ctx)
	if status == TxRan {
		b.copyReplies(cmds)
	}
	return status, err
}

// txServer returns the client of the one server that has key.
func (n *Node[R]) txServer(key string) (Client, error) {
	client, server := n.Client, n.single
	if n.cluster != nil {
		primary, err := n.primaryFor(key)
		if err != nil {
			return nil, err
		}
		client, server = primary, primary
	} else if server == nil {
		return nil, fmt.Errorf("a transaction needs a *redis.Client or *redis.ClusterClient, not a %T", n.Client)
	}
	if o := server.Options(); min(o.ReadTimeout, o.WriteTimeout) <= 0 || max(o.ReadTimeout, o.WriteTimeout) > readLimit {
		return server.WithTimeout(readTimeout(server)), nil // or a dead connection would keep its place in the pool
	}
	return client, nil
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
