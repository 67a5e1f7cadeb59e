package mutation

// stackFaults reach the layers that the simulation leaves out.
var stackFaults = []fault{
	{"wait-takes-one-ack", "internal/transport/pipeline.go", "acks < int64(l.replicas)", "acks < 1", fails(inTransport, "TestWaitNeedsEveryReplicaThatWasAskedFor")},
	{"failed-wait-is-not-run", "internal/transport/errors.go", "return errors.Is(err, errAfterRun) || ", "return !errors.Is(err, errAfterRun) && ", fails(inTransport, "TestRequestWhoseWaitFailsMayHaveRunAndIsNotResent")},
	{"fence-believes-a-replica", "lua/fence.lua", "  probeWrite()\n", "", fails(inScripts, "TestReplicaNeverSaysThatATokenIsGone")},

	// These twenty were chosen from the source alone, without a look at the tests.
	{"extension-shortens-a-hold", "lua/holds.lua", "digits(math.max(expiry, now() + ttl))", "digits(now() + ttl)", fails(inScripts, "TestModelHandOverDoesNotShortenAHoldThatItsWaiterAlreadyHas")},
	{"expired-hold-still-counts", "lua/holds.lua", "return (expiry or 0) > now(), expiry or 0", "return (expiry or 0) > 0, expiry or 0", fails(inScripts, "TestModelExpiredHoldBesideALiveOneDoesNotCount")},
	{"uptime-is-believed", "lua/guard.lua", "'uptime_in_seconds:(%d+)') - 1) * 1000", "'uptime_in_seconds:(%d+)') - 0) * 1000", fails(inIntegration, "TestRestartGuardAllowsForAnUptimeThatIsRoundedUp")},
	{"revoked-reader-comes-back", "lua/acquire.lua", " and not (isHash() and findHold(token .. REVOKED))", "", fails(inScripts, "TestRevokedReaderIsRefusedItsToken")},
	{"tx-believes-a-replica", "lua/holding.lua", "probeWrite()\n", "", fails(inScripts, "TestReplicaNeverSaysThatATokenIsGone")},
	{"downgraded-key-never-expires", "lua/downgrade.lua", "  redis.call('PEXPIRE', draft, digits(left))\n", "", fails(inScripts, "TestScriptsMatchModel/real")},
	{"ttl-rounded-down", "internal/format/request.go", "int64((d + time.Millisecond - 1) / time.Millisecond)", "int64(d / time.Millisecond)", fails(inFormat, "TestTTLIsRoundedUpToMilliseconds")},
	{"tx-checks-one-key", "internal/format/tx.go", "Keys: keys,", "Keys: keys[:1],", fails(inRoot, "TestTxRunsOnlyWhileTheLeaseHoldsItsKeys")},
	{"tx-ignores-replicas", "internal/driver/tx.go", "guard.Ended = replicas,", "guard.Ended = 0,", fails(inIntegration, "TestTxWaitsForReplicas")},
	{"renewals-stay-spaced", "internal/driver/tx.go", "spaced, failure, failingSince = true, nil, 0", "failure, failingSince = nil, 0", fails(inRoot, "TestTxGetsPastTheLeasesOwnRenewals")},
	{"script-error-is-not-run", "internal/transport/errors.go", "return known&^beforeStart | finished", "return known | finished", fails(inTransport, "TestErrorsInsideScriptsInEachServersWrapping")},
	{"merged-refusal-believed", "internal/transport/merge.go", "return reply.Value != int64(1)", "return false", fails(inIntegration, "TestMergingStopsWhereKeysAreOnSeveralShards")},
	{"hook-resends-a-tx", "internal/transport/tx_try.go", "if t.claimed.CompareAndSwap(false, true) {", "if t.claimed.CompareAndSwap(false, true) || t.sentErr != nil {", fails(inRoot, "TestTxThatAHookRetriesRunsOnce")},
	{"wanted-is-off-by-one", "internal/format/peek.go", "highest >= priority", "highest > priority", fails(inRoot, "TestWantedClosesWhenSomeoneQueuesForAnyKey")},
	{"dead-waiter-is-deadlocked", "internal/format/notes.go", "if duration(number(f[3])) <= maxAge {", "if true {", fails(inRoot, "TestCycleWithAProcessThatHasJustDiedIsNoDeadlock")},
	{"victim-ends-early", "internal/deadlock/detector.go", " && w.mayGiveUpWithin(0) {", " {", fails(inRoot, "TestDeadlockTimeoutEndsOnlyTheWaitWhoseTimeRunsOutFirst")},
	{"victim-outside-the-cycle", "internal/waitgraph/waitgraph.go", "if g.Cycle(w) != nil {", "if true {", fails(inWaitgraph, "TestDecisionMatchesABruteForceSearch")},
	{"downgraded-hold-spreads-as-a-mutex", "internal/protocol/leasecalls.go", "l.spec, h.spec, h.since = shared, shared, 0", "h.since = 0", breaks(ruleDowngraded)},
	{"nests-in-another-locker", "reentrant.go", "if held.locker != l.locker || i < 0 {", "if i < 0 {", fails(inRoot, "TestLeaseOfAnotherLockerDoesNotNest")},
	{"failed-once-keeps-its-key", "once.go", "\tcfg.MinHold = 0 // a failure must leave the key to the next caller\n", "", fails(inRoot, "TestOnceLeavesAFailedJobToTheNextCaller")},
}
