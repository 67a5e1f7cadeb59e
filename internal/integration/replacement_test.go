package integration_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// A replacement puts a server that lacks the latest writes in the place of the one that has the
// keys which begin with tag.
type replacement struct {
	*testenv.Env
	tag     string
	forget  func() // what is written from now on will be lost; nil if everything will
	replace func()
}

func restartAll(t *testing.T, servers ...*testredis.Server) func() {
	return func() {
		for _, s := range servers {
			require.NoError(t, s.Restart())
		}
	}
}

// detach keeps a primary's writes from its replica, which cannot log in again.
func detach(t *testing.T, replica *testredis.Server) func() {
	return func() {
		rdb := replica.Client(t)
		require.NoError(t, rdb.ConfigSet(t.Context(), "masterauth", "wrong").Err())
		require.NoError(t, rdb.ClientKillByFilter(t.Context(), "type", "master").Err())
	}
}

func behindTwemproxy(t *testing.T, shards int) replacement {
	var servers []*testredis.Server
	for range shards {
		servers = append(servers, testredis.Start(t))
	}
	e := testenv.EnvWith(t, testredis.StartTwemproxy(t, servers...).Client)
	require.NoError(t, e.Redis.Set(e.Ctx, "{t}", "", time.Minute).Err())
	for servers[0].Client(t).Exists(e.Ctx, "{t}").Val() == 0 {
		servers = servers[1:]
	}
	return replacement{Env: e, tag: "{t}", replace: restartAll(t, servers[0])}
}

var replacements = map[string]func(*testing.T) replacement{
	"restart": func(t *testing.T) replacement {
		s := testredis.Start(t)
		return replacement{Env: testenv.EnvWith(t, s.Client), replace: restartAll(t, s)}
	},
	"snapshot": func(t *testing.T) replacement {
		s := testredis.Start(t)
		e := testenv.EnvWith(t, s.Client)
		return replacement{Env: e, replace: restartAll(t, s), forget: func() { require.NoError(t, e.Redis.Save(e.Ctx).Err()) }}
	},
	"sentinel": func(t *testing.T) replacement {
		s := testredis.StartSentinel(t)
		e := testenv.EnvWith(t, s.Client)
		return replacement{Env: e, forget: detach(t, s.Replica), replace: func() {
			s.Primary.Kill()
			awaitPromotion(e, s.Replica)
		}}
	},
	"cluster": func(t *testing.T) replacement {
		c := testredis.StartCluster(t, true)
		return replacement{Env: testenv.EnvWith(t, c.Client), tag: "{" + c.KeyOn(t, 0, "tag") + "}", forget: detach(t, c.Replicas[0]), replace: func() {
			// The old primary stays up, so no request fails. It only starts to redirect.
			require.NoError(t, c.Replicas[0].Client(t).Do(t.Context(), "cluster", "failover", "takeover").Err())
			old := c.Primaries[0].Client(t)
			require.Eventually(t, func() bool { return strings.Contains(old.Info(t.Context(), "replication").Val(), "role:slave") }, time.Minute, time.Millisecond)
		}}
	},
	"redlock": func(t *testing.T) replacement {
		all := []*testredis.Server{testredis.Start(t), testredis.Start(t), testredis.Start(t)}
		return replacement{Env: testenv.EnvOn(t, all...), replace: func() {
			all[0].Kill()
			all[1].Kill()
			restartAll(t, all[:2]...)()
		}}
	},
	"twemproxy":         func(t *testing.T) replacement { return behindTwemproxy(t, 1) },
	"sharded twemproxy": func(t *testing.T) replacement { return behindTwemproxy(t, 3) },
}

