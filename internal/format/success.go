package format

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// SuccessLinger is how long a Once's success is recorded at least.
const SuccessLinger = protocol.SuccessLinger

// ResultMark ends the token of a Once that has a result. So the lock's own key tells a result
// that has been evicted from a job that never had one.
const ResultMark = "&result=1"

// HasResult reports whether token is that of a Once with a result.
func HasResult(token string) bool { return strings.HasSuffix(token, ResultMark) }

// A Success is the last one that a Once has recorded beside its key.
type Success struct {
	Token     string
	Age, Keep time.Duration
	Size      int    // of the result, or -1 if none is stored
	Result    []byte // nil unless it was stored, and asked for
}

// ReadSuccess asks for the last Success of a Once on key, with its result if that has at most
// resultsUpTo bytes. Its answer has each one that is recorded, the likeliest to be the last first.
// There can be several on a Redlock, where an earlier run's release can reach a few nodes very late.
func ReadSuccess(key string, resultsUpTo int) *Query[[]*Success] {
	q := newQuery(key, "outcome.lua", []string{successKey(key)}, []string{strconv.Itoa(resultsUpTo)}, func(answers [][]string) (all []*Success, ok bool) {
		copies := map[string]int{}
		for _, fields := range answers {
			if len(fields) == 0 {
				continue
			} else if len(fields) < 4 {
				return nil, false
			}
			s := &Success{Token: fields[0], Age: duration(max(0, number(fields[1]))), Keep: duration(number(fields[2])), Size: int(number(fields[3]))}
			if len(fields) > 4 {
				s.Result = []byte(fields[4])
			}
			all = append(all, s)
			copies[s.Token]++
		}
		slices.SortFunc(all, func(a, b *Success) int { return cmp.Or(copies[b.Token]-copies[a.Token], cmp.Compare(a.Age, b.Age)) })
		return all, true
	})
	q.ReplyBytes = resultsUpTo
	return q
}

// UploadResult leaves the result of token's job on key for its release to record.
func UploadResult(key, token string, result []byte) *Query[struct{}] {
	return newQuery(key, "upload.lua", []string{key, successKey(key)}, []string{token, string(result)}, noFields)
}

// ForgetSuccess deletes the record of token's success on key.
func ForgetSuccess(key, token string) *Query[struct{}] {
	return newQuery(key, "forget.lua", []string{successKey(key)}, []string{token}, noFields)
}
