package redislock

import (
	"cmp"
	"context"
	"iter"

	"github.com/redislock/redislock/internal/format"
)

// List yields this library's locks whose keys begin with prefix, in no order. The prefix is
// taken literally. List skips helper keys, other libraries' locks, other data and keys that
// the ACL denies. On a Redlock it yields what a majority is seen to hold.
//
// If a shard is down or a lock is damaged, List yields all the locks that it can read, and
// then one error. Like Inspect, it works with a client that can only read.
//
// It needs the right to SCAN, and streams in bounded memory however many keys there are.
// A lock that is held throughout is yielded once, unless its Cluster slot moves meanwhile.
// One that is taken or released meanwhile may be missed.
func (l *Locker) List(ctx context.Context, prefix string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if err := checkContext(ctx, prefix); err != nil {
			yield(Status{}, err)
			return
		}
		var damage error
		wanted := true
		o := l.driver.List(ctx, l.cfg.prefix+prefix, func(key string, s *format.Survey) bool {
			status, err := l.statusOf(l.userKey(key), s)
			if damage = cmp.Or(damage, err); !status.Free() && status.Kind != KindForeign {
				wanted = yield(status, nil)
			}
			return wanted
		})
		if err := cmp.Or(l.explain(o.Err, o.Interrupted), damage); err != nil && wanted {
			yield(Status{}, err)
		}
	}
}
