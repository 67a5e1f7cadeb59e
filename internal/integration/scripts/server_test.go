package scripts

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

const (
	lockKey = "key"
	epoch   = 1_800_000_000 * time.Second
	// Of the three clients, the last has no subscription.
	clients, deafClient = 3, 2
)

var (
	queueKey   = format.Beside(lockKey, "redislock:queue")
	waitersKey = format.Beside(lockKey, "redislock:waiters")
	fenceKey   = format.Beside(lockKey, "redislock:fence")
	successKey = format.Beside(lockKey, "redislock:success")

	repository = os.DirFS("../../..")
	sources    = format.Sources(repository)
	library    = format.LoadScripts(repository)
)

//go:embed testdata/harness.lua
var harness string

// The tests' own scripts. They run in the harness too, so that they see its clock.
var ownSources = map[string]string{
	"setnx": `return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) and 1 or 0`,
	"clear": `for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('DEL', key) end return 0`,
	"write": `redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))
		return ARGV[1] ~= '-1' and redis.call('PEXPIRE', KEYS[1], ARGV[1]) or 0`,
	"dump": `local all = {}
		for i, key in ipairs(redis.call('KEYS', '*')) do
			local keyType, left = redis.call('TYPE', key).ok, redis.call('PTTL', key)
			local items = keyType == 'string' and { redis.call('GET', key) }
				or keyType == 'hash' and redis.call('HGETALL', key) or redis.call('ZRANGE', key, '0', '-1', 'WITHSCORES')
			all[i] = { key, keyType, left, items }
		end
		return all`,
}

var harnessed = func() map[string]*redis.Script {
	scripts := map[string]*redis.Script{}
	for _, group := range []map[string]string{sources, ownSources} {
		for name, source := range group {
			scripts[name] = redis.NewScript(strings.Replace(harness, "--#script", source, 1))
		}
	}
	return scripts
}()

// testingT is a *testing.T or a *rapid.T.
type testingT interface {
	require.TestingT
	Context() context.Context
}

// A server runs scripts in testdata/harness.lua, on a clock that moves only when told.
type server struct {
	rdb       *redis.Client
	mini      *miniredis.Miniredis // nil if it is a real one
	importing bool                 // it is the target of a migration, so requests follow ASKING

	now time.Duration // it started at epoch
}

// onEachServer runs a test on miniredis, and on a real server.
func onEachServer(t *testing.T, test func(*testing.T, *server)) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *server{"miniredis": startMiniredis, "real": startReal} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func startMiniredis(t *testing.T) *server {
	mini := fakeredis.Start(t)
	mini.ClockTTL(false)
	rdb, _ := fakeredis.Connect(t, mini, bePatient)
	return newServer(t, rdb, mini)
}

func startReal(t *testing.T) *server { return connect(t, testredis.Start(t)) }

func connect(t *testing.T, to *testredis.Server) *server {
	opts := &redis.Options{Addr: to.Addr}
	bePatient(opts)
	return newServer(t, testredis.NewClient(t, opts), nil)
}

// bePatient keeps go-redis from running a script twice on a busy machine.
func bePatient(opts *redis.Options) { opts.MaxRetries, opts.ReadTimeout = -1, time.Minute }

func newServer(t *testing.T, rdb *redis.Client, mini *miniredis.Miniredis) *server {
	for _, script := range harnessed {
		require.NoError(t, script.Load(t.Context(), rdb).Err())
	}
	// The scripts count these listeners. What they say is read from the harness's record.
	sub := rdb.Subscribe(t.Context())
	t.Cleanup(func() { _ = sub.Close() })
	for client := range deafClient {
		require.NoError(t, sub.Subscribe(t.Context(), formatOf(client, true).Channel()))
		_, err := sub.Receive(t.Context())
		require.NoError(t, err)
	}
	go func() {
		for err := error(nil); err == nil; {
			_, err = sub.Receive(t.Context())
		}
	}()
	return &server{rdb: rdb, mini: mini}
}

