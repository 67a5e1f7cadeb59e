package integration_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// These tests count commands and bytes, or run on synctest's clock, so a busy
// machine does not change their results.

// alone runs a test beside no other. Thousands of goroutines would delay those on a real
// clock, and each of thousands of hand-overs would wait for the others to yield.
func alone(t *testing.T, name string, test func(*testenv.Env)) {
	t.Run(name, func(t *testing.T) { testenv.Backends[name](t, test) })
}

var commandCalls = regexp.MustCompile(`cmdstat_([^:]+):calls=(\d+)`)

// callsServed returns how often the server has run the named commands, or any if there
// are none. Commands inside scripts count.
func callsServed(e *testenv.Env, names ...string) (n int) {
	stats, err := e.Redis.Info(e.Ctx, "commandstats").Result()
	require.NoError(e, err)
	for _, stat := range commandCalls.FindAllStringSubmatch(stats, -1) {
		if len(names) == 0 || slices.Contains(names, stat[1]) {
			calls, err := strconv.Atoi(stat[2])
			require.NoError(e, err)
			n += calls
		}
	}
	return n
}

// takeMany takes n locks at once.
func takeMany(e *testenv.Env, n int, lock func(i int) *redislock.Lock) []*redislock.Lease {
	attempts, leases := make([]*testenv.Attempt, n), make([]*redislock.Lease, n)
	for i := range n {
		attempts[i] = testenv.Start(e.Ctx, lock(i), time.Minute)
	}
	for i, a := range attempts {
		leases[i] = e.Granted(a)
	}
	return leases
}

func awaitQueue(e *testenv.Env, observer *redislock.Locker, key string, n int) {
	e.Helper()
	e.Eventually(fmt.Sprint(n, " waiters"), func() bool {
		time.Sleep(50 * time.Millisecond) // counting a long queue keeps the server from filling it
		return e.Status(observer, key).Waiting == n
	})
}

func TestLongQueueIsQuietAndIsServedInOrderAsCheaplyAsAShortOne(t *testing.T) {
	alone(t, "redis", func(e *testenv.Env) {
		const waves = 6
		lockers := []*redislock.Locker{e.Locker(), e.Locker()}
		serve := func(perWave int, whileIdle func()) (commandsEach int) {
			first := e.Take(lockers[0].Mutex("k"))
			order := make(chan int, waves*perWave)
			var wg sync.WaitGroup
			for wave := range waves {
				for range perWave {
					wg.Go(func() {
						assert.NoError(e, lockers[wave%2].Do(e.Ctx, "k", func(context.Context) error { order <- wave; return nil }))
					})
				}
				awaitQueue(e, lockers[0], "k", (wave+1)*perWave)
			}
			whileIdle()
			before := callsServed(e)
			e.Unlock(first)
			wg.Wait()
			for i := range len(order) {
				require.Equal(e, i/perWave, <-order, "the wave of holder %d", i)
			}
			return (callsServed(e) - before) / cap(order)
		}
		short := serve(10, func() {})
		long := serve(400, func() {
			began, requests, commands := time.Now(), callsServed(e, "evalsha", "eval"), callsServed(e)
			time.Sleep(4 * time.Second) // longer than a place lasts without a heartbeat
			requests, commands = callsServed(e, "evalsha", "eval")-requests, callsServed(e)-commands
			assert.Less(e, float64(requests)/time.Since(began).Seconds(), 50.0, "requests a second")
			// Redis runs about 500,000 commands a second in scripts, and 50,000 waiters may take a fifth of that.
			assert.Less(e, float64(commands)/time.Since(began).Seconds(), 2.0*waves*400, "commands a second, inside scripts too")
		})
		require.LessOrEqual(e, long, 2*short, "commands for each hand-over")
	})
}

