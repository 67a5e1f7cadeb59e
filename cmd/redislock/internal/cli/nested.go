package cli

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/redislock/redislock"
)

// holdsVariable has the IDs of the holds of all the runs that a process is inside, joined by commas.
// Keys would not do: the same key may be on another server, and a daemon outlives its run.
const holdsVariable = "REDISLOCK_HOLDS"

func outerHolds() []string {
	return strings.FieldsFunc(os.Getenv(holdsVariable), func(r rune) bool { return r == ',' })
}

// waitsForItself reports whether a lock that was just refused can be granted only once an outer run has ended.
func (a *acquirer) waitsForItself(ctx context.Context) bool {
	outer := outerHolds()
	if len(outer) == 0 {
		return false
	}
	s, _ := a.locker.Glance(ctx, a.key) // in doubt, it waits
	permits := 0
	for _, h := range s.Holders {
		if slices.Contains(outer, h.ID) {
			permits += max(h.Weight, 1)
		}
	}
	switch {
	case permits == 0:
		return false
	case a.permits > 0 && s.Kind == redislock.KindSemaphore:
		return permits+a.weight > min(a.permits, s.Permits)
	case a.shared && s.Kind == redislock.KindShared:
		return s.Waiting > 0 // a writer is ahead, and waits for the outer run
	default:
		return true
	}
}
