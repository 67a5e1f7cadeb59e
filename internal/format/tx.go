package format

import (
	"net/url"
	"strings"

	"github.com/redislock/redislock/internal/transport"
)

// Guard lets a transaction run only while each of keys is held by the token at the same index.
func (f Format) Guard(keys, tokens []string) *transport.Guard {
	return &transport.Guard{Check: f.Scripts["holding.lua"], Keys: keys, Tokens: tokens, Slot: int(crc(0, Tag(keys[0])) % slots)}
}

// TakesAllPermits reports whether a semaphore's hold leaves room for no other. kind and holder
// are either what an acquire sends, or what is stored. Only a stored holder has a limit and a
// weight, and those count, since the stored kind sums up all of the key's holds.
func TakesAllPermits(kind, holder string) bool {
	if terms, _ := url.ParseQuery(holder); terms.Has("n") {
		return terms.Get("n") == terms.Get("w")
	}
	limit, weight, weighted := strings.Cut(strings.TrimPrefix(kind, semaphore+":"), "/")
	if !weighted {
		weight = "1"
	}
	return limit == weight
}
