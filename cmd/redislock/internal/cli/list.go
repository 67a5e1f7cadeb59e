package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
)

// List succeeds even if it finds no lock. On an error it shows what it found before.
func List(args []string) error {
	f := newFlags("list", "[flags] [PREFIX]")
	asJSON := f.Bool("json", false, "print a line of JSON for each lock as it is found, unsorted")
	heldOnly := f.Bool("held", false, "leave out finished jobs, which --once or --min-hold keeps")
	prefix, err := f.parsePrefix(args)
	if err != nil {
		return err
	}
	d, err := f.target.Open()
	if err != nil {
		return err
	}
	defer d.Finish()

	// A scan may rightly take long, so it has no limit. The first answer does.
	if err := d.Reach(context.Background(), cmp.Or(prefix, "*")); err != nil {
		return err
	}

	var rows []row
	found := false
	for s, failed := range d.List(context.Background(), prefix) {
		if err = failed; err != nil {
			break
		}
		if *heldOnly && finished(s) {
			continue
		}
		if found = true; !*asJSON {
			rows = append(rows, newRow(s))
		} else if err := printJSON(s, nil); err != nil {
			return err
		}
	}
	if !found && err == nil && looksLikePattern(prefix) {
		display.Sayf("PREFIX is literal text, not a pattern; try: redislock list %s", beforePattern(prefix))
	}
	if *asJSON || !found && err != nil {
		return err
	}
	return cmp.Or(printTable(rows), err)
}

// A row is one lock in the table.
type row struct {
	key, holder string // safe to print
	kind        redislock.Kind
	finished    bool
	since       time.Time // of the oldest hold; zero if finished or unknown
	waiting     string
}

func newRow(s redislock.Status) row {
	r := row{key: display.Escape(s.Key), holder: holderCell(s.Holders), kind: s.Kind, finished: finished(s), waiting: fmt.Sprint(s.Waiting)}
	if len(s.Waiters) > 0 && s.Waiters[0].Priority > 0 {
		r.waiting += fmt.Sprintf(" (first has priority %d)", s.Waiters[0].Priority)
	}
	if i := slices.IndexFunc(s.Holders, func(h redislock.Holder) bool { return !h.Kept }); i >= 0 {
		r.since = s.Holders[i].Since
	}
	return r
}

// holderCell also tells what any of the holders waits for, and how many are revoked.
func holderCell(holders []redislock.Holder) string {
	var awaited []string
	revoked := 0
	for _, h := range holders {
		if h.WaitsFor != "" && !slices.Contains(awaited, h.WaitsFor) {
			awaited = append(awaited, h.WaitsFor)
		}
		if h.Revoked {
			revoked++
		}
	}
	text := describeAll(holders)
	if revoked == len(holders) {
		text += ", revoked"
	} else if revoked > 0 {
		text += fmt.Sprintf(", %d revoked", revoked)
	}
	if len(awaited) > 0 {
		text += fmt.Sprintf(", waits for %q", awaited[0])
	}
	if len(awaited) > 1 {
		text += fmt.Sprintf(" and %d more", len(awaited)-1)
	}
	return text
}

// printTable puts the lock that has been held longest first.
func printTable(rows []row) error {
	now := time.Now()
	age := func(r row) time.Duration {
		if r.since.IsZero() {
			return -redislock.Forever
		}
		return now.Sub(r.since)
	}
	slices.SortFunc(rows, func(a, b row) int { return cmp.Or(cmp.Compare(age(b), age(a)), cmp.Compare(a.key, b.key)) })

	out := bufio.NewWriter(os.Stdout) // keeps the first error for Flush
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "KEY\tKIND\tHOLDER\tHELD\tWAITING")
	for _, r := range rows {
		held := max(age(r), 0).Round(time.Second).String() // another host's clock may be ahead
		if r.finished {
			held = "finished"
		} else if r.since.IsZero() {
			held = "-"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.key, cmp.Or(display.Escape(string(r.kind)), "-"), r.holder, held, r.waiting)
	}
	return cmp.Or(table.Flush(), out.Flush())
}