func TestHeartbeatDoesNotRepeatTheMetadata(t *testing.T) {
	testenv.EveryKind(t, []string{"miniredis"}, func(e *testenv.Env, kind testenv.Maker) {
		const waiters, size = 8, 16 << 10
		holder := e.Locker()
		l, ls := e.WarmLocker(redislock.WithMetadata(strings.Repeat("é", size/2)))
		for i := range waiters {
			key := fmt.Sprint(i % 4)
			if i < 4 {
				e.Take(holder.Mutex(key))
			}
			if lock := kind(l, key); i < 4 || e.Copies("!"+key) == 0 { // a second Multi would wait for the first's other key
				e.Enqueue(e.Ctx, key, lock)
			}
		}
		time.Sleep(time.Second)
		before := ls[0].Sent()
		time.Sleep(8 * time.Second) // and before a Multi renews its other key
		require.Less(e, ls[0].Sent()-before, 4*size)
	})
}

func TestFloodOfAcquiresHoldsUpNoRenewalReleaseOrHeartbeat(t *testing.T) {
	alone(t, "miniredis", func(e *testenv.Env) {
		const roundTrip = 400 * time.Millisecond
		// With so few connections, a small flood is enough to fill them for seconds.
		client, path := fakeredis.Connect(e.T, e.Minis[0], func(o *redis.Options) { o.PipelinePoolSize, o.PoolSize = 3, 1 })
		e.WarmLocker()
		l := e.LockerOn(client)
		held, done := e.Take(l.Mutex("held", redislock.WithTTL(2*time.Second))), e.Take(l.Mutex("done"))
		e.Take(e.Locker().Mutex("busy"))
		e.Enqueue(e.Ctx, "busy", l.Mutex("busy"))
		path.Delay(roundTrip / 2)

		var flood []*testenv.Attempt
		for i := range 10_000 {
			flood = append(flood, testenv.Start(e.Ctx, l.Mutex(fmt.Sprint(i), redislock.WithTTL(time.Hour)), time.Minute))
		}
		e.Settle()
		e.Within(4*roundTrip, func() { e.Unlock(done) }) // a new connection takes two more
		observer := e.Locker()
		for range 4 {
			time.Sleep(500 * time.Millisecond)
			require.Equal(e, 1, e.Status(observer, "busy").Waiting)
		}
		require.Greater(e, l.Stats().Waiting, 1, "the flood was too short to show anything")
		for _, a := range flood {
			e.Granted(a)
		}
		require.NoError(e, held.Err())
	})
}

func TestFreezeLosesNoLeaseOnASlowLinkThatIsNearlyFull(t *testing.T) {
	alone(t, "miniredis", func(e *testenv.Env) {
		l, ls := e.WarmLocker()
		var leases []*redislock.Lease
		for second := range 10 {
			leases = append(leases, takeMany(e, 400, func(i int) *redislock.Lock { return l.Mutex(fmt.Sprint(second, ":", i)) })...)
			time.Sleep(time.Second)
		}
		// Only renewals follow, and miniredis would take a millisecond to run each.
		e.Minis[0].Server().SetPreHook(func(c *server.Peer, command string, args ...string) bool {
			if !strings.HasPrefix(command, "EVAL") {
				return false
			}
			renewals, _ := strconv.Atoi(args[1]) // one key each
			if renewals > 1 {
				c.WriteLen(renewals)
			}
			for range renewals {
				c.WriteInt(1)
			}
			return true
		})
		// The freeze closes every connection. A request on a new one takes three round trips,
		// which must fit in the 5 or 6 s after which it is given up.
		const roundTrip = 1500 * time.Millisecond
		ls.Delay(roundTrip / 2)
		ls.Stall()
		time.Sleep(9 * time.Second)
		ls.Heal()
		ls.Delay(roundTrip / 2)
		time.Sleep(30 * time.Second)
		require.Zero(e, len(slices.DeleteFunc(leases, func(lease *redislock.Lease) bool { return lease.Err() == nil })), "leases lost")
	})
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties sync.Pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestEveryLeaseUnlockedDuringAnOutageIsReleased(t *testing.T) {
	alone(t, "redis", func(e *testenv.Env) {
		l, ls := e.LinkedLocker(redislock.WithTTL(time.Hour))
		idle := liveHeap()
		leases := takeMany(e, 20_000, func(i int) *redislock.Lock { return l.Mutex(fmt.Sprint(i)) })
		holding := liveHeap() - idle
		ls.Cut()
		var wg sync.WaitGroup
		for _, lease := range leases {
			wg.Go(func() { assert.ErrorIs(e, lease.Unlock(e.Ctx), redislock.ErrUnavailable) })
		}
		wg.Wait()
		const buffers = 16 << 20 // of connections and pipelines, whose number is bounded
		assert.Less(e, liveHeap()-idle, holding+buffers, "bytes, against %d while they were held", holding)
		ls.Heal()
		e.Eventually("every key to be released", func() bool { return e.Redis.DBSize(e.Ctx).Val() == 0 })
	})
}

func TestHoldsThatExpireOneByOneDoNotEachCostAScan(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		l, dead := e.Locker(), e.Locker(redislock.WithoutWatchdog())
		takeMany(e, 500, func(int) *redislock.Lock { return l.Shared("k", redislock.WithTTL(time.Hour)) })
		expiring := takeMany(e, 1000, func(i int) *redislock.Lock {
			return dead.Shared("k", redislock.WithTTL(testenv.ShortTTL+time.Duration(i)*2*time.Millisecond))
		})
		scans := callsServed(e, "hgetall", "hkeys")
		for last := expiring[len(expiring)-1]; last.Err() == nil; time.Sleep(5 * time.Millisecond) {
			e.Unlock(e.Take(l.Shared("k")))
			e.Refused(l.Mutex("k"))
		}
		require.Less(e, callsServed(e, "hgetall", "hkeys")-scans, 20, "reads of the whole hash")
	})
}