func TestHolderIsToldBeforeARivalBeginsOnAServerThatLostItsHold(t *testing.T) {
	t.Parallel()
	for name, prepare := range replacements {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := prepare(t)
			holder, waiter, busy, idle := r.Locker(), r.Locker(), r.Locker(), r.Locker()
			for _, l := range []*redislock.Locker{holder, waiter, busy, idle} {
				require.NoError(t, l.Do(r.Ctx, r.tag+"warm-up", testenv.Nothing))
			}
			if r.forget != nil {
				r.forget()
			}
			held := map[string]*redislock.Lease{
				"waiter": r.TakeAll(holder.Mutex(r.tag + "waiter")),
				"busy":   r.TakeAll(holder.Reentrant(r.tag + "busy")),
				"idle":   r.TakeAll(holder.Shared(r.tag+"idle", redislock.WithoutWatchdog())),
				"multi":  r.TakeAll(holder.Multi([]string{"another", r.tag + "multi"})),
				"linger": r.TakeAll(holder.Mutex(r.tag+"linger", redislock.WithLinger(time.Hour))),
			}
			overlaps := make(chan error, len(held))
			rival := func(name string, lock *redislock.Lock, wait time.Duration) {
				for {
					err := lock.Do(r.Ctx, wait, func(context.Context) error {
						assert.ErrorIs(t, context.Cause(held[name].Context()), redislock.ErrLost, "the %s rival has begun beside the holder", name)
						return nil
					})
					if !errors.Is(err, redislock.ErrLocked) && !errors.Is(err, redislock.ErrUnavailable) || r.Ctx.Err() != nil {
						overlaps <- err
						return
					}
					time.Sleep(20 * time.Millisecond)
				}
			}
			go rival("waiter", waiter.Mutex(r.tag+"waiter"), redislock.Forever)
			go rival("busy", busy.Mutex(r.tag+"busy"), 0)
			r.Eventually("the waiter to queue", func() bool { return r.Status(idle, r.tag+"waiter").Waiting == 1 })
			require.NoError(t, idle.Do(r.Ctx, r.tag+"warm-up", testenv.Nothing)) // what it knows is fresh

			r.replace()
			go rival("idle", idle.Mutex(r.tag+"idle"), 0)
			go rival("linger", idle.Mutex(r.tag+"linger", redislock.WithLinger(time.Hour)), 0)
			go rival("multi", idle.Multi([]string{r.tag + "multi", "yet another"}), redislock.Forever)
			for range held {
				require.NoError(t, testenv.Receive(r.Env, overlaps))
			}
		})
	}
}

func TestAllLeasesHearOfARestart(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvWith(t, s.Client)
	holder := e.Locker(redislock.WithTTL(time.Hour))
	// Checks alone would take 25 s to read them all.
	leases := takeMany(e, 10_000, func(i int) *redislock.Lock { return holder.Mutex(fmt.Sprint(i)) })
	require.NoError(t, s.Restart())
	e.Within(2*time.Second, func() {
		for _, lease := range leases {
			e.Lost(lease)
		}
	})
}

func TestRestartThatKeepsItsDataLosesNoLease(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvWith(t, s.Client)
	l := e.Locker()
	watched, unwatched := e.Take(l.Mutex("a")), e.Take(l.Semaphore("b", 2, redislock.WithoutWatchdog()))
	require.NoError(t, e.Redis.Save(e.Ctx).Err())
	require.NoError(t, watched.Extend(e.Ctx, time.Hour)) // the snapshot misses this
	until := unwatched.Until()
	require.NoError(t, s.Restart())

	e.Eventually("the Extend to be made good", func() bool { return e.Redis.PTTL(e.Ctx, "a").Val() > 58*time.Minute })
	e.Unlock(e.Take(l.Mutex("after the pause")))
	require.WithinDuration(t, until, unwatched.Until(), time.Second)
	e.Unlock(watched, unwatched)
}

func TestPauseDelaysOnlyTheReturnOfAGrant(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	e := testenv.EnvWith(t, s.Client)
	l, unchecked := e.Locker(), e.Locker(redislock.WithoutChecks())
	e.Unlock(e.Take(l.Mutex("k")))
	require.NoError(t, s.Restart())
	began := time.Now()

	e.Take(unchecked.Mutex("busy"))
	e.Refused(l.Mutex("busy"))
	ctx, cancel := context.WithCancel(e.Ctx)
	given := testenv.Start(ctx, l.Mutex("given up"), 0)
	e.Eventually("the key to be taken", func() bool { return e.Copies("given up") == 1 })
	e.Refused(l.Mutex("given up")) // the grant has been heard by now
	cancel()
	err := e.Failure(given)
	e.Only(err, redislock.ErrUnavailable)
	require.ErrorIs(t, err, context.Canceled)
	e.Eventually("the key to be given back", func() bool { return e.Copies("given up") == 0 })

	lease := e.Take(l.Mutex("k", redislock.WithoutWatchdog(), redislock.WithTTL(time.Minute)))
	require.GreaterOrEqual(t, time.Since(began), 2*time.Second)
	require.Greater(t, lease.Until().Sub(began), 61*time.Second, "the pause has come off its TTL")
}

