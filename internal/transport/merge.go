package transport

import (
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// Starting a script costs Redis more than a short one's work does. So in a long pipeline,
// neighbouring requests for the same script are merged into one command, which runs it for
// each in turn. Without this, renewing many leases takes 20 to 90% more of Redis's CPU (the
// benchmark's million workload).
//
// Only a reply of 1 is believed. A proxy that shards by key sends the command to its first
// key's shard, where the other keys are missing, so any other request is sent again alone.

const (
	minMerging = 8  // requests in a pipeline
	maxMerged  = 64 // requests in a command, which then takes a fraction of a millisecond
	// mergePause is how long nothing is merged once the server has shown that it cannot do it.
	mergePause = time.Minute
)

// mergedSource takes each request's keys and arguments in turn, and then their number.
// It returns their replies, in which an error is one request's alone.
func mergedSource(source string) string {
	return "local function run(KEYS, ARGV) " + source + `
end
local count = tonumber(ARGV[#ARGV])
local keyCount, argCount = #KEYS / count, (#ARGV - 1) / count
local keys, args, replies = {}, {}, {}
for i = 0, count - 1 do
  for k = 1, keyCount do keys[k] = KEYS[i * keyCount + k] end
  for a = 1, argCount do args[a] = ARGV[i * argCount + a] end
  local ok, reply = pcall(run, keys, args)
  replies[i + 1] = ok and reply or { err = type(reply) == 'table' and reply.err or reply }
end
return replies`
}

// A merger adds commands to a pipeline, and holds back those that the next may join.
type merger struct {
	held    Command // their keys and arguments, one after the other
	count   int
	attempt attempt
}

func (m *merger) add(p *pipeline, c *Command, a attempt) {
	h := &m.held
	if m.count == maxMerged || c.Script != h.Script || a != m.attempt ||
		m.count*len(c.Keys) != len(h.Keys) || m.count*len(c.Args) != len(h.Args) {
		m.flush(p)
	}
	h.Script, h.Fallback, h.Keys, h.Args = c.Script, c.Fallback, append(h.Keys, c.Keys...), append(h.Args, c.Args...)
	m.count, m.attempt = m.count+1, a
}

func (m *merger) flush(p *pipeline) {
	h := &m.held
	switch {
	case m.count == 1:
		p.add(h, m.attempt)
	case m.count > 1:
		h.Script, h.Args = h.Script.merged, append(h.Args, int64(m.count))
		p.addScript(h, m.attempt).merged = m.count
		p.requests -= m.count
	}
	h.Keys, h.Args, m.count = h.Keys[:0], h.Args[:0], 0
}

// unmerge picks one request's reply out of a merged command's.
func unmerge(replies any, i int) (any, error) {
	list, _ := replies.([]any)
	if i >= len(list) {
		return nil, errNoReply
	}
	if err, failed := list[i].(error); failed {
		return nil, err
	}
	return list[i], nil
}

// mayMerge is false in a Cluster, where a script's keys must share a slot.
func (n *Node) mayMerge(requests int) bool {
	return requests >= minMerging && n.cluster == nil && time.Now().UnixNano() >= n.mergeFrom.Load()
}

func (n *Node) pauseMerging() { n.mergeFrom.Store(time.Now().Add(mergePause).UnixNano()) }

// retryMerged is retry for a request that was merged.
func (n *Node) retryMerged(a *attempt, reply *Reply) bool {
	switch err := reply.Err; {
	case err == nil:
		a.unmerged, a.refusedWhenMerged = true, true
		return reply.Value != int64(1)
	case redis.HasErrorPrefix(err, "NOSCRIPT") && a.noScripts < alwaysSource:
		a.noScripts++
		return true
	case !answered(err) && !errors.Is(err, errNoReply):
		return false
	case Permanent(err) || MayHaveRun(err):
		n.pauseMerging() // a proxy may refuse keys of several shards, or have lost the first key's
	}
	a.unmerged = true
	return !MayHaveRun(reply.Err)
}
