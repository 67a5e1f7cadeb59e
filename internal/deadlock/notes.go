package deadlock

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

const (
	// Every key of a Multi has a note, and each change of its waits changes them all. So writes
	// are limited to writesPerSecond, once maxWrites have been sent at once.
	writesPerSecond, maxWrites = 200, 1000

	minNoteTTL         = 6 * time.Second
	refreshesPerSecond = 150 // many notes are given a longer TTL to stay within this
	maxWaitsPerNote    = 128 // a lease's context can be shared by any number of goroutines
	requestTimeout     = time.Second
	maxInFlight        = 256
)

// A note is what is to be stored beside one hold.
type note struct {
	held  protocol.HeldKey
	waits []*Wait // the longest first

	written   string // what Redis is known to have, or empty
	sent      bool   // Redis may have something
	refreshAt time.Time
	isDue     bool
}

// A notebook keeps the notes in Redis up to date. One goroutine uses it, so a note's removal
// is sent only after its last write has been answered or has timed out.
type notebook struct {
	driver  *driver.Driver
	byHold  map[[2]string]*note // by key and token
	touched map[*note]struct{}  // since the last write
	due     []*note             // to be written or removed, in order
	writes  allowance
}

func newNotebook(d *driver.Driver) notebook {
	return notebook{
		driver: d, byHold: map[[2]string]*note{}, touched: map[*note]struct{}{},
		writes: allowance{perSecond: writesPerSecond, burst: maxWrites},
	}
}

// update says that w's owner now has exactly these holds.
func (b *notebook) update(w *Wait, held []protocol.HeldKey) {
	stale := map[*note]bool{}
	for _, n := range w.notes {
		stale[n], b.touched[n] = true, struct{}{}
	}
	w.notes = nil
	for _, h := range held {
		n := b.byHold[[2]string{h.Key, h.Token}]
		if n == nil {
			n = &note{}
			b.byHold[[2]string{h.Key, h.Token}] = n
		}
		if !stale[n] {
			n.waits = append(n.waits, w)
		}
		delete(stale, n)
		n.held, w.notes, b.touched[n] = h, append(w.notes, n), struct{}{}
	}
	for n := range stale {
		n.waits = slices.DeleteFunc(n.waits, func(other *Wait) bool { return other == w })
	}
}

var thisProcess = sync.OnceValue(func() string { return format.DescribeProcess("") })

func (n *note) content() format.Note {
	content := format.Note{Token: n.held.Token, Process: thisProcess(), Renewed: n.held.Renewed}
	if n.held.Mutex {
		content.Token = format.TokenID(n.held.Token)
	}
	// A note that cannot list every wait leaves out first those that are on no cycle.
	spare := len(n.waits) - maxWaitsPerNote
	for i, w := range n.waits {
		if spare > 0 && i > 0 && !w.leadsOn { // the longest is always there, for Holder.WaitsFor
			spare--
		} else if len(content.Waits) < maxWaitsPerNote {
			content.Waits = append(content.Waits, w.awaited)
		}
	}
	return content
}

// write sends as many notes as it may of those that have changed or need a refresh, given how long
// it will be until their next turn. A note is refreshed when half of its TTL has passed.
func (b *notebook) write(ctx context.Context, untilNextTurn time.Duration) {
	for n := range b.touched {
		if !n.isDue && (len(n.waits) == 0 || time.Until(n.refreshAt) < untilNextTurn || n.content().String() != n.written) {
			n.isDue, b.due = true, append(b.due, n)
		}
	}
	clear(b.touched)
	ttl := max(minNoteTTL, 4*untilNextTurn, 2*time.Duration(len(b.byHold))*time.Second/refreshesPerSecond)
	b.send(ctx, b.takeDue(b.writes.left()), ttl)
}

// takeDue returns up to limit notes that need a request, and forgets those that have no waits.
func (b *notebook) takeDue(limit int) (notes []*note) {
	taken := 0
	for ; taken < len(b.due) && len(notes) < limit; taken++ {
		n := b.due[taken]
		if n.isDue = false; len(n.waits) == 0 {
			delete(b.byHold, [2]string{n.held.Key, n.held.Token})
		}
		if len(n.waits) > 0 || n.sent {
			notes = append(notes, n)
		}
	}
	b.due = slices.Delete(b.due, 0, taken)
	return notes
}

func (b *notebook) send(ctx context.Context, notes []*note, ttl time.Duration) {
	b.writes.spend(len(notes))
	forEach(ctx, b.driver, notes, func(ctx context.Context, n *note) {
		content := n.content()
		n.written, n.sent, n.refreshAt = "", true, time.Now().Add(ttl/2)
		if _, o := driver.Ask(ctx, b.driver, format.WriteNote(n.held.Key, content, ttl), driver.FewTries); o.Err == nil {
			n.written = content.String()
		}
	})
}

// removeAll is for when the Locker closes. What it cannot remove in a second expires.
func (b *notebook) removeAll() {
	b.due = slices.Collect(maps.Values(b.byHold))
	for _, n := range b.due {
		n.waits = nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	b.send(ctx, b.takeDue(len(b.due)), 0)
}

// forEach calls f for all items at once, so that their requests share pipelines, and waits.
func forEach[T any](ctx context.Context, d *driver.Driver, items []T, f func(context.Context, T)) {
	for chunk := range slices.Chunk(items, maxInFlight) {
		ctx, cancel := d.WithTimeout(ctx, requestTimeout)
		var wg sync.WaitGroup
		for _, item := range chunk {
			wg.Go(func() { f(ctx, item) })
		}
		wg.Wait()
		cancel()
	}
}
