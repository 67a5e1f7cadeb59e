package protocol_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/protocol"
)

// Situations that a short random run is unlikely to meet.

func plainSetup(nodes, pipelines int) setup {
	return setup{nodeCount: nodes, budget: 256, latency: ms, readTimeout: 5 * second, pipelines: pipelines, pipelineSize: 128}
}

func oneMutex(ttl, work time.Duration) crowd {
	return crowd{size: 1, keys: 1, kind: protocol.MutexKind, ttl: ttl, work: work}
}

func TestOldRefusalsDoNotLoseARedlockLease(t *testing.T) {
	playScript(t, plainSetup(3, 16), func(w *world) {
		p := w.newProcess()
		restart(p, w.nodes[2], 300*ms) // so it refuses the first renewal
		j := p.start(oneMutex(second, 4*second))[0]
		w.runFor(200 * ms)
		freeze(p, w.nodes[1], 2*second) // and this one does, once the token has expired there
		w.runFor(3 * second)
		require.True(t, j.valid())
	})
}

func TestNewWaiterDoesNotInheritAnOutage(t *testing.T) {
	playScript(t, plainSetup(1, 4), func(w *world) {
		w.pubSub = broadcast
		p := w.newProcess()
		p.start(oneMutex(30*second, 10*second))
		w.runFor(10 * ms)
		p.start(oneMutex(30*second, 0))
		w.runFor(second)
		refuseWrites(p, w.nodes[0], 2*second)
		w.nodes[0].refusal = cannotPersist
		w.runFor(2*second + 10*ms)
		j := p.start(oneMutex(30*second, 0))[0]
		w.after(10*ms, p, j.cancel)
		w.runFor(50 * ms)
		require.Equal(t, protocol.Locked, j.call.Err.Kind)
	})
}

func TestMultiBeginsWithItsWholeTTL(t *testing.T) {
	const ttl = 3 * second
	// The last key comes free around the time that the first is being renewed.
	for work := ttl/3 - 15*ms; work < ttl/3+15*ms; work += 200 * time.Microsecond {
		playScript(t, plainSetup(3, 1), func(w *world) {
			first, last := w.key("a"), w.key("b0")
			w.newProcess().start(crowd{size: 1, keys: 1, prefix: "b", kind: protocol.MutexKind, ttl: 30 * second, work: work + 10*ms})
			p := w.newProcess()
			j := p.newJob(&protocol.Spec{Options: &protocol.Options{TTL: ttl, NoWatchdog: true}, Kind: protocol.MutexKind}, first, last)
			j.wait = forever
			w.after(10*ms, p, j.acquire)
			w.runFor(work + 50*ms)
			require.NotZero(t, j.granted)
		})
	}
}

func TestCloseDoesNotTurnAnUnreplicatedSuccessIntoALoss(t *testing.T) {
	playScript(t, plainSetup(1, 4), func(w *world) {
		p, n := w.newProcess(), w.nodes[0]
		j := p.newJob(&protocol.Spec{Options: &protocol.Options{TTL: 30 * second, Replicas: 1}, Kind: protocol.MutexKind, Remember: second}, w.key("a"))
		j.work, j.result = 100*ms, protocol.Succeeded
		w.after(0, p, j.acquire)
		w.after(50*ms, nil, func() { n.replica = n.server.Clone() })
		w.after(200*ms, p, p.close)
		w.runFor(second)
		require.ErrorIs(t, j.unlock.Err.Cause, protocol.ErrUnreplicated)
	})
}

func TestAskingFailedNodesAgainDoesNotProlongATry(t *testing.T) {
	playScript(t, plainSetup(3, 4), func(w *world) {
		p := w.newProcess()
		restart(p, w.nodes[1], 300*ms) // so the two time out in turn
		freeze(p, w.nodes[2], 40*second)
		w.after(300*ms, nil, func() { freeze(p, w.nodes[1], 40*second) })
		j := p.newJob(&protocol.Spec{Options: &protocol.Options{TTL: 30 * second}, Kind: protocol.MutexKind}, w.key("a"))
		w.after(0, p, j.acquire)
		w.runFor(11 * second)
		require.NotNil(t, j.call.Err)
		require.Equal(t, protocol.Unavailable, j.call.Err.Kind)
	})
}

