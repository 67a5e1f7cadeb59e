package protocol_test

import (
	"slices"
	"time"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/model"
)

// startWorkers starts callers that each do one random job after another.
func (p *process) startWorkers(n int) {
	p.workers = n
	for range n {
		p.rest(false)
	}
}

func (p *process) rest(failed bool) {
	w := p.world
	pause := w.upTo(w.pace)
	switch {
	case p.stopping && w.oneIn(2) || p.closed():
		return
	case failed:
		pause = w.between(w.pace, 2*second)
	case w.oneIn(40): // on the second, so that callers race as cron jobs do
		pause = second - w.now%second
	}
	w.after(pause, p, p.startRandomJob)
}

func (p *process) startRandomJob() {
	w := p.world
	if !w.working {
		return
	}
	first := w.intN(len(w.keys))
	spec, last := pick(&w.dice, w.keys[first].specs...), first
	if spec.Kind == protocol.MutexKind && spec.Remember == 0 && w.oneIn(8) {
		last += w.intN(min(len(w.keys)-first, pick(&w.dice, 2, 3, 3, 4, 4, 12)))
	}
	j := p.newJob(spec, w.keys[first:last+1]...)
	j.worker, j.playful, j.wait, j.work = true, true, w.randomWait(), w.randomWork(spec)
	j.acquire()
	if w.oneIn(25) {
		w.after(w.between(w.latency/4, pick(&w.dice, 4*w.roundTrip(), 5*second)), p, j.cancel)
	}
}

func (w *world) randomWait() time.Duration {
	switch w.intN(10) {
	case 0:
		return 0
	case 1:
		return w.between(w.latency, 40*second)
	default:
		return forever
	}
}

func (w *world) randomWork(spec *protocol.Spec) time.Duration {
	switch {
	case w.oneIn(200):
		return w.between(spec.TTL/8, 2*spec.TTL)
	case w.oneIn(30):
		return w.between(10*ms, second)
	default:
		return w.upTo(w.pace)
	}
}

// play plans what else a job does with its lease.
func (j *job) play() {
	w, p := j.world, j.process
	switch n := w.intN(100); {
	case n < 6:
		w.after(w.upTo(j.work), p, j.fence)
		j.work += w.roundTrip() / 2
	case n < 8:
		ttl := w.between(j.spec.TTL/10, 2*j.spec.TTL)
		if w.guard > 0 {
			ttl = min(ttl, w.guard)
		}
		w.after(w.upTo(j.work), p, func() { j.extend(ttl) })
		j.work += w.roundTrip() / 2
	case n < 9 && len(j.claims) == 1 && j.spec.Remember == 0:
		heir, work := w.randomProcess(), w.randomWork(j.spec)
		w.after(w.upTo(j.work), heir, func() { heir.resume(j, work) })
		j.work += w.roundTrip()
	case n < 10:
		j.work, j.result = 0, protocol.Unused
	case n < 14 && j.spec.Kind == protocol.MutexKind && len(j.claims) == 1 && j.spec.Remember == 0:
		w.after(w.upTo(j.work), p, j.downgrade)
		if j.work += w.roundTrip(); w.nodeCount > 1 && w.oneIn(4) {
			j.work += 200 * ms // long enough to spread
		}
	case n == 14 && w.stormy:
		j.aimRevocation()
	}
	if w.stormy {
		j.aimFault()
	}
}

// aimFault may strike where it does most harm: just after a grant, or around a release.
func (j *job) aimFault() {
	w, p := j.world, j.process
	switch handedOver := j.lease.Until()-p.time() < min(protocol.QueueEntryTTL, j.spec.TTL/2); {
	case handedOver && w.onlyFault == nil && w.oneIn(w.aimOdds/2):
		j.work = 3*second + w.upTo(2*second)
		strike, length := pick[fault](&w.dice, freeze, partition, pause, closeAtOnce), 3*second+w.upTo(second)
		w.after(w.between(ms, 150*ms), nil, func() {
			if !p.crashed {
				strike(p, w.nodes[0], length)
			}
		})
	case w.onlyFault == nil && w.oneIn(2*w.aimOdds/w.nodeCount): // the token goes, and a fault may hide that
		j.work = max(j.work, min(j.spec.TTL, 12*second))
		at := w.upTo(j.work / 2)
		w.after(at, nil, func() { w.deleteFromMostNodes(pick(&w.dice, j.claims...).key) })
		if w.oneIn(2) {
			w.after(at+w.upTo(j.work/4), nil, func() { w.injectFault(p) })
		}
	case w.oneIn(w.aimOdds):
		if w.oneIn(2) {
			j.work = w.between(10*ms, 6*second)
		}
		at := pick(&w.dice, w.upTo(w.roundTrip()), w.upTo(60*ms), j.work-w.upTo(w.roundTrip()))
		w.after(at, nil, func() { w.injectFault(p) })
	}
}

func (p *process) perhapsCancel(call *protocol.Call) {
	if w := p.world; w.oneIn(10) {
		w.after(w.between(w.latency, second), p, func() { p.client.Cancel(call, false) })
	}
}

// randomProcess returns one that has not been stopped.
func (w *world) randomProcess() *process {
	for {
		if p := pick(&w.dice, w.processes...); !p.crashed && !p.stopping {
			return p
		}
	}
}

// forceUnlock removes whatever holds k, as an operator would.
func (p *process) forceUnlock(k *key) {
	w := p.world
	p.inspect(k, func(tokens []string) {
		for _, token := range tokens {
			w.jobOf(token).removed = true
		}
		w.log(k.name, "p%d removes %v", p.id, tokens)
		p.client.Remove(&protocol.Call{Data: func() {}}, k.name, tokens)
	})
}

// inspect calls found with the tokens that any node has on k, if there are some. It reads them in
// pages of one. At times it is not content with a bare majority that shows a hold.
func (p *process) inspect(k *key, found func(tokens []string)) {
	tokens := func(answers protocol.Answers) []string {
		return slices.Compact(slices.Sorted(slices.Values(slices.Concat(slices.Concat(answers...)...))))
	}
	q := &protocol.Query{Lock: k.name, Script: "inspect", Args: []string{""}}
	q.NextPage = func(pages protocol.Pages) *protocol.Query {
		if last := pages[len(pages)-1]; len(last) > 0 {
			return &protocol.Query{Script: q.Script, Args: last}
		}
		return nil
	}
	if p.world.oneIn(2) {
		q.Enough = func(answers protocol.Answers) bool { return len(tokens(answers)) == 0 }
	}
	call := &protocol.Call{}
	call.Data = func() {
		if call.Err == nil && len(tokens(call.Answers[0])) > 0 {
			found(tokens(call.Answers[0]))
		}
	}
	p.client.Query(call, false, q)
}

func isInspection(r *protocol.Request) bool { return r.Query != nil && r.Query.Script == "inspect" }

// inspectPage returns the first token after the one that r names.
func (n *node) inspectPage(server *model.Server, r *protocol.Request) protocol.Reply {
	holds, _ := server.State(n.time(), r.Key)
	page := []string{}
	for _, h := range holds {
		if h.Token > r.Query.Args[0] && (len(page) == 0 || h.Token < page[0]) {
			page = []string{h.Token}
		}
	}
	return protocol.Reply{Status: protocol.Yes, Fields: page}
}
