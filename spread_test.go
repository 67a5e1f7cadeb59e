package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func ExampleLocker_Spread() {
	ctx, locker, stop := exampleLocker()
	defer stop()
	ctx, cancel := context.WithCancel(ctx)

	// Every instance makes this call. This one is alone, so it gets all the shards.
	started, ended := make(chan string), make(chan error)
	go func() {
		ended <- locker.Spread(ctx, "consumers", []string{"shard:0", "shard:1", "shard:2"}, func(ctx context.Context, shard string) error {
			started <- shard
			<-ctx.Done() // work until the shard moves, or is lost
			return nil
		})
	}()
	for range 3 {
		fmt.Println("consuming", <-started)
	}
	cancel()
	fmt.Println(<-ended)
	// Unordered output:
	// consuming shard:0
	// consuming shard:1
	// consuming shard:2
	// context canceled
}

func shardNames(n int) (keys []string) {
	for i := range n {
		keys = append(keys, fmt.Sprint("shard:", i))
	}
	return keys
}

// A crew is the instances of a Spread. It fails the test if two work on one key.
type crew struct {
	*testenv.Env
	stopTakes atomic.Int64 // how long fn takes to return, as a time.Duration

	mu     sync.Mutex
	owners map[string]*crewMember
	starts int
}

type crewMember struct {
	locker *redislock.Locker
	links  testenv.Links
	leave  context.CancelFunc
	result chan error
}

func newCrew(e *testenv.Env) *crew { return &crew{Env: e, owners: map[string]*crewMember{}} }

func (c *crew) join(keys []string, opts ...redislock.Option) *crewMember {
	m := &crewMember{result: make(chan error, 1)}
	m.locker, m.links = c.LinkedLocker()
	var ctx context.Context
	ctx, m.leave = context.WithCancel(c.Ctx)
	var running sync.WaitGroup
	c.Cleanup(running.Wait)
	running.Go(func() {
		m.result <- m.locker.Spread(ctx, "group", keys, func(ctx context.Context, key string) error {
			c.mu.Lock()
			assert.Nil(c, c.owners[key], "%s is worked on twice", key)
			c.owners[key] = m
			c.starts++
			c.mu.Unlock()
			<-ctx.Done()
			time.Sleep(time.Duration(c.stopTakes.Load()))
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.owners, key)
			return ctx.Err()
		}, opts...)
	})
	return m
}

// await requires members to work on that many keys in time, with loads that differ by at most
// one. It returns how many calls of fn have started since it last returned.
func (c *crew) await(limit time.Duration, keys int, members ...*crewMember) (starts int) {
	c.Helper()
	c.Within(limit, func() {
		c.Eventually("even loads", func() bool {
			c.mu.Lock()
			defer c.mu.Unlock()
			loads, total := map[*crewMember]int{}, 0
			for _, owner := range c.owners {
				loads[owner]++
			}
			for _, m := range members {
				if total += loads[m]; loads[m] < keys/len(members) || loads[m] > (keys+len(members)-1)/len(members) {
					return false
				}
			}
			if total == keys {
				starts, c.starts = c.starts, 0
			}
			return total == keys
		})
	})
	return starts
}

func (c *crew) disband(members ...*crewMember) {
	c.Helper()
	for _, m := range members {
		m.leave()
	}
	for _, m := range members {
		require.Same(c, context.Canceled, testenv.Receive(c.Env, m.result))
		require.Zero(c, m.locker.Stats().Held+m.locker.Stats().Waiting)
	}
}

func TestSpreadFollowsItsMembers(t *testing.T) {
	testenv.On(t, testenv.Everybody, func(e *testenv.Env) {
		c, keys := newCrew(e), shardNames(25)
		a, b := c.join(keys), c.join(slices.Concat(keys[9:], keys))
		starts := c.await(2*time.Second, 25, a, b)
		late := c.join(keys)
		moved := c.await(2*time.Second, 25, a, b, late)
		if e.Slack == 0 {
			require.Equal(e, 25, starts, "instances that start together move no key")
			require.Less(e, moved, 25)
			time.Sleep(11 * time.Second)
			require.Zero(e, c.await(0, 25, a, b, late))
		}
		c.disband(a)
		c.await(2*time.Second, 25, b, late)
		c.disband(b, late)
		e.Empty()
	})
}

