package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// results are a workload's samples, by library.
type results struct {
	workload
	samples map[string][]figures
}

// value is the median over the rounds, but the worst for what should never happen.
func (r results) value(name string, m metric) float64 {
	var values []float64
	for _, f := range r.samples[name] {
		values = append(values, f[m])
	}
	if m == overlaps || m == errored || m == lost {
		return slices.Max(values)
	}
	return quantile(values, 0.5)
}

// best returns the best value among the libraries of the given families or
// names, or among all peers if none is given.
func (r results) best(m metric, among ...string) (value float64, found bool) {
	for _, lib := range libraries {
		wanted := slices.Contains(among, lib.family) || slices.Contains(among, lib.name) ||
			len(among) == 0 && lib.family != ours && lib.family != floor
		if !wanted || r.samples[lib.name] == nil {
			continue
		}
		if v := r.value(lib.name, m); !found || (m == rate) == (v > value) {
			value, found = v, true
		}
	}
	return value, found
}

func (r results) print() {
	heading := []string{"Library"}
	for _, m := range r.columns {
		heading = append(heading, string(m))
	}
	fmt.Printf("### %s: %s\n\n", r.name, r.about)
	printHeading(heading...)
	for _, lib := range libraries {
		if r.samples[lib.name] == nil {
			continue
		}
		row := []string{lib.name}
		for _, m := range r.columns {
			row = append(row, format(r.value(lib.name, m)))
		}
		printRow(row...)
	}
	fmt.Println()
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func printHeading(cells ...string) {
	printRow(cells...)
	printRow(slices.Repeat([]string{"---"}, len(cells))...)
}

func format(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

// A target bounds one of our figures, or its ratio to a peer's.
type target struct {
	workload string
	metric   metric
	peer     string // a family, a name, bestPeer, or empty for no ratio
	bound    float64
}

const bestPeer = "best peer"

var targets = []target{
	{"solo", rate, "redsync", 1.2}, {"solo", rate, "rueidislock", 1.2}, {"solo", rate, "bsm", 0.8},
	{"spread", rate, "bsm", 3}, {"spread", rate, "redsync", 3}, {"spread", rate, "rueidislock", 2},
	{"handoff", handOver, bestPeer, 0.8}, {"handoff", overlaps, "", 0},
	{"hot", rate, bestPeer, 1}, {"hot", tailWait, bestPeer, 0.25}, {"hot", commands, "", 2.5}, {"hot", overlaps, "", 0},
	{"crowd", rate, bestPeer, 1}, {"crowd", tailWait, bestPeer, 0.25}, {"crowd", commands, "", 2.5}, {"crowd", overlaps, "", 0},
	{"hold", errored, "", 0}, {"hold", lost, "", 0}, {"hold", heapBytes, "", 1000}, {"hold", goroutines, "", 20},
	{"quorum", rate, failFast, 3.5},
	{"frozen", rate, failFast, 0.9}, {"frozen", goroutines, "", 50},
}

func (t target) measured(r results) (float64, bool) {
	value, found := r.best(t.metric, ours)
	if t.peer == "" || !found {
		return value, found
	}
	var among []string
	if t.peer != bestPeer {
		among = append(among, t.peer)
	}
	theirs, found := r.best(t.metric, among...)
	return value / theirs, found
}

func printTargets(all []results) {
	fmt.Print("### Targets\n\n")
	printHeading("Workload", "Figure", "Measured", "Target", "Met")
	for _, r := range all {
		for _, t := range targets {
			value, found := t.measured(r)
			if t.workload != r.name || !found {
				continue
			}
			figure, unit := string(t.metric), ""
			if t.peer != "" {
				figure, unit = figure+", against "+t.peer, "×"
			}
			sign, met := "≤ ", value <= t.bound
			if t.metric == rate {
				sign, met = "≥ ", value >= t.bound
			}
			printRow(r.name, figure, format(value)+unit, sign+format(t.bound)+unit, map[bool]string{true: "yes", false: "**no**"}[met])
		}
	}
}