func TestNewProcessPausesOnAServerThatHasJustStartedOrTakenOver(t *testing.T) {
	t.Parallel()
	primary := testredis.Start(t)
	replica := testredis.Start(t)
	requirePause := func(s *testredis.Server) {
		e, began := testenv.EnvWith(t, s.Client), time.Now()
		e.Take(e.Locker().Mutex("k"))
		require.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)
	}
	rdb := replica.Client(t)
	require.NoError(t, rdb.Do(t.Context(), "replicaof", primary.Host, primary.Port).Err())
	require.NoError(t, rdb.Do(t.Context(), "replicaof", "no", "one").Err())
	requirePause(replica)
	require.NoError(t, primary.Restart())
	requirePause(primary)
}

// takeWithoutPause tells a pause of 2 s from a slow machine, by the error that a deadline gives.
func takeWithoutPause(e *testenv.Env, l *redislock.Locker, keys ...string) {
	e.Helper()
	for _, key := range keys {
		ctx, cancel := context.WithTimeout(e.Ctx, 1500*time.Millisecond)
		lease, err := l.Mutex(key).Lock(ctx, time.Minute)
		cancel()
		if err == nil {
			e.Unlock(lease)
		} else {
			require.NotContains(e, err.Error(), "no lease begins")
		}
	}
}

func TestNothingButAReplacementCausesAPause(t *testing.T) {
	t.Parallel()
	t.Run("one server", func(t *testing.T) {
		t.Parallel()
		s := testredis.Start(t)
		e := testenv.EnvOn(t, s)
		l, links := e.LinkedLocker()
		lease := e.Take(l.Mutex("held"))
		var replica *testredis.Server
		for _, trouble := range []func(){
			func() { links.Cut(); links.Heal() },
			func() { require.NoError(t, e.Redis.ScriptFlush(e.Ctx).Err()) },
			func() { replica = testredis.StartReplica(t, s, s.Addr) },
			func() { require.NoError(t, replica.Freeze()) },
		} {
			trouble()
			time.Sleep(300 * time.Millisecond) // for a check to meet it
			takeWithoutPause(e, l, "k")
		}
		e.Unlock(lease)
	})
	t.Run("shards behind a proxy", func(t *testing.T) {
		t.Parallel()
		r := behindTwemproxy(t, 3)
		takeWithoutPause(r.Env, r.Locker(), numberedKeys(40)...)
	})
	t.Run("shards of a Cluster, one of them frozen", func(t *testing.T) {
		t.Parallel()
		c := testredis.StartCluster(t, false)
		e := testenv.EnvWith(t, c.Client)
		l, keys := e.Locker(), []string{c.KeyOn(t, 0, "k"), c.KeyOn(t, 1, "k"), c.KeyOn(t, 2, "k")}
		takeWithoutPause(e, l, keys[0], keys[1], keys[0])
		require.NoError(t, c.Primaries[0].Freeze())
		takeWithoutPause(e, l, keys[2], keys[1])
	})
}

func TestLocksAreStillCheckedWhereInfoIsDenied(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "user shop on >secret ~* &* +@all -info")
	e := testenv.EnvWith(t, func(t testing.TB) *redis.Client {
		return testredis.NewClient(t, &redis.Options{Addr: s.Addr, Username: "shop", Password: "secret"})
	})
	l := e.Locker(redislock.WithTTL(time.Hour))
	denialsAfterALoss := func() int64 {
		lease := e.Take(l.Mutex("k"))
		e.Remove("k")
		e.Lost(lease)
		log, err := s.Client(t).ACLLog(e.Ctx, 10).Result()
		require.NoError(t, err)
		require.Len(t, log, 1)
		return log[0].Count
	}
	require.Equal(t, denialsAfterALoss(), denialsAfterALoss(), "it has asked again")
}

func TestChecksKeepEvictionAwayFromHeldKeys(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "maxmemory 16mb", "maxmemory-policy volatile-lru")
	e := testenv.EnvWith(t, s.Client)
	l := e.Locker(redislock.WithTTL(time.Hour))
	leases := takeMany(e, 50, func(i int) *redislock.Lock {
		return []testenv.Maker{(*redislock.Locker).Mutex, (*redislock.Locker).Shared}[i%2](l, fmt.Sprint(i))
	})
	// The cache turns over about every 4 s, and the LRU clock counts seconds.
	value, pace := strings.Repeat("v", 8<<10), time.NewTicker(25*time.Millisecond)
	defer pace.Stop()
	for i := range 280 {
		<-pace.C
		_, err := e.Redis.Pipelined(e.Ctx, func(p redis.Pipeliner) error {
			for j := range 9 {
				p.Set(e.Ctx, fmt.Sprint("cache:", i, ":", j), value, time.Hour)
			}
			return nil
		})
		require.NoError(t, err)
	}
	require.Regexp(t, regexp.MustCompile(`evicted_keys:\d{3}`), e.Redis.Info(e.Ctx, "stats").Val())
	e.Unlock(leases...)
}

