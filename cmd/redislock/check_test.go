//go:build unix

package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestCheckPassesASoundServerAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "appendonly yes")
	testredis.StartReplica(t, s, s.Addr)
	client := s.Client(t)
	state := func() []string {
		info := client.InfoMap(t.Context())
		require.NoError(t, info.Err())
		return []string{info.Item("Persistence", "rdb_changes_since_last_save"), info.Item("Memory", "number_of_cached_scripts")}
	}
	before := state()
	r := at(server, "redis://"+s.Addr).do(t, "check")
	require.Zero(t, r.code)
	require.Regexp(t, `^`+s.Addr+`\n(  ok .*\n){6}$`, r.stdout)
	require.Equal(t, before, state())
	require.Zero(t, client.DBSize(t.Context()).Val())
}

func TestCheckWarnsOfEachDanger(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t, "maxmemory-policy volatile-lru", "maxmemory 1", "rename-command WAIT \"\"")
	r := e.do(t, "check")
	require.Equal(t, 1, r.code)
	for _, want := range []string{"eviction .*volatile-lru", "persistence", "replicas +none", "writes +OOM", "commands +wait"} {
		require.Regexp(t, "warning +"+want, r.stdout)
	}
}

// Failure case writable-replica.
func TestCheckWarnsOfAWritableReplica(t *testing.T) {
	t.Parallel()
	const want = `warning +replicas +replica-read-only is no`
	primary := testredis.Start(t, "appendonly yes")
	replica := testredis.StartReplica(t, primary, primary.Addr)
	for _, s := range []*testredis.Server{primary, replica} {
		e, client := at(server, "redis://"+s.Addr), s.Client(t)
		require.NotRegexp(t, want, e.do(t, "check").stdout)
		require.NoError(t, client.ConfigSet(t.Context(), "replica-read-only", "no").Err())
		if s == replica { // its INFO tells too
			require.NoError(t, client.Do(t.Context(), "acl", "setuser", "default", "-config").Err())
		}
		r := e.do(t, "check")
		require.Regexp(t, want, r.stdout)
		require.Equal(t, 1, r.code)
	}
}

func TestCheckSaysWhenItCannotSeeIfAReplicaIsWritable(t *testing.T) {
	t.Parallel()
	const want = `unknown +replicas +.*replica-read-only.*CONFIG GET`
	s := testredis.Start(t, "appendonly yes", "user app on >pw ~* &* +@all -config")
	e := at(server, "redis://app:pw@"+s.Addr)
	require.NotRegexp(t, want, e.do(t, "check").stdout, "it has no replicas")
	testredis.StartReplica(t, s, s.Addr)
	r := e.do(t, "check")
	require.Regexp(t, want, r.stdout)
	require.Zero(t, r.code)
}

// Failure case turned-away.
func TestCheckSaysWhyItIsTurnedAway(t *testing.T) {
	t.Parallel()
	full := testredis.Start(t)
	only := full.Client(t).Conn()
	t.Cleanup(func() { _ = only.Close() })
	require.NoError(t, only.ConfigSet(t.Context(), "maxclients", "1").Err())

	// A real server in protected mode lets loopback in, so this one stands in for it.
	const denied = "DENIED Redis is running in protected mode"
	protected, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = protected.Close() })
	go func() {
		for {
			conn, err := protected.Accept()
			if err != nil {
				return
			}
			_, _ = io.WriteString(conn, "-"+denied+"\r\n")
			_ = conn.Close()
		}
	}()

	checks := map[*process]string{}
	for addr, said := range map[string]string{full.Addr: "max number of clients reached", protected.Addr().String(): denied} {
		for topology, options := range map[topology]string{server: "", cluster: "", sentinel: "?master_name=m"} {
			checks[at(topology, "redis://"+addr+options).start(t, "check")] = said
		}
	}
	for p, said := range checks {
		r := p.finish(t)
		require.Regexp(t, `error +connection .*`+said, r.stdout)
		require.Equal(t, 69, r.code)
	}
}

