package protocol_test

import (
	"maps"
	"slices"
	"testing"
)

// A rule that every fault excuses passes whatever the protocol does. So each check
// records whether it applied its rule, and a run fails if a rule was mostly waived.

// A coverage is how many chances a rule had to be broken, and for how many it was waived.
type coverage struct{ chances, waived int }

type coverageByRule map[string]*coverage

func (all coverageByRule) of(rule string) *coverage {
	if all[rule] == nil {
		all[rule] = &coverage{}
	}
	return all[rule]
}

func (all coverageByRule) add(other coverageByRule) {
	for rule, c := range other {
		all.of(rule).chances += c.chances
		all.of(rule).waived += c.waived
	}
}

// applies records one chance to break rule, and reports whether the rule holds for it.
func (w *world) applies(rule string, waived bool) bool {
	c := w.coverage.of(rule)
	if c.chances++; waived {
		c.waived++
	}
	return !waived
}

// randomRunRules are the rules that random episodes must put to the test.
var randomRunRules = []string{
	ruleExclusion, ruleToldFirst, ruleBacked, ruleTold, ruleFence, ruleOnce, ruleStaysGone, ruleToldGone, ruleRevoked, ruleDowngraded,
	ruleLoss, ruleTrueError, ruleCalls, ruleOrder, ruleStranded, ruleServed, ruleSpread, ruleNothingLeft,
}

func (all coverageByRule) log(t *testing.T) {
	for _, rule := range slices.Sorted(maps.Keys(all)) {
		c := all[rule]
		t.Logf("waived for %4.1f%% of %7d chances: %s", 100*float64(c.waived)/float64(c.chances), c.chances, rule)
	}
}

func (all coverageByRule) check(t *testing.T) {
	for _, rule := range randomRunRules {
		if c := all.of(rule); c.chances == 0 || 2*c.waived > c.chances {
			t.Errorf("the rule %q was waived for %d of its %d chances", rule, c.waived, c.chances)
		}
	}
}
