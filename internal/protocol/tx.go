package protocol

import "time"

// A transaction runs outside the protocol, on a connection of its own. It watches the lease's
// keys for one round trip, and any write to them in that time aborts it, even a renewal.

// Holds returns the keys of a lease that was granted, and the token that holds each.
func (l *Lease) Holds() (keys, tokens []string) {
	for _, h := range l.holds {
		keys, tokens = append(keys, h.key), append(tokens, h.token)
	}
	return keys, tokens
}

// AwaitEnd starts a call that finishes when the lease is lost or released, or the Client is closed.
func (l *Lease) AwaitEnd(call *Call) { l.newCall(call) }

// SpaceRenewals leaves gaps between a lease's renewals, until RestoreRenewals is called. If
// they came more often than once in a round trip, every transaction would be aborted.
func (l *Lease) SpaceRenewals() { l.renewalsSpaced = true }

// RestoreRenewals undoes SpaceRenewals.
func (l *Lease) RestoreRenewals() {
	l.renewalsSpaced = false
	for _, h := range l.holds {
		if h.state == holdHeld {
			h.renewAt = min(h.renewAt, l.client.now+h.renewInterval())
			h.scheduleRenewal()
		}
	}
}

// renewInterval is the time between the renewals of a held hold. Spaced renewals do not stop, so a
// transaction that hangs cannot cost the lease. Each is still sent with half of the TTL left,
// and on a slow link with a round trip and a half.
func (h *hold) renewInterval() time.Duration {
	interval, ttl := h.spec.renewInterval(), h.spec.TTL
	if h.lease.renewalsSpaced {
		return max(interval, min(ttl/2, Validity(ttl)-h.client.RoundTrip()*3/2))
	}
	return interval
}