func TestCheckNamesTheRightsThatGoRedisWantsOnACluster(t *testing.T) {
	t.Parallel()
	c := testredis.StartClusterWith(t, testredis.ClusterOptions{Config: []string{
		"user slots on >pw ~* &* +@all -cluster +cluster|slots -readonly",
		"user neither on >pw ~* &* +@all -cluster",
	}})
	addr := c.Primaries[0].Addr
	require.NotRegexp(t, `ok +cluster`, at(cluster, "redis://"+addr).do(t, "check").stdout)
	require.Regexp(t, `ok +cluster .*\+cluster\|shards.*\n +ok +cluster .*\+readonly`, at(cluster, "redis://slots:pw@"+addr).do(t, "check").stdout)
	require.Regexp(t, `error +connection .*\+cluster\|shards, or else \+cluster\|slots`, at(cluster, "redis://neither:pw@"+addr).do(t, "check").stdout)
	require.Regexp(t, `error +connection .*readonly`, at(cluster, "redis://slots:pw@"+addr+"?read_only=true").do(t, "check").stdout)
}

func TestCheckAsARestrictedUser(t *testing.T) {
	t.Parallel()
	const rights = "+subscribe +publish +ping +wait +evalsha +eval +time +get +set +del +exists +type +pttl +pexpire +strlen" +
		" +hget +hset +hdel +hlen +hgetall +hscan +zcard +zadd +zrem +zrange +zscore"
	s := testredis.Start(t,
		"user least on >pw ~order:* resetchannels &redislock:* "+rights,
		"user less on >pw ~* resetchannels "+rights+" -time -hset -eval")
	e := at(server, "redis://least:pw@"+s.Addr)
	e.exercise(t, "order:1")

	r := e.do(t, "check", "order:")
	require.Regexp(t, `^\S+\n  warning +restarts .*\n(  unknown .*not allowed to look.*\n){3}(  ok .*\n){2}$`, r.stdout)
	require.Contains(t, r.stdout, "optional ones: scan getrange rename watch multi exec\n")
	require.Regexp(t, `unknown +keys .*check PREFIX`, e.do(t, "check").stdout)
	require.Regexp(t, `warning +keys .*"user:"`, e.do(t, "check", "user:").stdout)

	r = at(server, "redis://less:pw@"+s.Addr).do(t, "check")
	require.Equal(t, 1, r.code)
	require.Regexp(t, `warning +commands .*denied: eval time hset\n +warning +wake-ups`, r.stdout)
}

func TestCheckNamesWhatATransactionLacks(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]string{
		"user default on nopass ~* &* +@all -multi": "multi",
		"user default on nopass ~* &* +@all -exec":  "exec",
		`rename-command EXEC ""`:                    "exec",
	} {
		e, _ := oneServer(t, config)
		out := e.do(t, "check", "--try").stdout
		require.Regexp(t, `ok +commands .*optional ones: `+want+`\n +ok +wake-ups`, out, config)
		require.NotContains(t, out, "failed", config)
	}
}

func TestCheckTryPassesASoundServerAndLeavesNoKey(t *testing.T) {
	t.Parallel()
	const user = "user app on >pw ~order:* resetchannels &redislock:* +@all"
	s := testredis.Start(t, "appendonly yes", user)
	testredis.Start(t, user, fmt.Sprint("replicaof 127.0.0.1 ", s.Port))
	testredis.AwaitReplica(t, s.Client(t), "k")
	r := at(server, "redis://app:pw@"+s.Addr).do(t, "check", "--try", "order:")
	require.Regexp(t, `^`+s.Addr+`\n(  ok .*\n){13}$`, r.stdout)
	require.Zero(t, r.code)
	require.Empty(t, s.Client(t).Keys(t.Context(), "*").Val())
}

