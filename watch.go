package redislock

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/observer"
	"github.com/redislock/redislock/internal/protocol"
)

// watchPatience is how long an inspection may take before the watchers are told of an outage.
const watchPatience = 3 * time.Second

// Watch yields the status of key now, and then whenever its holders have changed or been revoked, within
// 250 ms and a round trip. Changes between two polls may be merged, as are those that
// come while the loop's body runs. During an outage it yields ErrUnavailable once and
// goes on, and afterwards yields the status again.
//
// The sequence ends when ctx does. It ends with an error if an argument is invalid, or
// after Close or Shutdown. All of a Locker's watchers share one poll, and a key is inspected
// only when that has seen a change. On a key with over 16 holders, a Revoke shows only with the
// next change, or when a hold would have expired.
func (l *Locker) Watch(ctx context.Context, key string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if err := l.Mutex(key).check(ctx); err != nil {
			yield(Status{}, err)
			return
		}
		w, next := l.watches.join(l, key)
		defer l.watches.leave(w)
		var last *inspection
		for ctx.Err() == nil {
			select {
			case <-ctx.Done():
				return
			case <-l.closing.Done():
				yield(Status{}, keyError(ErrClosed, key, nil))
				return
			case <-next:
			}
			var seen *inspection
			if seen, next = l.watches.latest(w); last != nil && seen.same(last) || errors.Is(seen.err, ErrClosed) {
				continue
			}
			last = seen
			status := seen.status
			status.Holders, status.Waiters = slices.Clone(status.Holders), slices.Clone(status.Waiters)
			if !yield(status, seen.err) {
				return
			}
		}
	}
}

// An inspection is the result of one Inspect.
type inspection struct {
	status Status
	err    error
}

func (a *inspection) same(b *inspection) bool {
	return (a.err == nil) == (b.err == nil) && a.status.Kind == b.status.Kind && slices.Equal(holderIDs(a.status), holderIDs(b.status))
}

func holderIDs(s Status) []string {
	ids := make([]string, len(s.Holders))
	for i, h := range s.Holders {
		ids[i] = fmt.Sprint(h.ID, h.Revoked)
	}
	slices.Sort(ids)
	return ids
}

// watches are the keys that a Locker is watching, each with one goroutine that inspects it.
type watches struct {
	mu    sync.Mutex // guards each watch too
	byKey map[string]*watch
}

type watch struct {
	key          string
	watchers     int
	stop         context.CancelFunc
	inspectAgain chan struct{} // signalled by a new watcher, or by a poll that has seen a change
	seen         *inspection
	// inspected is closed by the next inspection to end, and inspectedAfresh by the next to both
	// begin and end, whose result is no older than a watcher who joins now.
	inspected, inspectedAfresh chan struct{}
}

// join returns the key's watch, and a channel that is closed once it has the status now.
func (ws *watches) join(l *Locker, key string) (*watch, <-chan struct{}) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byKey[key]
	if w == nil {
		if ws.byKey == nil {
			ws.byKey = map[string]*watch{}
		}
		w = &watch{key: key, inspectAgain: make(chan struct{}, 1), inspected: make(chan struct{}), inspectedAfresh: make(chan struct{})}
		var ctx context.Context
		ctx, w.stop = context.WithCancel(context.Background())
		ws.byKey[key] = w
		l.driver.Work.Go(func() { ws.keepInspecting(ctx, l, w) })
	}
	w.watchers++
	w.signal()
	return w, w.inspectedAfresh
}

func (ws *watches) leave(w *watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w.watchers--; w.watchers == 0 {
		w.stop()
		delete(ws.byKey, w.key)
	}
}

// latest returns the last inspection, and a channel that is closed once there is another.
func (ws *watches) latest(w *watch) (*inspection, <-chan struct{}) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return w.seen, w.inspected
}

func (w *watch) signal() {
	select {
	case w.inspectAgain <- struct{}{}:
	default:
	}
}

func (ws *watches) keepInspecting(ctx context.Context, l *Locker, w *watch) {
	defer context.AfterFunc(l.closing, w.stop)()
	for ctx.Err() == nil {
		ws.mu.Lock()
		afresh := w.inspectedAfresh
		w.inspectedAfresh = make(chan struct{})
		select {
		case <-w.inspectAgain: // this inspection serves whoever asked for one
		default:
		}
		ws.mu.Unlock()

		patient, cancel := l.driver.WithTimeout(ctx, watchPatience)
		status, survey, err := l.inspect(patient, w.key)
		if cancel(); ctx.Err() != nil {
			return
		} else if errors.Is(err, context.DeadlineExceeded) { // the watchers' contexts have not ended
			err = keyError(ErrUnavailable, w.key, protocol.ErrNoAnswer)
		}
		status.Key = w.key

		ws.mu.Lock()
		close(afresh)
		close(w.inspected)
		w.seen, w.inspected = &inspection{status, err}, make(chan struct{})
		ws.mu.Unlock()
		if err != nil {
			w.pause(ctx, observer.Interval)
		} else {
			w.awaitChange(ctx, l, status, survey)
		}
	}
}

// awaitChange returns when the key's holders may no longer be those of status.
func (w *watch) awaitChange(ctx context.Context, l *Locker, status Status, survey *format.Survey) {
	large, limit := survey.IsLarge(), Forever
	for i := 0; large && i < len(status.Holders); i++ { // no poll sees one of so many holds expire
		limit = min(limit, max(status.Holders[i].Left, observer.Interval))
	}
	defer l.observer.Subscribe(l.cfg.prefix+w.key, large, func(glimpse *format.Glimpse) {
		if glimpse == nil || !glimpse.Matches(survey) {
			w.signal()
		}
	})()
	w.pause(ctx, limit)
}

func (w *watch) pause(ctx context.Context, limit time.Duration) {
	select {
	case <-w.inspectAgain:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}
