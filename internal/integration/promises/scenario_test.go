package promises

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/redislock/redislock"
)

// A scenario is all that is decided in advance.
type scenario struct {
	nodes     int           // several make a Redlock
	scale     time.Duration // about how long things take
	latency   time.Duration // each way
	prefix    string
	named     bool // the servers say who they are, as real ones do
	instances []instancePlan
	calls     []*plan
	faults    []fault
}

// GoString keeps rapid's log short. A failure prints what happened instead.
func (s scenario) GoString() string {
	return fmt.Sprintf("%d nodes, %v away, prefix %q, %d calls", s.nodes, s.latency, s.prefix, len(s.calls))
}

// An instancePlan is for one process, with one Locker.
type instancePlan struct {
	readTimeout time.Duration
	noChecks    bool
	hasDefaults bool // its calls then give no options of their own
	defaults    options
	closeAt     time.Duration // 0 for after the scenario
	shutdown    time.Duration // how long a Shutdown may take, or 0 for Close
}

// options has a zero for each one that is not given.
type options struct {
	ttl, renewEvery, minHold, maxHold, poll, guard, deadlockTimeout, linger time.Duration
	priority, replicas, metadata                                            int
	noWatchdog, hook                                                        bool
}

func (o options) String() string {
	var given []string
	for field, value := range reflect.ValueOf(o).Fields() {
		switch {
		case value.IsZero():
		case field.Type == reflect.TypeFor[time.Duration]():
			given = append(given, fmt.Sprint(field.Name, " ", time.Duration(value.Int())))
		default:
			given = append(given, fmt.Sprint(field.Name, " ", value))
		}
	}
	return strings.Join(given, ", ")
}

type (
	verb   string
	kind   string
	action string
	ending string
	harm   string
)

const (
	lock       verb = "Lock"
	do         verb = "Do"
	lead       verb = "Lead"
	once       verb = "Once"
	onceResult verb = "Lock.Once"
	spread     verb = "Spread"
	resume     verb = "Resume"
	watch      verb = "Watch"
	inspect    verb = "Inspect"
	list       verb = "List"
	revoke     verb = "Revoke"
	force      verb = "ForceUnlock"

	mutex     kind = "Mutex"
	shared    kind = "Shared"
	reentrant kind = "Reentrant"
	semaphore kind = "Semaphore"
	multi     kind = "Multi"

	fence     action = "Fence"
	extend    action = "Extend"
	wanted    action = "Wanted"
	downgrade action = "Downgrade"
	transact  action = "Tx"
	nest      action = "call"
	slot      action = "Slot"
	stumble   action = "fault"

	finish      ending = "finishes"
	fail        ending = "fails"
	panics      ending = "panics"
	unlockTwice ending = "unlocks twice"
	leaveIfLost ending = "hangs, and does not unlock a lost lease"
	abandon     ending = "abandons"
	passOn      ending = "passes its lease on"

	cut        harm = "cut"
	stall      harm = "stalled"
	mute       harm = "muted"
	slow       harm = "slow"
	loseReply  harm = "loses replies"
	lateReply  harm = "delays a reply"
	slowHook   harm = "slow go-redis hook"
	replicaLag harm = "one of two replicas lags"
)

func (v verb) takesLock() bool {
	return v == lock || v == do || v == resume || v.campaigns() || v.isOnce()
}
func (v verb) campaigns() bool { return v == lead || v == spread }
func (v verb) isOnce() bool    { return v == once || v == onceResult }

// A plan is for one call.
type plan struct {
	instance int
	at       time.Duration
	verb     verb
	kind     kind
	keys     []string // sorted; several only for a Multi or a Spread
	options
	owner           string
	permits, weight int
	wait, keep      time.Duration
	detach          bool
	stop            stop
	steps           []step // of its holder
	work            time.Duration
	ending          ending
	heir            *plan // resumes a lease that is passed on
}

// lingers reports whether a default of WithLinger applies to the call.
func (p *plan) lingers() bool {
	return p.linger > 0 && p.kind == mutex && (p.verb == lock || p.verb == do)
}

// A stop says when a call's context ends.
type stop struct {
	after    time.Duration
	deadline bool // and not a cancellation
	atLook   int  // or else just as the library looks at it for the nth time; 0 for never
}

// A step is something that a holder does.
type step struct {
	action   action
	after    time.Duration
	stop     stop
	ttl      time.Duration // for Extend
	priority int           // for Wanted
	inner    *plan
	fault    fault
}