func TestCheckTrySaysWhatFails(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]string{
		"-@scripting":   `failed +take .*scripts cannot be run: NOPERM.*\n$`,
		"-pexpire":      `ok +take .*\n +failed +renew +every lock is lost`,
		"-hset":         `failed +share `,
		"resetchannels": `ok +hand-over .*\n.*\n +warning +wake-up +waiters must poll.*subscribing`,
		"-publish":      `warning +wake-up .*publishing from a script`,
		"-wait":         `warning +wait +--replicas`,
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			s := testredis.Start(t, "user app on >pw ~* &* +@all "+rule)
			s.AwaitAge() // or the first lock would be renewed during the pause, before its step
			r := at(server, "redis://app:pw@"+s.Addr).do(t, "check", "--try")
			require.Regexp(t, want, r.stdout)
			require.Equal(t, 1, r.code)
			require.Empty(t, s.Client(t).Keys(t.Context(), "*").Val())
		})
	}
}

func TestTryCatchesKvrocks(t *testing.T) {
	t.Parallel()
	r := at(server, "redis://"+testredis.StartKvrocks(t).Addr).do(t, "check", "--try")
	require.Regexp(t, `(?s)ok +take .*failed +share .*SET NX`, r.stdout)
	require.Equal(t, 1, r.code)
}

func TestTryBehindTwemproxy(t *testing.T) {
	t.Parallel()
	url := "redis://" + testredis.StartTwemproxy(t, testredis.Start(t)).Addr
	const options = "?protocol=2&disable_identity=true"
	without := at(server, url).start(t, "check")
	r := at(server, url+options).do(t, "check", "--try")
	require.Regexp(t, `ok +take .*\n(  ok .*\n){4} +warning +wake-up .*\n +warning +wait `, r.stdout)
	require.Equal(t, 1, r.code)
	require.Contains(t, without.finish(t).stdout, options)
}

// Failure case check-select.
func TestCheckNamesWhatKeepsAConnectionFromStarting(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t, "user app on >pw ~* &* +@all -select", "user quiet on >pw ~* &* +@all -ping -time -hvals")
	for url, want := range map[string]string{
		"redis://app:pw@ADDR/1": `^\S+\n +error +connection .*'select'.*\n$`,
		"redis://ADDR/99":       `^\S+\n +error +connection .*DB index is out of range\n$`,
		"redis://quiet:pw@ADDR": `warning +commands .*denied: time\n`,
	} {
		assert.Regexp(t, want, at(server, strings.ReplaceAll(url, "ADDR", s.Addr)).do(t, "check").stdout)
	}
}

// Failure case clocks-differ. The replica gives the address of a stand-in whose clock is wrong.
func TestCheckComparesClocks(t *testing.T) {
	t.Parallel()
	primary := testredis.Start(t, "appendonly yes")
	replica := testredis.StartReplica(t, primary, primary.Addr).Client(t)
	e, client := at(server, "redis://"+primary.Addr), primary.Client(t)
	require.Regexp(t, `ok +clocks +those of 2 servers agree`, e.do(t, "check").stdout)

	ahead := miniredis.RunT(t)
	ahead.SetTime(time.Now().Add(time.Hour))
	require.NoError(t, replica.ConfigSet(t.Context(), "replica-announce-port", ahead.Port()).Err())
	require.NoError(t, client.ClientKillByFilter(t.Context(), "type", "replica").Err())
	until(t, func() bool {
		return strings.Contains(client.Info(t.Context(), "replication").Val(), "port="+ahead.Port())
	})
	r := e.do(t, "check")
	require.Regexp(t, `warning +clocks +`+ahead.Addr()+` is 59m\S+ ahead of `+primary.Addr, r.stdout)
	require.Equal(t, 1, r.code)

	lone := []string{"redis://" + testredis.Start(t).Addr, "redis://" + testredis.Start(t).Addr, "redis://" + ahead.Addr()}
	require.Regexp(t, `warning +clocks +`+ahead.Addr()+` is 59m`, at(redlock, lone...).do(t, "check").stdout)

	ahead.SetError("NOPERM no right to TIME")
	r = e.do(t, "check")
	require.Regexp(t, `unknown +clocks .*`+ahead.Addr()+`.*NOPERM`, r.stdout)
	require.Zero(t, r.code)
}

func TestCheckWarnsWithoutTheRightToInfo(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t, "user default on nopass ~* &* +@all -info")
	r := e.do(t, "check")
	require.Regexp(t, `warning +restarts .*\+info`, r.stdout)
	require.Equal(t, 1, r.code)
}
