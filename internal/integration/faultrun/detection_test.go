package faultrun

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func held(c class, from, to time.Duration, fence int64) *hold {
	return &hold{class: c, from: from, to: to, fence: fence}
}

func TestCheckerNamesTheOffendingHolds(t *testing.T) {
	two, three := permits(1, 2), permits(1, 3)
	for name, c := range map[string]struct{ guilty, innocent []*hold }{
		"writers in turn": {
			innocent: []*hold{held(writer, 1, 2, 1), held(writer, 2, 3, 0), held(writer, 4, 5, 2)},
		},
		"readers together, with fences in any order": {
			innocent: []*hold{held(reader, 1, 5, 3), held(reader, 2, 6, 2), held(reader, 3, 4, 2)},
		},
		"a permit passed on": {
			innocent: []*hold{held(two, 1, 9, 0), held(two, 2, 3, 0), held(two, 4, 5, 0)},
		},
		"two writers": {
			guilty:   []*hold{held(writer, 3, 5, 0), held(writer, 4, 6, 0)},
			innocent: []*hold{held(writer, 1, 2, 0), held(writer, 7, 8, 0)},
		},
		"a writer beside a reader": {
			guilty:   []*hold{held(reader, 1, 9, 0), held(writer, 4, 5, 0)},
			innocent: []*hold{held(reader, 2, 3, 0)},
		},
		"a reader beside a writer": {guilty: []*hold{held(writer, 1, 4, 0), held(reader, 2, 3, 0)}},
		"a permit too many":        {guilty: []*hold{held(two, 1, 9, 0), held(two, 2, 8, 0), held(two, 3, 4, 0)}},
		"two limits, both kept":    {innocent: []*hold{held(two, 1, 3, 0), held(three, 2, 4, 0)}},
		"the lower limit passed":   {guilty: []*hold{held(two, 1, 9, 0), held(three, 2, 8, 0), held(three, 3, 4, 0)}},
		"a weight too many":        {guilty: []*hold{held(permits(2, 3), 1, 3, 0), held(permits(2, 3), 2, 4, 0)}},
		"two owners":               {guilty: []*hold{held(owner("a"), 1, 3, 0), held(owner("b"), 2, 4, 0)}},
		"a fence repeated":         {guilty: []*hold{held(writer, 1, 2, 7), held(writer, 3, 4, 7)}},
		"a fence below a reader's": {
			guilty:   []*hold{held(reader, 1, 3, 7), held(writer, 7, 8, 6)},
			innocent: []*hold{held(reader, 2, 4, 5), held(writer, 5, 6, 0)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.guilty, offenders(slices.Concat(c.innocent, c.guilty)))
		})
	}
}

func TestCheckerSeesAcrossWindows(t *testing.T) {
	const late = 10 * window
	var readers []*hold
	for at := time.Duration(10); at < late; at += 2 {
		readers = append(readers, held(reader, at, at+1, 0))
	}
	for name, guilty := range map[string][]*hold{
		"overlap": {held(reader, 1, late+3, 0), held(writer, late+1, late+2, 0)},
		"fence":   {held(writer, 1, 2, 7), held(writer, late+1, late+2, 6)},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, guilty, offenders(slices.Concat(readers, guilty)))
		})
	}
}

// Without WithReplicas a promotion forgets what the replica never got, and without checks nobody is told.
func TestCheckerCatchesFailoverWithoutReplicasOrChecks(t *testing.T) {
	p := startPair(t)
	d, h := p.replicated(), newHistory()
	d.options = []redislock.Option{redislock.WithoutChecks()}
	take := func(name string) *witness {
		c := d.connect(t, name, profile{timeout: patient})
		t.Cleanup(c.crash)
		lease, err := c.locker.Mutex(keys[0], redislock.WithTTL(time.Hour)).TryLock(t.Context())
		require.NoError(t, err)
		return h.witness(lease, keys[:1], writer, name)
	}

	p.replication.Cut()
	first := take("before the promotion")
	p.promote()
	p.rejoin()
	second := take("after the promotion")
	second.end()
	first.end()

	found := h.violations()
	require.Len(t, found, 1)
	require.Len(t, found[0], 2)
	require.Equal(t, "before the promotion", found[0][0].provenance)
	require.Equal(t, "after the promotion", found[0][1].provenance)
}

