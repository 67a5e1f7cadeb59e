package faultrun

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/redislock/redislock"
)

// clientProfiles has an entry for each client of a round.
func clientProfiles() []profile {
	return []profile{
		{timeout: patient, workers: contenders(), work: (*worker).contend},
		{timeout: hasty, workers: contenders(), work: (*worker).contend},
		{timeout: hasty, workers: contenders(), work: (*worker).contend},
		{timeout: patient, workers: contenders() / 2, work: (*worker).contend, deaf: true}, // polling is costly
		{timeout: patient, workers: len(hashTags), work: (*worker).holdOn, steady: true},
		{timeout: patient, workers: 24, work: (*worker).relay, steady: true},
	}
}

// contenders is how many goroutines of a client contend for keys.
func contenders() int { return pace(8, 32) }

// A round is one storm of faults on a fresh deployment.
type round struct {
	*figures
	t          *testing.T
	deployment *deployment
	kinds      []kind
	storm      context.Context // ends with the faults

	history  *history
	troubles *troubles
	losses   journal[loss]
	jobs     journal[jobCall]

	sharedFences sync.Map // of lingering holds, by token
}

func newRound(t *testing.T, d *deployment) *round {
	h := newHistory()
	return &round{figures: newFigures(), t: t, deployment: d, kinds: d.kinds(), history: h, troubles: &troubles{now: h.now}}
}

// weather lets clients contend under faults until end, and until every server
// fault has struck. It returns those that are alive at the end, with their links healed.
func (r *round) weather(rng *rand.Rand, end time.Time) []*client {
	var calm context.CancelFunc
	r.storm, calm = context.WithCancel(r.t.Context())
	var running, tracks sync.WaitGroup
	defer running.Wait()
	defer calm()
	defer tracks.Wait()

	survivors := make([]*client, len(clientProfiles()))
	for i, p := range clientProfiles() {
		own := split(rng)
		running.Go(func() { survivors[i] = r.supervise(own, i, p) })
	}
	for _, track := range r.deployment.tracks[1:] {
		own := split(rng)
		tracks.Go(func() { r.afflict(own, track, end) })
	}
	r.afflict(rng, r.deployment.tracks[0], end)
	return survivors
}

func (r *round) afflict(rng *rand.Rand, track []fault, end time.Time) {
	for first := true; ; first = false {
		for _, f := range shuffled(rng, track) {
			time.Sleep(200*time.Millisecond + upTo(rng, 2*time.Second))
			if !first && time.Now().After(end) || r.t.Failed() {
				return
			}
			r.strike(rng, f, everyone)
		}
	}
}

func (r *round) strike(rng *rand.Rand, f fault, client string) {
	if f.prepare != nil {
		f.prepare(rng)
	}
	r.troubles.during(f.name, f.harm, client, func() { f.strike(rng) })
	if f.settle != nil {
		f.settle()
	}
	r.count(faults, f.name)
}

// supervise keeps a client running until the storm ends, replacing it after each crash.
func (r *round) supervise(rng *rand.Rand, i int, p profile) *client {
	var workers sync.WaitGroup
	defer workers.Wait()
	for life := 0; ; life++ {
		c := r.deployment.connect(r.t, fmt.Sprintf("client %d.%d", i, life), p)
		for n := range p.workers {
			w := &worker{round: r, client: c, rng: split(rng)}
			workers.Go(func() { p.work(w, r.storm, n) })
		}
		if r.outlives(rng, c) {
			r.t.Cleanup(c.crash)
			return c
		}
		r.troubles.add(trouble{span{r.history.now(), redislock.Forever}, "client crashed", disconnects, c.name})
		select {
		case c.doom <- struct{}{}:
		case <-time.After(upTo(rng, 200*time.Millisecond)):
			c.crash()
		}
		r.count(faults, "client crashed")
	}
}

// outlives troubles c's links. It reports true when the storm ends, or false when
// c is due to crash.
func (r *round) outlives(rng *rand.Rand, c *client) bool {
	if c.steady {
		<-r.storm.Done()
	}
	possible := c.linkFaults(r.storm)
	for sleep(r.storm, upTo(rng, 4*time.Second)) {
		if rng.IntN(7) == 0 {
			return false
		}
		r.strike(rng, pick(rng, possible...), c.name)
	}
	return true
}
