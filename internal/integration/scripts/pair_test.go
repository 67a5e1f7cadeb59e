package scripts

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
	"github.com/redislock/redislock/internal/transport"
)

// A pair runs each request through the scripts and through the model, and requires the same of both.
type pair struct {
	*server
	stored state

	model     *model.Server
	published []model.Message // by the model
}

// newPair empties s, and makes it a server that has just started.
func newPair(t testingT, s *server, ordered bool) *pair {
	s.load(t, epoch, nil)
	return &pair{server: s, model: model.NewServer(ordered, epoch)}
}

func (p *pair) advance(t testingT, d time.Duration) {
	p.stored = p.stored.at(p.now + d)
	p.load(t, p.now+d, p.stored)
}

func (p *pair) Listeners(client int) int {
	if client == deafClient {
		return 0
	}
	return 1
}

func (p *pair) Publish(m model.Message) { p.published = append(p.published, m) }

// messages returns what a script published, apart from its counts of listeners.
func (o outcome) messages(t testingT) (all []model.Message) {
	for _, c := range o.calls {
		for client := range clients {
			f := formatOf(client, true)
			m, ok := f.ParseMessage(c.message)
			if !ok {
				continue
			}
			require.Equal(t, f.Channel(), c.key)
			message := model.Message{Kind: model.Woken, Client: client, Ticket: m.Ticket, Sent: m.Sent}
			if m.Done {
				message.Kind = model.JobDone
			} else if m.Sent > 0 {
				message.Kind = model.HandedOver
			}
			all = append(all, message)
		}
	}
	return all
}

// encode returns what the library would send for a request.
func (p *pair) encode(client int, r *protocol.Request) invocation {
	var cmd transport.Command
	r.Key = lockKey
	formatOf(client, p.model.Ordered).Encode(r, &cmd, func(at protocol.Time) time.Time { return time.Unix(0, 0).Add(epoch + at) })
	in := invocation{script: "setnx", keys: cmd.Keys, args: cmd.Args, fallback: cmd.Fallback}
	for name, script := range library {
		if script == cmd.Script {
			in.script = name
		}
	}
	return in
}

func (o outcome) decode(r *protocol.Request) protocol.Reply {
	if q := r.Query; q != nil && (q.Script == "scankeys.lua" || q.Script == "holding.lua") { // the transport reads these
		return protocol.Reply{Status: protocol.Yes, Fields: strings.Fields(fmt.Sprint(o.reply))}
	}
	sawQueue := r.Op == protocol.OpSetNX && !r.LockKeyOnly && o.after.has(queueKey)
	return format.Decode(r, &transport.Reply{Value: o.reply, Found: sawQueue})
}

func queryRequest[T any](q *format.Query[T]) protocol.Request {
	return protocol.Request{Command: protocol.Command{Op: protocol.OpQuery, Query: &q.Query}}
}

func inspectRequest() protocol.Request {
	return queryRequest(format.Inspect(lockKey, format.Inspection{}))
}

func isRevoke(r *protocol.Request) bool { return r.Query != nil && r.Query.Script == "revoke.lua" }

// send runs a request on both, and compares nothing.
func (p *pair) send(t testingT, client int, r *protocol.Request) (outcome, protocol.Reply) {
	p.published = nil
	out := p.run(t, p.encode(client, r)).succeeded(t)
	p.stored = out.after
	if isRevoke(r) {
		reply := protocol.Reply{Status: protocol.Yes, Fields: []string{}}
		if p.model.Revoke(p.now, lockKey, r.Token) {
			reply.Fields = []string{r.Token}
		}
		return out, reply
	} else if r.Query != nil {
		return out, protocol.Reply{Status: protocol.Yes}
	}
	return out, p.model.Run(p.now, client, r, p)
}

