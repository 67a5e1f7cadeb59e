package protocol

// A nodeState is what a hold may have left on one node, as far as the replies tell.
type nodeState struct {
	spreading        *Request // the latest request that tried to put the hold there
	server           *server  // that last answered an acquire or a check; nil without checks
	acquiresInFlight int16    // including those that are still queued
	granted          bool     // a server that is known has granted the hold, whatever has become of that since
	token            tokenState
	entry            entryState
	order            acquireOrder
	lastAcquire      acquireOutcome
}

// A tokenState says whether a node has the hold's token.
type tokenState uint8

const (
	tokenAbsent   tokenState = iota // → possible if an acquire has an unknown outcome, granted, or seen
	tokenPossible                   // → granted, or absent after a release or a conclusive refusal
	tokenGranted                    // → possible if a renewal is refused, or seen after a release or a conclusive refusal
	tokenSeen                       // it has been there, but no release is due → granted if one is, or absent
)

// mayHold reports whether the token has to be released on the node.
func (n *nodeState) mayHold() bool { return n.token == tokenPossible || n.token == tokenGranted }

// wasGranted reports whether the node has had the token, and no renewal has missed it since.
func (n *nodeState) wasGranted() bool { return n.token == tokenGranted || n.token == tokenSeen }

// tokenMayRemain records a request that may have left the token on the node.
func (n *nodeState) tokenMayRemain() {
	switch n.token {
	case tokenAbsent:
		n.token = tokenPossible
	case tokenSeen:
		n.token = tokenGranted
	}
}

// tokenCleared records that the token needs no further release.
func (n *nodeState) tokenCleared() {
	switch n.token {
	case tokenPossible:
		n.token = tokenAbsent
	case tokenGranted:
		n.token = tokenSeen
	}
}

// renewalConfirmed records that a renewal found the token. If that is news, the acquire
// that put it there has yet to be answered, and its reply will call for the release.
func (n *nodeState) renewalConfirmed() {
	switch n.token {
	case tokenAbsent:
		n.token = tokenSeen
	case tokenPossible:
		n.token = tokenGranted
	}
}

// renewalRefused records that a renewal did not find the token. That does not spare the
// node a release, because the renewal may have overtaken the acquire.
func (n *nodeState) renewalRefused() {
	switch n.token {
	case tokenGranted:
		n.token = tokenPossible
	case tokenSeen:
		n.token = tokenAbsent
	}
}

// An entryState says whether a node's queue has an entry for the hold's ticket. A node
// that has one can hand the lock over at any time.
type entryState uint8

const (
	entryAbsent   entryState = iota // → possible, when an acquire may have joined the queue
	entryPossible                   // → absent, after a release or a conclusive reply that left the queue
)

// An acquireOrder says whether a node runs the hold's acquires in the order of their
// replies. It only moves down this list.
type acquireOrder uint8

const (
	orderKnown     acquireOrder = iota // each was answered before the next was sent
	orderUnknown                       // two were in flight at once
	orderUnsettled                     // one timed out, and may still arrive, even after a release
)

// An acquireOutcome says how the hold's latest acquire on a node ended.
type acquireOutcome uint8

const (
	acquireNone     acquireOutcome = iota // → any of the others
	acquireRejected                       // none has got through, as when the ACL denies them → answered or failed
	acquireAnswered                       // → failed
	acquireFailed                         // but this one or an earlier one may have run → answered
)

// reached reports whether any acquire got through to the node.
func (n *nodeState) reached() bool {
	return n.lastAcquire == acquireAnswered || n.lastAcquire == acquireFailed
}

func (n *nodeState) lastAcquireFailed() bool {
	return n.lastAcquire == acquireRejected || n.lastAcquire == acquireFailed
}

// acquireQueued records an acquire that is about to be sent.
func (n *nodeState) acquireQueued() {
	if n.acquiresInFlight++; n.acquiresInFlight > 1 {
		n.order = max(n.order, orderUnknown)
	}
}

// acquireFailed records an acquire that got an error, or no reply.
func (n *nodeState) acquireFailed(r *Request, f *Failure) {
	if n.reached() || f.MayHaveRun && !f.Permanent {
		n.lastAcquire = acquireFailed
	} else {
		n.lastAcquire = acquireRejected
	}
	if !f.MayHaveRun {
		return
	}
	n.tokenMayRemain()
	if r.Enqueue {
		n.entry = entryPossible
	}
	if f.TimedOut {
		n.order = orderUnsettled
	}
}

// acquireGranted records an acquire that the node granted.
func (n *nodeState) acquireGranted(r *Request) {
	n.lastAcquire, n.token = acquireAnswered, tokenGranted
	if n.conclusive(r) {
		n.entry = entryAbsent
	}
}

// acquireRefused records an acquire that the node refused, and whether it joined the queue.
func (n *nodeState) acquireRefused(r *Request, queued bool) {
	n.lastAcquire = acquireAnswered
	if n.conclusive(r) {
		n.entry = entryAbsent
		// A node may refuse a hold that is spreading because its grant, whose reply was lost,
		// has been revoked since. It then keeps the revoked hold until it gets a release.
		if r != n.spreading {
			n.tokenCleared()
		}
	}
	if queued {
		n.entry = entryPossible
	}
}

// conclusive reports whether the reply to r tells all that the node has of the token and
// the ticket: r looked at the queue too, and no other acquire can have run after it. A server
// that is too young to grant may have the token all the same.
func (n *nodeState) conclusive(r *Request) bool {
	return r.Op == OpAcquire && !r.LockKeyOnly && n.order == orderKnown && r.vote.failure != restarted
}

// inheritEntry starts the state of a new token that keeps the ticket of an old one. The
// old token's acquires may still write that ticket's entry.
func (n *nodeState) inheritEntry(old *nodeState) {
	n.entry, n.order = entryPossible, orderUnknown
	if old.reached() {
		n.lastAcquire = acquireAnswered
	}
}
