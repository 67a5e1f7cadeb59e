package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"time"
)

const (
	tolerance   = 0.03 // the loss against the baseline that must not go unseen
	fewestPairs = 10   // for an interval to mean something
)

// A machine's speed drifts from one second to the next, so the two trials of a pair are brief.
var briefTrial = []string{"-warm-up", "200ms", "-time", "200ms"}

// A pairing compares the library with the baseline on one workload, at one size.
type pairing struct {
	trial
	gains []float64 // for each pair, the logarithm of how many times better the library did
}

// comparePairs measures until end. Each turn goes to the workload about which least is known, so
// the noisy ones get most of the time.
func (r *runner) comparePairs(wanted *regexp.Regexp, end time.Time) error {
	var all []*pairing
	for _, load := range workloads {
		for _, t := range trialsOf(load, wanted) {
			if t.Library != baseline || (load.long || load.once) && *only == "" {
				continue
			}
			all = append(all, &pairing{trial: t})
			if _, err := r.serversOf(load.deployment); err != nil { // they settle side by side
				return err
			}
		}
	}
	if len(all) == 0 {
		return errors.New("-only and -against leave nothing to compare")
	}
	for time.Now().Before(end) {
		p := slices.MaxFunc(all, func(a, b *pairing) int {
			return cmp.Or(cmp.Compare(a.doubt(), b.doubt()), len(b.gains)-len(a.gains))
		})
		if err := r.measurePair(p); err != nil {
			return fmt.Errorf("%s: %w", p.Workload, err)
		}
	}
	printPairings(all)
	return nil
}

// measurePair lets the two take turns at going first.
func (r *runner) measurePair(p *pairing) error {
	load, flags, values := p.workload(), os.Args[1:], map[string]float64{}
	if !load.long {
		flags = slices.Concat(briefTrial, flags) // the command line still overrides them
	}
	for i := range 2 {
		t := p.trial
		t.Library = []string{ours, baseline}[(i+len(p.gains))%2]
		f, err := r.spawn(t, flags)
		if err != nil {
			return err
		}
		values[t.Library] = f[load.columns[0]]
	}
	gain := math.Log(values[ours] / values[baseline])
	if !load.columns[0].moreIsBetter() {
		gain = -gain
	}
	p.gains = append(p.gains, gain)
	return nil
}

func (p *pairing) doubt() float64 {
	_, margin := estimate(p.gains)
	return margin
}

// estimate returns the mean of the middle 60% of samples, which a stall of the machine does not
// move, and the margin of its 95% confidence interval (Tukey and McLaughlin's).
func estimate(samples []float64) (mean, margin float64) {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	middle := sorted[n/5 : n-n/5]
	if n < fewestPairs {
		return average(middle), math.Inf(1)
	}
	for i, v := range sorted {
		sorted[i] = min(max(v, middle[0]), middle[len(middle)-1])
	}
	centre, squares, kept := average(sorted), 0.0, float64(len(middle))
	for _, v := range sorted {
		squares += (v - centre) * (v - centre)
	}
	student := 1.96 + 3/(kept-1) // close to the t distribution's 97.5th percentile
	return average(middle), student * math.Sqrt(squares/(kept*(kept-1)))
}

func average(values []float64) (mean float64) {
	for _, v := range values {
		mean += v / float64(len(values))
	}
	return mean
}

func printPairings(all []*pairing) {
	fmt.Printf("### Against %s: over 1 is better\n\n", *against)
	printHeading("Workload", "Size", "Figure", "Pairs", "Ratio", "95% interval", fmt.Sprintf("Over %.0f%% worse", 100*tolerance))
	for _, p := range all {
		mean, margin := estimate(p.gains)
		low, high, worse := math.Exp(mean-margin), math.Exp(mean+margin), "cannot tell"
		if low >= 1-tolerance {
			worse = "no"
		} else if high < 1-tolerance {
			worse = "**yes**"
		}
		printRow(p.Workload, format(float64(p.Size)), string(p.workload().columns[0]), format(float64(len(p.gains))),
			fmt.Sprintf("%.3f", math.Exp(mean)), fmt.Sprintf("%.3f to %.3f", low, high), worse)
	}
}
