package promises

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/link"
)

// never is later than anything that happens, and can still be added to.
const never = 120 * 365 * 24 * time.Hour

// A span is a stretch of time since the scenario began.
type span struct{ from, to time.Duration }

func (s span) String() string             { return fmt.Sprintf("%v to %v", s.from, s.to) }
func (s span) length() time.Duration      { return s.to - s.from }
func (s span) meets(o span) bool          { return s.from <= o.to && o.from <= s.to }
func (s span) covers(o span) bool         { return s.from <= o.from && o.to <= s.to }
func (s span) within(o span) span         { return span{max(s.from, o.from), min(s.to, o.to)} }
func (s span) wider(d time.Duration) span { return span{s.from - d, s.to + d} }

// A world is a scenario's servers and instances, and the record of what happened to them.
type world struct {
	scenario
	began       time.Time
	servers     []*miniredis.Miniredis
	instances   []*instance
	lagging     atomic.Int32 // faults that keep a replica behind
	running     sync.WaitGroup
	lastCommand atomic.Pointer[[]string] // that a server was sent, or that a script ran

	mu       sync.Mutex // guards the lists below and the instances' faults, while the scenario plays
	calls    []*call
	holds    []*hold
	troubles []trouble
	findings []string
}

// An instance is a process with a Locker, and its own link to each node.
type instance struct {
	instancePlan
	locker    *redislock.Locker
	links     []*link.Link
	hookDelay atomic.Int64
	faults    int
	closedAt  time.Duration // when Close or Shutdown was called
	events    map[redislock.EventType]int
}

// A trouble is a fault, for as long as it may be felt.
type trouble struct {
	fault
	span
}

func newWorld(t *testing.T, s scenario) *world {
	w := &world{scenario: s, began: time.Now()}
	for range s.nodes {
		m := fakeredis.Start(t)
		conn, err := m.Dial() // makes the server that takes the hook
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		m.Server().SetPreHook(w.answerAsRedis(len(w.servers)))
		w.servers = append(w.servers, m)
	}
	for _, p := range s.instances {
		in := &instance{instancePlan: p, closedAt: never, events: map[redislock.EventType]int{}}
		var clients []redis.UniversalClient
		for _, m := range w.servers {
			client, l := fakeredis.Connect(t, m, func(o *redis.Options) { o.ReadTimeout = p.readTimeout })
			l.Delay(s.latency)
			client.AddHook(in)
			clients, in.links = append(clients, client), append(in.links, l)
		}
		opts := append(w.optionsFor(in, p.defaults), redislock.WithPrefix(s.prefix))
		if p.noChecks {
			opts = append(opts, redislock.WithoutChecks())
		}
		if s.nodes == 1 {
			locker, err := redislock.New(clients[0], opts...)
			require.NoError(t, err)
			in.locker = locker
		} else {
			redlock, err := redislock.NewRedlock(clients, opts...)
			require.NoError(t, err)
			in.locker = redlock.Locker
		}
		t.Cleanup(func() { _ = in.locker.Close() })
		w.instances = append(w.instances, in)
	}
	return w
}

// answerAsRedis stands in for an old primary with two replicas.
func (w *world) answerAsRedis(node int) server.Hook {
	return func(c *server.Peer, command string, args ...string) bool {
		w.lastCommand.Store(new(append([]string{command}, args...)))
		switch {
		case command == "WAIT":
			c.WriteInt(2 - min(1, int(w.lagging.Load())))
		case command == "INFO" && slices.ContainsFunc(args, func(a string) bool { return strings.EqualFold(a, "server") }):
			info := fmt.Sprintf("# Server\r\nuptime_in_seconds:%.0f\r\n", 1e6+w.now().Seconds())
			if w.named {
				info += fmt.Sprintf("run_id:%040d\r\nredis_mode:standalone\r\n", node)
			}
			c.WriteBulk(info)
		default:
			return false
		}
		return true
	}
}

func (in *instance) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (in *instance) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

// ProcessPipelineHook holds commands back before they are encoded, as a starved goroutine would.
func (in *instance) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		time.Sleep(time.Duration(in.hookDelay.Load()))
		return next(ctx, cmds)
	}
}

const defaultTTL = 30 * time.Second

func (o options) timeToLive() time.Duration { return min(cmp.Or(o.ttl, defaultTTL), century) }

// century is the most that the library makes of any duration.
const century = 100 * 365 * 24 * time.Hour

func validity(ttl time.Duration) time.Duration { return ttl - ttl/100 - 2*time.Millisecond }

