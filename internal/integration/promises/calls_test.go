package promises

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redislock/redislock"
)

// A call is the record of a plan that was carried out.
type call struct {
	*plan
	span
	id           int
	outer        *hold // whose holder made it
	inDowngraded bool  // the hold that it would nest in was downgraded when it began
	resumes      *hold
	holds        []*hold
	err          error
	stoppedAt    time.Duration // when its context ended
	deadlockAt   time.Duration // when the hook heard of one
	result       string        // of a Lock.Once
	revoked      string        // the ID that it gave to Revoke
	sightings    []sighting
}

// A sighting is how many holders a key was said to have, at some time within a span.
type sighting struct {
	span
	holders int
}

type callKey struct{}

func (c *call) String() string { return fmt.Sprint("call ", c.id) }

func (c *call) describe() string {
	text := fmt.Sprintf("%v on instance %d: %s %s %q, %v, {%v}", c, c.instance, c.verb, c.kind, c.keys, c.span, c.options)
	if c.verb.takesLock() {
		text += fmt.Sprintf(", wait %v, keep %v, owner %q, %d of %d permits, %s", c.wait, c.keep, c.owner, c.weight, c.permits, c.ending)
	}
	if c.outer != nil {
		text += fmt.Sprintf(", inside %v (detached: %t)", c.outer.call, c.detach)
	}
	if c.stoppedAt < c.to {
		text += fmt.Sprint(", context ended at ", c.stoppedAt)
	}
	return fmt.Sprintf("%s: %v", text, c.err)
}

func (c *call) uses(key string) bool   { return slices.Contains(c.keys, key) }
func (c *call) sharesKey(o *call) bool { return slices.ContainsFunc(c.keys, o.uses) }

// held returns the holds that the call's context carries, innermost first.
func (c *call) held() []*hold {
	if c.outer == nil || c.detach {
		return nil
	}
	return append([]*hold{c.outer}, c.outer.call.held()...)
}

// nestsIn returns the hold that the call's context has on one of its keys, if any.
func (c *call) nestsIn() *hold {
	for _, h := range c.held() {
		if c.sharesKey(h.call) {
			return h
		}
	}
	return nil
}

// root returns the outermost of the holds that the call would nest in, if any.
func (c *call) root() *hold {
	h := c.nestsIn()
	if h != nil && h.call.nestsIn() != nil {
		return h.call.root()
	}
	return h
}

// waiting is from the call until its first lease, or its end.
func (c *call) waiting() span {
	if len(c.holds) > 0 {
		return span{c.from, c.holds[0].from}
	}
	return c.span
}

// A fickleContext ends just as the library looks at it, which no timer could arrange.
type fickleContext struct {
	context.Context
	looksLeft atomic.Int32
	cancel    func()
}

func (c *fickleContext) look() {
	if c.looksLeft.Add(-1) == 0 {
		c.cancel()
	}
}

func (c *fickleContext) Err() error {
	c.look()
	return c.Context.Err()
}

func (c *fickleContext) Done() <-chan struct{} {
	c.look()
	return c.Context.Done()
}

// withStop returns a context that ends as s says. end ends it, and returns when it first ended.
func (w *world) withStop(parent context.Context, s stop) (_ context.Context, cancel func(), end func() time.Duration) {
	ctx, cancel := context.WithCancel(parent)
	timer := time.AfterFunc(s.after, cancel)
	if s.deadline {
		timer.Stop()
		cancel()
		ctx, cancel = context.WithTimeout(parent, s.after)
	}
	ended := make(chan time.Duration, 1)
	context.AfterFunc(ctx, func() { ended <- w.now() })
	fickle := &fickleContext{Context: ctx, cancel: cancel}
	fickle.looksLeft.Store(int32(s.atLook))
	return fickle, cancel, func() time.Duration {
		alive := ctx.Err() == nil
		timer.Stop()
		cancel()
		if at := <-ended; !alive {
			return at
		}
		return never
	}
}

var errWork = errors.New("the work failed")

// mostTerms is how often a leader may lose its lease before it stops campaigning.
const mostTerms = 3

func (w *world) newCall(p *plan) *call {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := &call{plan: p, id: len(w.calls), span: span{from: w.now()}, deadlockAt: never}
	w.calls = append(w.calls, c)
	return c
}

// perform carries out a plan. earlier is the hold inside which it does so, or the one that it resumes.
func (w *world) perform(ctx context.Context, p *plan, earlier *hold) {
	if p.verb == spread {
		w.spread(p)
		return
	}
	c := w.newCall(p)
	if p.verb == resume {
		c.resumes = earlier
	} else {
		c.outer = earlier
	}
	if root := c.root(); root != nil {
		c.inDowngraded = root.downgradedAt != never
	}
	if p.detach {
		ctx = redislock.Detach(ctx)
	}
	ctx, cancel, end := w.withStop(context.WithValue(ctx, callKey{}, c), p.stop)
	defer func() {
		c.to, c.stoppedAt = w.now(), end()
		if r := recover(); r != nil {
			w.require(r == any(errWork), "%v panicked: %v", c, r)
			c.err = errPanicked
		}
	}()
	if p.verb.takesLock() {
		c.err = w.acquire(ctx, cancel, c)
	} else {
		c.err = w.operate(ctx, c)
	}
}