// compare checks the replies to a request, its messages, and the state that it leaves.
func (p *pair) compare(t testingT, client int, r protocol.Request) protocol.Reply {
	if r.Query != nil && r.Query.Script == "inspect.lua" {
		return p.compareState(t)
	}
	out, want := p.send(t, client, &r)
	got := out.decode(&r)
	holds, queue := p.model.State(p.now, lockKey)
	if len(holds) == 0 || holds[0].Kind != protocol.MutexKind { // a hash may keep the expiry of a hold that has left
		require.GreaterOrEqual(t, got.Expiry, want.Expiry)
		got.Expiry = want.Expiry
	}
	require.Equal(t, want.Rival != 0, got.Rival != 0, "whether a rival is named")
	if got.Rival = want.Rival; r.Op != protocol.OpFence {
		got.Fence = 0
	}
	require.Equal(t, want, got, "reply")
	require.Equal(t, p.published, out.messages(t), "messages")
	if r.Op == protocol.OpRelease && got.Status == protocol.Yes && len(holds) == 0 {
		require.False(t, p.stored.has(lockKey), "the last release left the key")
	}
	require.Equal(t, len(queue) > 0, p.stored.has(queueKey), "whether there is a queue")
	p.compareState(t)
	return want
}

// inspect reads every page of the lock.
func (p *pair) inspect(t testingT) *format.Survey {
	q := format.Inspect(lockKey, format.Inspection{})
	var pages protocol.Pages
	for next := &q.Query; next != nil; next = q.NextPage(pages) {
		r := &protocol.Request{Command: protocol.Command{Op: protocol.OpQuery, Query: next}}
		out, _ := p.send(t, 0, r)
		pages = append(pages, out.decode(r).Fields)
	}
	survey, ok := q.Decide(protocol.Answers{pages})
	require.True(t, ok, "the pages %q", pages)
	return survey
}

func (p *pair) compareState(t testingT) protocol.Reply {
	survey := p.inspect(t)
	var wantHolds []format.StoredHold
	holds, _ := p.model.State(p.now, lockKey)
	for _, h := range holds {
		wantHolds = append(wantHolds, format.StoredHold{Token: h.Token, Kind: h.Kind, Holder: h.Holder, Since: h.Since.Milliseconds(), Left: h.Expiry - p.now.Truncate(time.Millisecond)})
	}
	require.Equal(t, comparableHolds(wantHolds), comparableHolds(survey.Anywhere()), "holds")

	var wantWaiters []format.StoredWaiter
	for _, w := range p.model.LiveWaiters(p.now, lockKey) {
		wantWaiters = append(wantWaiters, format.StoredWaiter{Token: w.Token, Kind: w.Kind, Holder: w.Holder, Priority: w.Priority})
	}
	require.Equal(t, len(wantWaiters), survey.Waiting, "how many wait")
	require.Equal(t, wantWaiters[:min(len(wantWaiters), 100)], survey.Waiters, "waiters")
	p.stored.requireExpiries(t)
	return protocol.Reply{Status: protocol.Yes}
}

// comparableHolds leaves out what the model does not know.
func comparableHolds(holds []format.StoredHold) []format.StoredHold {
	slices.SortFunc(holds, func(a, b format.StoredHold) int { return strings.Compare(a.Token, b.Token) })
	for i := range holds {
		h := &holds[i]
		if h.Kind = format.ParseKind(h.Kind).Name; h.Holder == "" {
			h.Since = 0 // the time in a mutex's token
		}
		h.Holder = h.Holder[strings.LastIndex(h.Holder, "&")+1:] // a semaphore's terms
	}
	return holds
}

// A caller is one call of Lock.
type caller struct {
	client int
	ticket uint64
	place  int64 // that it was last told
	spec   *protocol.Spec
}

func newCaller(n int, kind string, ttl time.Duration) *caller {
	c := &caller{client: n % clients, ticket: uint64(n + 1), spec: &protocol.Spec{Options: &protocol.Options{TTL: ttl}, Kind: kind}}
	if kind != protocol.MutexKind {
		c.spec.Holder = "pid=1"
	}
	return c
}

// token was made long ago, so a hand-over records when the mutex was taken.
func (c *caller) token() string {
	return fmt.Sprintf("00000000-0000-7000-8000-%012d?host=h", c.ticket)
}

func (c *caller) request(op protocol.Op) protocol.Request {
	r := protocol.Request{Command: protocol.Command{Op: op, Token: c.token(), Spec: c.spec, Ticket: c.ticket}, Sent: 1}
	if op != protocol.OpRelease {
		r.TTL = c.spec.TTL
	}
	return r
}

func (c *caller) enqueue() protocol.Request {
	r := c.request(protocol.OpAcquire)
	r.Enqueue = true
	return r
}
