// Package driver runs the protocol. It owns the clock, the mutex and the timer, and passes
// requests, replies and messages between the protocol and the transport.
package driver

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
	"github.com/redislock/redislock/internal/work"
)

// A Driver runs the protocol on whichever goroutine has something to tell it: a
// caller's, a pipeline's (send.go), a subscription's (wakeups.go) or the timer's
// (timer.go). It decides nothing about a lock.
type Driver struct {
	format      format.Format
	nodes       []*transport.Node
	subscribers []*transport.Subscriber
	anyCluster  bool
	clock       clock
	Work        work.Group // the goroutines and hooks that Close waits for
	calls       sync.Pool  // of *call
	spare       sync.Pool  // of *actions

	mu       sync.Mutex // locked by Run, and for reading by Prune
	client   *protocol.Client
	actions  *actions       // nil unless the client has just decided something
	reply    protocol.Reply // the one being told, kept here to spare an allocation
	watchdog watchdog
	waits    []*condition
}

// A LeaseOwner is the API's side of a protocol.Lease, kept as its Data. No user code
// may run in these methods.
type LeaseOwner interface {
	Ended(*protocol.Error)
	RenewalFailed(*protocol.Error)
	NewToken() string
}

// actions are what the client decided, to be done once the mutex is unlocked.
type actions struct {
	sends    []*protocol.Request
	notices  []leaseNotice
	finished []*call
}

type leaseNotice struct {
	tell  func(LeaseOwner, *protocol.Error)
	owner LeaseOwner
	err   *protocol.Error
}

// New returns a Driver that has no nodes yet.
func New(p protocol.Policy, scripts format.Scripts) *Driver {
	d := &Driver{format: format.Format{Scripts: scripts, LockerID: uuid.NewString(), Redlock: p.Redlock}}
	d.clock.start(time.Now())
	d.calls.New = func() any { return &call{done: make(chan struct{}, 1)} }
	d.spare.New = func() any { return new(actions) }
	d.client = protocol.NewClient(p, outputs{d}, rand.Uint64())
	d.watchdog.at = protocol.Never
	return d
}

// AddNode adds an independent server, Sentinel group or Cluster.
func (d *Driver) AddNode(client transport.Client) error {
	node, err := transport.NewNode(client, sender{d}, &d.Work)
	if err != nil {
		return err
	}
	d.subscribers = append(d.subscribers, transport.NewSubscriber(client, d.format.Channel(), listener{d, len(d.nodes)}, &d.Work))
	d.nodes, d.anyCluster = append(d.nodes, node), d.anyCluster || node.IsCluster()
	return nil
}

// Run calls f with the client, and then does what that decided.
func (d *Driver) Run(f func(*protocol.Client)) {
	d.mu.Lock()
	d.readClock(time.Now())
	f(d.client)
	d.armWatchdog()
	if len(d.waits) > 0 {
		d.checkConditions()
	}
	a := d.actions
	d.actions = nil
	d.mu.Unlock()
	if a == nil {
		return
	}
	// A lease that ForceUnlock takes is told before its key is freed, and before the call returns.
	for _, n := range a.notices {
		n.tell(n.owner, n.err)
	}
	for _, r := range a.sends {
		d.nodes[r.Node].Send(r)
	}
	for _, c := range a.finished {
		c.done <- struct{}{}
	}
	clear(a.sends)
	clear(a.notices)
	clear(a.finished)
	a.sends, a.notices, a.finished = a.sends[:0], a.notices[:0], a.finished[:0]
	d.spare.Put(a)
}

func (d *Driver) pending() *actions {
	if d.actions == nil {
		d.actions = d.spare.Get().(*actions)
	}
	return d.actions
}

// outputs is what the protocol calls, under the mutex.
type outputs struct{ *Driver }

func (d outputs) Send(r *protocol.Request) {
	a := d.pending()
	a.sends = append(a.sends, r)
}

func (d outputs) Finished(c *protocol.Call) {
	a := d.pending()
	a.finished = append(a.finished, c.Data.(*call))
}

func (d outputs) Ended(l *protocol.Lease, err *protocol.Error) { d.notify(LeaseOwner.Ended, l, err) }

func (d outputs) RenewalFailed(l *protocol.Lease, err *protocol.Error) {
	d.notify(LeaseOwner.RenewalFailed, l, err)
}

func (d *Driver) notify(tell func(LeaseOwner, *protocol.Error), l *protocol.Lease, err *protocol.Error) {
	a := d.pending()
	a.notices = append(a.notices, leaseNotice{tell, l.Data.(LeaseOwner), err})
}

func (d outputs) NewToken(l *protocol.Lease) string { return l.Data.(LeaseOwner).NewToken() }

// A call is a protocol.Call that a goroutine waits for.
type call struct {
	protocol.Call
	done chan struct{}
}

// Await starts a call and waits for it. If cancellable, it gives the call up when ctx
// ends. Client hooks get the values of ctx either way.
func (d *Driver) Await(ctx context.Context, cancellable bool, start func(*protocol.Client, *protocol.Call)) protocol.Outcome {
	var ended <-chan struct{}
	if cancellable {
		ended = ctx.Done()
	}
	c := d.calls.Get().(*call)
	c.Data, c.Caller = c, ctx
	d.Run(func(client *protocol.Client) { start(client, &c.Call) })
	select {
	case <-c.done:
	case <-ended:
		err := ctx.Err()
		d.Run(func(client *protocol.Client) { client.Cancel(&c.Call, errors.Is(err, context.DeadlineExceeded)) })
		<-c.done
		c.Interrupted = err
	}
	o := c.Outcome
	c.Call = protocol.Call{}
	d.calls.Put(c)
	return o
}

// A condition is a state of the client that a goroutine waits for.
type condition struct {
	holds func(*protocol.Client) bool
	met   chan struct{}
}

// When returns a channel that is closed once holds is true.
func (d *Driver) When(holds func(*protocol.Client) bool) <-chan struct{} {
	c := &condition{holds, make(chan struct{})}
	d.Run(func(*protocol.Client) { d.waits = append(d.waits, c) })
	return c.met
}

func (d *Driver) checkConditions() {
	unmet := d.waits[:0]
	for _, c := range d.waits {
		if c.holds(d.client) {
			close(c.met)
		} else {
			unmet = append(unmet, c)
		}
	}
	d.waits = unmet
}

// Closed reports whether Close has been called.
func (d *Driver) Closed() (closed bool) {
	d.Run(func(c *protocol.Client) { closed = c.Closed() })
	return closed
}

// Close stops the client, and waits for its clean-ups and goroutines until ctx ends.
// Leases can still be released afterwards.
func (d *Driver) Close(ctx context.Context) {
	d.Run((*protocol.Client).Close)
	for i, node := range d.nodes {
		d.subscribers[i].Close()
		node.Close()
	}
	select {
	case <-d.When((*protocol.Client).Idle):
	case <-ctx.Done():
	}
	d.Work.Wait(ctx)
	d.restWatchdog()
}
