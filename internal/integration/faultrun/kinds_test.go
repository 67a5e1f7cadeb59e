package faultrun

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/redislock/redislock"
)

// hashTags gather the keys in a few slots, so that a migration meets many locks.
var hashTags = []string{"{a}", "{b}", "{c}", "{d}"}

var keys = func() []string {
	all := make([]string, 36)
	for i := range all {
		all[i] = fmt.Sprint(hashTags[i%len(hashTags)], "key:", i)
	}
	return all
}()

var (
	writer = class{"writer", 1, 1}
	reader = class{"reader", math.MaxInt, 1}
)

func permits(weight, n int) class { return class{"permits", n, weight} }
func owner(id string) class       { return class{"owner " + id, math.MaxInt, 1} }

type kind string

const (
	mutex     kind = "Mutex"
	reentrant kind = "Reentrant"
	owned     kind = "WithOwner"
	shared    kind = "Shared"
	semaphore kind = "Semaphore"
	weighted  kind = "WithWeight"
	once      kind = "Once"
	multi     kind = "Multi"
	lead      kind = "Lead"
	lingering kind = "WithLinger"
	spread    kind = "Spread"
)

func (d *deployment) kinds() []kind {
	all := []kind{once, mutex, shared, reentrant, owned, multi, lead, lingering}
	if !d.isRedlock() {
		all = append(all, semaphore, weighted)
	}
	return all
}

const lingerFor = 400 * time.Millisecond

// A target is a lock, and what the checker is to expect of its holds.
type target struct {
	kind  kind
	lock  *redislock.Lock
	keys  []string
	class class
	opts  []redislock.Option
}

// neighbours returns keys[i], and another for a Multi.
func neighbours(i int) []string { return []string{keys[i], keys[(i+2+i%2)%len(keys)]} }

// target describes a lock on the first of keys, or a Multi on all. A dissenter disagrees
// with the others on the owner or the number of permits.
func (c *client) target(k kind, keys []string, dissenter bool, opts ...redislock.Option) target {
	key, id, n := keys[0], "a", 2
	if dissenter {
		id, n = "b", 3
	}
	t := target{kind: k, keys: []string{key}, class: writer, opts: opts}
	switch k {
	case mutex, lead, once:
		t.lock = c.locker.Mutex(key, opts...)
	case lingering:
		t.lock = c.locker.Mutex(key, append(slices.Clip(opts), redislock.WithLinger(lingerFor))...)
	case reentrant:
		t.lock = c.locker.Reentrant(key, opts...)
	case owned:
		t.lock, t.class = c.locker.Reentrant(key, append(slices.Clip(opts), redislock.WithOwner(id))...), owner(id)
	case shared:
		t.lock, t.class = c.locker.Shared(key, opts...), reader
	case semaphore:
		t.lock, t.class = c.locker.Semaphore(key, n, opts...), permits(1, n)
	case weighted:
		t.lock, t.class = c.locker.Semaphore(key, n+2, append(slices.Clip(opts), redislock.WithWeight(n))...), permits(n, n+2)
	case multi:
		t.keys = keys
		t.lock = c.locker.Multi(t.keys, opts...)
	}
	return t
}