func (w *world) optionsFor(in *instance, o options) (opts []redislock.Option) {
	add := func(given bool, opt redislock.Option) {
		if given {
			opts = append(opts, opt)
		}
	}
	add(o.ttl > 0, redislock.WithTTL(o.ttl))
	add(o.renewEvery > 0, redislock.WithRenewEvery(o.renewEvery))
	add(o.minHold > 0, redislock.WithMinHold(o.minHold))
	add(o.maxHold > 0, redislock.WithMaxHold(o.maxHold))
	add(o.poll > 0, redislock.WithPolling(o.poll))
	add(o.guard > 0, redislock.WithRestartGuard(o.guard))
	add(o.deadlockTimeout > 0, redislock.WithDeadlockTimeout(o.deadlockTimeout))
	add(o.linger > 0, redislock.WithLinger(o.linger))
	add(o.priority > 0, redislock.WithPriority(o.priority))
	add(o.replicas > 0, redislock.WithReplicas(o.replicas))
	add(o.metadata > 0, redislock.WithMetadata(strings.Repeat("& ", o.metadata)[:o.metadata]))
	add(o.noWatchdog, redislock.WithoutWatchdog())
	add(o.hook, redislock.WithHook(func(ctx context.Context, e redislock.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if in.events[e.Type]++; e.Type == redislock.EventDeadlock {
			ctx.Value(callKey{}).(*call).deadlockAt = w.now()
		}
	}))
	return opts
}

func (w *world) now() time.Duration { return time.Since(w.began) }

// require notes a broken promise, unless ok.
func (w *world) require(ok bool, format string, args ...any) {
	if !ok {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.findings = append(w.findings, fmt.Sprintf("at %v: ", w.now())+fmt.Sprintf(format, args...))
	}
}

// note adds to one of the world's lists.
func note[T any](w *world, list *[]T, item T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*list = append(*list, item)
}

func (w *world) at(d time.Duration, f func()) {
	w.running.Go(func() {
		time.Sleep(d)
		f()
	})
}

// play returns when every call has, and every fault is over.
func (w *world) play() {
	for _, p := range w.scenario.calls {
		w.at(p.at, func() { w.perform(context.Background(), p, nil) })
	}
	for _, f := range w.faults {
		w.at(f.at, func() { w.strike(f) })
	}
	for _, in := range w.instances {
		if in.closeAt > 0 {
			in.closedAt = in.closeAt
			w.at(in.closeAt, func() { w.close(in) })
		}
	}
	w.running.Wait()
}

func (w *world) close(in *instance) {
	if in.shutdown == 0 {
		w.require(in.locker.Close() == nil, "Close failed")
	} else {
		ctx, cancel := context.WithTimeout(context.Background(), in.shutdown)
		defer cancel()
		w.require(in.locker.Shutdown(ctx) == nil || ctx.Err() != nil, "promise 12: Shutdown failed before its context ended")
	}
	w.require(w.now() <= in.closeAt+in.shutdown+releaseLimit, "promise 12: closing took over %v", releaseLimit)
}

// recovery is how long a fault may be felt after its end. go-redis dials again within a second, and
// the library repeats a request within another.
const recovery = 2 * time.Second

// strike begins a fault. An instance's faults that overlap all end with the last of them.
func (w *world) strike(f fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	in, from := w.instances[f.instance], w.now()
	in.faults++
	for _, l := range in.links[f.firstNode:] {
		switch f.harm {
		case cut:
			l.Cut()
		case stall:
			l.Stall()
		case mute:
			l.Mute()
		case slow:
			l.Delay(w.latency + f.length/4)
		case loseReply:
			l.LoseReply("\r\n")
			l.LoseReply("evalsha")
		case lateReply:
			l.DelayReply("\r\n", f.length)
		case slowHook:
			in.hookDelay.Store(int64(f.length / 4))
		}
	}
	if f.harm == replicaLag {
		w.lagging.Add(1)
	}
	w.troubles = append(w.troubles, trouble{f, span{from, never}})
	w.at(f.length, func() {
		if f.harm == replicaLag {
			w.lagging.Add(-1)
		}
		w.heal(f.instance)
	})
}

func (w *world) heal(instance int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	in := w.instances[instance]
	if in.faults--; in.faults > 0 {
		return
	}
	in.hookDelay.Store(0)
	for _, l := range in.links {
		l.Heal()
		l.Disarm()
		l.Delay(w.latency)
	}
	for i := range w.troubles {
		if t := &w.troubles[i]; t.instance == instance && t.to == never {
			t.to = w.now() + recovery
			if t.harm == slow || t.harm == lateReply || t.harm == slowHook {
				t.to += t.fault.length // for what is on its way
			}
		}
	}
}

// anyone stands for every instance.
const anyone = -1

// troubled returns for how much of s an instance had trouble, or more. It is positive if it had any.
func (w *world) troubled(instance int, s span) (sum time.Duration) {
	for _, t := range w.troubles {
		if t.meets(s) && (instance == anyone || instance == t.instance || t.harm == replicaLag) {
			sum += 1 + t.within(s).length()
		}
	}
	return sum
}

// String tells what happened.
func (w *world) String() string {
	lines := []string{w.GoString()}
	for i, in := range w.instances {
		lines = append(lines, fmt.Sprintf("instance %d: read timeout %v, WithoutChecks %t, closed at %v, Shutdown for %v", i, in.readTimeout, in.noChecks, in.closedAt, in.shutdown))
	}
	for _, t := range w.troubles {
		lines = append(lines, fmt.Sprintf("instance %d, nodes from %d: %s for %v from %v", t.instance, t.firstNode, t.harm, t.fault.length, t.from))
	}
	for _, c := range w.calls {
		lines = append(lines, c.describe())
		for _, h := range c.holds {
			lines = append(lines, "    "+h.describe())
		}
	}
	return strings.Join(lines, "\n")
}