func TestCheckerCatchesEmptyRestartsWithoutTheGuard(t *testing.T) {
	d, h := redlockOf(t, 3), newHistory()
	d.options = []redislock.Option{redislock.WithoutChecks()}
	var witnesses []*witness
	for _, name := range []string{"before the restarts", "after the restarts"} {
		restart(t, d.servers)
		c := d.connect(t, name, profile{timeout: patient})
		t.Cleanup(c.crash)
		lease, err := c.locker.Mutex(keys[0], redislock.WithTTL(time.Hour)).TryLock(t.Context())
		require.NoError(t, err)
		witnesses = append(witnesses, h.witness(lease, keys[:1], writer, name))
		for _, l := range c.links {
			l.Cut() // or it might put its token back
		}
	}
	for _, w := range witnesses {
		w.end()
	}
	found := h.violations()
	require.Len(t, found, 1)
	require.Len(t, found[0], 2)
}

const ms = time.Millisecond

func TestCheckerCountsAKeptKeyAsHeld(t *testing.T) {
	h := newHistory()
	first := &witness{history: h, keys: keys[:1], hold: hold{class: writer, from: 1 * ms}}
	first.record(h.began.Add(2*ms), unlocked)
	require.True(t, first.keep(100*ms))
	for _, from := range []time.Duration{100 * ms, 50 * ms} {
		require.Empty(t, h.violations())
		next := &witness{history: h, keys: keys[:1], hold: hold{class: writer, from: from}}
		next.record(h.began.Add(from+ms), unlocked)
	}
	require.Len(t, h.violations(), 1)
}

func TestOnlyAFittingTroubleExplainsALoss(t *testing.T) {
	expired := loss{client: "a", ttl: time.Second, watchdog: true, asked: 1000 * ms, granted: 1000 * ms, at: 5000 * ms, seen: 5000 * ms}
	vanished := expired
	vanished.early = true
	struck := func(h harm, client string, fromMs, toMs int) []trouble {
		return []trouble{{span: span{time.Duration(fromMs) * ms, time.Duration(toMs) * ms}, harm: h, client: client}}
	}
	var hiccups []trouble
	for at := 4000; at < 5000; at += 40 {
		hiccups = append(hiccups, struck(delays, everyone, at, at+20)...)
	}
	for name, c := range map[string]struct {
		loss     loss
		troubles []trouble
		want     lossCause
	}{
		"nothing":                    {expired, nil, unexplained},
		"its own link":               {expired, struck(delays, "a", 4300, 5000), troubled},
		"the server or the machine":  {expired, struck(delays, everyone, 4300, 5000), troubled},
		"another client's link":      {expired, struck(delays, "b", 4300, 5000), unexplained},
		"one that it had outlived":   {expired, struck(delays, "a", 2000, 4000), unexplained},
		"a short one":                {expired, struck(delays, "a", 4800, 5000), unexplained},
		"a short one, seen twice":    {expired, slices.Repeat(struck(delays, "a", 4800, 5000), 2), unexplained},
		"many hiccups":               {expired, hiccups, unexplained},
		"a token gone in an outage":  {vanished, struck(disconnects, everyone, 1000, 5000), unexplained},
		"a token gone with its data": {vanished, struck(dropsKeys, everyone, 2000, 2100), keyDropped},
		"data lost before it asked":  {vanished, struck(dropsKeys, everyone, 100, 200), unexplained},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, c.loss.cause(&troubles{journal: journal[trouble]{records: c.troubles}}))
		})
	}
}

