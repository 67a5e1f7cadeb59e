package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// results are a workload's table.
type results struct {
	workload
	rows []row
}

// A row has a trial's figures from each round.
type row struct {
	trial
	samples []figures
}

// value is the median over the rounds, but the worst for what should never happen.
func (r row) value(m metric) float64 {
	var values []float64
	for _, f := range r.samples {
		values = append(values, f[m])
	}
	if m == overlaps || m == errored || m == lost {
		return slices.Max(values)
	}
	return quantile(values, 0.5)
}

// bestPeer stands for all other libraries, where a family or a name is expected.
const bestPeer = "best peer"

// values returns a figure from each row of a family or a name, the best first.
func (r results) values(m metric, of string) (values []float64) {
	for _, row := range r.rows {
		if lib := row.library(); of == lib.family || of == lib.name || of == bestPeer && slices.Contains(peers, lib.family) {
			values = append(values, row.value(m))
		}
	}
	if slices.Sort(values); m.moreIsBetter() {
		slices.Reverse(values)
	}
	return values
}

func (r results) best(m metric, of string) (value float64, found bool) {
	if values := r.values(m, of); len(values) > 0 {
		return values[0], true
	}
	return 0, false
}

func find(all []results, workload string) (results, bool) {
	if i := slices.IndexFunc(all, func(r results) bool { return r.name == workload }); i >= 0 {
		return all[i], true
	}
	return results{}, false
}

func (r results) print() {
	heading := []string{"Library"}
	for _, m := range r.columns {
		heading = append(heading, string(m))
	}
	fmt.Printf("### %s: %s\n\n", r.name, r.about)
	printHeading(heading...)
	for _, row := range r.rows {
		cells := []string{row.name()}
		for _, m := range r.columns {
			cells = append(cells, format(row.value(m)))
		}
		printRow(cells...)
	}
	fmt.Println()
}

// headlines are the rows of the summary and the panels of the chart.
var headlines = []struct {
	workload string
	metric   metric
	title    string
}{
	{"restart", longestOverlap, "Two holders after Redis restarts, with default settings"},
	{"net256", rate, "2 ms round trip, 256 callers"},
	{"nethot", rate, "2 ms round trip, 32 callers on one key"},
	{"nethot", tailWait, "2 ms round trip, 32 callers on one key"},
	{"solo", rate, "Loopback, 1 caller"},
	{"spread", rate, "Loopback, 256 callers"},
}

// printSummary shows each library at its best setting, with the best of them in bold.
func printSummary(all []results) {
	families := append([]string{ours}, peers...)
	var table [][]string
	for _, h := range headlines {
		r, found := find(all, h.workload)
		if !found {
			continue
		}
		cells := []string{h.title, string(h.metric)}
		for _, family := range families {
			value, found := r.best(h.metric, family)
			beaten := slices.ContainsFunc(families, func(other string) bool {
				theirs, found := r.best(h.metric, other)
				return found && !h.metric.reaches(value, theirs)
			})
			switch {
			case !found:
				cells = append(cells, "")
			case beaten:
				cells = append(cells, format(value))
			default:
				cells = append(cells, "**"+format(value)+"**")
			}
		}
		table = append(table, cells)
	}
	if len(table) == 0 {
		return
	}
	fmt.Print("### Summary: each library at its best setting for speed\n\n")
	printHeading(append([]string{"Workload", "Figure"}, families...)...)
	for _, cells := range table {
		printRow(cells...)
	}
	fmt.Println()
}

func printRow(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func printHeading(cells ...string) {
	printRow(cells...)
	printRow(slices.Repeat([]string{"---"}, len(cells))...)
}

func format(v float64) string {
	if math.Abs(v) >= 100 {
		return message.NewPrinter(language.English).Sprintf("%.0f", v)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
