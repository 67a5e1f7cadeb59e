//go:build unix

package main

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestOnceLeavesAFailureToTheNextAndSkipsAfterASuccess(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	failing := e.holding(t, hold+"; exit 7", "--once", "1h", "k")
	var next []*process
	for range 3 {
		next = append(next, e.start(t, "run", "--once", "1h", "k", "echo", "ran"))
	}
	require.Equal(t, result{code: 7, stdout: "ready\n"}, failing.finish(t))
	var all result
	for _, p := range next {
		r := p.finish(t)
		all = result{all.code + r.code, all.stdout + r.stdout, all.stderr + r.stderr}
	}
	require.Equal(t, result{stdout: "ran\n"}, all)

	require.InDelta(t, time.Hour, client.PTTL(t.Context(), "k").Val(), float64(patience))
	require.Equal(t, result{}, e.do(t, "run", "-n", "--once", "1h", "k", "echo", "ran"))
	e.do(t, "run", "--verbose", "--once", "1h", "k", "echo", "ran").requireFailure(t, 0, "skipped")
	require.Regexp(t, `^k: finished\n.*\(echo\), .*kept for another `, e.do(t, "status", "k").stdout)
	require.True(t, e.status(t, "k").Holders[0].Kept)
	require.Regexp(t, `\nk .* finished +0\n$`, e.do(t, "list").stdout)

	e.do(t, "unlock", "--force", "k").requireNotice(t, `freed "k", which was finished`)
	require.Equal(t, result{stdout: "ran\n"}, e.do(t, "run", "-n", "--once", "1h", "k", "echo", "ran"))
}

func TestOnceWaitsNoLongerThanAsked(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	running := e.holding(t, hold, "--once", "1h", "k")
	for flags, code := range map[string]int{"-n": 1, "-w 0.2": 1, "-w 0.01 -E 9": 9} {
		require.Equal(t, result{code: code}, e.do(t, strings.Fields("run --once 1h "+flags+" k echo ran")...), flags)
	}
	waiting := e.start(t, "run", "--once", "1h", "k", "echo", "ran")
	awaitWaiter(t, newLocker(t, client))
	waiting.signal(t, syscall.SIGTERM)
	require.Equal(t, result{code: 143}, waiting.wait(t))
	require.Zero(t, running.finish(t).code)

	require.Equal(t, result{}, e.do(t, "run", "--min-hold", "1h", "kept", "true"))
	require.Equal(t, result{code: 1}, e.do(t, "run", "-n", "--once", "1h", "kept", "echo", "ran"))
}

func TestOnceDoesNotTakeASlowLinkForARival(t *testing.T) {
	t.Parallel()
	addr, link := testredis.Start(t).Proxy(t)
	link.Delay(50 * time.Millisecond)
	e := at(server, "redis://"+addr)
	require.Equal(t, result{stdout: "ran\n"}, e.do(t, "run", "-n", "--once", "1h", "k", "-c", "sleep 0.3; echo ran"))
	require.Equal(t, result{}, e.do(t, "run", "-n", "--once", "1h", "k", "echo", "ran"))
}

func TestOnceDoesNotRememberACommandThatLostTheLock(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	for _, ttl := range []string{"3", "1h"} { // found by a renewal, and by the release
		p := e.holding(t, `trap "exit 0" TERM; sleep 100 & `+hold, "--once", "1h", "--ttl", ttl, "k")
		require.NoError(t, client.Del(t.Context(), "k").Err())
		if ttl == "1h" {
			require.NoError(t, p.stdin.Close())
		}
		require.Equal(t, 75, p.wait(t).code, ttl)
		require.False(t, exists(t, client), ttl)
	}
}

func TestOnceSaysWhenASuccessIsNotRecorded(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, hold, "--once", "1h", "--ttl", "1h", "k")
	require.NoError(t, client.Do(t.Context(), "acl", "setuser", "default", "-evalsha", "-eval").Err())
	r := p.finish(t)
	require.Zero(t, r.code)
	require.Contains(t, r.stderr, "may be run again")
}