// A fault is between one instance and some of the nodes.
type fault struct {
	instance, firstNode int // it strikes that node and those after it
	harm                harm
	at, length          time.Duration
}

// A drawer draws one scenario. Each has a small palette, because features meet more often among a
// few of them than among all.
type drawer struct {
	*rapid.T
	*scenario
	keys      []string
	verbs     []verb
	onlookers []verb
	crowd     int // of onlookers
	kinds     []kind
	actions   []action
	endings   []ending
	harms     []harm
	options   []func(*drawer, *options)
	stops     bool // contexts end early
	stumbles  bool // faults begin just as holders send something
}

// below is uniform, which rapid's integers are not. It shrinks towards 0.
func (d *drawer) below(n int) int {
	const bits = 10
	v := 0
	for range bits {
		if v *= 2; rapid.Bool().Draw(d.T, "bit") {
			v++
		}
	}
	return v * n >> bits
}

func (d *drawer) oneIn(n int) bool { return d.below(n) == n-1 }

func pick[T any](d *drawer, from ...T) T { return from[d.below(len(from))] }

// several returns least to most picks, which may repeat.
func several[T any](d *drawer, least, most int, from ...T) []T {
	picks := make([]T, least+d.below(most-least+1))
	for i := range picks {
		picks[i] = pick(d, from...)
	}
	return picks
}

// between makes each order of magnitude equally likely.
func (d *drawer) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), float64(d.below(1000))/1000))
}

// moment is within a few round trips, or on the scenario's scale.
func (d *drawer) moment(scales int) time.Duration {
	if d.oneIn(4) {
		return d.latency * time.Duration(d.below(12))
	}
	return d.scale * time.Duration(d.below(100*scales)) / 100
}

// period is for something that repeats. It goes down to least only where the scenario is brief,
// since each repeat costs time.
func (d *drawer) period(least time.Duration) time.Duration {
	least = max(least, d.scale/3)
	return pick(d, d.between(least, 10*least), d.between(least, 10*least), d.between(least, time.Hour), d.between(time.Minute, time.Hour), redislock.Forever)
}

func (d *drawer) length() time.Duration {
	return pick(d, time.Millisecond, d.between(time.Millisecond, d.scale), d.between(d.scale, 4*d.scale), d.between(time.Millisecond, 24*time.Hour))
}

var optionDrawers = []func(*drawer, *options){
	func(d *drawer, o *options) { o.ttl = d.period(10 * time.Millisecond) },
	func(d *drawer, o *options) { o.ttl = d.between(max(10*time.Millisecond, d.scale/3), 3*d.scale) },
	func(d *drawer, o *options) { o.renewEvery = d.period(time.Millisecond) },
	func(d *drawer, o *options) { o.minHold = d.length() },
	func(d *drawer, o *options) { o.maxHold = d.length() },
	func(d *drawer, o *options) { o.poll = d.period(time.Millisecond) },
	func(d *drawer, o *options) { o.poll = d.between(time.Second, 10*time.Minute) },
	func(d *drawer, o *options) { o.guard = d.between(time.Minute, 24*time.Hour) },
	func(d *drawer, o *options) { o.deadlockTimeout = d.length() },
	func(d *drawer, o *options) { o.priority = d.below(10) },
	func(d *drawer, o *options) { o.metadata = pick(d, 1, 100, 16<<10) },
	func(_ *drawer, o *options) { o.noWatchdog = true },
	func(_ *drawer, o *options) { o.hook = true },
}

// themes add to a palette the features that share some machinery, and the faults that test it.
var themes = []func(*drawer){
	func(d *drawer) { // all that one poll serves
		d.actions, d.onlookers, d.crowd = append([]action{wanted}, d.actions...), []verb{watch}, 4
		d.keys, d.scale, d.stumbles = allKeys[:2], 700*time.Millisecond, false
	},
	func(d *drawer) { // writes that a lease makes
		d.nodes, d.stumbles = 1, true
		d.actions, d.harms = append(d.actions, transact, pick(d, fence, slot, extend)), append(d.harms, slowHook, replicaLag)
		d.options = append(d.options, func(d *drawer, o *options) { o.replicas = pick(d, 0, 1, 2, 2) })
	},
	func(d *drawer) { // many callers of one job
		d.verbs, d.keys = append(d.verbs[:1], once, onceResult), allKeys[:1]
	},
	func(d *drawer) { // waits that hold other keys, for long enough to be looked into
		d.actions, d.keys, d.scale = append([]action{nest}, d.actions...), allKeys[:2], 700*time.Millisecond
		d.options = append(d.options, func(d *drawer, o *options) { o.hook, o.deadlockTimeout = true, d.length() })
	},
}