func TestSpreadMovesFewKeysOnAJoin(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		c, keys := newCrew(e), shardNames(1000)
		var members []*crewMember
		for range 10 {
			members = append(members, c.join(keys))
		}
		c.await(2*time.Second, 1000, members...)
		c.mu.Lock()
		before := maps.Clone(c.owners)
		c.mu.Unlock()
		members = append(members, c.join(keys))
		c.await(2*time.Second, 1000, members...)
		c.mu.Lock()
		maps.DeleteFunc(before, func(key string, owner *crewMember) bool { return c.owners[key] == owner })
		c.mu.Unlock()
		require.LessOrEqual(e, len(before), 2*90)
		c.disband(members...)
	})
}

func TestSpreadRecoversFromACrashInAGroupOfAnySize(t *testing.T) {
	for _, size := range []int{3, 19} { // Watch reads a lock with over 16 holders in another way
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
				const ttl = 2 * time.Second
				c, keys := newCrew(e), shardNames(2*size)
				var members []*crewMember
				for range size {
					members = append(members, c.join(keys, redislock.WithTTL(ttl)))
				}
				c.await(2*time.Second, len(keys), members...)
				members[0].links.Cut()
				c.await(ttl+2*time.Second, len(keys), members[1:]...)
				members[0].links.Heal()
				c.await(3*time.Second, len(keys), members...)
				c.disband(members...)
			})
		})
	}
}

func TestSpreadKeepsItsSharesThroughLosses(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		c, keys := newCrew(e), shardNames(6)
		a, b := c.join(keys, redislock.WithTTL(3*time.Second)), c.join(keys, redislock.WithTTL(3*time.Second))
		c.await(2*time.Second, 6, a, b)

		require.NoError(e, a.locker.Revoke(e.Ctx, "group", e.Status(a.locker, "group").Holders[0].ID))
		time.Sleep(2 * time.Second)
		require.Zero(e, c.await(0, 6, a, b), "a revoked member rejoins")

		for _, m := range e.Minis {
			m.FlushAll()
		}
		time.Sleep(3 * time.Second)
		require.Equal(e, 6, c.await(0, 6, a, b), "each key starts again once")

		e.ReplyWith("LOADING Redis is loading the dataset in memory")
		time.Sleep(35 * time.Second / time.Duration(len(e.Nodes))) // on one server, longer than a wait bears
		c.mu.Lock()
		assert.Empty(e, c.owners)
		c.mu.Unlock()
		e.ReplyWith("")
		c.await(4*time.Second, 6, a, b)
		c.disband(a, b)
	})
}

func TestSpreadServesEveryKeyOfDifferentLists(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		c, keys := newCrew(e), shardNames(12)
		old, next := c.join(keys[:8]), c.join(keys[4:])
		time.Sleep(2 * time.Second)
		c.mu.Lock()
		assert.Len(e, c.owners, 12)
		c.mu.Unlock()
		c.disband(old)
		c.await(2*time.Second, 8, next)
		c.disband(next)
		e.Empty()
	})
}

func TestSpreadWaitsForAnFnThatIsSlowToStop(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		c, keys := newCrew(e), shardNames(4)
		c.stopTakes.Store(int64(40 * time.Second)) // longer than the TTL, and than a deadlock may last
		a := c.join(keys)
		c.await(2*time.Second, 4, a)

		visitor := c.join(keys) // whose keys go back before a has let go of them
		time.Sleep(2 * time.Second)
		c.disband(visitor)
		time.Sleep(40 * time.Second)
		require.Equal(e, 2, c.await(0, 4, a))

		b := c.join(keys)
		require.Equal(e, 2, c.await(42*time.Second, 4, a, b))
		c.stopTakes.Store(0)
		c.disband(a, b)
		e.Empty()
	})
}

