package batch

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A Script is Lua source, sent by its hash where the server knows it.
type Script struct {
	source, hash any // strings, boxed once
}

// NewScript prepares source for use in requests.
func NewScript(source string) *Script {
	return &Script{source: source, hash: redis.NewScript(source).Hash()}
}

// A Request is a script with its keys and arguments, or a SET NX. It may be sent
// to many nodes, and must not change once sent.
type Request struct {
	// Replicas is how many replicas must acknowledge what the script wrote.
	Replicas int
	// Fallback lets the script run with its first key alone while a Cluster slot
	// migrates, when Redis refuses scripts that name several.
	Fallback bool
	// Probe is a key in the same slot to look for right afterwards, if not empty.
	Probe string

	script *Script // nil for a SET NX
	key    string
	keys   int
	args   []any
}

// NewRequest returns a request to run script. It needs at least one key.
func NewRequest(script *Script, keys []string, args ...string) *Request {
	all := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", script.hash, len(keys))
	for _, s := range keys {
		all = append(all, s)
	}
	for _, s := range args {
		all = append(all, s)
	}
	return &Request{script: script, key: keys[0], keys: len(keys), args: all}
}

// NewSetNX returns a request for SET key value NX PX millis. Its reply is 1 or 0.
func NewSetNX(key, value, millis string) *Request {
	return &Request{key: key, keys: 1, args: []any{"set", key, value, "nx", "px", millis}}
}

// firstKeyOnly returns r without its other keys.
func (r *Request) firstKeyOnly() *Request {
	short := *r
	short.keys, short.Fallback = 1, false
	short.args = append([]any{r.args[0], r.args[1], 1, r.key}, r.args[3+r.keys:]...)
	return &short
}

func (r *Request) command(withSource bool) *redis.Cmd {
	if withSource && r.script != nil {
		return redis.NewCmd(context.Background(), append([]any{"eval", r.script.source}, r.args[2:]...)...)
	}
	return redis.NewCmd(context.Background(), r.args...)
}

// once stops go-redis from resending a command, which it would do unseen.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// A Reply is the outcome of a Call.
type Reply struct {
	*redis.Cmd
	// Unreplicated reports that too few replicas acknowledged. Nothing was undone.
	Unreplicated bool
	// Found reports that the Probe key exists, or could not be looked for.
	Found bool
}

// reply puts what Redis said to r in the form that callers read.
func (r *Request) reply(cmd *redis.Cmd) Reply {
	switch err := cmd.Err(); {
	case r.script != nil:
	case err == nil:
		cmd.SetVal(int64(1))
	case errors.Is(err, redis.Nil):
		cmd.SetErr(nil)
		cmd.SetVal(int64(0))
	}
	return Reply{Cmd: cmd}
}

const (
	queued = iota
	taken
	withdrawn
)

// A Call is one run of a Request on one Node. It is sent at most once.
type Call struct {
	Request *Request
	// Done is called exactly once, from any goroutine, and must not block.
	Done func(Reply)

	state    atomic.Int32
	redirect *redirect
}

// Withdraw fails the call with ErrNotSent, unless it has already left.
func (c *Call) Withdraw() {
	if c.state.CompareAndSwap(queued, withdrawn) {
		c.Done(failed(ErrNotSent))
	}
}

// take reports whether the call is still wanted, and if so ends the chance to withdraw it.
func (c *Call) take() bool {
	return c.state.CompareAndSwap(queued, taken) || c.state.Load() == taken
}

func (c *Call) isWithdrawn() bool { return c.state.Load() == withdrawn }

func failed(err error) Reply { return Reply{Cmd: redis.NewCmdResult(nil, err)} }
