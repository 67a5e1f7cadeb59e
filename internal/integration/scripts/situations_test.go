package scripts

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/waitgraph"
)

var walks = flag.Int("walks", 100, "how many random walks to draw situations from; miniredis gets a twentieth")

// A situation is a request, and the stored state that it meets.
type situation struct {
	now     time.Duration
	before  state
	request protocol.Request
	invocation
}

func (s situation) String() string {
	return fmt.Sprintf("at %d: %v\non %v", s.now.Milliseconds(), s.invocation, s.before)
}

// enter puts a server in the situation's state.
func (s situation) enter(t testingT, on *server) {
	on.load(t, s.now, s.before)
}

// forEach checks situations until one fails, and then describes that one.
func forEach(t *testing.T, situations []situation, check func(situation)) {
	var current situation
	defer func() {
		if t.Failed() {
			t.Log(current)
		}
	}()
	for _, current = range situations {
		check(current)
	}
}

func plainQuery(script string, keys []string, args ...string) protocol.Request {
	return protocol.Request{Command: protocol.Command{Op: protocol.OpQuery, Query: &protocol.Query{Script: script, Keys: keys, Args: args}}}
}

// finish sends a request for each script that changes no hold, so that the model has no say in it.
func (w *walk) finish() {
	holder := w.likelyHolder()
	note := format.Note{Token: holder.token(), Process: "pid=1", Renewed: true, Waits: []waitgraph.Wait{{Key: "other"}}}
	readWaits := queryRequest(format.ReadWaits(lockKey, []string{formatOf(0, true).Ticket(1)}, protocol.Never))
	for _, r := range []protocol.Request{
		queryRequest(format.WriteNote(lockKey, note, time.Millisecond)),
		readWaits,
		inspectRequest(),
		queryRequest(format.Peek([]string{lockKey}, nil)),
		queryRequest(format.Peek(nil, []string{lockKey})),
		plainQuery("scankeys.lua", nil, "0", lockKey, "1000"),
		plainQuery("holding.lua", []string{lockKey}, holder.token()),
		queryRequest(format.RepairFence(lockKey)),
		queryRequest(format.TakeSlot(lockKey, holder.token())),
		queryRequest(format.UploadResult(lockKey, holder.token(), []byte("large"))),
		queryRequest(format.ReadSuccess(lockKey, 100)),
		queryRequest(format.ForgetSuccess(lockKey, cmp.Or(w.stored[successKey].fields()["token"], "none"))),
	} {
		w.perform(0, r)
	}
	// The first note expires, and a second keeps their key.
	note.Token = "another"
	w.perform(0, queryRequest(format.WriteNote(lockKey, note, roundTTL)))
	w.advance(w.t, time.Millisecond)
	w.perform(0, readWaits)
	w.perform(0, queryRequest(format.WriteNote(lockKey, format.Note{Token: note.Token}, roundTTL)))
}

// A collection keeps one situation for each way in which a script was seen to write.
type collection struct {
	situations []situation
	seen       map[string]bool
}

var reads = []string{"TYPE", "TIME", "GET", "HGET", "HLEN", "PTTL", "EXISTS", "ZRANGE", "ZSCORE", "HGETALL"}

// send runs a request on p, and keeps its situation if it took a new path.
func (c *collection) send(t testingT, p *pair, client int, r protocol.Request) protocol.Reply {
	s := situation{now: p.now, before: p.stored, invocation: p.encode(client, &r)}
	s.request = r
	out, reply := p.send(t, client, &r)
	path := []string{s.script, strconv.Itoa(len(s.keys)), s.before[lockKey].keyType, out.after[lockKey].keyType, strconv.FormatBool(strings.Contains(s.before.kind(), "+"))}
	if r.Query != nil { // most of these write nothing, and differ in what they find
		path = append(path, strconv.Itoa(len(out.decode(&r).Fields)))
	}
	for _, made := range out.calls {
		if made.command == "PUBLISH" {
			made.key = ""
		}
		if step := made.command + " " + made.key; !slices.Contains(reads, made.command) && !slices.Contains(path, step) {
			path = append(path, step)
		}
	}
	if name := strings.Join(path, ", "); !c.seen[name] && r.Op != protocol.OpSetNX {
		c.seen[name], c.situations = true, append(c.situations, s)
	}
	return reply
}

// walked has the situations from random walks, by whether the server was real. They suit any server.
var walked = struct {
	sync.Mutex
	situations map[bool][]situation
}{situations: map[bool][]situation{}}

func walkedSituations(t *testing.T, s *server) []situation {
	walked.Lock()
	defer walked.Unlock()
	isReal, count := s.mini == nil, *walks
	if !isReal {
		count /= 20
	}
	if walked.situations[isReal] == nil {
		c := &collection{seen: map[string]bool{}}
		for seed := range uint64(count) {
			w := newWalk(t, s, rand.New(rand.NewPCG(seed, 0)).IntN)
			w.perform = func(client int, r protocol.Request) protocol.Reply { return c.send(t, w.pair, client, r) }
			for range 50 {
				w.step()
			}
			w.finish()
		}
		walked.situations[isReal] = c.situations
	}
	return walked.situations[isReal]
}

// situationsOn returns situations for every script. It changes the keys of s.
func situationsOn(t *testing.T, s *server) []situation {
	all := slices.Clone(walkedSituations(t, s))
	if s.mini == nil { // miniredis does not scan a hash in pages
		all = append(all, largeSemaphore(t, s)...)
	}
	covered := map[string]bool{}
	for _, situation := range all {
		covered[situation.script] = true
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(sources)), slices.Collect(maps.Keys(covered)),
		"each script needs a step in walk_test.go, or a request in finish")
	return all
}

// largeSemaphore returns situations from the recount of a semaphore that seems to be full.
func largeSemaphore(t *testing.T, s *server) []situation {
	p, holder := newLargeSemaphore(t, s, 99_700)
	waiter, lower := newCaller(1000, "semaphore:100000/5", time.Minute), newCaller(1001, "semaphore:90000", time.Minute)
	keep := holder.request(protocol.OpRelease)
	keep.TTL = time.Second
	var all []situation
	for _, step := range []struct {
		by *caller
		r  protocol.Request
	}{
		{waiter, waiter.enqueue()},
		{holder, withoutQueue(holder.request(protocol.OpRenew))},
		{holder, inspectRequest()},
		{holder, keep},
		{waiter, waiter.enqueue()},
		{lower, lower.enqueue()},
	} {
		c := &collection{seen: map[string]bool{}}
		c.send(t, p, step.by.client, step.r)
		all = append(all, c.situations...)
	}
	require.Contains(t, all[3].before[waitersKey].fields(), "redislock:recount", "the recount is under way")
	require.Contains(t, p.stored.holds(p.now), lower.token(), "the recount has found free permits")
	return all
}
