//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// Failure case still-loading.
func TestEverySubcommandWaitsForARedisThatIsStarting(t *testing.T) {
	t.Parallel()
	// It takes 3 s to load its keys, and answers LOADING meanwhile.
	s := testredis.Start(t, "key-load-delay 30000", "loading-process-events-interval-bytes 1024", "rdbcompression no")
	e, client := at(server, "redis://"+s.Addr), testredis.NewClient(t, &redis.Options{Addr: s.Addr, MaxRetries: -1, DialerRetries: 1})
	extended, unlocked := e.lock(t, "--ttl", "1h", "extended"), e.lock(t, "--ttl", "1h", "unlocked")
	for i := range 100 {
		require.NoError(t, client.Set(t.Context(), fmt.Sprint(i), strings.Repeat("x", 1024), 0).Err())
	}
	require.NoError(t, client.Save(t.Context()).Err())
	s.Kill()

	started := []*process{e.start(t, "run", "-n", "refused at first", "true")}
	restarted := make(chan error, 1)
	go func() { restarted <- s.Restart() }()
	until(t, func() bool { return redis.IsLoadingError(client.Exists(t.Context(), "k").Err()) || len(restarted) > 0 })
	for _, args := range []string{
		"run -w 5m a true", "run --once 1h b true", "lock --ttl 1m c", "status k", "list", "revoke k", "unlock --force k",
		"extend --ttl 2h --token " + extended + " extended", "unlock --token " + unlocked + " unlocked",
	} {
		started = append(started, e.start(t, strings.Fields(args)...))
	}
	checking := e.start(t, "check")
	require.NoError(t, <-restarted)
	for _, p := range started {
		r := p.finish(t)
		assert.Zero(t, r.code, "%s: %s", p.cmd.Args[1:], r.stderr)
	}
	require.NotContains(t, checking.finish(t).stdout, "LOADING")
}

func TestRunWaitsForAClusterThatIsForming(t *testing.T) {
	t.Parallel()
	node := testredis.Start(t, "cluster-enabled yes", "cluster-announce-ip 127.0.0.1")
	p := at(cluster, "redis://"+node.Addr).start(t, "run", "-n", "k", "echo", "ran")
	require.NoError(t, node.Client(t).ClusterAddSlotsRange(t.Context(), 0, 16383).Err()) // it is down for 2 s more
	require.Equal(t, result{stdout: "ran\n"}, p.finish(t))
}
