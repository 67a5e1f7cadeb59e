package protocol_test

import (
	"fmt"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// episodeSize is how many acquisitions an episode has at least. Faults begin only during
// the first stormSize of them.
const episodeSize, stormSize = 1000, 850

// A setup is the deployment and the weather of one episode.
type setup struct {
	nodeCount  int
	replicas   int
	guard      time.Duration
	noChecks   bool
	anonymous  bool // the servers will not say who they are
	priorities bool // only one server has them
	pubSub     pubSubMode
	budget     int           // model.Server.Budget
	cost       time.Duration // of a request, or of a ticket in a heartbeat, to a server

	latency                 time.Duration // one way, on the slowest link and before jitter
	readTimeout             time.Duration
	pipelines, pipelineSize int

	pace time.Duration // the usual length of a job, and of the pause after it

	faultEvery time.Duration // on average; 0 for never
	onlyFault  fault         // nil for all kinds
	// One in so many pipelines goes wrong, messages go wrong, and grants are followed by a fault.
	glitchOdds, messageOdds, aimOdds int

	overloaded bool // so leases may be lost
}

// roundTrip is the longest that a request takes while nothing is wrong. It may have to
// wait for a pipeline to come back.
func (s *setup) roundTrip() time.Duration { return 6 * s.latency }

func (s *setup) quorum() int { return s.nodeCount/2 + 1 }

// blocking is how many nodes leave the rest short of a majority.
func (s *setup) blocking() int { return s.nodeCount - s.quorum() + 1 }

func randomSetup(d *dice) setup {
	s := setup{
		nodeCount:    1,
		pubSub:       pick(d, direct, direct, direct, direct, direct, direct, sharded, sharded, broadcast, pick(d, uncounted, denied)),
		budget:       pick(d, 256, 256, 256, 6),
		latency:      pick(d, 50*time.Microsecond, 300*time.Microsecond, ms, 2*ms, 15*ms),
		readTimeout:  pick(d, second, 3*second, 5*second, 6*second),
		pipelines:    pick(d, 1, 2, 4, 16),
		pipelineSize: 128,
		pace:         pick(d, ms, 5*ms, 30*ms),
	}
	if d.oneIn(6) { // an acquisition on a Redlock costs four times as much to simulate
		s.nodeCount = pick(d, 2, 3, 3, 4, 5)
	}
	switch {
	case s.nodeCount == 1 && d.oneIn(4):
		s.replicas = pick(d, 1, 2, 3)
	case s.nodeCount > 1 && d.oneIn(3):
		s.guard = pick(d, 3*second, 10*second)
	}
	s.noChecks, s.anonymous = d.oneIn(12), d.oneIn(12)
	s.priorities = s.nodeCount == 1 && d.oneIn(3)
	if !d.oneIn(6) {
		s.faultEvery = pick(d, second, 3*second, 10*second, 30*second)
		s.glitchOdds, s.messageOdds, s.aimOdds = pick(d, 0, 0, 2000, 300, 40), pick(d, 0, 0, 200, 10), pick(d, 0, 500, 100)
	}
	return s
}

// playEpisode runs random jobs through a storm and the calm after it, and lets them finish.
func (w *world) playEpisode() {
	w.log("", "%+v", w.setup)
	for i := range pick(&w.dice, 1, 2, 3, 4, 6, 24) { // with many, most are free, as in most services
		k := w.key(string(rune('a' + i)))
		k.specs = w.randomSpecs()
	}
	w.working, w.stormy = true, w.faultEvery > 0
	for range 2 + w.intN(4) {
		w.newProcess().startWorkers(1 + w.intN(3))
	}
	if w.stormy {
		w.scheduleFault()
	}
	for w.counts[acquisitions] < episodeSize {
		w.stormy = w.stormy && w.counts[acquisitions] < stormSize && w.now < time.Hour/2
		if w.runFor(auditEvery); w.now > 3*time.Hour {
			w.violate(ruleServed, "", "the episode makes no progress")
		}
	}
	w.working, w.stormy = false, false
	w.finish()
}

// runFor lets time pass, with an audit every so often.
func (w *world) runFor(d time.Duration) {
	for end := w.now + d; w.now < end; {
		next := min(end, w.now+auditEvery)
		w.runUntil(next)
		w.now = next
		w.audit()
	}
}

// finish waits for the jobs, and for all that follows them.
func (w *world) finish() {
	for end := w.now + time.Hour/2; len(w.events) > 0; {
		if w.runFor(auditEvery); w.now > end {
			w.violate(ruleNothingLeft, "", "the episode does not end")
		}
	}
	w.checkNothingLeft()
}

// randomSpecs returns the locks that share one key.
func (w *world) randomSpecs() (specs []*protocol.Spec) {
	d := &w.dice
	permits := func() string {
		limit := pick(d, 2, 3, 3, 5)
		if d.oneIn(2) {
			return fmt.Sprintf("semaphore:%d/%d", limit, 1+d.intN(limit))
		}
		return fmt.Sprint("semaphore:", limit)
	}
	use := d.intN(8)
	for range 5 {
		spec := &protocol.Spec{Options: w.randomOptions(), Kind: protocol.MutexKind}
		switch {
		case use == 0:
			spec.Kind = pick(d, "shared", "shared", protocol.MutexKind)
		case use == 1:
			spec.Kind = pick(d, "reentrant", "reentrant:x", "reentrant:y")
		case use <= 3 && w.nodeCount == 1:
			spec.Kind = permits()
		case use == 4:
			spec.Remember, spec.MinHold = 8*w.roundTrip()+d.between(10*ms, 2*second), 0
		case use == 5 && w.nodeCount == 1:
			spec.Kind = pick(d, protocol.MutexKind, "shared", "reentrant", "reentrant:x", permits())
		}
		specs = append(specs, spec)
	}
	return specs
}

func (w *world) randomOptions() *protocol.Options {
	d := &w.dice
	o := &protocol.Options{
		TTL:          max(pick(d, 200*ms, second, 2500*ms, 3*second, 5*second, 10*second, 30*second, 30*second), 20*w.roundTrip()),
		NoWatchdog:   d.oneIn(8),
		Replicas:     w.replicas,
		RestartGuard: w.guard,
	}
	if w.guard > 0 {
		o.TTL = min(o.TTL, w.guard)
	}
	if d.oneIn(10) {
		o.RenewEvery = o.TTL / 5
	}
	if d.oneIn(8) {
		o.MaxHold = d.between(10*ms, 2*o.TTL)
	} else if d.oneIn(10) {
		o.MinHold = d.between(ms, 500*ms)
	}
	if d.oneIn(16) {
		o.PollEvery = d.between(20*ms, 500*ms)
	} else if w.priorities {
		o.QueuePriority = pick(d, 0, 0, 1, 1, 9)
	}
	return o
}
