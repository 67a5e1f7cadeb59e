package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
)

// A cycle is a deadlock. Each step waits for the key of the next, and the last for the first's.
type cycle []redislock.DeadlockStep

func (c cycle) includes(key string) bool {
	return slices.ContainsFunc(c, func(s redislock.DeadlockStep) bool { return s.Key == key })
}

// findDeadlock returns the deadlock that one of s's holders is in, or is queued behind, if any.
// A failure gets only a notice, since the status is still worth showing.
func findDeadlock(d *connect.Deployment, s redislock.Status) cycle {
	if !slices.ContainsFunc(s.Holders, func(h redislock.Holder) bool { return h.WaitsFor != "" }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), connect.Limit)
	defer cancel()
	steps, err := d.FindDeadlock(ctx, s.Key)
	if err != nil {
		display.Sayf("cannot tell whether %q is in a deadlock: %v", s.Key, err)
		return nil
	}
	return steps
}

// text draws the cycle as part of key's status.
func (c cycle) text(key string) string {
	if len(c) == 0 {
		return ""
	}
	var b strings.Builder
	if c.includes(key) {
		fmt.Fprintln(&b, "  deadlock:")
	} else {
		fmt.Fprintln(&b, "  held up by a deadlock among other keys:")
	}
	margin := "+->"
	for _, s := range c {
		holder := describe(redislock.Holder{Host: s.Host, PID: s.PID})
		fmt.Fprintf(&b, "    %s %q is held by %s, which waits for %q\n", margin, s.Key, holder, s.WaitsFor)
		margin = "|  "
	}
	fmt.Fprintln(&b, "    +---'")
	return b.String()
}
