package transport

import "github.com/redislock/redislock/internal/protocol"

// The limits on pipelines and on what is in flight are in units of weight. An ordinary request
// weighs 1, and a larger one more, counting its bytes in both directions.

const (
	bytesPerWeight = 256
	// largeWeight is that of 64 KiB.
	largeWeight = 256
	// maxPageWeight is that of a full page, which the scripts end at about 160 KiB. Pages are
	// taken to be full until their lane has seen otherwise, and never less than minPageWeight.
	maxPageWeight = 640
	minPageWeight = 4
	// heavy is the mean weight from which a pipeline's time says more of its size than of the distance.
	heavy = 4
)

func weightOf(bytes int) int { return 1 + bytes/bytesPerWeight }

// A traffic is a sort of request that has lanes of its own. Replies are delivered when their
// whole pipeline has been read, so a renewal must not share one with a reply that may be long.
type traffic uint8

const (
	locking traffic = iota // takes, keeps and frees locks
	queries
	largeQueries // which would hold up the others in the same way
)

func (r Route) traffic() traffic {
	switch {
	case !r.Query:
		return locking
	case weightOf(r.Bytes) < largeWeight:
		return queries
	default:
		return largeQueries
	}
}

func (l *lane) weigh(r *protocol.Request) int {
	route := l.node.handler.Route(r)
	if route.Page {
		return max(weightOf(route.Bytes), l.pageWeight)
	}
	return weightOf(route.Bytes)
}

// learnPageWeight is told the weight of the largest page in a batch. One small page says little
// of the next, so the estimate falls by steps.
func (l *lane) learnPageWeight(largest int) {
	l.pageWeight = max(largest, l.pageWeight/4, minPageWeight)
}

// replyBytes is about how long a reply was, if it is a list of strings.
func replyBytes(value any) (n int) {
	items, _ := value.([]any)
	for _, item := range items {
		text, _ := item.(string)
		n += len(text) + len("$10\r\n\r\n")
	}
	return n
}
