//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// exercise takes, shows and frees a lock.
func (e env) exercise(t *testing.T, key string) {
	t.Helper()
	p := e.holding(t, hold, "--ttl", "1h", key)
	require.Equal(t, result{code: 1}, e.do(t, "run", "-n", key, "true"))
	require.Contains(t, e.do(t, "status", key).stdout, "held (mutex)")
	require.Equal(t, result{code: 1}, e.do(t, "run", "-n", "--once", "1h", key, "true"))
	e.do(t, "unlock", "--force", key).requireNotice(t, "freed")
	require.Equal(t, result{stdout: "ran\n"}, e.do(t, "run", key, "echo", "ran"))
	require.Equal(t, 75, p.finish(t).code)

	token := e.lock(t, "--ttl", "1m", key)
	require.Equal(t, result{}, e.do(t, "extend", "--token", token, "--ttl", "1h", key))
	e.do(t, "unlock", "--token", token, key).requireNotice(t, "released")
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	s := testredis.StartSentinel(t)
	e := at(sentinel, "redis://"+s.Watcher.Addr+"?master_name="+testredis.MasterName)
	e.exercise(t, "k")
	require.Regexp(t, `(?s)^locks\n.*ok +replicas +1 connected`, e.do(t, "check").stdout)
	require.Contains(t, at(server, "redis://"+s.Watcher.Addr).do(t, "check").stdout, "use --topology sentinel")

	r := at(server, "redis://"+s.Replica.Addr).do(t, "check")
	require.Regexp(t, `warning +replicas +this server is a replica`, r.stdout)
	require.Regexp(t, `warning +writes +READONLY`, r.stdout)
}

func TestCluster(t *testing.T) {
	t.Parallel()
	c := testredis.StartCluster(t, false)
	url := "redis://" + c.Primaries[0].Addr
	e := at(cluster, url)
	e.exercise(t, c.KeyOn(t, 2, "k"))

	e.requireListed(t, c.KeyOn(t, 1, "kept"))
	tried := e.do(t, "check", "--try").stdout
	require.Equal(t, 3, strings.Count(tried, "a waiter got the lock"), tried)
	require.Equal(t, 3, strings.Count(tried, "message reached a subscriber"), tried)

	last := c.Primaries[2].Client(t)
	require.NoError(t, last.ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	require.NoError(t, c.Primaries[1].Client(t).Do(t.Context(), "acl", "setuser", "default", "-zadd").Err())
	out := e.do(t, "check").stdout
	require.Equal(t, 2, strings.Count(out, "is noeviction"), out)
	require.Regexp(t, c.Primaries[2].Addr+`\n +warning +eviction`, out)
	require.Regexp(t, c.Primaries[1].Addr+`\n( .*\n)* .*denied: zadd\n`, out)
	require.NotContains(t, out, "writes")
	require.Contains(t, at(server, url).do(t, "check").stdout, "use --topology cluster")
}

func TestRedlock(t *testing.T) {
	t.Parallel()
	a, b := testredis.Start(t), testredis.Start(t)
	urls := []string{"redis://" + a.Addr, "redis://" + b.Addr, "redis://" + nowhere(t)}
	// Each of these gives the missing servers 10 s.
	checking := env{}.start(t, "check", "--topology", "redlock", "--url", urls[0], "--url", urls[1], "--url", urls[2])
	minority := at(redlock, urls[0], "redis://"+nowhere(t), urls[2]).start(t, "run", "other", "true")

	at(redlock, urls...).exercise(t, "k")
	at(redlock, urls...).requireListed(t, "kept")
	alias, _ := a.Proxy(t)
	require.Contains(t, at(redlock, urls[0], urls[1], "redis://"+alias).do(t, "check").stdout, "two votes")

	r := checking.finish(t)
	require.Equal(t, 69, r.code)
	require.Equal(t, 2, strings.Count(r.stdout, "a Redlock needs none"), r.stdout)
	require.Regexp(t, `error +connection .*refused`, r.stdout)
	minority.finish(t).requireFailure(t, 69, "no majority")
}

func TestFlagsOverrideTheEnvironmentAndSpaceIsIgnored(t *testing.T) {
	t.Parallel()
	url := " redis://" + testredis.Start(t).Addr + "\r\n"
	free := result{stdout: "k: free\n"}
	require.Equal(t, free, at(" server\n", url).do(t, "status", "k"))
	require.Equal(t, free, at(cluster, "redis://"+nowhere(t)).do(t, "status", "k", "--url", url, "--topology=server"))
}

func TestUnreachableRedisEndsEvenAnEndlessWait(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for 10 s on the real clock")
	}
	t.Parallel()
	url := "redis://" + nowhere(t)
	all := []*process{
		at(server, url).start(t, "run", "k", "echo", "ran"),
		at(cluster, url).start(t, "run", "k", "echo", "ran"),
		at(sentinel, url+"?master_name=m").start(t, "run", "k", "echo", "ran"),
		at(server, url).start(t, "run", "--once", "1h", "k", "echo", "ran"),
		at(server, url).start(t, "status", "k"),
		at(server, url).start(t, "status", "--watch", "k"),
		at(server, url).start(t, "list"),
		at(server, url).start(t, "lock", "--ttl", "1m", "k"),
		at(server, url).start(t, "extend", "--token", "t", "--ttl", "1m", "k"),
		at(server, url).start(t, "unlock", "--token", "t", "k"),
		at(server, url).start(t, "unlock", "--force", "k"),
	}
	for _, p := range all {
		p.finish(t).requireFailure(t, 69, "Redis unavailable")
	}
}

