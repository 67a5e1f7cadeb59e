package format

import (
	"slices"
	"strconv"

	"github.com/redislock/redislock/internal/protocol"
)

// A Query is a script that a feature above the protocol runs, whose answer is a T.
type Query[T any] struct {
	protocol.Query
	// Decide makes one answer of the nodes'. It reports false if one is not what the script returns.
	Decide func(protocol.Answers) (T, bool)
}

// newQuery returns a query whose reply is one page. decide gets each node's, or nil for one that is silent.
func newQuery[T any](lock, script string, keys, args []string, decide func(answers [][]string) (T, bool)) *Query[T] {
	return &Query[T]{protocol.Query{Lock: lock, Script: script, Keys: keys, Args: args}, func(answers protocol.Answers) (T, bool) {
		fields := make([][]string, len(answers))
		for node, pages := range answers {
			if pages != nil {
				fields[node] = pages[0]
			}
		}
		return decide(fields)
	}}
}

// number reads a field that a script wrote as digits.
func number(field string) int64 {
	n, _ := strconv.ParseInt(field, 10, 64)
	return n
}

func anyFields(answers [][]string) bool {
	return slices.ContainsFunc(answers, func(fields []string) bool { return len(fields) > 0 })
}

func noFields(answers [][]string) (struct{}, bool) { return struct{}{}, !anyFields(answers) }

// Revoke revokes token's hold on key. Its answer is whether any node has such a hold.
func Revoke(key, token string) *Query[bool] {
	return newQuery(key, "revoke.lua", []string{key}, []string{token}, func(answers [][]string) (bool, bool) { return anyFields(answers), true })
}

// RepairFence deletes key's fence counter if it is damaged.
func RepairFence(key string) *Query[struct{}] {
	return newQuery(key, "repair.lua", []string{fenceKey(key)}, nil, noFields)
}
