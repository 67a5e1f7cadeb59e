package redislock_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestBadInputIsNamedAndNothingIsSent(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l, ls := e.LinkedLocker()
		options := map[string][]redislock.Option{
			"WithTTL: 0s":                 {redislock.WithTTL(0)},
			"WithTTL: -1s":                {redislock.WithTTL(-time.Second)},
			"WithTTL: 500µs":              {redislock.WithTTL(500 * time.Microsecond)},
			"WithTTL: 30ns":               {redislock.WithTTL(30)},
			"WithRenewEvery: 0s":          {redislock.WithRenewEvery(0)},
			"WithRenewEvery: 30s":         {redislock.WithRenewEvery(30 * time.Second)},
			"WithRenewEvery: 99ms":        {redislock.WithRenewEvery(99 * time.Millisecond), redislock.WithTTL(100 * time.Millisecond)},
			"WithoutWatchdog":             {redislock.WithRenewEvery(time.Second), redislock.WithoutWatchdog()},
			"WithMaxHold":                 {redislock.WithMaxHold(-1)},
			"WithMinHold":                 {redislock.WithMinHold(-1)},
			"WithMetadata":                {redislock.WithMetadata(strings.Repeat("x", 16<<10+1))},
			"WithOwner: id":               {redislock.WithOwner("")},
			"WithReplicas":                {redislock.WithReplicas(-1)},
			"WithWeight: 0":               {redislock.WithWeight(0)},
			"WithPolling: 0s":             {redislock.WithPolling(0)},
			"WithPrefix is 4097":          {redislock.WithPrefix(strings.Repeat("p", 4097))},
			"WithRestartGuard: -1s":       {redislock.WithRestartGuard(-time.Second)},
			"WithTTL: 30s is over":        {redislock.WithRestartGuard(time.Second)},
			"WithMinHold: 1h0m0s is over": {redislock.WithRestartGuard(time.Minute), redislock.WithMinHold(time.Hour)},
			"option 0 is nil":             {nil},
		}
		var tooMany []string
		for i := range 1001 {
			tooMany = append(tooMany, fmt.Sprint(i))
		}
		locks := map[string]*redislock.Lock{
			"key is empty":           l.Mutex(""),
			"key is 4097 bytes":      l.Shared(strings.Repeat("k", 4097)),
			`"": key is empty`:       l.Multi([]string{"a", ""}),
			"keys has 0":             l.Multi(nil),
			"keys has 1001":          l.Multi(tooMany),
			"n: 0":                   l.Semaphore("k", 0),
			"needs a Reentrant":      l.Mutex("k", redislock.WithOwner("me")),
			"needs a Semaphore":      l.Mutex("k", redislock.WithWeight(1)),
			"over the semaphore's 2": l.Semaphore("k", 2, redislock.WithWeight(3)),
			"WithPrefix is for New":  l.Mutex("k", redislock.WithPrefix("p")),
			"not made by a Locker":   {},
		}
		invalid := func(err error, name string) {
			e.Only(err, redislock.ErrInvalid)
			require.ErrorContains(e, err, name)
		}
		for name, opts := range options {
			_, err := redislock.New(e.Redis, opts...)
			invalid(err, name)
			locks[name] = l.Reentrant("k", opts...)
		}
		for name, lock := range locks {
			_, err := lock.TryLock(e.Ctx)
			invalid(err, name)
			invalid(lock.Do(e.Ctx, time.Second, testenv.Nothing), name)
			invalid(lock.Lead(e.Ctx, testenv.Nothing), name)
		}
		var noContext context.Context
		invalid(l.Do(noContext, "k", testenv.Nothing), "ctx is nil")
		invalid(l.Do(e.Ctx, "k", nil), "fn is nil")
		invalid(l.ForceUnlock(e.Ctx, ""), "key is empty")
		_, err := l.Resume(e.Ctx, "k", " ")
		invalid(err, "token is empty")
		_, err = l.Once(e.Ctx, "k", 0, testenv.Nothing)
		invalid(err, "keep")
		invalid(l.ForceUnlockHolder(e.Ctx, "k", " "), "id is empty")
		invalid(l.Shutdown(noContext), "ctx is nil")
		require.Zero(e, ls[0].Requests())
		invalid(e.Take(l.Mutex("k")).Extend(e.Ctx, 0), "ttl")
	})
}

func TestUnsafeClientsAreRefused(t *testing.T) {
	testenv.On(t, []string{"redis"}, func(e *testenv.Env) {
		ring := redis.NewRing(&redis.RingOptions{})
		defer func() { require.NoError(e, ring.Close()) }()
		for name, client := range map[string]redis.UniversalClient{
			"is nil": nil, " nil": (*redis.Client)(nil), "Ring": ring, "moves keys": struct{ *redis.Ring }{ring},
			"MultiDBClient": &redis.MultiDBClient{}, "AutoPipeliner": &redis.AutoPipeliner{},
		} {
			_, err := redislock.New(client)
			e.Only(err, redislock.ErrInvalid)
			require.ErrorContains(e, err, name)
			_, err = redislock.NewRedlock([]redis.UniversalClient{e.Redis, client})
			e.Only(err, redislock.ErrInvalid)
			require.ErrorContains(e, err, "client 1")
		}
		for _, clients := range [][]redis.UniversalClient{nil, {e.Redis, e.Redis}} {
			_, err := redislock.NewRedlock(clients)
			e.Only(err, redislock.ErrInvalid)
		}

		opaque := struct{ redis.UniversalClient }{e.Redis}
		require.NoError(e, e.LockerOn(opaque).Do(e.Ctx, "k", testenv.Nothing))
		_, err := redislock.New(opaque, redislock.WithReplicas(1))
		e.Only(err, redislock.ErrInvalid)
	})
}

func TestLockOptionsOverrideDefaults(t *testing.T) {
	testenv.On(t, []string{"miniredis"}, func(e *testenv.Env) {
		l := e.Locker(redislock.WithTTL(time.Second), redislock.WithoutWatchdog(), redislock.WithOwner("me"))
		plain := e.Take(l.Mutex("plain"))
		longer := e.Take(l.Mutex("longer", redislock.WithTTL(time.Minute)))
		renewed := e.Take(l.Mutex("renewed", redislock.WithRenewEvery(100*time.Millisecond)))
		e.Refused(l.Mutex("plain")) // a default owner is for Reentrant alone
		time.Sleep(2 * time.Second)
		e.Lost(plain)
		e.Unlock(longer, renewed)
	})
}

func TestBadWaitingOptionsAreInvalidBeforeAnythingIsSent(t *testing.T) {
	testenv.On(t, testenv.Fakes, func(e *testenv.Env) {
		l, links := e.LinkedLocker()
		bad := [][]redislock.Option{
			{redislock.WithPriority(-1)}, {redislock.WithPriority(10)}, {redislock.WithDeadlockTimeout(-1)},
			{redislock.WithPriority(1), redislock.WithPolling(time.Second)},
		}
		if len(e.Nodes) > 1 {
			bad = append(bad, []redislock.Option{redislock.WithPriority(1)})
		}
		for i, opts := range bad {
			e.Only(l.Do(e.Ctx, fmt.Sprint(i), testenv.Nothing, opts...), redislock.ErrInvalid)
		}
		e.Only(l.Revoke(e.Ctx, "k", " "), redislock.ErrInvalid)
		require.Zero(e, links[0].Sent())
		require.NoError(e, l.Do(e.Ctx, "k", testenv.Nothing, redislock.WithPriority(0), redislock.WithPolling(time.Second)))
	})
}
