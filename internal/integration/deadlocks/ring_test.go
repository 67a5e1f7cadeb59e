package deadlocks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/link"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

const never = redislock.Forever

// An actor plays a role, and records what really happened. ring.mu guards the record.
type actor struct {
	role
	cancel context.CancelFunc // ends its wait

	ended   time.Duration // when it stopped waiting or crashed, or never
	err     error
	reports []report
}

type report struct {
	at  time.Duration
	err error
}

// A ring carries out a plan.
type ring struct {
	*testenv.Env
	plan    *plan
	began   time.Time
	lockers []*redislock.Locker
	links   []testenv.Links
	others  *redislock.Locker // of those who are busy or queued beside the ring; its links never fail
	finish  chan struct{}     // when closed, those who are busy let go
	running sync.WaitGroup

	mu     sync.Mutex
	actors []*actor
}

func (r *ring) now() time.Duration         { return time.Since(r.began) }
func (r *ring) sleepUntil(t time.Duration) { time.Sleep(t - r.now()) }
func (r *ring) key(i int) string           { return fmt.Sprint("key ", i%len(r.plan.roles)) }

func (r *ring) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// startRing returns at time 0, when every actor has its own key.
func startRing(e *testenv.Env, p *plan) *ring {
	r := &ring{Env: e, plan: p, began: time.Now(), others: e.Locker(), finish: make(chan struct{})}
	for range p.lockers {
		l, links := e.LinkedLocker()
		r.lockers, r.links = append(r.lockers, l), append(r.links, links)
	}
	for _, role := range p.roles {
		r.actors = append(r.actors, &actor{role: role, ended: never})
	}
	// Backwards, so that the key which a Multi waits for is taken already.
	var waits []func()
	for i := range slices.Backward(r.actors) {
		if wait := r.enter(i); r.actors[i].multi {
			r.running.Go(wait)
		} else {
			waits = append(waits, wait)
		}
		r.Settle()
		r.addOthers(i)
		r.Settle()
	}
	for _, wait := range waits {
		r.running.Go(wait)
	}
	for _, f := range p.faults {
		r.running.Go(func() { r.strike(f) })
	}
	return r
}

// locks returns how key i is held by its actor, and how the one before wants it.
func (r *ring) locks(i int, l *redislock.Locker, opts ...redislock.Option) (held, wanted *redislock.Lock) {
	key, heavy := r.key(i), append(slices.Clip(opts), redislock.WithWeight(2))
	switch r.actors[i%len(r.actors)].joint {
	case reentrant:
		return l.Reentrant(key, opts...), l.Reentrant(key, opts...)
	case readers:
		return l.Shared(key, opts...), l.Mutex(key, opts...)
	case behindWriter:
		return l.Shared(key, opts...), l.Shared(key, opts...)
	case fullPermits:
		return l.Semaphore(key, 2, heavy...), l.Semaphore(key, 2, opts...)
	case heavyWaiter:
		return l.Semaphore(key, 2, opts...), l.Semaphore(key, 2, heavy...)
	case sparePermit:
		return l.Semaphore(key, 2, opts...), l.Semaphore(key, 2, opts...)
	default:
		return l.Mutex(key, opts...), l.Mutex(key, opts...)
	}
}

// addOthers adds those who share key i with its actor, or queue for it ahead of the ring.
func (r *ring) addOthers(i int) {
	switch r.actors[i].joint {
	case readers, heavyWaiter, sparePermit:
		lock, _ := r.locks(i, r.others)
		lease := r.Take(lock)
		r.running.Go(func() {
			<-r.finish
			_ = lease.Unlock(r.Ctx)
		})
	case queue, behindWriter:
		r.running.Go(func() { _ = r.others.Do(r.Ctx, r.key(i), testenv.Nothing) })
	default:
	}
}

// enter has actor i take its own key, and returns the rest of what it does.
func (r *ring) enter(i int) (wait func()) {
	a := r.actors[i]
	l := r.lockers[a.locker]
	opts := []redislock.Option{redislock.WithHook(func(_ context.Context, e redislock.Event) {
		if e.Type == redislock.EventDeadlock {
			r.locked(func() { a.reports = append(a.reports, report{r.now(), e.Err}) })
		}
	})}
	opts = append(opts, redislock.WithDeadlockTimeout(*cmp.Or(a.timeout, new(never))))
	ctx, release := r.Ctx, func() {}
	_, wanted := r.locks(i+1, l, opts...)
	if a.multi {
		wanted = l.Multi([]string{r.key(i), r.key(i + 1)}, opts...)
	} else {
		if a.gap == unrenewed {
			opts = append(opts, redislock.WithoutWatchdog())
		}
		held, _ := r.locks(i, l, opts...)
		lease := r.Take(held)
		ctx, release = lease.Context(), func() { _ = lease.Unlock(r.Ctx) }
	}
	if a.gap == detached {
		ctx = redislock.Detach(ctx)
	}
	ctx, a.cancel = context.WithCancel(ctx)
	switch a.gap {
	case quitter:
		time.AfterFunc(r.plan.gapAt, func() { r.locked(func() { a.end(r.now()) }); a.cancel() })
	case crash:
		time.AfterFunc(r.plan.gapAt, func() { r.crash(a.locker) })
	default:
	}
	return func() {
		defer release()
		if r.sleepUntil(a.start); a.gap != busy {
			lease, err := wanted.Lock(ctx, redislock.Forever)
			r.locked(func() { a.err = err; a.end(r.now()) })
			if err == nil {
				_ = lease.Unlock(r.Ctx)
			}
		}
		if a.gap == busy || a.gap == quitter && ctx.Err() != nil {
			<-r.finish
		}
	}
}

func (a *actor) end(at time.Duration) { a.ended = min(a.ended, at) }

// crash closes a Locker's links first, so nothing that it does next reaches Redis.
func (r *ring) crash(locker int) {
	r.locked(func() {
		for _, a := range r.actors {
			if a.locker == locker {
				a.end(r.now())
			}
		}
	})
	r.links[locker].Each((*link.Link).Close)
	_ = r.lockers[locker].Close()
}

func (r *ring) strike(f fault) {
	r.sleepUntil(f.from)
	for _, i := range f.links {
		strikes[f.name](r.links[f.locker][i])
	}
	time.Sleep(f.length)
	for _, i := range f.links {
		r.links[f.locker][i].Heal()
		r.links[f.locker][i].Disarm()
	}
}
