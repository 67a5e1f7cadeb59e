package cli

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
)

// Scripts depend on these names: add fields, but never change one.
type (
	statusJSON struct {
		Key     string         `json:"key"`
		Held    bool           `json:"held"`
		Kind    redislock.Kind `json:"kind,omitzero"`
		Permits int            `json:"permits,omitzero"`
		Waiting int            `json:"waiting"`
		Holders []holderJSON   `json:"holders"`
		Waiters []waiterJSON   `json:"waiters,omitzero"`

		Deadlock       []stepJSON `json:"deadlock,omitzero"`
		BehindDeadlock []stepJSON `json:"behind_deadlock,omitzero"`
	}
	holderJSON struct {
		Host     string    `json:"host,omitzero"`
		PID      int       `json:"pid,omitzero"`
		Owner    string    `json:"owner,omitzero"`
		Metadata string    `json:"metadata,omitzero"`
		Since    time.Time `json:"since,omitzero"`
		LeftMS   *int64    `json:"left_ms,omitzero"` // nil if it never expires
		ID       string    `json:"id,omitzero"`
		Weight   int       `json:"weight,omitzero"`
		Kept     bool      `json:"kept,omitzero"`
		Revoked  bool      `json:"revoked,omitzero"`
		WaitsFor string    `json:"waits_for,omitzero"`
	}
	waiterJSON struct {
		Host     string         `json:"host,omitzero"`
		PID      int            `json:"pid,omitzero"`
		Metadata string         `json:"metadata,omitzero"`
		Kind     redislock.Kind `json:"kind,omitzero"`
		Priority int            `json:"priority,omitzero"`
	}
	stepJSON struct {
		Key      string `json:"key"`
		Host     string `json:"host,omitzero"`
		PID      int    `json:"pid,omitzero"`
		WaitsFor string `json:"waits_for"`
	}
)

func printJSON(s redislock.Status, deadlock cycle) error {
	out := statusJSON{Key: s.Key, Held: !s.Free(), Kind: s.Kind, Permits: s.Permits, Waiting: s.Waiting, Holders: []holderJSON{}}
	for _, h := range s.Holders {
		holder := holderJSON{
			Host: h.Host, PID: h.PID, Owner: h.Owner, Metadata: h.Metadata, Since: h.Since.UTC(), ID: h.ID,
			Kept: h.Kept, Revoked: h.Revoked, WaitsFor: h.WaitsFor,
		}
		if h.Left != redislock.Forever {
			holder.LeftMS = new(h.Left.Milliseconds())
		}
		if s.Kind == redislock.KindSemaphore {
			holder.Weight = h.Weight
		}
		out.Holders = append(out.Holders, holder)
	}
	for _, w := range s.Waiters {
		out.Waiters = append(out.Waiters, waiterJSON{Host: w.Host, PID: w.PID, Metadata: w.Metadata, Kind: w.Kind, Priority: w.Priority})
	}
	var steps []stepJSON
	for _, step := range deadlock {
		steps = append(steps, stepJSON{Key: step.Key, Host: step.Host, PID: step.PID, WaitsFor: step.WaitsFor})
	}
	if deadlock.includes(s.Key) {
		out.Deadlock = steps
	} else {
		out.BehindDeadlock = steps
	}
	line, err := json.Marshal(out)
	if err != nil {
		return err
	}
	_, err = fmt.Println(display.Escape(string(line))) // JSON itself lets DEL and C1 controls through
	return err
}