func TestExpiredHoldsDoNotPileUpWhileOnlyAcquiresCome(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker(redislock.WithoutWatchdog(), redislock.WithTTL(time.Second))
		for _, lock := range []*redislock.Lock{l.Shared("a"), l.Semaphore("b", 1000), l.Reentrant("c", redislock.WithOwner("me"))} {
			var key string
			for range 200 {
				key = e.Take(lock).Key()
				time.Sleep(100 * time.Millisecond)
			}
			require.Less(e, e.Redis.HLen(e.Ctx, key).Val(), int64(60), "fields of %q, which has 10 live holds", key)
		}
	})
}

// longestScript returns the most commands that one script ran on s during f.
func longestScript(e *testenv.Env, s *testredis.Server, f func()) int {
	conn, err := s.Dial()
	require.NoError(e, err)
	defer func() { _ = conn.Close() }()
	_, err = io.WriteString(conn, "MONITOR\r\n")
	require.NoError(e, err)
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, 16<<20)
	require.True(e, lines.Scan())
	result := make(chan int, 1)
	go func() {
		longest, run := 0, 0
		for lines.Scan() && !strings.HasSuffix(lines.Text(), `"the end"`) {
			if run++; !strings.Contains(lines.Text(), "[0 lua]") {
				run = 0
			}
			longest = max(longest, run)
		}
		result <- longest
	}()
	f()
	require.NoError(e, e.Redis.Echo(e.Ctx, "the end").Err())
	return testenv.Receive(e, result)
}

// It runs beside no other test, and the readers come in waves: if their process stalls for
// 3 s, those far back stay out of the queue until they near the front.
func TestNoScriptGrowsWithTheQueue(t *testing.T) {
	const waiters, limit = 3000, 3000 // Redis runs that many commands in about 5 ms
	for _, fate := range []string{"admitted", "dead"} {
		t.Run(fate, func(t *testing.T) {
			t.Parallel()
			s := testredis.Start(t)
			e := testenv.EnvOn(t, s)
			writer := e.Locker()
			first := e.Take(writer.Mutex("k"))
			l, ls := e.LinkedLocker()
			var readers []*testenv.Attempt
			for range waiters {
				readers = append(readers, testenv.Start(e.Ctx, l.Shared("k"), redislock.Forever))
				if len(readers)%500 == 0 {
					awaitQueue(e, writer, "k", len(readers))
				}
			}
			last := e.Enqueue(e.Ctx, "k", writer.Shared("k"))
			if fate == "dead" {
				ls.Cut()
				readers = nil
				time.Sleep(2500 * time.Millisecond)
			}
			longest := longestScript(e, s, func() {
				if fate == "dead" {
					time.Sleep(time.Second) // their places run out
				}
				e.Unlock(first)
				for _, a := range append(readers, last) {
					e.Granted(a)
				}
			})
			ls.Heal()
			require.Positive(t, longest)
			require.Less(t, longest, limit)
		})
	}
}