func TestSilentRedisEndsEvenAnEndlessWait(t *testing.T) {
	t.Parallel()
	// A frozen server would not do: the kernel continues a stopped process when its group is
	// orphaned, as when the shell that started these tests in the background exits.
	addr, link := testredis.Start(t).Proxy(t)
	link.Stall()
	e := at(server, "redis://"+addr+"?read_timeout=0")
	running, checking := e.start(t, "run", "k", "echo", "ran"), e.start(t, "check")
	for _, p := range []*process{
		e.start(t, "status", "k"), e.start(t, "list"), e.start(t, "revoke", "k"),
		e.start(t, "unlock", "--force", "k"), e.start(t, "extend", "--token", "t", "--ttl", "1m", "k"),
	} {
		t.Run(p.cmd.Args[1], func(t *testing.T) { p.finish(t).requireFailure(t, 69, "Redis unavailable") })
	}
	running.finish(t).requireFailure(t, 69, "no answer in 10s")
	require.Equal(t, 69, checking.finish(t).code)
}

func TestPasswordIsUsedAndNeverPrinted(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "requirepass hunter/2")
	right := at(server, "redis://:hunter%2F2@"+s.Addr)
	require.Equal(t, result{}, right.do(t, "run", "k", "true"))
	requireSecret := func(r result) {
		t.Helper()
		require.NotContains(t, r.stdout+r.stderr, "hunter")
	}
	requireSecret(right.do(t, "check"))
	requireSecret(right.do(t, "run", "--help"))

	for _, args := range []string{"run k true", "status k", "check"} {
		r := at(server, "redis://:hunter3@"+s.Addr).do(t, strings.Fields(args)...)
		require.Equal(t, 69, r.code, r)
		require.Contains(t, r.stdout+r.stderr, "WRONGPASS")
		requireSecret(r)
	}
	noAuth := testredis.Start(t, `rename-command AUTH ""`, `rename-command HELLO ""`)
	echoed := at(server, "redis://:hunter3@"+noAuth.Addr).do(t, "status", "k")
	echoed.requireFailure(t, 69, "unknown command")
	requireSecret(echoed)

	addr := nowhere(t)
	for _, url := range []string{
		"redis://:hunter/2@", "redis://:hunter%@", "redis://:1?hunter@", "redis://:1#hunter@", "redis://:hunter 2@",
		"hunter:2@", ":hunter@", "http://:hunter@", "redis://:1/x?hunter=@",
	} {
		for _, topology := range []topology{server, sentinel, cluster} {
			r := at(topology, url+addr).do(t, "status", "k")
			require.Equal(t, 64, r.code, r)
			requireSecret(r)
		}
	}
	for _, args := range []string{
		"URL", "--url=URL status k", "status URL", "status URL k", "status -uURL k", "status -ahunter k", "status --url:URL k",
		"status ---url=URL k", "status --topology URL k", "status --json=URL k", "check URL", "run URL k true", "run k URL",
		"run k --url URL true", "run -w URL k true", "run -E URL k true", "run -w --url=URL k true",
	} {
		r := right.do(t, strings.Fields(strings.ReplaceAll(args, "URL", "redis://:hunter@"+addr))...)
		require.Contains(t, []int{64, 127}, r.code, args)
		requireSecret(r)
	}
}

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	s := testredis.StartMutualTLS(t)
	e := at(server, "rediss://"+s.Addr)
	require.Equal(t, result{stdout: "ran\n"}, e.do(t, "run", "--cacert", s.CAFile, "--cert", s.CertFile, "--key", s.KeyFile, "k", "echo", "ran"))
	e.do(t, "status", "k").requireFailure(t, 69, "certificate")
	anonymous, plain := e.start(t, "status", "--cacert", s.CAFile, "k"), at(server, "redis://"+s.Addr).start(t, "check")

	e = append(e, "REDISLOCK_CACERT="+s.CAFile, "REDISLOCK_CERT="+s.CertFile, "REDISLOCK_CERT_KEY="+s.KeyFile+"\n")
	e.exercise(t, "k")
	require.Contains(t, e.do(t, "run", "k", "redislock", "status", "k").stdout, "held", "the command's REDISLOCK_KEY is no TLS key")
	for args, message := range map[string]string{
		"--url redis://" + s.Addr:  "rediss://",
		"--cacert " + s.KeyFile:    "no PEM certificate",
		"--cert " + s.CAFile:       "does not match",
		"--key " + s.KeyFile + "x": "--key: cannot read the file: no such file",
		"--key=":                   "go together",
	} {
		e.do(t, strings.Fields("status k "+args)...).requireFailure(t, 64, message)
	}
	anonymous.finish(t).requireFailure(t, 69, "Redis unavailable")
	require.Regexp(t, `error +connection .*rediss://`, plain.finish(t).stdout)
}

