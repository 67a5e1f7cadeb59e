package protocol_test

import (
	"errors"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

// Unlike a removal, a revocation waives none of the rules in sim_safety_test.go. Those in
// sim_removal_test.go see to it that the lease gains no validity, and that its holder is told.
const ruleRevoked = "a revoked hold stays until it is unlocked, and its finished work counts"

func revokeAnyKey(p *process, _ *node, _ time.Duration) bool {
	w := p.world
	k := pick(&w.dice, w.keys...)
	w.after(0, p, func() { p.revoke(k) })
	return true
}

// aimRevocation revokes a hold on j's key while j works. Some work goes on until a renewal finds out.
func (j *job) aimRevocation() {
	w, operator := j.world, j.world.randomProcess()
	w.after(w.upTo(j.work), operator, func() { operator.revoke(j.claims[0].key) })
	if j.work += 2 * w.roundTrip(); w.oneIn(4) {
		j.work += w.upTo(min(j.spec.TTL, 4*second))
	}
}

// revoke revokes one of the holds that it sees on k, as an operator would. That may be one
// whose waiter has yet to hear that it was handed the lock.
func (p *process) revoke(k *key) {
	w := p.world
	w.unsettle(&p.trouble, w.now+second)
	p.inspect(k, func(tokens []string) {
		token, _, _ := strings.Cut(pick(&w.dice, tokens...), "#")
		w.log(k.name, "p%d revokes %s", p.id, token)
		p.client.Query(&protocol.Call{Data: func() {}}, false, &protocol.Query{Lock: k.name, Script: "revoke", Args: []string{token}})
	})
}

// releasesRevoked reports whether r is about to release a hold that is revoked on n.
func (n *node) releasesRevoked(r *protocol.Request) bool {
	return r.Op == protocol.OpRelease && n.world.jobOf(r.Token).revoked && n.hold(n.running, r.Token+model.RevokedSuffix) != nil
}

// checkRevokedRelease is called once n has run such a release.
func (n *node) checkRevokedRelease(r *protocol.Request) {
	w, k, j := n.world, n.running, n.world.jobOf(r.Token)
	if j.granted == 0 || j.claim(k.name).token != r.Token { // no work was done under it
		return
	}
	// A release by an operator or a sharer knows nothing of the work. A lease that ran out may have had a successor.
	ranOut := j.loss != nil && !errors.Is(j.loss.Cause, protocol.ErrTokenGone)
	if !w.applies(ruleRevoked, j.unprotected() || len(j.resumers) > 0 || ranOut) {
		return
	}
	var successor string
	switch {
	case j.state == holding:
		j.violate(ruleRevoked, "is released on n%d while its work goes on", n.id)
	case j.result == protocol.Succeeded:
		successor = r.Token + model.DoneSuffix
	case w.now < j.keepEnd(j.letGo):
		successor = r.Token + model.KeptSuffix
	default:
		return
	}
	if w.counts[revokedWorkKept]++; n.hold(k, successor) == nil {
		j.violate(ruleRevoked, "has finished, but n%d does not have %s", n.id, successor)
	}
}