// Failure case stopped-job-counts.
func TestOnceDoesNotRememberACommandThatWasToldToStop(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	for _, s := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM} {
		script := fmt.Sprintf(`ulimit -c 0; trap 'exit 0' %d; echo ready; while :; do sleep 0.05; done`, s)
		p := e.holding(t, script, "--once", "1h", "k")
		p.signal(t, s)
		r := p.wait(t)
		require.False(t, exists(t, client), s)
		require.Equal(t, 128+int(s), r.code, s)
		require.Contains(t, r.stderr, "not recorded as a success")
	}
	r := e.do(t, "run", "--once", "1h", "k", "-c", `trap 'exit 0' TERM; kill $PPID; while :; do sleep 0.05; done`)
	require.Equal(t, 143, r.code)
	require.False(t, exists(t, client))
}

func TestOnceRemembersACommandThatWasOnlyResizedOrPaused(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	for name, s := range map[string]syscall.Signal{"WINCH": syscall.SIGWINCH, "TSTP": syscall.SIGTSTP} {
		p := e.holding(t, `trap 'exit 0' `+name+`; echo ready; while :; do sleep 0.05 >/dev/null 2>&1 & wait; done`, "--once", "1h", name)
		p.signal(t, s)
		require.Zero(t, p.wait(t).code, name)
		require.True(t, e.status(t, name).Held, name)
	}
}

// The terminal's signals go to the command's group, and not to redislock.
func TestOnceDoesNotRememberACommandStoppedFromTheKeyboard(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	// The script's pause ends when redislock supervises it, which is after the watch has begun.
	e = append(e, `JOB=ulimit -c 0; trap 'exit 0' INT QUIT; kill -TSTP $$; echo asking; read x`)
	for name, c := range map[string]struct {
		keys     string
		recorded bool
	}{"interrupt": {ctrlC, false}, "quit": {"\x1c", false}, "answer": {"yes\n", true}} {
		console := e.onTerminal(t, "sh", "-c", `trap : INT; redislock run --once 1h $0 sh -c "$JOB"; echo "status $?."`, name)
		console.expect("asking")
		console.press(c.keys, "status ", ".")
		require.Equal(t, c.recorded, e.status(t, name).Held, name)
		require.Equal(t, c.recorded, strings.Contains(console.screen.String(), "status 0."), name)
	}
}

// Failure case ends-in-an-outage.
func TestOnceRecordsASuccessAfterALongOutage(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, hold, "--once", "1h", "--ttl", "1h", "k")
	refuseWrites(t, client)
	require.NoError(t, p.stdin.Close())
	time.Sleep(8 * time.Second) // longer than a plain release is tried
	require.NoError(t, client.Do(t.Context(), "replicaof", "no", "one").Err())
	r := p.wait(t)
	require.Zero(t, r.code)
	require.NotContains(t, r.stderr, "may be run again")
	require.Equal(t, result{}, e.do(t, "run", "-n", "--once", "1h", "k", "echo", "ran"))
}

// refuseWrites makes the server a replica, which keeps its data.
func refuseWrites(t *testing.T, client *redis.Client) {
	t.Helper()
	host, port, _ := net.SplitHostPort(nowhere(t))
	require.NoError(t, client.Do(t.Context(), "replicaof", host, port).Err())
}

func TestSignalEndsTheTriesToRecordASuccess(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, hold, "--once", "1h", "--ttl", "1h", "k")
	refuseWrites(t, client)
	require.NoError(t, client.ConfigResetStat(t.Context()).Err())
	require.NoError(t, p.stdin.Close())
	until(t, func() bool {
		refusals, _ := strconv.Atoi(client.InfoMap(t.Context()).Item("Stats", "total_error_replies"))
		return refusals > 5
	}, "the success is not being retried")
	p.signal(t, syscall.SIGTERM)
	r := p.wait(t)
	require.Zero(t, r.code)
	require.Contains(t, r.stderr, "may be run again")
}
