package transport

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/protocol"
)

// A grant counts only if the protocol knows which server gave it. So a pipeline that has such
// requests ends with a script that asks the server who it is, unless its lane has just learned
// that. go-redis dials again and follows redirects without a word. If a pipeline turns out to
// have done either, the question follows in a round trip of its own.

const (
	// identityTTL is how long a lane relies on an answer. It is under the time between two
	// checks, so that each of those asks again.
	identityTTL = 200 * time.Millisecond
	// proxyProbeEvery is how often a client is probed again while it seems to lead to a proxy.
	proxyProbeEvery = 10 * time.Second
)

// identityScript names a key only so that a Cluster or a proxy sends it to that key's server.
// It returns an empty string if the server will not say who it is.
var identityScript = newScript(`
local a, b = redis.pcall('INFO', 'server'), redis.pcall('INFO', 'replication')
local id = type(a) == 'string' and string.match(a, 'run_id:(%w+)')
if not id then return '' end
b = type(b) == 'string' and b or ''
if string.find(b, 'role:slave', 1, true) then return redis.error_reply('READONLY the server is a replica') end
local formerPrimary = string.match(b, 'master_replid2:0*([1-9a-f]%x*)')
local promotion = formerPrimary and formerPrimary .. ':' .. (string.match(b, 'second_repl_offset:(%d+)') or '')
return table.concat({ id, string.match(a, 'uptime_in_seconds:(%d+)') or 0, string.match(a, '_mode:(%a+)') or '',
  promotion or '', string.match(b, 'connected_slaves:(%d+)') or 0 }, ' ')`)

// anonymous stands for every server that will not say who it is.
var anonymous = &protocol.Server{}

func parseIdentity(key string, reply any) *protocol.Server {
	text, _ := reply.(string)
	f := strings.Split(text, " ")
	if len(f) != 5 {
		return anonymous
	}
	seconds, _ := strconv.ParseInt(f[1], 10, 32)
	return &protocol.Server{
		ID: f[0], Key: key, Uptime: time.Duration(max(0, seconds-1)) * time.Second, // INFO's figure can be a second too high
		InCluster: f[2] == "cluster", Promotion: f[3], HasReplicas: f[4] != "0",
	}
}

// An identity is what a lane has learned of its server. The Node's mutex guards it.
type identity struct {
	server  *protocol.Server // nil after a failure or a new connection
	askedAt time.Time
	dials   uint32 // see lane.dials
}

// current returns the server, or nil if it has to be asked.
func (id *identity) current(now time.Time) *protocol.Server {
	if now.Sub(id.askedAt) < identityTTL {
		return id.server
	}
	return nil
}

// An inquiry finds out which server ran each of a pipeline's requests that need to know.
type inquiry struct {
	keys     []string         // of those requests, in order
	eachKey  bool             // they may be on different servers
	reads    bool             // some are plain reads
	server   *protocol.Server // of them all, once that is known
	commands []*command       // the questions, for the first of keys or for each
	read     int              // how many of keys next has passed
}

// add notes a request of the pipeline.
func (q *inquiry) add(c *Command) {
	if c.Identify != protocol.IdentifyNot {
		q.keys, q.eachKey = append(q.keys, c.Keys[0]), q.eachKey || c.Identify == protocol.IdentifyKey
		q.reads = q.reads || c.Read != ""
	}
}

// beginInquiry adds to p the questions that its requests need.
func (w *worker) beginInquiry(p *pipeline, addr string, now time.Time) {
	l, q := w.lane, &w.inquiry
	switch {
	case len(q.keys) == 0:
		return
	case l.node.anonymous.Load():
		q.server = anonymous
		return
	}
	// A lone request that has to ask in any case does not set off the probe for a proxy.
	q.server = w.identity.current(now)
	q.eachKey = q.eachKey || addr != "" || l.primary == nil && (len(q.keys) > 1 || q.server != nil) && !l.node.IsOneServer()
	// A Cluster's client may send a pipeline that only reads to a replica. The script keeps it on the primary.
	if q.server == nil || q.eachKey || q.reads && l.primary != nil {
		w.ask(p)
	}
}

func (w *worker) ask(p *pipeline) {
	q := &w.inquiry
	q.server, q.commands = nil, q.commands[:0]
	for _, key := range q.keys {
		if w.lane.primary != nil && w.lane.replicas > 0 { // this goes to one server, which would redirect a key that has moved
			p.queue(other, "eval", identityScript.source, 0)
		} else {
			p.queue(other, "eval", identityScript.source, 1, key)
		}
		if q.commands = append(q.commands, p.cmds[len(p.cmds)-1].(*command)); !q.eachKey {
			return
		}
	}
}