func TestWritableReplicaGrantsNothing(t *testing.T) {
	t.Parallel()
	primary := testredis.Start(t)
	replica := testredis.Start(t, fmt.Sprint("replicaof ", primary.Host, " ", primary.Port), "replica-read-only no")
	e := testenv.EnvWith(t, replica.Client)
	e.Eventually("the replica to be loaded", func() bool { return strings.Contains(e.Redis.Info(e.Ctx, "replication").Val(), "link_status:up") })
	l := e.Locker()
	for _, lock := range []*redislock.Lock{l.Mutex("k"), l.Mutex("k"), l.Shared("k")} {
		_, err := lock.TryLock(e.Ctx)
		e.Only(err, redislock.ErrUnavailable)
		require.ErrorContains(t, err, "is a replica")
	}
	e.Empty()
}

func TestClientsOfOneServerHaveOneVote(t *testing.T) {
	t.Parallel()
	a, b, c := testredis.Start(t), testredis.Start(t), testredis.StartCluster(t, false)
	on := func(s *testredis.Server, db int) redis.UniversalClient {
		return testredis.NewClient(t, &redis.Options{Addr: s.Addr, DB: db})
	}
	redlock := func(clients ...redis.UniversalClient) *redislock.Locker {
		r, err := redislock.NewRedlock(clients)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, r.Close()) })
		return r.Locker
	}
	e := testenv.EnvWith(t, a.Client)
	for name, l := range map[string]*redislock.Locker{
		"one database":    redlock(on(a, 0), on(a, 0), on(a, 0)),
		"three databases": redlock(on(a, 1), on(a, 2), on(a, 3)),
		"one Cluster":     redlock(c.Client(t), c.Client(t), c.Client(t)),
	} {
		work := func(context.Context) error { return errors.New("the work has started") }
		for _, err := range []error{l.Do(e.Ctx, name, work), l.Mutex(name).Lead(e.Ctx, work)} {
			e.Only(err, redislock.ErrUnavailable)
			require.ErrorContains(t, err, "clients [0 1 2]", name)
			require.NoError(t, e.Ctx.Err())
		}
	}
	e.Empty()

	l := redlock(on(a, 0), on(a, 1), on(b, 0))
	e.Unlock(e.Take(l.Mutex("k")))
	b.Kill()
	_, err := l.Mutex("k").TryLock(e.Ctx)
	e.Only(err, redislock.ErrUnavailable)
	require.ErrorContains(t, err, "clients [0 1]")
}

func TestResumesThatShareAPipelineLearnTheirServer(t *testing.T) {
	testenv.On(t, testenv.Single, func(e *testenv.Env) {
		first, second := e.Locker(), e.Locker()
		leases := takeMany(e, 200, func(i int) *redislock.Lock { return first.Mutex(fmt.Sprint(i)) })
		atOnce(len(leases), func(i int) {
			_, err := second.Resume(e.Ctx, leases[i].Key(), leases[i].Token())
			assert.NoError(e, err)
		})
	})
}

func TestChecksReadThePrimaryOfAClusterWhoseClientPrefersReplicas(t *testing.T) {
	t.Parallel()
	c := testredis.StartClusterWith(t, testredis.ClusterOptions{Primaries: 1, Replicas: true})
	e := testenv.EnvWith(t, func(t testing.TB) *redis.ClusterClient {
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Primaries[0].Addr}, ReadOnly: true})
		t.Cleanup(func() { _ = client.Close() })
		return client
	})
	l := e.Locker()
	e.Take(l.Mutex("held"))
	primary := c.Primaries[0].Client(t)
	e.Eventually("ten checks", func() bool {
		e.Unlock(e.Take(l.Shared("busy"))) // so that the lane seldom has to ask who its server is
		return regexp.MustCompile(`cmdstat_get:calls=[1-9]\d`).MatchString(primary.Info(e.Ctx, "commandstats").Val())
	})
	require.NotContains(t, c.Replicas[0].Client(t).Info(e.Ctx, "commandstats").Val(), "cmdstat_get:")
}
