package promises

import (
	"errors"
	"flag"
	"log"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9/logging"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	logging.Disable()
	debug.SetGCPercent(1000) // miniredis makes a Lua interpreter for each script
	// The command line still overrides these.
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "250"), flag.Set("rapid.nofailfile", "true")); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func TestPromisesHoldForAnyMixOfFeatures(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := rapid.Custom(drawScenario).Draw(rt, "scenario")
		var report string
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, s)
			w.play()
			w.judge()
			w.judgeAftermath()
			if len(w.findings) > 0 {
				report = strings.Join(w.findings, "\n") + "\n\n" + w.String()
			}
		})
		if report != "" {
			rt.Fatal(report)
		}
	})
}
