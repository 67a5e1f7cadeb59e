package redislock

import (
	"reflect"

	"github.com/redis/go-redis/v9"
)

// A Redlock is a Locker whose locks are held on a majority of independent
// servers, so they survive the failure of the rest. A slow or dead minority
// costs no time.
//
// Its waiters are not served in order, and it has no Semaphore, priorities or Tx. A server that
// restarts counts again after 2 s, by when holders that can reach it have noticed.
// WithRestartGuard keeps it out for a whole TTL, which also covers holders that cannot.
type Redlock struct {
	*Locker
}

// NewRedlock returns a Redlock with one client for each server. Use an odd
// number: half is no majority. The same client twice is ErrInvalid. Two clients
// of one server have one vote, and an acquire that then lacks a majority names them in its error.
func NewRedlock(clients []redis.UniversalClient, opts ...Option) (*Redlock, error) {
	if len(clients) == 0 {
		return nil, invalidf("clients is empty")
	}
	l, err := newLocker(clients, true, opts)
	if err != nil {
		return nil, err
	}
	for i, client := range clients {
		for j, earlier := range clients[:i] {
			if reflect.ValueOf(client).Comparable() && client == earlier {
				return nil, invalidf("clients %d and %d are the same", j, i)
			}
		}
	}
	return &Redlock{l}, nil
}
