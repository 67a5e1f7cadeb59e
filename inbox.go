package redislock

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redislock/redislock/internal/alarm"
	"github.com/redislock/redislock/internal/subscription"
)

// linger is how long the subscription outlives its last waiter.
const linger = time.Second

// An inbox passes the messages on a Locker's channel to its waiters. It is
// subscribed only while one of them has been refused.
type inbox struct {
	locker *Locker
	id     string // a UUID; the scripts find the channel by it

	mu          sync.Mutex
	tickets     uint64
	waiters     map[string]*waiter
	listening   int
	unsubscribe context.CancelFunc // nil while not subscribed
	idle        alarm.Alarm
	closed      bool
}

// A waiter is one call's place in one queue.
type waiter struct {
	ticket    string
	wake      chan struct{}
	try       atomic.Int64 // its latest request
	granted   atomic.Int64 // the request that the latest message named
	listening bool         // guarded by inbox.mu
}

// join returns a new waiter. Call it before the request that may queue the waiter,
// whose reply a message can overtake.
func (in *inbox) join() *waiter {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.tickets++
	w := &waiter{ticket: in.id + ":" + strconv.FormatUint(in.tickets, 10), wake: make(chan struct{}, 1)}
	in.waiters[w.ticket] = w
	return w
}

// listen subscribes on behalf of a waiter that was refused.
func (in *inbox) listen(w *waiter) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !w.listening {
		w.listening = true
		in.listening++
	}
	if in.unsubscribe != nil || in.closed {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	in.unsubscribe = cancel
	for _, node := range in.locker.nodes {
		in.locker.work.Go(func() { subscription.Run(ctx, node.Client, "redislock:"+in.id, in.wakeAll, in.deliver) })
	}
}

func (in *inbox) leave(w *waiter) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.waiters, w.ticket)
	if !w.listening {
		return
	}
	if in.listening--; in.listening == 0 && !in.closed {
		in.locker.clock.Set(&in.idle, time.Now().Add(linger), in)
	}
}

// Ring unsubscribes if nobody is waiting.
func (in *inbox) Ring() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.unsubscribe != nil && (in.listening == 0 || in.closed) {
		in.unsubscribe()
		in.unsubscribe = nil
	}
}

func (in *inbox) close() {
	in.mu.Lock()
	in.closed = true
	in.locker.clock.Clear(&in.idle)
	in.mu.Unlock()
	in.Ring()
}

// wakeAll makes every waiter ask again: while the subscription was not live, a
// message may have been missed.
func (in *inbox) wakeAll() {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, w := range in.waiters {
		w.nudge()
	}
}

func (in *inbox) deliver(message string) {
	ticket, number, _ := strings.Cut(message, " ")
	try, _ := strconv.ParseInt(number, 10, 64) // without one it is a mere hint
	in.mu.Lock()
	defer in.mu.Unlock()
	if w := in.waiters[ticket]; w != nil {
		w.granted.Store(try)
		w.nudge()
	}
}

func (w *waiter) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *waiter) nextTry() string { return strconv.FormatInt(w.try.Add(1), 10) }

// sleep waits for a message, for at most d. It reports whether the lock was
// handed over after the waiter's latest request. A message that names an earlier
// request proves nothing: the hold it announces may have expired since.
func (w *waiter) sleep(ctx context.Context, d time.Duration) (granted bool) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-w.wake:
	case <-timer.C:
	case <-ctx.Done():
		return false
	}
	return w.granted.Load() == w.try.Load()
}
