package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/protocol"
)

const (
	// replicaWait bounds WAIT, which holds up the replies in its pipeline.
	replicaWait = 500 * time.Millisecond
	// readLimit replaces a client's read timeout that is longer, or absent.
	readLimit = 5 * time.Second
	// chunk is for how many commands memory is allocated at a time.
	chunk = 16
)

// A pipeline is one round trip. Its memory is not used again, since client hooks
// may keep what they are shown.
type pipeline struct {
	ctx  withValues
	cmds []redis.Cmder // each a *command
	read int           // how many of cmds next has passed
	part int           // and how many requests of the next, if that is merged

	// Commands and their arguments are cut from these. Without that, and the buffers that a
	// worker keeps, a lock makes 45% more allocations (the benchmark's spread workload).
	requests int
	spare    []command
	args     []any
	// The first of each come with the pipeline, or the solo workload makes 18% more allocations.
	first struct {
		cmds  [2]redis.Cmder
		spare [2]command
		args  [8]any
	}

	loaded []*Script // those whose source it carries

	err          error // the first of any command, or a hook's
	waitErr      error
	unreplicated bool
	redirected   atomic.Bool // a Cluster has sent one of its commands to another server

	fakedReadOnly bool  // see command.SetErr
	realFirstErr  error // what the fake replaced
}

// A role says how to read the reply to a command.
type role uint8

const (
	script role = iota
	scriptWithFallback
	setNX
	read
	probe
	ping
	lastPing // its connection is closed afterwards
	other
)

// A command is one of a pipeline, as go-redis sees it.
type command struct {
	redis.Cmd
	pipeline *pipeline
	merged   int // how many requests it is for, if it is for several
	role     role
	identify bool // its request is part of the worker's inquiry
}

// NoRetry stops go-redis from resending the pipeline, which it would do unseen.
func (*command) NoRetry() bool { return true }

func newPipeline(ctx context.Context, requests int) *pipeline {
	p := &pipeline{ctx: withValues{Context: ctx}, requests: requests}
	p.cmds, p.spare, p.args = slices.Grow(p.first.cmds[:0], 2*requests), p.first.spare[:], p.first.args[:]
	return p
}

// queue adds a command.
func (p *pipeline) queue(r role, args ...any) { copy(p.reserve(r, len(args)), args) }

// reserve adds a command of n arguments, and returns them for the caller to fill in.
func (p *pipeline) reserve(r role, n int) []any {
	if len(p.spare) == 0 {
		p.spare = make([]command, min(max(1, p.requests), chunk))
	}
	if len(p.args) < n {
		p.args = make([]any, max(n, min(n*p.requests, 4*chunk)))
	}
	c, args := &p.spare[0], p.args[:n:n]
	p.spare, p.args = p.spare[1:], p.args[n:]
	c.Cmd, c.pipeline, c.role = *redis.NewCmd(&p.ctx, args...), p, r
	p.cmds = append(p.cmds, c)
	return args
}

// add queues the commands of one request.
func (p *pipeline) add(c *Command, a attempt) {
	if a.asking {
		p.queue(other, "asking")
	}
	switch {
	case c.Read != "":
		args := p.reserve(read, 2+len(c.Args))
		args[0], args[1] = c.Read, c.Keys[0]
		copy(args[2:], c.Args)
	case c.Script == nil:
		p.queue(setNX, "set", c.Keys[0], c.Args[0], "nx", "px", c.Args[1])
	default:
		p.addScript(c, a)
	}
	p.cmds[len(p.cmds)-1].(*command).identify = c.Identify != protocol.IdentifyNot
	if c.Probe != "" {
		p.queue(probe, "exists", c.Probe)
	}
	p.requests--
}

func (p *pipeline) addScript(c *Command, a attempt) *command {
	keys, r := c.Keys, script
	if a.firstKeyOnly {
		keys = keys[:1]
	} else if c.Fallback {
		r = scriptWithFallback
	}
	args := p.reserve(r, 3+len(keys)+len(c.Args))[:0]
	if p.needsSource(c.Script, a) {
		p.loaded = append(p.loaded, c.Script)
		args = append(args, "eval", c.Script.source, len(keys))
	} else {
		args = append(args, "evalsha", c.Script.hash, len(keys))
	}
	for _, key := range keys {
		args = append(args, key)
	}
	copy(args[len(args):cap(args)], c.Args)
	return p.cmds[len(p.cmds)-1].(*command)
}

// alwaysSource is after how many NOSCRIPT replies a request carries its own copy of the source.
const alwaysSource = 2

