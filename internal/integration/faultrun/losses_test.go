package faultrun

import (
	"fmt"
	"slices"
	"time"
)

// A loss is a lease that ended in ErrLost.
type loss struct {
	client, provenance string
	err                error
	ttl                time.Duration
	watchdog           bool
	asked              time.Duration // when its acquire began
	granted            time.Duration // when its holder had it
	at                 time.Duration // when it was lost, or released in vain
	seen               time.Duration // when its holder had the error
	early              bool          // before a time up to which it had been promised
	revoked            bool
}

func (l loss) String() string {
	return fmt.Sprintf("%s: asked for at %v, lost at %v (early: %t): %v", l.provenance, l.asked, l.at, l.early, l.err)
}

type lossCause string

const (
	keyDropped  lossCause = "a server dropped keys"
	wasRevoked  lossCause = "revoked"
	notRenewed  lossCause = "no watchdog"
	troubled    lossCause = "faults or stalls"
	tooShort    lossCause = "TTL too short to judge"
	unexplained lossCause = "unexplained"
)

// handOverValidity is the least with which a lease starts after a hand-over.
const handOverValidity = 1500 * time.Millisecond

// window is when renewals could have saved the lease.
func (l loss) window() span { return span{l.at - l.ttl, l.at} }

// enough is how much trouble in the window excuses the loss. A lease is promised to survive
// about half its validity. Here a quarter will do, since stalls are only sampled.
func (l loss) enough() time.Duration {
	if l.at-l.granted > l.ttl { // it was renewed, and had its whole TTL
		return l.ttl / 4
	}
	return min(l.ttl, handOverValidity) / 4
}

// troubles leaves out stalls so brief that a renewal gets through any number of them.
// A loaded machine has those all the time, and they would excuse every loss.
func (l loss) troubles(ts *troubles) []trouble {
	return slices.DeleteFunc(ts.met(l.client, l.window()), func(t trouble) bool { return t.to-t.from < l.enough()/8 })
}

func (l loss) describeTroubles(ts *troubles) (text string) {
	for _, t := range l.troubles(ts) {
		text += fmt.Sprintf("\n  %s from %v", t.name, t.span)
	}
	return text
}

// cause says what excuses the loss.
func (l loss) cause(ts *troubles) lossCause {
	dropped := slices.ContainsFunc(ts.met(l.client, span{l.asked, l.seen}), func(t trouble) bool { return t.harm >= dropsKeys })
	switch {
	case l.revoked:
		return wasRevoked
	case l.early && dropped:
		return keyDropped
	case l.early:
		return unexplained // no delay, however long, takes a token away before its time
	case !l.watchdog:
		return notRenewed
	case l.window().covered(l.troubles(ts)) >= l.enough():
		return troubled
	case dropped:
		return keyDropped // after a renewal that its holder had not seen
	case l.enough() < 2*probeInterval: // the probes would miss a stall that is long enough
		return tooShort
	default:
		return unexplained
	}
}
