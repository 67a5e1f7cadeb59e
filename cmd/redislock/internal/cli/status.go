package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
)

// Status succeeds whether the lock is held or free.
func Status(args []string) error {
	f := newFlags("status", "[flags] KEY")
	asJSON := f.Bool("json", false, "print one line of JSON")
	follow := f.Bool("watch", false, "print it again whenever the holders change")
	key, err := f.parseKey(args)
	if err != nil {
		return err
	}
	d, err := f.target.Open()
	if err != nil {
		return err
	}
	defer d.Finish()
	show := func(s redislock.Status) error {
		deadlock := findDeadlock(d, s)
		if *asJSON {
			return printJSON(s, deadlock)
		}
		text := statusText(s) + deadlock.text(s.Key)
		if *follow {
			text = timestamp(time.Now()) + " " + text
		}
		_, err := fmt.Print(text)
		return err
	}

	if err := reach(d, key); err != nil {
		return err
	}
	s, err := d.Status(context.Background(), key)
	if err != nil {
		return err
	}
	noteIfPattern(s)
	if *follow {
		return watch(d, key, show)
	}
	return show(s)
}

// watch goes on through outages, each of which Watch yields once.
func watch(d *connect.Deployment, key string, show func(redislock.Status) error) error {
	for s, err := range d.Watch(context.Background(), key) {
		switch {
		case errors.Is(err, redislock.ErrUnavailable):
			display.Sayf("%v; still watching", err)
		case err != nil:
			return err
		default:
			if err := show(s); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteIfPattern keeps "free" from being read as "no key that matches is held".
func noteIfPattern(s redislock.Status) {
	if s.Free() && looksLikePattern(s.Key) {
		display.Sayf("keys are literal, not patterns; to find locks, try: redislock list %s", beforePattern(s.Key))
	}
}

const patternCharacters = "*?["

func looksLikePattern(text string) bool { return strings.ContainsAny(text, patternCharacters) }

// beforePattern returns the literal start of a pattern, quoted for a shell.
func beforePattern(pattern string) string {
	return "'" + strings.ReplaceAll(pattern[:strings.IndexAny(pattern, patternCharacters)], "'", `'\''`) + "'"
}

// finished reports whether the key is only being kept, by --once or --min-hold.
func finished(s redislock.Status) bool {
	return !s.Free() && !slices.ContainsFunc(s.Holders, func(h redislock.Holder) bool { return !h.Kept })
}

func statusText(s redislock.Status) string {
	var b strings.Builder
	headline := s.Key + ": " + state(s)
	if s.Waiting > 0 {
		headline += fmt.Sprintf(", %d waiting", s.Waiting)
	}
	fmt.Fprintln(&b, display.Escape(headline))
	for _, h := range s.Holders {
		if h.ID != "" {
			fmt.Fprintf(&b, "  %s\n", holderText(s.Kind, h))
		}
	}
	if doubt := doubt(s); doubt != "" {
		fmt.Fprintf(&b, "  %s\n", doubt)
	}
	for _, w := range s.Waiters {
		who := describe(redislock.Holder{Host: w.Host, PID: w.PID, Metadata: w.Metadata})
		fmt.Fprintf(&b, "  waiting: %s, %s", who, display.Escape(string(w.Kind)))
		if w.Priority > 0 {
			fmt.Fprintf(&b, ", priority %d", w.Priority)
		}
		fmt.Fprintln(&b)
	}
	if more := s.Waiting - len(s.Waiters); more > 0 {
		fmt.Fprintf(&b, "  waiting: %d more\n", more)
	}
	return b.String()
}

func state(s redislock.Status) string {
	switch {
	case s.Free():
		return "free"
	case finished(s):
		return "finished"
	case s.Kind == redislock.KindForeign:
		return "in use (foreign)"
	case s.Kind == redislock.KindSemaphore:
		used := 0
		for _, h := range s.Holders {
			used += h.Weight
		}
		return fmt.Sprintf("held (semaphore, %d of %d)", used, s.Permits)
	default:
		return fmt.Sprintf("held (%s)", s.Kind)
	}
}

// doubt says what cannot be told about a key that this library did not write.
func doubt(s redislock.Status) string {
	switch {
	case s.Free():
		return ""
	case s.Kind == redislock.KindForeign && s.Holders[0].ID == "":
		return "cannot tell whether this is data or another library's lock, such as Redisson's; unlock leaves it alone"
	case s.Kind == redislock.KindForeign:
		return "cannot tell whether this string is data or another library's lock, such as redis-py's; only unlock --force --holder deletes it"
	case s.Kind == redislock.KindMutex && s.Holders[0].PID == 0 && !finished(s):
		return "cannot tell whether this string is another library's lock or data, such as a cached value; unlock --force deletes it"
	default:
		return ""
	}
}

func holderText(kind redislock.Kind, h redislock.Holder) string {
	parts := []string{describe(h)}
	if kind == redislock.KindSemaphore && h.Weight > 1 {
		parts = append(parts, fmt.Sprint("weight ", h.Weight))
	}
	if !h.Since.IsZero() {
		parts = append(parts, "since "+timestamp(h.Since))
	}
	switch left := h.Left.Round(100 * time.Millisecond); {
	case h.Left == redislock.Forever:
		parts = append(parts, "never expires")
	case h.Kept:
		parts = append(parts, fmt.Sprintf("finished, kept for another %v", left))
	default:
		parts = append(parts, fmt.Sprint(left, " left"))
	}
	if h.Revoked {
		parts = append(parts, "revoked")
	}
	if h.WaitsFor != "" {
		parts = append(parts, fmt.Sprintf("waits for %q", h.WaitsFor))
	}
	return strings.Join(append(parts, "id "+display.Escape(h.ID)), ", ")
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// describe names a holder in text that is safe to print.
func describe(h redislock.Holder) string {
	if h.PID == 0 {
		return "another client"
	}
	text := fmt.Sprintf("pid %d on %s", h.PID, h.Host)
	if h.Owner != "" {
		text += " as " + h.Owner
	}
	if h.Metadata != "" {
		text += " (" + h.Metadata + ")"
	}
	return display.Escape(text)
}

// describeAll names the oldest holder and counts the rest. It shortens long metadata,
// which would widen every row of a table.
func describeAll(holders []redislock.Holder) string {
	if len(holders) == 0 {
		return "nobody"
	}
	oldest := holders[0]
	if short := fmt.Sprintf("%.40s", oldest.Metadata); short != oldest.Metadata {
		oldest.Metadata = short + "..."
	}
	if len(holders) == 1 {
		return describe(oldest)
	}
	return fmt.Sprintf("%s and %d more", describe(oldest), len(holders)-1)
}