var allKeys = []string{"a", "b ü", "{c}[*"}

// drawOptions drops what would be ErrInvalid.
func (d *drawer) drawOptions() (o options) {
	for _, draw := range d.options {
		if !d.oneIn(3) {
			draw(d, &o)
		}
	}
	if o.noWatchdog || o.renewEvery >= validity(o.timeToLive()) {
		o.renewEvery = 0
	}
	if o.poll > 0 || d.nodes > 1 {
		o.priority = 0
	}
	if o.guard < max(o.timeToLive(), o.minHold) {
		o.guard = 0
	}
	return o
}

func (d *drawer) optionsOn(instance int) options {
	if in := d.instances[instance]; in.hasDefaults {
		return in.defaults
	}
	return d.drawOptions()
}

func drawScenario(t *rapid.T) scenario {
	d := &drawer{T: t, scenario: &scenario{}}
	d.nodes = pick(d, 1, 1, 1, 1, 3)
	d.scale = pick(d, 20*time.Millisecond, 200*time.Millisecond, 700*time.Millisecond, 700*time.Millisecond, 3*time.Second)
	d.latency = d.between(100*time.Microsecond, min(15*time.Millisecond, d.scale/20))
	d.named = d.oneIn(4)
	d.prefix = pick(d, "", "", "app:", "{a b}*\x00é")
	d.keys = allKeys[:1+d.below(3)]
	d.verbs = several(d, 1, 2, lock, lock, lock, lock, do, lead, spread, once, once, onceResult)
	d.kinds = several(d, 1, 3, mutex, mutex, mutex, shared, reentrant, semaphore, semaphore, multi)
	d.actions = several(d, 0, 4, fence, slot, extend, wanted, wanted, downgrade, transact, transact, nest, nest)
	d.endings = append(several(d, 0, 2, fail, panics, unlockTwice, leaveIfLost, leaveIfLost, abandon, passOn), finish)
	d.harms = several(d, 1, 2, cut, cut, cut, stall, mute, slow, loseReply, lateReply, slowHook, slowHook)
	d.options = several(d, 0, 7, optionDrawers...)
	d.onlookers = several(d, 1, 2, watch, watch, inspect, list, revoke, force)
	d.stops, d.stumbles, d.crowd = d.oneIn(2), d.oneIn(2), pick(d, 0, 1, 3)
	if d.oneIn(2) {
		pick(d, themes...)(d)
	}

	lingers := d.oneIn(6)
	for range 1 + d.below(3) {
		p := instancePlan{readTimeout: pick(d, 0, 300*time.Millisecond), noChecks: d.oneIn(3), hasDefaults: d.oneIn(4)}
		if p.hasDefaults {
			p.defaults = d.drawOptions()
		}
		if lingers && !d.oneIn(3) { // leases that share a hold have its options, so this is always a default
			p.hasDefaults, p.defaults = true, d.drawOptions()
			p.defaults.noWatchdog, p.defaults.minHold, p.defaults.maxHold, p.defaults.poll = false, 0, 0, 0
			p.defaults.linger = d.between(time.Millisecond, 2*d.scale)
		}
		if d.oneIn(12) {
			p.closeAt, p.shutdown = 1+d.moment(4), pick(d, 0, d.moment(3))
		}
		d.instances = append(d.instances, p)
	}
	d.calls = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *plan {
		d := *d
		d.T = t
		return d.drawPlan(d.below(len(d.instances)), 0)
	}), 2, 9).Draw(t, "calls")
	d.verbs = d.onlookers
	for range d.crowd {
		d.calls = append(d.calls, d.drawPlan(d.below(len(d.instances)), 0))
	}
	for range pick(d, 0, 0, 1, 3) {
		d.faults = append(d.faults, d.drawFault(d.below(len(d.instances))))
	}
	return *d.scenario
}

func (d *drawer) drawFault(instance int) fault {
	f := fault{instance: instance, firstNode: d.below(d.nodes), harm: pick(d, d.harms...), at: d.moment(4), length: d.latency + d.moment(2)}
	if d.oneIn(15) {
		f.length = d.between(time.Second, 45*time.Second)
	}
	return f
}