func TestSpreadKeepsTheKeysOptionsOffItsGroup(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		c, keys := newCrew(e), shardNames(2)
		opts := []redislock.Option{
			redislock.WithMetadata("mine"), redislock.WithTTL(time.Second), redislock.WithoutWatchdog(),
			redislock.WithMaxHold(2 * time.Second), redislock.WithMinHold(time.Minute),
		}
		a := c.join(keys, opts...)
		c.await(2*time.Second, 2, a)
		require.Equal(e, "mine", e.Status(a.locker, keys[0]).Holders[0].Metadata)
		id := e.Status(a.locker, "group").Holders[0].ID
		time.Sleep(5 * time.Second)
		require.Equal(e, id, e.Status(a.locker, "group").Holders[0].ID)
		c.disband(a)
		require.Zero(e, e.Copies("group"))
	})
}

func TestSpreadLeavesItsGroupAtOnceThoughTheLockerHasAMinHold(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		err := e.Locker(redislock.WithMinHold(time.Minute)).Spread(e.Ctx, "group", shardNames(1), func(context.Context, string) error {
			assert.Equal(e, 1, e.Copies("group"))
			return nil
		})
		require.NoError(e, err)
		require.Zero(e, e.Copies("group"))
	})
}

func TestSpreadStopsTheRestBeforeItReturns(t *testing.T) {
	failed := errors.New("failed")
	for name, test := range map[string]struct {
		end      func(context.Context, *redislock.Locker) error
		want     []error
		panicked bool
	}{
		"nil":   {end: func(context.Context, *redislock.Locker) error { return nil }},
		"error": {end: func(context.Context, *redislock.Locker) error { return failed }, want: []error{failed}},
		"panic": {end: func(context.Context, *redislock.Locker) error { panic(failed) }, panicked: true},
		"goexit": {end: func(context.Context, *redislock.Locker) error {
			runtime.Goexit()
			return nil
		}, want: []error{}},
		"shutdown": {end: func(ctx context.Context, l *redislock.Locker) error {
			go func() { _ = l.Shutdown(context.WithoutCancel(ctx)) }()
			<-ctx.Done()
			return failed
		}, want: []error{failed, redislock.ErrClosed}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
				l := e.Locker()
				var stopped atomic.Int32
				var err error
				spread := func() {
					err = l.Spread(e.Ctx, "group", shardNames(3), func(ctx context.Context, key string) error {
						time.Sleep(time.Second)
						if key == "shard:1" {
							return test.end(ctx, l)
						}
						<-ctx.Done()
						time.Sleep(time.Second)
						assert.NoError(e, redislock.LeaseFrom(ctx).Err())
						stopped.Add(1)
						return context.Cause(ctx)
					})
				}
				if test.panicked {
					defer func() {
						require.Regexp(e, `(?s)"shard:1": fn panicked: failed.*spread_test\.go`, recover())
						require.EqualValues(e, 2, stopped.Load())
						e.Empty()
					}()
				}
				spread()
				require.Equal(e, test.want == nil, err == nil, "%v", err)
				for _, want := range test.want {
					require.ErrorIs(e, err, want)
				}
				require.NotErrorIs(e, err, context.Canceled)
				require.EqualValues(e, 2, stopped.Load())
				e.Empty()
			})
		})
	}
}

func TestSpreadRefusesBadArgumentsWithoutAsking(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		reader := e.Take(l.Shared("held"))
		keys, fn, sent := shardNames(2), func(context.Context, string) error { return nil }, links[0].Sent()
		for cause, err := range map[string]error{
			"ctx is nil":       l.Spread(nil, "group", keys, fn), //nolint:staticcheck // the bad argument under test
			"fn is nil":        l.Spread(e.Ctx, "group", keys, nil),
			"group is empty":   l.Spread(e.Ctx, "", keys, fn),
			"key is empty":     l.Spread(e.Ctx, "group", []string{"a", ""}, fn),
			"has 0 keys":       l.Spread(e.Ctx, "group", nil, fn),
			"has 10001 keys":   l.Spread(e.Ctx, "group", shardNames(10_001), fn),
			"also one of keys": l.Spread(e.Ctx, keys[1], keys, fn),
			"holds a lock":     l.Spread(reader.Context(), "held", keys, fn),
			"WithWeight":       l.Spread(e.Ctx, "group", keys, fn, redislock.WithWeight(2)),
		} {
			e.Only(err, redislock.ErrInvalid)
			require.ErrorContains(e, err, cause)
		}
		require.Equal(e, sent, links[0].Sent())
	})
}