func TestFailedNodeIsAskedAgainWhileAnotherIsSilent(t *testing.T) {
	playScript(t, plainSetup(3, 4), func(w *world) {
		p := w.newProcess()
		restart(p, w.nodes[1], 50*ms)
		freeze(p, w.nodes[2], 4*second)
		j := p.start(oneMutex(3*second, 2*second))[0]
		w.runFor(protocol.FirstContactPause + 300*ms)
		require.True(t, j.valid())
	})
}

func TestLateVoteDoesNotPutBackARemovedToken(t *testing.T) {
	playScript(t, plainSetup(5, 4), func(w *world) {
		p := w.newProcess()
		j := p.start(oneMutex(9*second, 8*second))[0]
		k := j.claims[0].key
		w.runFor(second)
		w.deleteKey(k, w.nodes[:1])     // so it refuses the first renewal, and gets the token back
		freeze(p, w.nodes[4], 4*second) // and this one votes on that renewal 2 s late
		w.runFor(3 * second)
		require.NotNil(t, w.nodes[0].hold(k, j.firstToken))
		w.deleteKey(k, w.nodes[:4])
		w.runFor(1500 * ms)
		require.Nil(t, w.nodes[0].hold(k, j.firstToken))
	})
}

func TestHalfOfTheNodesCanTellOfALossWhileTheOthersAreDown(t *testing.T) {
	playScript(t, plainSetup(2, 4), func(w *world) {
		p := w.newProcess()
		p.links[0].latency, p.links[1].latency = ms/4, ms // so the failure is heard first
		j := p.start(oneMutex(9*second, 8*second))[0]
		w.runFor(second)
		restart(p, w.nodes[0], 6*second)
		w.deleteKey(j.claims[0].key, w.nodes[1:])
		w.runFor(2500 * ms)
		require.NotNil(t, j.loss)
		require.ErrorIs(t, j.loss.Cause, protocol.ErrTokenGone)
	})
}

func TestWaiterFindsTheKeyThatItsLateSetNXTook(t *testing.T) {
	playScript(t, plainSetup(1, 4), func(w *world) {
		p := w.newProcess()
		p.start(crowd{size: 1, keys: 1, prefix: "other", kind: protocol.MutexKind, ttl: second}) // so that p uses SET NX
		rival := w.newProcess().start(oneMutex(30*second, 20*second))[0]
		w.runFor(second)
		j := p.start(oneMutex(30*second, second))[0]
		l := p.links[0]
		p.onSend = func(r *protocol.Request) {
			if r.Op == protocol.OpSetNX {
				w.after(0, nil, func() {
					l.inFlight[0].replyLost = timedOut
					l.inFlight[0].runLate(8 * second)
				})
			}
		}
		w.at(8*second-time.Microsecond, nil, func() { w.deleteKey(rival.claims[0].key, w.nodes) })
		w.runFor(8500 * ms)
		require.NotZero(t, j.granted)
	})
}

func TestResumeThatFailsInAPauseCreatesNothing(t *testing.T) {
	playScript(t, plainSetup(3, 4), func(w *world) {
		p, heir := w.newProcess(), w.newProcess()
		heir.start(crowd{size: 1, keys: 1, prefix: "other", kind: protocol.MutexKind, ttl: second}) // so that it knows the servers
		origin := p.start(oneMutex(30*second, second+50*ms))[0]
		w.runFor(500 * ms)
		for _, n := range w.nodes {
			restart(p, n, 10*ms)
		}
		w.runFor(500 * ms)
		k := origin.claims[0].key
		w.deleteKey(k, w.nodes[:1])
		w.after(0, heir, func() { heir.resume(origin, second) }) // origin unlocks 50 ms later
		w.runFor(3 * second)
		require.Equal(t, protocol.NotHeld, origin.resumers[0].call.Err.Kind)
		require.Nil(t, w.nodes[0].hold(k, origin.firstToken))
	})
}
