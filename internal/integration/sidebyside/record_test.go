package sidebyside

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

var record = flag.Int("record", 0, "write what the release stores to the fixture of this format")

// A fixture is all that Redis had after one release had set up the scenes.
type fixture struct {
	At     time.Time           // by the server's clock
	PID    int                 // of the process that held and waited
	Tokens map[string][]string // of each scene's holds, by its key
	Fences map[string]int64    // the last that was drawn for each scene that has a queue
	Keys   map[string]storedKey
}

// A storedKey has one of the three types.
type storedKey struct {
	TTL    time.Duration
	String string             `json:",omitempty"`
	Hash   map[string]string  `json:",omitempty"`
	Sorted map[string]float64 `json:",omitempty"`
}

// recordedHost stands in a fixture for the name of the machine that recorded it.
const recordedHost = "web-1"

func fixturePath(format int) string { return fmt.Sprintf("testdata/format%d.json", format) }

// A scene is a state in which a release can leave a key.
type scene struct {
	key          string
	firstFormat  int
	holds, waits []Request // in the order in which they get the key
	ending       ending
}

// An ending is what happens to a scene's holds once they are taken.
type ending int

const (
	stillHeld ending = iota
	unlocked         // before its minimum hold is over
	succeeded        // it is a Once
	computed         // it is a Once with recordedResult
	revoked
	downgraded
	waiting // its holder waits for the key "awaited"
)

const recordedResult = "receipt #7 & 100%"

// scenes returns those that a format has. Each request has metadata of its own.
func scenes(format int) []scene {
	var (
		mutex     = Request{Kind: redislock.KindMutex}
		reentrant = Request{Kind: redislock.KindReentrant}
		owned     = Request{Kind: redislock.KindReentrant, Owner: "job 7&8"}
		shared    = Request{Kind: redislock.KindShared}
	)
	permits := func(n, weight int) Request { return Request{Kind: redislock.KindSemaphore, Permits: n, Weight: weight} }
	of := func(requests ...Request) []Request { return requests }
	all := []scene{
		{key: "mutex", holds: of(mutex)},
		{key: "multi", holds: of(Request{Kind: redislock.KindMutex, Also: []string{"multi too"}})},
		{key: "reentrant", holds: of(reentrant)},
		{key: "owned", holds: of(owned, owned)},
		{key: "shared", holds: of(shared, shared)},
		{key: "large", holds: slices.Repeat(of(shared), 17)},
		{key: "semaphore", holds: of(permits(2, 1), permits(2, 1)), waits: of(permits(2, 1))},
		{key: "kept mutex", holds: of(Request{Kind: redislock.KindMutex, MinHold: time.Hour}), ending: unlocked},
		{key: "kept reader", holds: of(Request{Kind: redislock.KindShared, MinHold: time.Hour}), ending: unlocked},
		{key: "order:1", holds: of(mutex), waits: of(mutex, reentrant, owned, shared, permits(2, 1), Request{Kind: redislock.KindMutex, TTL: time.Second})},
		{key: "{shop}1", holds: of(shared), waits: of(mutex)},
		{key: "a}b", holds: of(mutex), waits: of(mutex)},

		{firstFormat: 2, key: "weights", holds: of(permits(9, 3), permits(5, 2)), waits: of(permits(5, 4), permits(5, 5))},
		{firstFormat: 2, key: "once", holds: of(mutex), ending: succeeded},

		{firstFormat: 3, key: "result", holds: of(mutex), ending: computed},
		{firstFormat: 3, key: "priorities", holds: of(mutex), waits: of(
			Request{Kind: redislock.KindShared, Priority: 9}, Request{Kind: redislock.KindMutex, Priority: 1},
			mutex, Request{Kind: redislock.KindMutex, PollEvery: 100 * time.Millisecond})},
		{firstFormat: 3, key: "revoked mutex", holds: of(mutex), ending: revoked},
		{firstFormat: 3, key: "revoked reader", holds: of(shared), ending: revoked},
		{firstFormat: 3, key: "downgraded", holds: of(mutex), ending: downgraded},
		{firstFormat: 3, key: "noted", holds: of(mutex), ending: waiting},
	}
	for _, s := range all {
		for i := range s.holds {
			s.holds[i].Key, s.holds[i].Metadata, s.holds[i].TTL = s.key, fmt.Sprint("holder #", i), time.Hour
		}
		for i := range s.waits {
			s.waits[i].Key, s.waits[i].Metadata = s.key, fmt.Sprint("waiter #", i)
		}
	}
	return slices.DeleteFunc(all, func(s scene) bool { return s.firstFormat > format })
}

// When a commit with a new format is released, name it in release, add its scenes, and run
//
//	go test ./internal/integration/sidebyside -run TestRecord -record FORMAT
func TestRecordWhatTheReleaseStores(t *testing.T) {
	if *record == 0 {
		t.Skip("it needs -record")
	}
	f := newFleet(t, server)
	p := f.released()
	stored := fixture{PID: p.pid, Tokens: map[string][]string{}, Fences: map[string]int64{}}
	for _, s := range scenes(*record) {
		for _, r := range s.holds {
			h := p.play(r, s.ending)
			if stored.Tokens[s.key] = append(stored.Tokens[s.key], h.Token); len(s.waits) > 0 {
				stored.Fences[s.key] = p.fence(h)
			}
		}
		for _, r := range s.waits {
			p.enqueue(r)
		}
	}
	stored.At, stored.Keys = f.snapshot()

	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "\t")
	require.NoError(t, encoder.Encode(stored))
	host, _ := os.Hostname()
	anonymous := strings.ReplaceAll(text.String(), "host="+url.QueryEscape(host), "host="+recordedHost)
	require.NoError(t, os.WriteFile(fixturePath(*record), []byte(anonymous), 0o600))
}

// play takes a hold and brings it to its ending.
func (p *peer) play(r Request, e ending) (h Hold) {
	switch e {
	case stillHeld:
		h = p.take(r)
	case unlocked:
		p.unlock(p.take(r))
	case succeeded:
		require.NoError(p, p.finishOnce(p.startOnce(Job{r, time.Hour}), ""))
	case computed:
		p.must("Compute", Computation{Job{r, time.Hour}, []byte(recordedResult)}, nil)
	case revoked:
		h = p.take(r)
		p.must("Revoke", r.Key, nil)
	case downgraded:
		h = p.take(r)
		p.must("Downgrade", h, nil)
	case waiting:
		h = p.take(r)
		p.take(Request{Key: "awaited"})
		p.enqueue(Request{Key: "awaited", Under: h})
		p.eventually("the note", func() bool { return p.inspect(r.Key).Holders[0].WaitsFor != "" })
	}
	return h
}

func (f *fleet) snapshot() (time.Time, map[string]storedKey) {
	ctx, rdb := f.Context(), f.servers[0].Client(f.T)
	at, keys := rdb.Time(ctx).Val(), map[string]storedKey{}
	for _, name := range rdb.Keys(ctx, "*").Val() {
		key := storedKey{TTL: rdb.PTTL(ctx, name).Val()}
		switch rdb.Type(ctx, name).Val() {
		case "string":
			key.String = rdb.Get(ctx, name).Val()
		case "hash":
			key.Hash = rdb.HGetAll(ctx, name).Val()
		case "zset":
			key.Sorted = map[string]float64{}
			for _, z := range rdb.ZRangeWithScores(ctx, name, 0, -1).Val() {
				key.Sorted[z.Member.(string)] = z.Score
			}
		default:
			f.Fatalf("%q has a type that a fixture cannot hold", name)
		}
		keys[name] = key
	}
	return at.UTC(), keys
}