var errPanicked = errors.New("it panicked")

func (w *world) optionsOf(p *plan) []redislock.Option {
	if in := w.instances[p.instance]; !in.hasDefaults {
		return w.optionsFor(in, p.options)
	}
	return nil
}

// work is the function that a call runs under its lock.
func (w *world) work(ctx context.Context, cancel func(), c *call) error {
	h := w.hold(c, redislock.LeaseFrom(ctx))
	if len(c.holds) == mostTerms {
		cancel()
	}
	if h.failed = c.ending == fail || c.ending == panics; c.ending == panics && c.verb != spread {
		panic(errWork)
	} else if h.failed {
		return errWork
	}
	return nil
}

const group = "group"

// spread is recorded as one call for each key, and one that holds the group.
func (w *world) spread(p *plan) {
	calls := map[string]*call{}
	for _, key := range append([]string{group}, p.keys...) {
		part := *p
		part.keys = []string{key}
		calls[key] = w.newCall(&part)
	}
	ctx, cancel, end := w.withStop(context.WithValue(context.Background(), callKey{}, calls[group]), p.stop)
	err := w.instances[p.instance].locker.Spread(ctx, group, p.keys, func(ctx context.Context, key string) error {
		return w.work(ctx, cancel, calls[key])
	}, w.optionsOf(p)...)
	stoppedAt := end()
	for _, c := range calls {
		c.to, c.stoppedAt, c.err = w.now(), stoppedAt, err
	}
}

func (w *world) acquire(ctx context.Context, cancel func(), c *call) error {
	in, opts := w.instances[c.instance], w.optionsOf(c.plan)
	fn := func(ctx context.Context) error { return w.work(ctx, cancel, c) }
	var ran bool
	var err error
	switch l := c.lockOf(in.locker, opts); c.verb {
	case do:
		return l.Do(ctx, c.wait, fn)
	case lead:
		return l.Lead(ctx, fn)
	case once:
		ran, err = in.locker.Once(ctx, c.keys[0], c.keep, fn, opts...)
	case onceResult:
		var result []byte
		result, ran, err = l.Once(ctx, c.wait, c.keep, func(ctx context.Context) ([]byte, error) { return []byte(c.String()), fn(ctx) })
		c.result = string(result)
	case resume:
		lease, err := in.locker.Resume(ctx, c.keys[0], c.resumes.token, opts...)
		if err == nil {
			w.letGo(ctx, w.hold(c, lease))
		}
		return err
	default:
		lease, err := l.Lock(ctx, c.wait)
		if err == nil {
			w.letGo(ctx, w.hold(c, lease))
		}
		return err
	}
	w.require(ran == (len(c.holds) > 0), "%v says that ran is %t", c, ran)
	return err
}

func (p *plan) lockOf(l *redislock.Locker, opts []redislock.Option) *redislock.Lock {
	switch key := p.keys[0]; p.kind {
	case shared:
		return l.Shared(key, opts...)
	case reentrant:
		if p.owner != "" {
			opts = append(opts, redislock.WithOwner(p.owner))
		}
		return l.Reentrant(key, opts...)
	case semaphore:
		return l.Semaphore(key, p.permits, append(opts, redislock.WithWeight(p.weight))...)
	case multi:
		return l.Multi(p.keys, opts...)
	default:
		return l.Mutex(key, opts...)
	}
}

// operate makes the calls of an onlooker or an operator.
func (w *world) operate(ctx context.Context, c *call) error {
	l, key, holders := w.instances[c.instance].locker, c.keys[0], 0
	switch c.verb {
	case force:
		return l.ForceUnlock(ctx, key)
	case watch:
		// What it last yielded stands until it yields again.
		since := never
		stood := func() {
			if now := w.now(); since < now {
				c.sightings = append(c.sightings, sighting{span{now - pollDelay - w.exchange(), now}, holders})
			}
		}
		for status, err := range l.Watch(ctx, key) {
			if stood(); errors.Is(err, redislock.ErrClosed) {
				return err
			} else if since, holders = w.now(), len(status.Holders); err != nil {
				since = never
			}
		}
		stood()
		return nil
	case list:
		for status, err := range l.List(ctx, key) {
			if err != nil {
				return err
			}
			w.require(status.Key == key && holders == 0, "%v lists %q wrongly", c, status.Key)
			holders = len(status.Holders)
		}
	default:
		status, err := l.Inspect(ctx, key)
		if holders = len(status.Holders); err != nil {
			return err
		} else if c.verb == revoke && holders > 0 {
			c.revoked = status.Holders[0].ID
			return l.Revoke(ctx, key, c.revoked)
		}
	}
	c.sightings = append(c.sightings, sighting{span{c.from, w.now()}, holders})
	return nil
}
