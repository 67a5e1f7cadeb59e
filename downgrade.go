package redislock

import (
	"context"

	"github.com/redislock/redislock/internal/protocol"
)

// Downgrade turns a Mutex lease into a Shared one, with no moment in which a writer could get
// in. Readers at the head of the queue are admitted. The lease, its context and its token stay,
// and reads nest in it. Calling it again is no error. There is no upgrade, since two would deadlock.
//
// From the call on the lease no longer counts as exclusive, whatever the outcome: after an
// error Redis may have admitted readers all the same. Downgrade waits out a failover or the
// migration of a Cluster slot. Another kind of lock, and a lease of Multi, Once or Resume, is ErrInvalid.
func (l *Lease) Downgrade(ctx context.Context) error {
	lock := l.state.lock
	if !lock.plainMutex {
		return invalidKeyf(l.Key(), "only a lease of Mutex can be downgraded")
	} else if err := checkContext(ctx, l.Key()); err != nil {
		return err
	}
	if h := l.state.keptHold(); h != nil {
		if h.giveUp(); l.Err() != nil { // the hold may be in a later caller's turn
			return l.Err()
		}
	}
	l.state.downgraded.Store(true)
	shared := &protocol.Spec{Options: lock.spec.Options, Kind: string(KindShared)} // the token describes the holder
	_, err := l.whileHeld(ctx, func(core *protocol.Lease, call *protocol.Call) { core.Downgrade(call, shared) })
	return err
}
