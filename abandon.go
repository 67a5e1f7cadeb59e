package redislock

// Abandon lets go of the lease and leaves its keys taken, to expire or for whoever resumes it.
// Renewal stops, the context ends, Stats and Shutdown no longer count the lease, and the hook gets
// EventReleased. A later Unlock is ErrNotHeld. Abandon does not wait for Redis. A hold that was just
// handed over still gets its whole TTL, in the background, and Close waits for that.
//
// On a nested or lingering lease it is the same as Unlock. If leases are nested in this one,
// renewal goes on until they are unlocked, and the keys are then left. After Unlock it does nothing.
func (l *Lease) Abandon() {
	l.state.mu.Lock()
	if l.parent == nil && !l.unlocked {
		l.state.abandoned = true
	}
	l.state.mu.Unlock()
	_ = l.Unlock(l.caller) // Err and the hook tell of a loss
}
