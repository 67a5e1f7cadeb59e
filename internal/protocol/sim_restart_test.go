package protocol_test

import (
	"testing"
	"time"
)

// restarting makes every fault an empty restart of one node or more.
func restarting(leastNodes int, guard time.Duration) func(*setup) {
	return func(s *setup) {
		s.nodeCount, s.replicas, s.guard = max(s.nodeCount, leastNodes), 0, guard
		s.priorities = s.priorities && s.nodeCount == 1
		s.onlyFault, s.faultEvery, s.aimOdds = restartEmpty, 10*second, 50
	}
}

func TestRestartGuardKeepsHoldersApart(t *testing.T) {
	mustPass(t, 1+*acquisitionsFlag/episodeSize/10, restarting(3, 3*second))
}

func TestDefaultsKeepHoldersApartThroughRestarts(t *testing.T) {
	o := mustPass(t, 1+*acquisitionsFlag/episodeSize/5, func(s *setup) {
		restarting(1, 0)(s)
		s.noChecks, s.anonymous = false, false
	})
	o.coverage.log(t)
	if c := o.coverage.of(ruleToldFirst); *episodeFlag < 0 && 4*c.waived >= c.chances {
		t.Errorf("the rule was waived for %d of its %d chances", c.waived, c.chances)
	}
}
