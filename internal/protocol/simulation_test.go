// The simulation runs many Clients against the model of the scripts, on one goroutine
// and in virtual time. A run is a series of independent episodes.
//
//	sim_world_test.go     time, chance and violations
//	sim_episode_test.go   an episode's deployment, locks and course
//	sim_node_test.go      a server
//	sim_link_test.go      the transport, and what befalls a pipeline
//	sim_pubsub_test.go    subscriptions, and what befalls a message
//	sim_process_test.go   the driver
//	sim_job_test.go       one use of a lock
//	sim_workload_test.go  which jobs are done
//	sim_faults_test.go    the faults that last
//	sim_evidence_test.go  what the checks know
//	sim_safety_test.go    exclusion, limits, fences and Once
//	sim_harm_test.go      needless losses, untrue errors and late calls
//	sim_removal_test.go   leases whose token has been removed
//	sim_replacement_test.go servers that are replaced, and the holds that they drop
//	sim_revoke_test.go    revoking
//	sim_downgrade_test.go downgrading
//	sim_order_test.go     the order of waiters, and keys that stand idle
//	sim_audit_test.go     stranded keys and leftovers
//	sim_coverage_test.go  how often each rule was waived
//	sim_trace_test.go     what is printed
//
// sim_restart_test.go, sim_load_test.go and sim_cases_test.go use it for particular
// situations, and internal/integration/mutation shows that its checks can fail.
package protocol_test

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	seedFlag         = flag.Uint64("seed", 1, "the simulation's seed")
	acquisitionsFlag = flag.Int("acquisitions", 200_000, "how many acquisitions to simulate, at least")
	episodeFlag      = flag.Int("episode", -1, "simulate only this episode")
	eventsFlag       = flag.Int("events", 40, "how many events to print with a failure")
)

var raceDetector bool

func skipUnderRaceDetector(t *testing.T) {
	if raceDetector {
		t.Skip("an episode has one goroutine, and the race detector makes it ten times slower")
	}
}

// A simulation is a series of episodes.
type simulation struct {
	seed        uint64
	first, last int          // episodes
	adjust      func(*setup) // may be nil
}

type outcome struct {
	counts    counts
	coverage  coverageByRule
	digest    uint64
	violation *violation // of the first episode that had one
	episode   int
}

func (s simulation) play(episode int, tracing bool) (*world, *violation) {
	d := newDice(s.seed, episode)
	setup := randomSetup(&d)
	if s.adjust != nil {
		s.adjust(&setup)
	}
	w := newWorld(setup, d)
	w.tracing = tracing
	return w, w.check(w.playEpisode)
}

// run plays the episodes on every core. Their order does not matter to the digest.
func (s simulation) run() (o outcome) {
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the heap is tiny, and all garbage
	var mu sync.Mutex
	var players sync.WaitGroup
	next := s.first
	o.coverage = coverageByRule{}
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for next <= s.last && o.violation == nil {
				episode := next
				next++
				mu.Unlock()
				w, v := s.play(episode, false)
				mu.Lock()
				o.digest += w.digest
				o.coverage.add(w.coverage)
				for t, n := range w.counts {
					o.counts[t] += n
				}
				if v != nil && (o.violation == nil || episode < o.episode) {
					o.violation, o.episode = v, episode
				}
			}
		})
	}
	players.Wait()
	if o.violation != nil {
		_, o.violation = s.play(o.episode, true)
	}
	return o
}

// mustPass runs the episodes that the flags ask for, or by default the given number.
func mustPass(t *testing.T, episodes int, adjust func(*setup)) outcome {
	skipUnderRaceDetector(t)
	s := simulation{seed: *seedFlag, last: episodes - 1, adjust: adjust}
	if *episodeFlag >= 0 {
		s.first, s.last = *episodeFlag, *episodeFlag
	}
	o := s.run()
	if o.violation != nil {
		t.Fatalf("\n%s\nreplay: go test ./internal/protocol -run '%s$' -seed %d -episode %d -events 200",
			o.violation.report(*eventsFlag), t.Name(), s.seed, o.episode)
	}
	return o
}

// playScript runs script in place of an episode's random jobs and faults.
func playScript(t *testing.T, s setup, script func(*world)) {
	skipUnderRaceDetector(t)
	play := func(tracing bool) *violation {
		w := newWorld(s, newDice(*seedFlag, 0))
		w.tracing = tracing
		return w.check(func() {
			script(w)
			w.finish()
		})
	}
	if play(false) != nil {
		t.Fatal("\n" + play(true).report(*eventsFlag))
	}
}

func TestSimulation(t *testing.T) {
	start, episodes := time.Now(), (*acquisitionsFlag+episodeSize-1)/episodeSize
	o := mustPass(t, episodes, nil)
	t.Log(&o.counts)
	t.Logf("%.0f acquisitions a second", float64(o.counts[acquisitions])/time.Since(start).Seconds())
	t.Logf("digest %016x", o.digest)
	o.coverage.log(t)
	if episodes < 100 || *episodeFlag >= 0 {
		return // too few to have met everything
	}
	o.coverage.check(t)
	for what, n := range o.counts {
		if n == 0 {
			t.Errorf("the run had no %v", tally(what))
		}
	}
}

func TestOneSeedGivesOneHistory(t *testing.T) {
	digest := func(seed uint64) string { return fmt.Sprint(simulation{seed: seed, last: 3}.run().digest) }
	first := digest(7)
	require.Equal(t, first, digest(7))
	require.NotEqual(t, first, digest(8))
}
