package faultrun

import (
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// These set-ups have no options and no persistence, as most users' do. Their servers lose locks,
// so only the Lockers' checks, and their pause after a server is replaced, keep holders apart.

// pause is how long a Locker begins no lease on a server that has replaced another.
const pause = 2 * time.Second

// awaitPause lets the clients get back to work, so that the next fault has locks to lose.
func awaitPause() { time.Sleep(pause + 500*time.Millisecond) }

// plainServer is one server that restarts.
func plainServer(t *testing.T) *deployment {
	d := redlockOf(t, 1)
	fromSnapshot := d.restartFromSnapshot(t)
	fromSnapshot.harm, fromSnapshot.settle = replacesServer, func() {
		require.NoError(t, os.Remove(filepath.Join(d.servers[0].Dir(), "dump.rdb")))
		awaitPause()
	}
	d.tracks = [][]fault{{
		fromSnapshot,
		{name: "restarted empty", harm: replacesServer, strike: func(rng *rand.Rand) { kill(t, d.servers[0], outage(rng)) }, settle: awaitPause},
	}}
	return d
}

// plainPair fails over to a replica that lacks the latest writes.
func plainPair(t *testing.T) *deployment {
	p := startPairWith(t, func(*testing.T, *testredis.Server) {}) // counters are lost, so fences need the clock
	return &deployment{
		servers: []*testredis.Server{p.primary.Load(), p.replica},
		nodes:   []func() (net.Conn, error){p.dial},
		tracks: [][]fault{{{
			name: "promotion that loses writes",
			harm: replacesServer,
			prepare: func(rng *rand.Rand) {
				p.replication.Stall()
				time.Sleep(upTo(rng, 1500*time.Millisecond))
			},
			strike: func(*rand.Rand) {
				p.primary.Load().Kill()
				p.promote()
			},
			settle: func() {
				require.NoError(t, p.replica.Restart())
				p.rejoin()
				awaitPause()
			},
		}}},
	}
}

// A replacement is a fault after which the server may have lost any lock. The new server answers
// from the end of its span.
type replacement struct{ span }

func (ts *troubles) replacements() (all []replacement) {
	for _, t := range ts.all() {
		if t.harm == replacesServer {
			all = append(all, replacement{span{t.from, t.to - t.harm.recovery()}})
		}
	}
	return all
}

// A waiver is a reason why part of a hold is not judged after a replacement.
type waiver string

const (
	judged    waiver = "judged whole"
	noHolder  waiver = "waived: no holder to tell"
	outOfTime waiver = "waived: could not reach the new server"
	newcomer  waiver = "waived: a new process"
)

// lateBy is how much trouble during the pause may keep a holder from the new server for over a
// second. It is less than that, since stalls are only sampled.
const lateBy = 500 * time.Millisecond

// waive cuts a hold down to what is promised across r, and says why. It returns an empty waiver for
// a hold that r does not touch. known says that the hold's client had a lease before r.
func (r replacement) waive(h *hold, known bool, ts *troubles) waiver {
	paused := span{r.to, r.to + pause}
	if h.to < r.from || h.granted > paused.to {
		return ""
	}
	// A check gets through any number of brief stalls, which a loaded machine has all the time.
	own := slices.DeleteFunc(ts.met(h.client, paused), func(t trouble) bool { return t.harm == replacesServer || t.to-t.from < lateBy/8 })
	why := judged
	switch {
	case !known && h.granted >= r.from:
		h.from, why = max(h.from, paused.to), newcomer
	case h.ending == kept || h.ending == crashed:
		h.to, why = r.from, noHolder
	case paused.covered(own) >= lateBy && h.asked <= r.to:
		h.to, why = r.from, outOfTime
	}
	if why != judged {
		h.fence = 0 // it may have been drawn in the part that is cut
	}
	return why
}

// waive leaves of the history what is promised when servers lose their data: a holder that can reach
// the new server within a second is told before a rival's call returns, unless that rival is new.
func (h *history) waive(ts *troubles, f *figures) {
	h.mu.Lock()
	defer h.mu.Unlock()
	firstLease := map[string]time.Duration{}
	for _, holds := range h.holds {
		for _, one := range holds {
			if first, found := firstLease[one.client]; !found || one.granted < first {
				firstLease[one.client] = one.granted
			}
		}
	}
	for _, r := range ts.replacements() {
		for key, holds := range h.holds {
			h.holds[key] = slices.DeleteFunc(holds, func(one *hold) bool {
				if why := r.waive(one, firstLease[one.client] < r.from, ts); why != "" {
					f.count(acrossReplacements, string(why))
				}
				return one.to <= one.from
			})
		}
	}
}

func TestOnlyWhatIsNotPromisedIsWaivedAfterAReplacement(t *testing.T) {
	restart := trouble{span: span{1000 * ms, 1100*ms + replacesServer.recovery()}, harm: replacesServer}
	leased := func(client string, from, to time.Duration, how ending) *hold {
		return &hold{class: writer, client: client, asked: from, granted: from, from: from, to: to, ending: how}
	}
	cutOff := func(client string, from, to time.Duration) []trouble {
		return []trouble{{span: span{from, to}, harm: disconnects, client: client}}
	}
	for name, c := range map[string]struct {
		how        ending
		rival      string
		rivalAt    time.Duration
		troubles   []trouble
		violations int
	}{
		"a holder that was not told":             {lost, "known", 3200 * ms, nil, 1},
		"a rival that did not pause":             {lost, "known", 1200 * ms, nil, 1},
		"a holder that was cut off":              {lost, "known", 3200 * ms, cutOff("holder", 900*ms, 2200*ms), 0},
		"a holder that was cut off briefly":      {lost, "known", 3200 * ms, cutOff("holder", 900*ms, 1300*ms), 1},
		"a holder that was cut off later":        {lost, "known", 3200 * ms, cutOff("holder", 3000*ms, 5000*ms), 1},
		"a rival that was cut off":               {lost, "known", 3200 * ms, cutOff("known", 900*ms, 2200*ms), 1},
		"a holder that had crashed":              {crashed, "known", 3200 * ms, nil, 0},
		"a holder that had crashed, and earlier": {crashed, "known", 600 * ms, nil, 1},
		"a new process":                          {lost, "new", 1700 * ms, nil, 0},
		"a new process, after the pause":         {lost, "new", 3200 * ms, nil, 1},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHistory()
			h.holds["key"] = []*hold{leased("known", 1*ms, 2*ms, unlocked), leased("holder", 500*ms, 4000*ms, c.how), leased(c.rival, c.rivalAt, c.rivalAt+ms, unlocked)}
			h.waive(&troubles{journal: journal[trouble]{records: append(c.troubles, restart)}}, newFigures())
			require.Len(t, h.violations(), c.violations)
		})
	}
}