// finishInquiry is called once p has been answered. It asks again if p may have reached another
// server than the one that is known, and reports false if the worker was abandoned meanwhile.
func (w *worker) finishInquiry(p *pipeline, addr string) bool {
	l, q := w.lane, &w.inquiry
	if len(q.keys) == 0 || q.server == anonymous {
		return true
	}
	w.outcome.dials = l.dials()
	strayed := p.redirected.Load() || l.primary != nil && !l.serves(q.keys[0])
	switch {
	case q.eachKey, !slices.ContainsFunc(p.cmds, awaitsIdentity):
		return true
	case q.server != nil && !strayed && w.outcome.dials == w.identity.dials:
		return true
	case q.server == nil && !strayed && !KeyDenied(q.commands[0].Err()):
		if value, err := p.result(q.commands[0]); err == nil {
			q.server = parseIdentity(q.keys[0], value)
			w.outcome.server = q.server
		}
		return true
	}
	again := newPipeline(w.ctx, 1)
	q.eachKey = q.server == nil || strayed
	w.ask(again)
	return w.block(func() { w.exchange(again, addr) })
}

func awaitsIdentity(cmd redis.Cmder) bool {
	return cmd.(*command).identify && (cmd.Err() == nil || foundNothing(cmd.Err()))
}

// identify completes the reply to a request that asked who its server is.
func (w *worker) identify(reply *Reply, c *command) {
	q := &w.inquiry
	i := q.read
	if q.read++; reply.Err != nil {
		return
	}
	if reply.Server = q.server; q.server == nil {
		i = min(i, len(q.commands)-1)
		switch value, err := q.commands[i].pipeline.result(q.commands[i]); {
		case err == nil || is(err, finished) && !FromReplica(err): // it ran, and could not call INFO
			reply.Server = parseIdentity(q.keys[i], value)
		case c.role == read:
			*reply = Reply{Err: err}
		default:
			*reply = Reply{Err: fmt.Errorf("INFO %w: %w", errAfterRun, err)}
		}
	}
	switch n := w.lane.node; {
	case reply.Server == anonymous:
		n.anonymous.Store(true)
	case n.cluster == nil && reply.Server != nil && reply.Server.InCluster:
		n.hidesCluster.Store(true)
	}
}

// learnIdentity is told what became of a worker's batch. An answer is kept only if no connection was
// opened while it was on its way. It might otherwise be the old server's, and pass for the new one's.
func (l *lane) learnIdentity(w *worker) {
	switch id, o := &l.identity, w.outcome; {
	case o.dials != 0 && o.dials != w.identity.dials:
		id.server, id.dials = nil, o.dials
	case o.failed:
		id.server = nil
	case o.server != nil && o.dials == id.dials:
		id.server, id.askedAt = o.server, w.departed
	}
}

// dials returns a number other than 0 that changes when a connection is opened or found dead.
func (l *lane) dials() uint32 {
	var stats *redis.PoolStats
	if l.server != nil {
		stats = l.server.PoolStats()
	} else {
		stats = l.node.Client.PoolStats()
	}
	if stats == nil {
		return 1
	}
	n := 1 + stats.Misses + stats.StaleConns
	if own := stats.PipelineStats; own != nil {
		n += own.Misses + own.StaleConns
	}
	return n
}

func (l *lane) serves(key string) bool {
	primary, _ := l.node.primaryFor(key)
	return primary == l.primary
}

// IsOneServer reports whether the client is known to lead straight to one server. A Cluster
// does not, and nor does a proxy that speaks Redis's protocol. Such a proxy may shard keys, and
// keeps its connections open when a server behind it restarts.
//
// It does not block. The first call starts a probe, and so returns false.
func (n *Node) IsOneServer() bool {
	if sharded := n.cluster != nil || n.hidesCluster.Load(); sharded || n.oneServer.Load() {
		return !sharded
	}
	now := time.Now()
	if due := n.probeFrom.Load(); now.UnixNano() >= due && n.probeFrom.CompareAndSwap(due, now.Add(proxyProbeEvery).UnixNano()) {
		n.work.Go(n.probeForProxy)
	}
	return false
}

// probeForProxy sends WAIT, which those proxies refuse or hang up on. Only a server has an ACL.
func (n *Node) probeForProxy() {
	p := newPipeline(context.Background(), 1)
	p.queue(other, "wait", 0, 1)
	_, err := within(&p.ctx, func() (any, error) {
		p.run(n.Client.Pipeline())
		return p.result(p.cmds[0].(*command))
	})
	n.oneServer.Store(err == nil || Denied(err))
}
