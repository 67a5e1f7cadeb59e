package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/redislock/redislock"
)

// status succeeds whether the lock is held or free.
func status(args []string) error {
	f := newFlags("status", "[flags] KEY")
	asJSON := f.Bool("json", false, "print one line of JSON")
	key, err := f.parseKey(args)
	if err != nil {
		return err
	}
	d, err := f.target.open()
	if err != nil {
		return err
	}
	defer d.close()
	ctx, cancel := context.WithTimeout(context.Background(), reachLimit)
	defer cancel()
	s, err := d.Inspect(ctx, key)
	if err != nil {
		return err
	}
	if *asJSON {
		return printJSON(key, s)
	}
	_, err = fmt.Print(statusText(key, s))
	return err
}

func statusText(key string, s redislock.Status) string {
	state := fmt.Sprintf("held (%s)", s.Kind)
	switch s.Kind {
	case "":
		state = "free"
	case redislock.KindForeign:
		return escape(key) + ": not a lock\n"
	case redislock.KindSemaphore:
		state = fmt.Sprintf("held (semaphore, %d of %d)", len(s.Holders), s.Permits)
	}
	if s.Waiting > 0 {
		state += fmt.Sprintf(", %d waiting", s.Waiting)
	}
	var b strings.Builder
	fmt.Fprintln(&b, escape(key+": "+state))
	for _, h := range s.Holders {
		line := describe(h)
		if !h.Since.IsZero() {
			line += ", since " + h.Since.UTC().Format(time.RFC3339)
		}
		fmt.Fprintf(&b, "  %s, %v left\n", line, h.Left.Round(100*time.Millisecond))
	}
	return b.String()
}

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
	return escape(text)
}

// Scripts depend on these names: add fields, but never change one.
type (
	statusJSON struct {
		Key     string         `json:"key"`
		Held    bool           `json:"held"`
		Kind    redislock.Kind `json:"kind,omitzero"`
		Permits int            `json:"permits,omitzero"`
		Waiting int            `json:"waiting"`
		Holders []holderJSON   `json:"holders"`
	}
	holderJSON struct {
		Host     string    `json:"host,omitzero"`
		PID      int       `json:"pid,omitzero"`
		Owner    string    `json:"owner,omitzero"`
		Metadata string    `json:"metadata,omitzero"`
		Since    time.Time `json:"since,omitzero"`
		LeftMS   *int64    `json:"left_ms,omitzero"` // nil if it never expires
	}
)

func printJSON(key string, s redislock.Status) error {
	out := statusJSON{Key: key, Held: !s.Free(), Kind: s.Kind, Permits: s.Permits, Waiting: s.Waiting, Holders: []holderJSON{}}
	for _, h := range s.Holders {
		holder := holderJSON{Host: h.Host, PID: h.PID, Owner: h.Owner, Metadata: h.Metadata, Since: h.Since.UTC()}
		if h.Left != redislock.Forever {
			holder.LeftMS = new(h.Left.Milliseconds())
		}
		out.Holders = append(out.Holders, holder)
	}
	line, err := json.Marshal(out)
	if err != nil {
		return err
	}
	_, err = fmt.Println(escape(string(line))) // JSON itself lets DEL and C1 controls through
	return err
}
