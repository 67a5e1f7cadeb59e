package faultrun

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

var (
	duration = flag.Duration("duration", 15*time.Second, "how long faults strike each set-up")
	seed     = flag.Uint64("seed", rand.Uint64(), "the seed of all random choices")
	busy     = flag.Bool("busy", false, "run four times the workers without rests, on one set-up at a time")
)

// longestRound bounds the history that is in memory, however long the run.
const longestRound = time.Minute

var setups = []struct {
	name  string
	start func(*testing.T) *deployment
}{
	{"plain", plainServer},
	{"failover", plainPair},
	{"durable", durableServer},
	{"snapshot", guardedServer},
	{"replicated", func(t *testing.T) *deployment { return startPair(t).replicated() }},
	{"endpoint", func(t *testing.T) *deployment { return startPair(t).endpoint() }},
	{"resharded", reshardedCluster},
	{"crashing", crashingCluster},
	{"redlock", redlockOfFive},
	{"guarded", guardedRedlock},
}

func TestMain(m *testing.M) {
	logging.Disable()
	goleak.VerifyTestMain(m)
}

func TestFaults(t *testing.T) {
	testredis.Require(t)
	t.Logf("-seed %d -duration %v", *seed, *duration)
	rounds := 1 + (*duration-1)/longestRound
	for n := range int(rounds) {
		if !t.Run(fmt.Sprint(n), func(t *testing.T) { runRounds(t, n, *duration/rounds) }) {
			break
		}
	}
}

// runRounds runs round n of each set-up. They mostly wait, so they run together,
// whatever -parallel says.
func runRounds(t *testing.T, n int, length time.Duration) {
	var running, working sync.WaitGroup
	working.Add(1) // until all have been started
	for i, setup := range setups {
		rng := rand.New(rand.NewPCG(*seed, uint64(n*len(setups)+i)))
		working.Add(1)
		finished := sync.OnceFunc(working.Done)
		running.Go(func() {
			defer finished() // also if it failed, or -run left it out
			t.Run(setup.name, func(t *testing.T) {
				end := time.Now().Add(length)
				newRound(t, setup.start(t)).run(rng, end)
				finished()
				if !*busy {
					working.Wait()
				}
				requireNoGoroutines(t)
			})
		})
		if *busy {
			running.Wait()
		}
	}
	working.Done()
	running.Wait()
}

func (r *round) run(rng *rand.Rand, end time.Time) {
	stopProbes := r.troubles.measureStalls(r.deployment.servers)
	defer stopProbes()
	survivors := r.weather(rng, end)
	r.resume(survivors)
	stopProbes()

	for _, finding := range r.findings() {
		r.t.Errorf("-seed %d: %s", *seed, finding)
	}
	r.t.Log(r.figures)
	require.Positive(r.t, r.total(acquisitions), "nothing was acquired during the faults")
	r.requireNoLeftovers(survivors)
}

// findings judges all that was recorded, and describes each broken promise.
func (r *round) findings() []string {
	var found []string
	r.history.waive(r.troubles, r.figures)
	for _, proof := range r.history.violations() {
		text := "these holds cannot all be right:"
		for _, h := range proof {
			text += "\n" + h.String()
		}
		found = append(found, text)
	}
	for _, l := range r.losses.all() {
		cause := l.cause(r.troubles)
		r.count(lossCauses, string(cause))
		if cause == unexplained {
			found = append(found, fmt.Sprintf("no fault explains this loss: %v%s", l, l.describeTroubles(r.troubles)))
		}
	}
	return append(found, judgeJobs(r.jobs.all(), r.troubles, r.figures)...)
}