func TestPrefixIsOnlyInRedis(t *testing.T) {
	t.Parallel()
	plain, client := oneServer(t)
	e := append(plain, "REDISLOCK_PREFIX=app:")
	p := e.holding(t, `echo "$REDISLOCK_KEY"; `+hold, "k")
	require.Equal(t, "k\nready\n", p.stdout.String())
	require.EqualValues(t, 1, client.Exists(t.Context(), "app:k").Val())
	require.Contains(t, e.do(t, "list").stdout, "\nk ")
	require.Contains(t, plain.do(t, "status", "--prefix", "app:", "k").stdout, "k: held")
	require.Equal(t, "k: free\n", e.do(t, "status", "--prefix=", "k").stdout)
	require.Zero(t, p.finish(t).code)
}

func TestReplicasMustHaveTheLock(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	testredis.StartReplica(t, s, s.Addr)
	e := append(at(server, "redis://"+s.Addr), "REDISLOCK_REPLICAS=2")
	require.Equal(t, result{}, e.do(t, "run", "--replicas", "1", "k", "true"))
	e.do(t, "run", "-n", "k", "echo", "ran").requireFailure(t, 69, "replica")
	require.Regexp(t, `(?s)warning +replicas +1 connected.*failed +take`, e.do(t, "check", "--try").stdout)
}

func TestRestartGuardKeepsNewServersOut(t *testing.T) {
	t.Parallel()
	var urls []string
	for range 3 {
		urls = append(urls, "redis://"+testredis.Start(t).Addr)
	}
	e := append(at(redlock, urls...), "REDISLOCK_RESTART_GUARD=1h")
	r := e.do(t, "run", "-n", "k", "echo", "ran")
	require.Equal(t, 69, r.code, r)
	require.Empty(t, r.stdout)
	require.Regexp(t, `warning +restart +up for`, e.do(t, "check").stdout)
	e.do(t, "run", "--restart-guard", "5", "k", "true").requireFailure(t, 64, "RestartGuard")
	require.Equal(t, result{stdout: "k: free\n"}, e.do(t, "status", "--restart-guard", "5", "k"))
	require.Equal(t, result{stdout: "ran\n"}, e.do(t, "run", "--restart-guard", "0", "k", "echo", "ran"))
}

// Failure case guard-on-one-server.
func TestRestartGuardWorksOnOneServer(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	e.do(t, "run", "-n", "--restart-guard", "1h", "k", "echo", "ran").requireFailure(t, 69, "has been up for less")
	e.lock(t, "--restart-guard", "3", "--ttl", "3", "k") // a wait outlasts the guard
}
