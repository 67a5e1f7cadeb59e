package promises

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// A hold is the record of one lease. Its span lasts until its work ended or it was lost.
type hold struct {
	span
	call         *call
	lease        *redislock.Lease
	token        string
	workedUntil  time.Duration
	lostAt       time.Duration
	contextEnded time.Duration
	downgradedAt time.Duration
	longestTTL   time.Duration // of its own and those of Extend
	extendedTo   time.Duration // up to which an Extend has promised to keep it
	failed       bool          // its function
	leftAlone    bool          // it was never unlocked
	validUntil   time.Duration // when it was abandoned
	unlocking    span
	unlockErr    error
	fence        int64
	slot         *int
	slotAt       time.Duration
	wishes       []*wish
	requests     []request
}

// A wish is a call of Wanted.
type wish struct {
	priority          int
	askedAt, closedAt time.Duration
}

// A request is a call of one of the lease's methods that ask Redis.
type request struct {
	step
	span
	class     class // of the hold, before this request
	stoppedAt time.Duration
	err       error
	entry     string // that a Tx adds to the key's log
}

func (h *hold) String() string { return fmt.Sprintf("the hold of %v from %v", h.call, h.span) }

func (h *hold) describe() string {
	text := fmt.Sprintf("held from %v, worked until %v, token %.13s, Unlock: %v", h.span, h.workedUntil, h.token, h.unlockErr)
	if h.lostAt != never {
		text += fmt.Sprintf(", lost at %v: %v", h.lostAt, h.lease.Err())
	}
	for _, r := range h.requests {
		text += fmt.Sprintf("\n      %s(%v) from %v: %v", r.action, r.ttl, r.span, r.err)
	}
	for _, wish := range h.wishes {
		text += fmt.Sprintf("\n      Wanted(%d) at %v, closed at %v", wish.priority, wish.askedAt, wish.closedAt)
	}
	return text
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// hold does a holder's work. That goes on whatever happens to the lease, as careless work would.
func (w *world) hold(c *call, lease *redislock.Lease) *hold {
	h := &hold{call: c, lease: lease, token: lease.Token(), span: span{from: w.now()}, lostAt: never, contextEnded: never, downgradedAt: never, longestTTL: c.timeToLive()}
	c.holds = append(c.holds, h)
	note(w, &w.holds, h)

	// These only listen. Lease.Err would read the clock, and so hide a timer that does not fire.
	var listeners sync.WaitGroup
	done := make(chan struct{})
	listen := func(signal <-chan struct{}, at *time.Duration) {
		listeners.Go(func() {
			select {
			case <-signal:
			case <-done:
			}
			if isClosed(signal) {
				*at = w.now()
			}
		})
	}
	ctx := lease.Context()
	listen(lease.Lost(), &h.lostAt)
	listen(ctx.Done(), &h.contextEnded)

	time.Sleep(c.work)
	for _, s := range c.steps {
		time.Sleep(s.after)
		switch s.action {
		case wanted:
			wish := &wish{s.priority, w.now(), never}
			h.wishes = append(h.wishes, wish)
			listen(lease.Wanted(s.priority), &wish.closedAt)
			time.Sleep(min(2*w.scale, 1500*time.Millisecond))
		case nest:
			w.perform(ctx, s.inner, h)
		case stumble:
			w.strike(s.fault)
		default:
			w.request(h, s)
		}
	}
	if c.verb == spread && c.ending != fail {
		<-ctx.Done()
		time.Sleep(w.exchange()) // the key's next owner has to wait for this
	}
	if c.verb == lock && c.ending == leaveIfLost {
		select {
		case <-lease.Lost():
		case <-time.After(2 * w.scale):
		}
	}
	close(done)
	listeners.Wait()
	h.workedUntil = w.now()
	h.to = min(h.workedUntil, h.lostAt)

	if h.lostAt != never {
		w.require(errors.Is(lease.Err(), redislock.ErrLost), "promise 1: %v was lost, but Err is %v", h, lease.Err())
	}
	return h
}

// logKey is where transactions write.
func logKey(key string) string { return "log:" + key }

func (w *world) request(h *hold, s step) {
	ctx, _, end := w.withStop(context.Background(), s.stop)
	r := request{step: s, class: h.classAt(w.now()), span: span{from: w.now()}}
	switch s.action {
	case fence:
		var number int64
		if number, r.err = h.lease.Fence(ctx); r.err == nil {
			w.require(number > 0 && (h.fence == 0 || h.fence == number), "%v has the fences %d and %d", h, h.fence, number)
			h.fence = number
		}
	case slot:
		var number int
		if number, r.err = h.lease.Slot(ctx); r.err == nil {
			w.require(0 <= number && number < h.call.permits && (h.slot == nil || *h.slot == number), "%v has the wrong slot %d", h, number)
			h.slot, h.slotAt = &number, w.now()
		}
	case extend:
		ttl := min(s.ttl, century)
		h.longestTTL = max(h.longestTTL, ttl)
		if r.err = h.lease.Extend(ctx, s.ttl); r.err == nil {
			h.extendedTo = max(h.extendedTo, r.from+validity(ttl))
		}
	case downgrade:
		if r.err = h.lease.Downgrade(ctx); !errors.Is(r.err, redislock.ErrInvalid) {
			h.downgradedAt = min(h.downgradedAt, r.from)
		}
	case transact:
		r.entry = fmt.Sprint(h.call, ", term ", len(h.call.holds), ", request ", len(h.requests))
		buffer := []byte(r.entry)
		r.err = h.lease.Tx(ctx, func(tx redis.Pipeliner) error { return tx.RPush(ctx, logKey(h.call.keys[0]), buffer).Err() })
		copy(buffer, strings.Repeat("?", len(buffer))) // it is the caller's again
	}
	r.to, r.stoppedAt = w.now(), end()
	h.requests = append(h.requests, r)
}

// letGo ends a lease that came from Lock.
func (w *world) letGo(ctx context.Context, h *hold) {
	c := h.call
	switch {
	case c.nestsIn() != nil || c.lingers(): // it shares its hold
	case c.ending == leaveIfLost && h.lostAt != never:
		h.leftAlone = true
		return
	case c.ending == abandon || c.heir != nil:
		h.leftAlone, h.validUntil = true, h.lease.Until().Sub(w.began)
		h.lease.Abandon()
		w.require(errors.Is(h.lease.Unlock(ctx), redislock.ErrNotHeld), "%v could be unlocked after Abandon", h)
		if c.heir != nil && h.lostAt == never && h.downgradedAt == never {
			w.at(0, func() { w.perform(context.Background(), c.heir, h) })
		}
		return
	}
	h.unlocking.from = w.now()
	h.unlockErr = h.lease.Unlock(ctx)
	h.unlocking.to = w.now()
	if h.call.ending == unlockTwice {
		err := h.lease.Unlock(ctx)
		w.require(errors.Is(err, redislock.ErrNotHeld), "a second Unlock of %v returned %v", h, err)
	}
}