// The round is not told of these faults. Only a frozen server shows in what it measures.
// The stalled link goes unmeasured, since a loaded machine would rightly excuse that loss.
func TestRoundCatchesLossesThatItsFaultsDoNotExplain(t *testing.T) {
	for name, c := range map[string]struct {
		strike   func(*round, *client)
		ttl      time.Duration
		measured bool
		want     lossCause
	}{
		"key deleted":   {func(r *round, _ *client) { command(r.t, r.deployment.servers[0], "flushall") }, time.Hour, true, unexplained},
		"link stalled":  {func(_ *round, c *client) { c.links[0].Stall() }, time.Second, false, unexplained},
		"server frozen": {func(r *round, _ *client) { freeze(r.t, r.deployment.servers[0], 2*time.Second) }, time.Second, true, troubled},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRound(t, redlockOf(t, 1))
			w := &worker{round: r, client: r.deployment.connect(t, name, profile{timeout: patient}), rng: rand.New(rand.NewPCG(1, 1))}
			defer w.client.crash()
			stopProbes := func() {}
			if c.measured {
				stopProbes = r.troubles.measureStalls(r.deployment.servers)
			}
			defer stopProbes()
			a := attempt{ttl: c.ttl, watchdog: true}
			a.target = w.client.target(mutex, keys, false, redislock.WithTTL(a.ttl), redislock.WithRenewEvery(100*ms))

			var seen *witness
			err := a.lock.Do(t.Context(), 0, func(ctx context.Context) error {
				seen = w.watch(redislock.LeaseFrom(ctx), a)
				c.strike(r, w.client)
				<-ctx.Done()
				w.client.links[0].Heal()
				return nil
			})
			require.ErrorIs(t, err, redislock.ErrLost)
			w.noteLoss(seen, a, err)
			stopProbes()
			require.Equal(t, c.want, r.losses.all()[0].cause(r.troubles))
			require.Equal(t, c.want == unexplained, len(r.findings()) > 0)
		})
	}
}

func TestJudgeNamesJobsThatWereSkippedOrRunAgain(t *testing.T) {
	success := jobCall{client: "a", call: span{1 * ms, 510 * ms}, run: span{2 * ms, 500 * ms}, finished: true}
	failure := jobCall{client: "a", call: success.call, run: success.run, err: errors.New("failed")}
	skip := jobCall{client: "b", call: span{100 * ms, 600 * ms}}
	rerun := jobCall{client: "b", call: span{100 * ms, 800 * ms}, run: span{700 * ms, 750 * ms}, finished: true}
	latecomer := rerun
	latecomer.call.from = 600 * ms
	success.gave, latecomer.gave = "first", "second"
	told := func(result string) jobCall {
		return jobCall{client: "c", call: span{900 * ms, 910 * ms}, wantsResult: true, got: result}
	}
	for name, c := range map[string]struct {
		calls    []jobCall
		troubles []trouble
		findings int
	}{
		"a skip after a success":        {calls: []jobCall{success, skip}},
		"a skip after a failure":        {calls: []jobCall{failure, skip}, findings: 1},
		"a run after a failure":         {calls: []jobCall{failure, rerun}},
		"the latest result":             {calls: []jobCall{success, latecomer, told("second")}},
		"an earlier run's result":       {calls: []jobCall{success, latecomer, told("first")}, findings: 1},
		"no result, and no error":       {calls: []jobCall{success, told("")}, findings: 1},
		"a waiter's run":                {calls: []jobCall{success, rerun}, findings: 1},
		"a latecomer's run":             {calls: []jobCall{success, latecomer}},
		"a run by one that was cut off": {calls: []jobCall{success, rerun}, troubles: []trouble{{span: span{0, 600 * ms}, client: "b"}}},
	} {
		t.Run(name, func(t *testing.T) {
			require.Len(t, judgeJobs(c.calls, &troubles{journal: journal[trouble]{records: c.troubles}}, newFigures()), c.findings)
		})
	}
}
