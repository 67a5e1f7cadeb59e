package faultrun

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

type topic string

const (
	acquisitions topic = "acquisitions"
	faults       topic = "faults"
	endings      topic = "endings"
	features     topic = "features used"
	lossCauses   topic = "causes of losses"

	acrossReplacements topic = "holds across a replacement"
)

// figures count what happened while faults were striking. They are safe for concurrent use.
type figures struct {
	mu     sync.Mutex
	counts map[topic]map[string]int
}

func newFigures() *figures {
	return &figures{counts: map[topic]map[string]int{}}
}

func (f *figures) count(about topic, what string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.counts[about] == nil {
		f.counts[about] = map[string]int{}
	}
	f.counts[about][what]++
}

func (f *figures) total(about topic) (n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, count := range f.counts[about] {
		n += count
	}
	return n
}

func (f *figures) String() string {
	text := fmt.Sprintf("%d acquisitions, %d faults", f.total(acquisitions), f.total(faults))
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, about := range slices.Sorted(maps.Keys(f.counts)) {
		var parts []string
		for _, what := range slices.Sorted(maps.Keys(f.counts[about])) {
			parts = append(parts, fmt.Sprint(what, " ", f.counts[about][what]))
		}
		text += fmt.Sprintf("\n%s: %s", about, strings.Join(parts, ", "))
	}
	return text
}
