package format

import (
	"strconv"
	"strings"

	"github.com/redislock/redislock/internal/protocol"
)

// A Query is a script that a feature above the protocol runs, whose reply means a T.
type Query[T any] struct {
	protocol.Query
	// Lock is the key that errors name.
	Lock string
	// Decode reports false if the fields are not what the script returns.
	Decode func(fields []string) (T, bool)
}

func newQuery[T any](lock, script string, keys, args []string, decode func([]string) (T, bool)) *Query[T] {
	return &Query[T]{protocol.Query{Script: script, Keys: keys, Args: args}, lock, decode}
}

// number reads a field that a script wrote as digits.
func number(field string) int64 {
	n, _ := strconv.ParseInt(field, 10, 64)
	return n
}

// Revoke revokes token's hold on key. Its answer is whether there is such a hold.
func Revoke(key, token string) *Query[bool] {
	return newQuery(key, "revoke.lua", []string{key}, []string{token}, func(fields []string) (bool, bool) { return len(fields) > 0, true })
}

// RepairFence deletes key's fence counter if it is damaged.
func RepairFence(key string) *Query[struct{}] {
	return newQuery(key, "repair.lua", []string{fenceKey(key)}, nil, noFields)
}

func noFields(fields []string) (struct{}, bool) { return struct{}{}, len(fields) == 0 }

// A Glimpse is what Peek sees of one lock.
type Glimpse struct {
	Fingerprint string // as in protocol.Snapshot
	Priority    int    // the highest that is queued; -1 if nobody is, or the queue was not read
}

// glimpseBytes is about how long a Glimpse is in a reply.
const glimpseBytes = 56

// IsLarge reports whether a fingerprint is that of a lock with many holders. It changes
// reliably only if Peek reads the lock's queue too, and not when a hold expires.
func IsLarge(fingerprint string) bool { return strings.HasPrefix(fingerprint, "large ") }

// Matches reports whether the lock still has the holders that it had with an earlier fingerprint.
// A large lock's ends in a mark that expires some seconds after a hold was added, which is no change.
func (g *Glimpse) Matches(earlier string) bool {
	return g.Fingerprint == earlier || IsLarge(g.Fingerprint) && strings.HasPrefix(earlier, g.Fingerprint)
}

// Peek asks for a Glimpse of each of keys, and then of each of withQueues. There must be at
// least one, and all must be on one server, and on a Cluster in one slot.
func Peek(keys, withQueues []string) *Query[[]Glimpse] {
	all := append([]string(nil), keys...)
	for _, key := range withQueues {
		all = append(all, key, queueKey(key), waitersKey(key))
	}
	q := newQuery(all[0], "peek.lua", all, []string{strconv.Itoa(len(keys))}, func(fields []string) ([]Glimpse, bool) {
		glimpses := make([]Glimpse, len(fields)/2)
		for i := range glimpses {
			glimpses[i] = Glimpse{Fingerprint: fields[2*i], Priority: int(number(fields[2*i+1]))}
		}
		return glimpses, len(glimpses) == len(keys)+len(withQueues)
	})
	q.ReplyBytes = glimpseBytes * (len(keys) + len(withQueues))
	return q
}
