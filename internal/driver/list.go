package driver

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// List calls found for each key under prefix that has one of this library's locks on some
// node, until that returns false. It goes on past servers that fail, and then reports the
// first failure, unless the other nodes have made up for it.
func (d *Driver) List(ctx context.Context, prefix string, found func(key string, s *format.Survey) bool) protocol.Outcome {
	if d.Closed() {
		return protocol.Outcome{Err: &protocol.Error{Kind: protocol.Closed, Key: prefix}}
	}
	var clients []transport.Client
	for _, node := range d.nodes {
		clients = append(clients, node.Client)
	}
	l := &listing{driver: d, prefix: prefix, found: found}
	var failure *protocol.Error
	for node := range transport.QuickestFirst(ctx, clients) {
		err := l.scanNode(ctx, clients[node])
		if failure = cmp.Or(failure, err); err == nil {
			l.scanned = append(l.scanned, node)
		}
		if l.stopped || protocol.Blocks(len(l.scanned), len(clients)) {
			return protocol.Outcome{}
		}
	}
	if err := ctx.Err(); err != nil {
		return protocol.Outcome{Err: &protocol.Error{Kind: protocol.Canceled, Key: prefix}, Interrupted: err}
	}
	return protocol.Outcome{Err: failure}
}

// A listing is one run of List.
type listing struct {
	driver     *Driver
	prefix     string
	found      func(string, *format.Survey) bool
	stopped    bool  // found has returned false
	onReplicas bool  // the client has turned out to lead to no primary
	scanned    []int // the nodes that have been, in full
	seen       recentKeys
}

// scanNode reports the locks that one node has, and returns its first failure.
func (l *listing) scanNode(ctx context.Context, client transport.Client) (failure *protocol.Error) {
	for keys, err := range transport.ScanKeys(ctx, client, l.prefix, l.driver.format.Scripts.ScanKeys()) {
		if err != nil {
			failure = cmp.Or(failure, &protocol.Error{Kind: protocol.Unavailable, Key: l.prefix, Cause: err})
			continue
		}
		keys = slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, l.prefix) || l.seen.has(key) })
		if len(keys) == 0 {
			continue
		}
		surveys, o := l.inspect(ctx, keys)
		if o.Err != nil && o.Err.Kind != protocol.Unavailable {
			return o.Err
		}
		failure = cmp.Or(failure, o.Err)
		for i, survey := range surveys {
			if survey == nil || survey.IsFree() || l.seen.has(keys[i]) || l.seen.forgetful && slices.ContainsFunc(l.scanned, survey.HeldOn) {
				continue
			}
			if l.seen.add(keys[i]); !l.found(keys[i], survey) {
				l.stopped = true
				return nil
			}
		}
	}
	return failure
}

func (l *listing) inspect(ctx context.Context, keys []string) ([]*format.Survey, protocol.Outcome) {
	queries := make([]*format.Query[*format.Survey], len(keys))
	for i, key := range keys {
		queries[i] = format.Inspect(key, format.Inspection{LocksOnly: true, OnReplica: l.onReplicas})
	}
	surveys, o := askAll(ctx, l.driver, FewTries, queries...)
	if !l.onReplicas && l.driver.onlyReads(o.Err) {
		l.onReplicas = true
		return l.inspect(ctx, keys)
	}
	return surveys, o
}

// recentKeys remembers at least the last recentLimit keys. That is enough for the repeats
// of one SCAN, which are of its last few pages, after Redis has shrunk its table.
type recentKeys struct {
	newer, older map[uint64]struct{}
	forgetful    bool // it has dropped some
}

const recentLimit = 100_000

var keySeed = maphash.MakeSeed()

func (r *recentKeys) has(key string) bool {
	sum := maphash.String(keySeed, key)
	_, newer := r.newer[sum]
	_, older := r.older[sum]
	return newer || older
}

func (r *recentKeys) add(key string) {
	if r.newer == nil || len(r.newer) == recentLimit {
		r.forgetful = r.older != nil
		r.newer, r.older = map[uint64]struct{}{}, r.newer
	}
	r.newer[maphash.String(keySeed, key)] = struct{}{}
}
