package mutation

// The rules of the simulation, as it prints them.
const (
	ruleBacked      = "a valid lease is on a majority of nodes"
	ruleCalls       = "a call ends once, and on time"
	ruleDowngraded  = "a downgraded lease makes room for readers"
	ruleExclusion   = "holders exclude each other"
	ruleFence       = "fences grow"
	ruleLoss        = "no lease is lost without need"
	ruleNothingLeft = "an idle Client keeps nothing"
	ruleOnce        = "a Once does not run while a success is remembered"
	ruleOrder       = "waiters are served in order"
	ruleRevoked     = "a revoked hold stays until it is unlocked, and its finished work counts"
	ruleServed      = "every waiter is served"
	ruleSpread      = "a Redlock lease reaches the nodes that are free"
	ruleStaysGone   = "a lease whose token is gone from a majority never gains validity"
	ruleStranded    = "no key stays held for a process that has let it go"
	ruleTold        = "a holder is told when its lease ends"
	ruleToldFirst   = "a holder that reaches the new server in time is told before a rival begins"
	ruleToldGone    = "a holder is soon told that its token is gone"
	ruleTrueError   = "an error is true"
)

// protocolFaults are those that the simulation must catch.
var protocolFaults = []fault{
	{"finished-work-lost", "internal/protocol/release.go", "releaseNotRun || h.client.now >= h.validUntil", "releaseNotRun", breaks(ruleTrueError)},
	{"stall-after-hand-over", "internal/protocol/waiter.go", "claimDelay = 15 *", "claimDelay = 100 *", breaks(ruleLoss)},
	{"close-after-hand-over", "internal/protocol/renew.go", "stopRenewing() {\n\tif h.provisional {", "stopRenewing() {\n\tif h.provisional = false; h.provisional {", breaks(ruleLoss)},
	{"cancel-is-no-outage", "internal/protocol/retry.go", "if !IsMajority(responsive, len(c.nodes)) {", "if o.since != 0 {", breaks(ruleTrueError)},
	{"release-refused", "internal/protocol/release.go", "case f.Permanent && !n.wasGranted() && !h.resumed && !n.reached():", "case f.Permanent:", breaks(ruleStranded)},
	{"renewal-refused", "internal/protocol/renew.go", "if r == h.round {\n", "if h.renewAt = Never; false {\n", breaks(ruleLoss)},
	{"clean-up-gives-up", "internal/protocol/release.go", "outOfTries := ", "if r.need != releaseRequired {\nn.order = min(n.order, orderUnknown)\n}\noutOfTries := ", breaks(ruleStranded)},
	{"bare-majority", "internal/protocol/ask.go", "c.now + firstSpreadDelay", "max(c.now, renewAt)", breaks(ruleSpread)},
	{"split-vote", "internal/protocol/ask.go", "maxSplits = 5", "maxSplits = 0", breaks(ruleTrueError)},
	{"multi-outages", "internal/protocol/acquirer.go", "a.losses = 0", "_ = 0", breaks(ruleTrueError)},
	{"wait-gives-up-early", "internal/protocol/retry.go", "return o.since + OutageLimit", "return o.since + OutageLimit/3", breaks(ruleTrueError)},
	{"until-after-a-loss", "internal/protocol/lease.go", ", cmp.Or(l.ended, Never))", ", cmp.Or(Never))", breaks(ruleTold)},
	{"clean-up-past-the-context", "internal/protocol/acquirer.go", "cancelGrace = 20 *", "cancelGrace = 96 *", breaks(ruleCalls)},
	{"release-not-replicated", "internal/protocol/release.go", "r.effect = releaseUnreplicated", "", breaks(ruleStranded)},
	{"subscription-left-behind", "internal/protocol/topic.go", "c.driver.Resubscribe(r.Node, t.name)", "", breaks(ruleServed)},

	{"many-waiters", "internal/protocol/queue.go", "frontSize  = 128", "frontSize = 1 << 20", fails(inProtocol, "TestIdleCostGrowsWithKeysAndHardlyWithWaiters")},
	{"acquire-flood", "internal/protocol/client.go", "c.driver.Send(r)", "r.Priority = Low\nc.driver.Send(r)", fails(inProtocol, "TestKeepingGoesBeforeAsking")},
	{"renewal-backlog", "internal/protocol/renew.go", "h.renewAt = Never\n", "h.renewAt, h.round = c.now+time.Second, nil\n", fails(inProtocol, "TestRenewalsCatchUpAfterAFreeze")},
	{"futile-renewals", "internal/protocol/renew.go", "renewalBacklog = 1024", "renewalBacklog = 1 << 30", fails(inProtocol, "TestBeyondCapacityOnlyTheExcessIsLost")},
	{"releases-dropped", "internal/protocol/release.go", "case outOfTries && c.state == closed &&", "case outOfTries ||", fails(inProtocol, "TestEveryReleaseOutlastsARestart")},
	{"killed-waiter", "internal/protocol/topic.go", "r.Delivery, r.Topic = s.delivery, t.name", "", fails(inProtocol, "TestKilledWaiterDoesNotHoldUpItsKey")},
	{"multi-round-trips", "internal/protocol/acquirer.go", "nextBatch: len(keys)", "nextBatch: 1", fails(inProtocol, "TestMultiTakesFreeKeysInAFewRoundTrips")},

	{"stale-refusals-add-up", "internal/protocol/renew.go", "t.nodes == 1 || r.started >= h.confirmedAt", "true", fails(inProtocol, "TestOldRefusalsDoNotLoseARedlockLease")},
	{"failed-node-not-asked-again", "internal/protocol/ask.go", "c.askFailedAgain(h.round)", "", fails(inProtocol, "TestFailedNodeIsAskedAgainWhileAnotherIsSilent")},
	{"outage-inherited", "internal/protocol/queue.go", "q.outage = outage{}\n\tplace", "place", fails(inProtocol, "TestNewWaiterDoesNotInheritAnOutage")},
	{"multi-pays-for-its-wait", "internal/protocol/renew.go", "a.state == acquirerRenewing && !a.hasWholeTTL(h)", "false", fails(inProtocol, "TestMultiBeginsWithItsWholeTTL")},
	{"unsubscribed-under-a-request", "internal/protocol/topic.go", "q.size == 0 {", "false {", breaks(ruleOrder)},
	{"set-nx-jumps-the-queue", "internal/protocol/ask.go", "OpSetNX, c.policy.Redlock", "OpSetNX, true", breaks(ruleOrder)},
	{"waiter-is-never-forgotten", "internal/protocol/waiter.go", "delete(h.client.waiters, w.ticket)", "h.client.waiters[w.ticket] = nil", breaks(ruleNothingLeft)},

	{"validity-from-the-reply", "internal/protocol/ask.go", "sent := r.firstSent()", "sent := h.client.now", breaks(ruleBacked)},
	{"no-allowance-for-drift", "internal/protocol/spec.go", "ttl - ttl/100 - ", "ttl - ", breaks(ruleBacked)},
	{"minority-is-enough", "internal/protocol/round.go", "return IsMajority(t.yes, t.nodes)", "return t.yes >= max(1, t.nodes/2)", breaks(ruleBacked)},
	{"replicas-ignored", "internal/protocol/round.go", "reply.Status == Yes && reply.Unreplicated", "false", breaks(ruleBacked)},
	{"fence-not-recorded", "internal/protocol/leasecalls.go", "len(l.holds) > 1 || len(l.client.nodes) > 1", "false", breaks(ruleFence)},
	{"once-forgotten", "internal/protocol/release.go", "case h.removal.reason != succeeded:", "case true:", breaks(ruleOnce)},
	{"guard-ignored", "internal/protocol/ask.go", "h.spec.TTL, a.call.Caller, h.spec.RestartGuard > 0", "h.spec.TTL, a.call.Caller, false", fails(inProtocol, "TestRestartGuardKeepsHoldersApart")},

	{"removed-token-creeps-back", "internal/protocol/renew.go", "h.state == holdHeld && t.agreed() && ", "h.state == holdHeld && ", breaks(ruleStaysGone)},
	{"refusal-counts-twice", "internal/protocol/renew.go", "justConfirmed || request == latest", "justConfirmed || true", fails(inProtocol, "TestLateVoteDoesNotPutBackARemovedToken")},
	{"denial-after-a-failure", "internal/protocol/renew.go", " || h.deniedBy(r, t) {", " {", fails(inProtocol, "TestHalfOfTheNodesCanTellOfALossWhileTheOthersAreDown")},
	{"stale-hand-over", "internal/protocol/waiter.go", "entrySent < w.confirmedAt", "false", breaks(ruleStaysGone)},
	{"wake-up-during-a-request", "internal/protocol/ask.go", "if a.woken {", "if false {", breaks(ruleServed)},
	{"no-pause", "internal/protocol/begin.go", "end := h.pauseEnd(); c.now < end", "end := h.pauseEnd(); false", breaks(ruleToldFirst)},
	{"check-is-ignored", "internal/protocol/check.go", "if reply.Status == No && ", "if false && ", breaks(ruleToldGone)},
	{"half-is-a-majority", "internal/protocol/quorum.go", "return nodes/2 + 1", "return (nodes + 1) / 2", breaks(ruleBacked)},
	{"one-refusal-is-a-yes", "internal/protocol/renew.go", "t := r.tally()\n", "t := r.tally()\nif t.nodes > 1 && t.no > 0 {\nt.yes, t.no = t.yes+1, t.no-1\n}\n", breaks(ruleStaysGone)},
	{"refused-renewal-ignored", "internal/protocol/renew.go", "l.lose(h, ErrTokenGone)", "h.scheduleRenewal()", breaks(ruleToldGone)},
	{"one-replica-is-enough", "internal/protocol/request.go", "return r.Spec.Replicas", "return min(1, r.Spec.Replicas)", breaks(ruleBacked)},
	{"place-forgotten", "internal/protocol/ask.go", "cmd.Place = w.place", "", breaks(ruleOrder)},

	{"place-of-a-priority-forgotten", "internal/protocol/queue.go", "cmp.Or(f.place, w.place)", "max(f.place, w.place)", breaks(ruleOrder)},
	{"revoked-work-not-recorded", "internal/protocol/unlock.go", " || errors.Is(l.loss.Cause, ErrTokenGone))", " || errors.Is(l.loss.Cause, ErrForced))", breaks(ruleRevoked)},
	{"revoked-holder-not-told", "internal/protocol/client.go", "r.hold.lease.lose(r.hold, ErrRevoked)", "return", breaks(ruleToldGone)},
	{"downgrade-only-renews", "internal/protocol/leasecalls.go", "h.command(OpDowngrade, Normal)", "h.renewal(h.spec.TTL, Normal)", breaks(ruleDowngraded)},

	// The simulation has the model in place of the scripts, so their faults are planted there.
	{"model-ignores-priority", "internal/testkit/model/scripts.go", "QueuePriority); p > 0 {", "QueuePriority); p > 9 {", breaks(ruleOrder)},
	{"model-priority-passes-only-256", "internal/testkit/model/lock.go", "for i > 0 && ", "for i > max(0, len(l.queue)-256) && ", fails(inProtocol, "TestPriorityHoldsAtAnyQueueLength")},
	{"model-revoke-frees-the-key", "internal/testkit/model/model.go", "l.rename(live, token+RevokedSuffix, l.holds[i].Expiry)", "l.rename(live, token+RevokedSuffix, now+time.Millisecond)", breaks(ruleBacked)},
	{"model-downgrade-lets-a-writer-in", "internal/testkit/model/scripts.go", "s.holds[i].Kind = sharedKind\n\ts.serve(0)", "h := s.holds[i]\ns.holds = nil\ns.serve(0)\ns.add(h.Token, sharedKind, h.Holder, h.Expiry)", breaks(ruleExclusion)},
}