func formatOf(client int, ordered bool) format.Format {
	return format.Format{Scripts: library, LockerID: fmt.Sprint("00000000-0000-0000-0000-00000000000", client), Redlock: !ordered}
}

// An invocation is a script with its keys and arguments.
type invocation struct {
	script   string
	keys     []string
	args     []any
	fallback bool // it may run with its first key alone

	failFrom, failTo int // the calls that fail, counted from 1
}

func (in invocation) String() string { return fmt.Sprintf("%s %q %v", in.script, in.keys, in.args) }

// A call is one that a script made to Redis.
type call struct{ command, key, message string }

// An outcome is all that came of an invocation.
type outcome struct {
	refusal error // the script did not start
	calls   []call
	failure string // the error with which it ended
	reply   any
	after   state
}

func (s *server) add(t testingT, pipe redis.Pipeliner, in invocation) *redis.Cmd {
	if s.importing {
		pipe.Do(t.Context(), "asking")
	}
	uptime := int64((s.now - epoch) / time.Second)
	args := append([]any{s.now.Milliseconds(), uptime, s.mini != nil, in.failFrom, in.failTo}, in.args...)
	return harnessed[in.script].EvalSha(t.Context(), pipe, in.keys, args...)
}

func readOutcome(t testingT, cmd *redis.Cmd) outcome {
	parts, err := cmd.Slice()
	if err != nil {
		return outcome{refusal: err}
	}
	require.Empty(t, parts[1], "every argument must be a string, with its numbers in plain digits")
	out := outcome{failure: parts[2].(string), reply: parts[3]}
	for _, made := range parts[0].([]any) {
		fields := stringsOf(made)
		out.calls = append(out.calls, call{fields[0], fields[1], fields[2]})
	}
	return out
}

func stringsOf(list any) []string {
	texts := make([]string, len(list.([]any)))
	for i, item := range list.([]any) {
		texts[i] = item.(string)
	}
	return texts
}

func (o outcome) succeeded(t testingT) outcome {
	require.NoError(t, o.refusal)
	require.Empty(t, o.failure, "the script failed after %v", o.calls)
	return o
}

// run runs a script, and reads what is stored afterwards.
func (s *server) run(t testingT, in invocation) outcome {
	pipe := s.rdb.Pipeline()
	ran, dumped := s.add(t, pipe, in), s.add(t, pipe, invocation{script: "dump"})
	_, _ = pipe.Exec(t.Context()) // each command has its own error
	out := readOutcome(t, ran)
	out.after = s.readDump(t, dumped)
	return out
}

func (s *server) dump(t testingT) state {
	pipe := s.rdb.Pipeline()
	dumped := s.add(t, pipe, invocation{script: "dump"})
	_, _ = pipe.Exec(t.Context()) // the command has the error
	return s.readDump(t, dumped)
}

func (s *server) readDump(t testingT, cmd *redis.Cmd) state {
	stored := state{}
	for _, item := range readOutcome(t, cmd).succeeded(t).reply.([]any) {
		parts := item.([]any)
		v := value{keyType: parts[1].(string), expiry: never, items: stringsOf(parts[3])}
		if left := parts[2].(int64); left != -1 {
			v.expiry = s.now + time.Duration(left)*time.Millisecond
		}
		stored[parts[0].(string)] = v
	}
	return stored
}

// load sets the clock, and replaces all keys with those of stored that have not expired by then.
func (s *server) load(t testingT, now time.Duration, stored state) {
	if s.now = now; s.mini != nil {
		s.mini.SetTime(time.Unix(0, 0).Add(now))
	}
	pipe := s.rdb.Pipeline()
	cmds := []*redis.Cmd{s.add(t, pipe, invocation{script: "clear"})}
	for key, v := range stored.at(now) {
		cmds = append(cmds, s.add(t, pipe, invocation{script: "write", keys: []string{key}, args: v.writeArgs(now)}))
	}
	_, _ = pipe.Exec(t.Context()) // each command has its own error
	for _, cmd := range cmds {
		readOutcome(t, cmd).succeeded(t)
	}
}
