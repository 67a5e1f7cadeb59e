package main

import (
	"fmt"
	"slices"
)

// A target bounds one of our figures, or its ratio to another's best.
type target struct {
	workload string
	metric   metric
	peer     string // a family, a name, bestPeer, bestSize, or empty for no ratio
	bound    float64
}

// bestSize compares our figure at its worst size with that at its best.
const bestSize = "our best size"

var targets = []target{
	{"net1", rate, floor, 0.95},
	{"net16", rate, floor, 0.95}, {"net16", rate, bestPeer, 1},
	{"net256", rate, "rueidislock", 1.1},
	{"nethot", rate, bestPeer, 1.26}, {"nethot", tailWait, bestPeer, 0.22}, {"nethot", overlaps, "", 0},
	{"solo", rate, "redsync", 1}, {"solo", rate, "rueidislock", 1}, {"solo", rate, "bsm", 0.8}, {"solo", allocations, "rueidislock", 1},
	{"spread", rate, "bsm", 3}, {"spread", rate, "redsync", 3}, {"spread", rate, "rueidislock", 2}, {"spread", allocations, bestPeer, 1},
	{"handoff", handOver, bestPeer, 0.8}, {"handoff", overlaps, "", 0}, {"handoff", errored, "", 0},
	{"hot", rate, bestPeer, 1}, {"hot", tailWait, bestPeer, 0.25}, {"hot", commands, "", 2.5}, {"hot", overlaps, "", 0},
	{"crowd", rate, bestPeer, 1}, {"crowd", tailWait, bestPeer, 0.25}, {"crowd", commands, "", 2.5}, {"crowd", overlaps, "", 0},
	{"quorum", rate, failFast, 3.5},
	{"frozen", rate, failFast, 0.9}, {"frozen", goroutines, "", 50},
	{"cluster", rate, bestPeer, 1}, {"cluster", errored, "", 0},
	{"restart", longestOverlap, "", 0}, {"deleted", longestOverlap, "", 500},
	{"narrow", rateKept, "", 0.5}, {"narrow", lost, "", 0},
	{"watchkeys", idleCommands, "", 200}, {"watchkeys", idleCPU, "", 5}, {"watchkeys", errored, "", 0},
	{"watchreaders", idleCommands, "", 200}, {"watchreaders", idleCPU, "", 5}, {"watchreaders", errored, "", 0},
	{"list", listOverScan, "", 3}, {"list", errored, "", 0},
	{"huge", longestScript, "", 5}, {"huge", errored, "", 0},
	{"nested", idleCommands, "", 500}, {"nested", idleCPU, "", 20}, {"nested", errored, "", 0},
	{"hold", errored, "", 0}, {"hold", lost, "", 0}, {"hold", heapBytes, "", 1000}, {"hold", goroutines, "", 20},
	{"waiters", handOverRate, bestSize, 0.5}, {"waiters", errored, "", 0},
	{"million", errored, "", 0}, {"million", lost, "", 0}, {"million", heapBytes, "", 900}, {"million", closeTime, "", 5},
}

// measured takes our worst, where a workload has several sizes.
func (t target) measured(r results) (worst float64, found bool) {
	for _, row := range r.rows {
		if row.library().family != ours {
			continue
		}
		other, known := t.divisor(r, row.Size)
		if value := row.value(t.metric) / other; known && (!found || t.metric.reaches(worst, value)) {
			worst, found = value, true
		}
	}
	return worst, found
}

// divisor is what our figure at one size is compared with.
func (t target) divisor(r results, size int) (float64, bool) {
	switch t.peer {
	case "":
		return 1, true
	case bestSize:
		values := r.values(t.metric, ours)
		return values[0], len(values) > 1
	}
	r.rows = slices.DeleteFunc(slices.Clone(r.rows), func(row row) bool { return row.Size != size })
	return r.best(t.metric, t.peer)
}

func printTargets(all []results) {
	fmt.Print("### Targets\n\n")
	printHeading("Workload", "Figure", "Measured", "Target", "Met")
	for _, r := range all {
		noSlower := target{r.name, r.columns[0], baseline, 1}
		for _, t := range append(slices.Clone(targets), noSlower) {
			value, found := t.measured(r)
			if t.workload != r.name || !found {
				continue
			}
			figure, sign, unit, met := string(t.metric), "≤ ", "", "**no**"
			if t.peer != "" {
				figure, unit = figure+", against "+t.peer, "×"
			}
			if t.metric.moreIsBetter() {
				sign = "≥ "
			}
			if t.metric.reaches(value, t.bound) {
				met = "yes"
			}
			printRow(r.name, figure, format(value)+unit, sign+format(t.bound)+unit, met)
		}
	}
}