// drawStop ends every call at some time, since a key may be kept for a day.
func (d *drawer) drawStop(latest time.Duration) stop {
	s := stop{after: latest, deadline: d.oneIn(2)}
	switch {
	case !d.stops:
	case d.oneIn(3):
		s.after = d.moment(3)
	case d.oneIn(2):
		s.atLook = 1 + d.below(8)
	}
	return s
}

func (d *drawer) drawPlan(instance, depth int) *plan {
	p := &plan{instance: instance, verb: pick(d, d.verbs...), kind: pick(d, d.kinds...), keys: []string{pick(d, d.keys...)}, weight: 1}
	p.options = d.optionsOn(instance)
	if depth == 0 {
		p.at = d.moment(2)
	}
	if p.verb == spread && depth > 0 {
		p.verb = lead
	}
	patience := 8 * d.scale
	if depth == 0 && p.verb != spread && (p.kind != multi || p.verb.isOnce()) { // it holds nothing meanwhile, so this costs little
		patience += 2 * min(p.poll, 3*time.Minute)
	}
	p.stop = d.drawStop(patience)
	if !p.verb.takesLock() {
		p.kind, p.stop.after = mutex, min(p.stop.after, 3*time.Second)
		return p
	}
	p.wait = redislock.Forever
	if !p.verb.campaigns() && p.verb != once {
		p.wait = pick(d, redislock.Forever, redislock.Forever, 0, d.moment(3))
	}
	switch {
	case p.verb.isOnce():
		p.kind, p.keep = mutex, d.length()
	case p.verb == spread:
		p.kind, p.keys, p.stop.after = mutex, pick(d, d.keys, d.keys, p.keys), min(p.stop.after+time.Second, 3*time.Second)
	case p.kind == semaphore && d.nodes > 1:
		p.kind = shared
	case p.kind == semaphore:
		p.permits = pick(d, 2, 2, 2, 1, 3, 1<<52)
		p.weight = pick(d, 1, 1, 1, min(2, p.permits), p.permits)
	case p.kind == reentrant:
		p.owner = pick(d, "", "", "one", "one", "another")
	case p.kind == multi:
		p.keys = slices.Compact(slices.Sorted(slices.Values(several(d, 2, 3, d.keys...))))
	}
	p.detach, p.work, p.ending = depth > 0 && d.oneIn(6), pick(d, 0, d.moment(2), d.moment(2)), pick(d, d.endings...)
	if p.ending == leaveIfLost && !d.instances[instance].hasDefaults && d.oneIn(2) {
		p.maxHold = time.Millisecond + d.moment(4)
	}
	stumbleNow := func() (length time.Duration) {
		if !d.stumbles || !d.oneIn(3) {
			return 0
		}
		f := d.drawFault(instance)
		p.steps = append(p.steps, step{action: stumble, fault: f})
		return f.length
	}
	for _, a := range d.actions {
		nested := depth == 2 || slices.ContainsFunc(p.steps, func(s step) bool { return s.action == nest })
		if d.oneIn(4) || a == nest && nested {
			continue
		}
		s := d.drawStep(a, instance, depth)
		if length := stumbleNow(); length > 0 && d.oneIn(2) { // it gives up during that fault
			s.after, s.stop.after = 0, length*time.Duration(d.below(100))/100
		}
		p.steps = append(p.steps, s)
	}
	stumbleNow()
	if p.ending == passOn && p.verb == lock && p.kind != multi {
		heir := *p
		heir.verb, heir.ending, heir.instance, heir.wait, heir.stop = resume, finish, d.below(len(d.instances)), 0, d.drawStop(8*d.scale)
		heir.options, heir.detach = d.optionsOn(heir.instance), false
		heir.steps = slices.DeleteFunc(slices.Clone(p.steps), func(s step) bool { return s.action == nest })
		p.heir = &heir
	}
	return p
}

func (d *drawer) drawStep(a action, instance, depth int) step {
	s := step{action: a, after: pick(d, 0, 0, d.moment(1)), stop: d.drawStop(4 * d.scale)}
	switch a {
	case extend:
		s.ttl = d.period(10 * time.Millisecond)
	case wanted:
		s.priority = pick(d, 0, 0, d.below(12)-1)
	case nest:
		s.inner = d.drawPlan(instance, depth+1)
	}
	return s
}