// needsSource lets the first request that got NOSCRIPT load the script for those behind it, since
// a source is a hundred times as long as a request. That fails behind a proxy with several shards.
func (p *pipeline) needsSource(s *Script, a attempt) bool {
	return a.noScripts >= alwaysSource || a.noScripts > 0 && !slices.Contains(p.loaded, s)
}

// exchange sends p, to addr if that is not empty, and waits for the replies.
func (w *worker) exchange(p *pipeline, addr string) {
	l, client := w.lane, w.lane.node.Client
	switch {
	case addr != "":
		target, done := l.node.clientAt(addr, l.primary)
		defer done()
		client = target
	case l.primary != nil && l.replicas > 0:
		client = l.primary
	}
	if c, ok := client.(*redis.Client); ok && (c.Options().ReadTimeout == 0 || c.Options().ReadTimeout > readLimit) {
		client, w.pipe = c.WithTimeout(readLimit), nil // or a dead connection would keep its place in the pool
	}
	if w.pipe == nil || l.replicas > 0 {
		w.pipe = client.Pipeline()
	}
	if l.replicas == 0 {
		p.run(w.pipe)
		return
	}
	// WAIT speaks for its own connection's writes, so it rides with them.
	p.queue(other, "wait", l.replicas, waitLimit(client).Milliseconds())
	p.run(w.pipe)
	value, err := p.result(p.cmds[len(p.cmds)-1].(*command))
	acks, _ := value.(int64)
	p.waitErr, p.unreplicated = err, acks < int64(l.replicas)
}

// run sends even a lone command as a pipeline, because pipelines have a pool of
// their own, which the application's blocking commands cannot fill.
func (p *pipeline) run(pipe redis.Pipeliner) {
	_ = pipe.BatchProcess(&p.ctx, p.cmds...) // only queues
	_, p.err = pipe.Exec(&p.ctx)
	if p.fakedReadOnly {
		p.cmds[0].(*command).Cmd.SetErr(p.realFirstErr)
	}
}

// timedOut looks at the last command, because a Cluster client returns the first error, which may be a reply.
func (p *pipeline) timedOut() bool {
	return p.err != nil && deadlinePassed(p.cmds[len(p.cmds)-1].Err())
}

// readTimeout is how long a pipeline waits for the replies of server, which may be nil.
func readTimeout(server singleClient) time.Duration {
	if server == nil || server.Options().ReadTimeout <= 0 {
		return readLimit
	}
	return min(server.Options().ReadTimeout, readLimit)
}

// waitLimit stays inside the client's read timeout, which WAIT does not extend.
func waitLimit(client redis.UniversalClient) time.Duration {
	if c, ok := client.(singleClient); ok && c.Options().ReadTimeout > 0 {
		return max(time.Millisecond, min(replicaWait, c.Options().ReadTimeout/2))
	}
	return replicaWait
}

// next returns the reply to the next request, and the command that carried that.
func (p *pipeline) next() (reply Reply, c *command) {
	c, part := p.cmds[p.read].(*command), p.part
	if p.part++; p.part >= c.merged {
		p.read, p.part = p.read+1, 0
	}
	if c.role == other {
		return p.next()
	}
	reply.Value, reply.Err = p.result(c)
	switch {
	case c.merged > 0 && reply.Err == nil:
		reply.Value, reply.Err = unmerge(reply.Value, part)
	case c.role == read && foundNothing(reply.Err):
		reply.Value, reply.Err = "", nil
	case c.role != setNX:
	case reply.Err == nil:
		reply.Value = int64(1)
	case errors.Is(reply.Err, redis.Nil):
		reply.Value, reply.Err = int64(0), nil
	}
	if reply.Err == nil && p.waitErr != nil {
		reply.Value, reply.Err = nil, fmt.Errorf("WAIT %w: %w", errAfterRun, p.waitErr)
	}
	reply.Unreplicated = p.unreplicated
	if p.read < len(p.cmds) && p.cmds[p.read].(*command).role == probe {
		reply.Found = p.cmds[p.read].(*command).Val() != int64(0)
		p.read++
	}
	return reply, c
}

func foundNothing(err error) bool {
	return err != nil && (errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE"))
}

func (p *pipeline) result(c *command) (any, error) {
	switch value, err := c.Result(); {
	case err != nil:
		return nil, err
	case value != nil:
		return value, nil
	case p.err != nil && !errors.Is(p.err, redis.Nil):
		return nil, p.err // a hook can fail a pipeline without marking its commands
	}
	return nil, errNoReply
}

// withValues is a context with a second one's values, if that is not nil.
type withValues struct {
	context.Context
	values context.Context
}

func (c *withValues) Value(key any) any {
	if v := c.Context.Value(key); v != nil || c.values == nil {
		return v
	}
	return c.values.Value(key)
}
