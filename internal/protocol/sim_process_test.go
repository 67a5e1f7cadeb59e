package protocol_test

import (
	"slices"
	"strconv"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

// A process is one Locker: a protocol.Client, and its protocol.Driver.
type process struct {
	world   *world
	id      int
	client  *protocol.Client
	clock   clock
	links   []*link
	trouble trouble // its pauses
	workers int
	jobs    int // that are not over

	notices  []func()        // from the Client, to be acted on once it has returned
	alarms   []protocol.Time // for which a tick is scheduled, latest first
	tickFunc func()
	attempts int // to subscribe

	pausedUntil        time.Duration
	crashed, stopping  bool
	deafUntil          time.Duration // a subscription is broken without its knowing
	closedAt           time.Duration // or Never
	lastPermanentError time.Duration
	lastCallEnded      time.Duration

	onSend func(*protocol.Request) // for a test that watches its requests
}

func (w *world) newProcess() *process {
	p := &process{
		world: w, id: len(w.processes), clock: w.newClock(1 + w.upTo(time.Hour)),
		trouble: noTrouble, closedAt: protocol.Never, lastPermanentError: longAgo, deafUntil: longAgo,
	}
	p.client = protocol.NewClient(protocol.Policy{Nodes: w.nodeCount, Redlock: w.nodeCount > 1, Checks: !w.noChecks}, p, w.Uint64())
	p.tickFunc = p.tick
	for _, n := range w.nodes {
		p.links = append(p.links, &link{world: w, process: p, node: n, latency: w.latency - w.upTo(w.latency*4/5), trouble: noTrouble})
	}
	w.processes = append(w.processes, p)
	return p
}

func (p *process) time() protocol.Time { return p.clock.read(p.world.now) }

func (p *process) closed() bool { return p.closedAt != protocol.Never }

// handle runs do, which may call the Client, and then does what the Client has asked for.
func (p *process) handle(do func()) {
	p.client.SetTime(p.time())
	do()
	p.takeNotice()
	for _, l := range p.links {
		if l.queued > 0 {
			l.flush()
		}
	}
	if next := p.client.NextTimer(); next != protocol.Never && (len(p.alarms) == 0 || next < p.alarms[len(p.alarms)-1]) {
		p.alarms = append(p.alarms, next)
		p.world.at(p.clock.when(next), p, p.tickFunc)
	}
}

func (p *process) takeNotice() {
	for i := 0; i < len(p.notices); i++ { // one may lead to another
		p.notices[i]()
	}
	p.notices = p.notices[:0]
}

func (p *process) tick() {
	p.alarms = p.alarms[:len(p.alarms)-1]
	for ticks := 0; p.client.Tick(); ticks++ {
		if p.takeNotice(); ticks > 1_000_000 {
			p.world.violate(ruleNothingLeft, "", "p%d's timers fire for ever", p.id)
		}
	}
}

// reply tells the Client of the reply to a request that left at sent.
func (p *process) reply(r *protocol.Request, reply *protocol.Reply, sent time.Duration) {
	if r.Op <= protocol.OpAcquire || r.Op == protocol.OpRenew {
		p.world.jobOf(r.Token).observeHeard(p.world.nodes[r.Node], r, reply, sent)
	}
	if reply.Status == protocol.Failed && reply.Failure.Permanent {
		p.lastPermanentError = p.world.now
	}
	if reply.Server != nil {
		p.links[r.Node].observeIdentity(reply.Server)
	}
	if reply.Status == protocol.Yes && r.Op != protocol.OpRelease && r.Op != protocol.OpCheck && r.Token != "" {
		p.world.jobOf(r.Token).observeYes(p, p.time()-r.Sent)
	}
	p.client.Reply(r, reply)
	p.takeNotice()
	if r.Op == protocol.OpRenew && reply.Status == protocol.Yes && !reply.Unreplicated {
		p.world.jobOf(r.Token).observeRenewal(r)
	}
}

func (p *process) receive(key string, m model.Message) {
	if p.world.tracing {
		p.world.log(key, "  p%d receives %s", p.id, describeMessage(m))
	}
	switch m.Kind {
	case model.HandedOver:
		p.world.counts[handOvers]++
		p.client.HandedOver(m.Ticket, m.Sent)
	case model.Woken:
		p.client.Woken(m.Ticket)
	case model.JobDone:
		p.client.JobDone(m.Ticket)
	}
}

func (p *process) Send(r *protocol.Request) {
	l := p.links[r.Node]
	l.queues[r.Urgency] = append(l.queues[r.Urgency], r)
	l.queued++
	if r.Op <= protocol.OpAcquire {
		if j := p.world.jobOf(r.Token); j.process == p {
			j.observeAsking(r)
			j.checkAskedKind(r)
			j.claim(r.Key).confirmed[r.Node] = false
		}
	}
	if r.Op == protocol.OpRelease && r.Spec != nil {
		if c := p.world.jobOf(r.Token).claim(r.Key); c.token == r.Token {
			c.givenBack = true
		}
	}
	if p.onSend != nil {
		p.onSend(r)
	}
}

// Finished runs the function in the call's Data.
func (p *process) Finished(call *protocol.Call) {
	finished, ok := call.Data.(func())
	if !ok {
		p.world.violate(ruleCalls, "", "a call of p%d's finishes twice", p.id)
	}
	call.Data, p.lastCallEnded, p.notices = nil, p.world.now, append(p.notices, finished)
}

func (p *process) Ended(l *protocol.Lease, err *protocol.Error) {
	j := l.Data.(*job)
	p.notices = append(p.notices, func() { j.ended(err) })
}

func (p *process) RenewalFailed(l *protocol.Lease, err *protocol.Error) {
	j := l.Data.(*job)
	j.checkUnavailable(err, j.started, 1)
}

func (p *process) NewToken(l *protocol.Lease) string { return p.world.newToken(l.Data.(*job)) }

func (p *process) Topic(key string) string { return p.world.topic(key) }

func (p *process) Subscribe(topic string) {
	for _, l := range p.links {
		l.subscriptions = append(l.subscriptions, subscription{topic: topic})
		l.connect(topic, 0)
	}
}

func (p *process) Unsubscribe(topic string) {
	for _, l := range p.links {
		l.subscriptions = slices.DeleteFunc(l.subscriptions, func(s subscription) bool { return s.topic == topic })
	}
}

func (p *process) Resubscribe(node int, topic string) { p.links[node].connect(topic, 0) }

// newToken returns a number, which leads back to the job.
func (w *world) newToken(j *job) string {
	w.tokens = append(w.tokens, j)
	return strconv.Itoa(len(w.tokens) - 1)
}

// jobOf returns the job that made a token, which may have a suffix.
func (w *world) jobOf(token string) *job {
	number := 0
	for i := 0; i < len(token) && token[i] != '#'; i++ {
		number = 10*number + int(token[i]-'0')
	}
	return w.tokens[number]
}
