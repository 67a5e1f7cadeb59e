package redislock

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestScriptsMatchModel sends random requests to the scripts and to keyModel, and
// compares replies, messages and state after each. Any request may run again, at
// once or much later. A failure prints its seed; -rapid.checks makes a longer run.
func TestScriptsMatchModel(t *testing.T) {
	server := startScriptServer(t)
	rapid.Check(t, func(t *rapid.T) {
		r := newModelRun(t, server)
		// Acquires come most often, so that queues form.
		actions := []func(*rapid.T){r.acquire, r.release, r.acquire, r.tick, r.acquire, r.replay, r.renew, r.release, r.fence, r.acquire, r.intrude}
		for range 2 { // one Repeat is often over before anything has expired
			t.Repeat(map[string]func(*rapid.T){
				"step": func(t *rapid.T) { actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")](t) },
				"":     r.compare,
			})
		}
	})
}

var (
	modelKinds = []string{"mutex", "shared", "semaphore:2", "reentrant:a", "semaphore:3", "reentrant", "reentrant:b"}
	// Round numbers often land a request on the very instant that something expires.
	modelTTLs  = rapid.SampledFrom([]time.Duration{10 * time.Second, time.Second, patience, patience - time.Millisecond})
	modelTicks = rapid.SampledFrom([]time.Duration{time.Second, 2 * time.Second, time.Millisecond, 999 * time.Millisecond, patience, 2 * time.Hour})
)

type modelRun struct {
	server  *scriptServer
	model   keyModel
	callers []modelCaller
	tries   int
	sent    []func(*rapid.T)
}

func newModelRun(t *rapid.T, server *scriptServer) *modelRun {
	r := &modelRun{server: server, model: keyModel{now: modelEpoch, holds: map[string]time.Time{}}}
	server.FlushAll()
	server.SetTime(r.model.now)
	server.messages(t) // a run that failed may have left some

	// With few kinds in a run, callers of one kind meet.
	kinds := rapid.SliceOfN(rapid.SampledFrom(modelKinds), 2, 3).Draw(t, "kinds")
	fifo := rapid.IntRange(0, 4).Draw(t, "order") < 4
	for i := range 6 {
		r.callers = append(r.callers, modelCaller{
			token: fmt.Sprint("token", i), ticket: fmt.Sprint(modelInbox, ":", i),
			kind: kinds[i%len(kinds)], ttl: modelTTLs.Draw(t, "ttl"), fifo: fifo,
		})
	}
	return r
}

func (r *modelRun) anyone(t *rapid.T) modelCaller {
	return r.callers[rapid.IntRange(0, len(r.callers)-1).Draw(t, "caller")]
}

// likelyHolder favours callers whose request will change something.
func (r *modelRun) likelyHolder(t *rapid.T) modelCaller {
	holders := slices.DeleteFunc(slices.Clone(r.callers), func(c modelCaller) bool { return !r.model.has(c.token) })
	if len(holders) == 0 || modelSeldom(t, "stranger") {
		return r.anyone(t)
	}
	return holders[rapid.IntRange(0, len(holders)-1).Draw(t, "holder")]
}

func modelSeldom(t *rapid.T, label string) bool { return rapid.IntRange(0, 5).Draw(t, label) == 5 }

// issue runs a request once or twice, and keeps it for replay.
func (r *modelRun) issue(t *rapid.T, name string, bare bool, request func(*rapid.T)) {
	run := func(t *rapid.T) {
		t.Logf("%s, bare %t", name, bare)
		r.model.messages = nil
		if bare {
			r.model.withoutQueue(func() { request(t) })
		} else {
			request(t)
		}
		require.Equal(t, r.model.messages, r.server.messages(t), "messages")
	}
	r.sent = append(r.sent, run)
	if run(t); modelSeldom(t, "twice") {
		run(t)
	}
}

func (r *modelRun) replay(t *rapid.T) {
	if len(r.sent) > 0 {
		r.sent[rapid.IntRange(0, len(r.sent)-1).Draw(t, "request")](t)
	}
}

func (r *modelRun) acquire(t *rapid.T) {
	r.tries++
	c, try, bare := r.anyone(t), r.tries, modelSeldom(t, "bare")
	if modelSeldom(t, "last try") {
		try = 0
	}
	r.issue(t, fmt.Sprintf("acquire %+v, try %d", c, try), bare, func(t *rapid.T) {
		reply := r.server.run(t, c.acquireRequest(try, bare))
		granted, next := r.model.acquire(c, try)
		switch _, left := r.model.left(); {
		case granted:
			require.EqualValues(t, 1, reply)
		case !next:
			require.Zero(t, reply)
		case r.model.kind == "mutex":
			require.Equal(t, -left.Milliseconds(), reply)
		default: // a hash may keep the expiry of a hold that has left
			require.LessOrEqual(t, reply, -left.Milliseconds())
		}
	})
}

func (r *modelRun) release(t *rapid.T) {
	c, leave, bare := r.likelyHolder(t), !modelSeldom(t, "no ticket"), modelSeldom(t, "bare")
	var keep time.Duration
	if modelSeldom(t, "min hold") {
		keep = modelTTLs.Draw(t, "keep")
	}
	r.issue(t, fmt.Sprintf("release %s, leave %t, keep %v", c.token, leave, keep), bare, func(t *rapid.T) {
		found := r.model.release(c, leave, keep)
		require.Equal(t, found, r.server.run(t, c.releaseRequest(leave, keep, bare)) == 1)
		if found && len(r.model.holds) == 0 {
			require.False(t, r.server.Exists(modelKey), "the last release left the key")
		}
	})
}

func (r *modelRun) renew(t *rapid.T) {
	c, ttl := r.likelyHolder(t), modelTTLs.Draw(t, "ttl")
	r.issue(t, fmt.Sprintf("renew %s for %v", c.token, ttl), true, func(t *rapid.T) {
		require.Equal(t, r.model.renew(c.token, ttl), r.server.run(t, c.renewRequest(ttl)) == 1)
	})
}

func (r *modelRun) fence(t *rapid.T) {
	c, record := r.likelyHolder(t), int64(0)
	if rapid.Bool().Draw(t, "record") {
		// Drawn on a node whose clock is behind or ahead.
		record = r.model.now.Add(rapid.SampledFrom([]time.Duration{-time.Second, time.Second, 3 * time.Hour}).Draw(t, "skew")).UnixMicro()
	}
	r.issue(t, fmt.Sprintf("fence %s, record %d", c.token, record), true, func(t *rapid.T) {
		require.Equal(t, r.model.drawFence(c.token, record), r.server.run(t, c.fenceRequest(record)))
	})
}

// intrude is another library's SET NX PX.
func (r *modelRun) intrude(t *rapid.T) {
	if !r.server.Exists(modelKey) {
		t.Log("foreign lock")
		require.NoError(t, r.server.Set(modelKey, "foreign"))
		r.server.SetTTL(modelKey, time.Second)
		r.model.grant("foreign", "mutex", r.model.now.Add(time.Second))
	}
}

func (r *modelRun) tick(t *rapid.T) {
	d := modelTicks.Draw(t, "tick")
	r.model.advance(d)
	r.server.SetTime(r.model.now)
	r.server.FastForward(d)
}

func (r *modelRun) compare(t *rapid.T) {
	kind, waiting, left := r.server.inspect(t)
	want, _ := r.model.left()
	require.Equal(t, want, left, "holds")
	if len(want) > 0 {
		require.Equal(t, r.model.kind, kind)
	}
	require.Equal(t, r.model.waiting(), waiting, "waiters")
	for _, key := range r.server.Keys() {
		require.Positive(t, r.server.TTL(key), "the expiry of %s", key)
		if key != modelKey && key != fenceKey(modelKey) {
			require.NotEmpty(t, r.model.queue, "%s outlived the queue", key)
		}
	}
}
