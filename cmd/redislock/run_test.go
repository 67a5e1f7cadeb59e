//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// Failure case cli-exit-code.
func TestRunReleasesAndExitsWithTheCommandsStatus(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	for script, code := range map[string]int{"exit 0": 0, "exit 7": 7, "kill -KILL $$": 137, "kill -INT $$": 130} {
		require.Equal(t, result{code: code}, e.do(t, "run", "k", "--", "sh", "-c", script), script)
		require.False(t, exists(t, client), script)
	}
}

func TestRunPassesArgumentsAndStreamsUnchanged(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	require.Equal(t, result{stdout: "[a b][$HOME][*][][-n][--][--help]"},
		e.do(t, "run", "k", "printf", "[%s]", "a b", "$HOME", "*", "", "-n", "--", "--help"))

	p := e.start(t, "run", "k", "--", "sh", "-c", "cat; echo err >&2")
	_, err := io.WriteString(p.stdin, "in\x00\xff")
	require.NoError(t, err)
	require.Equal(t, result{stdout: "in\x00\xff", stderr: "err\n"}, p.finish(t))
}

func TestCommandGetsTheKeyAndAGrowingFence(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	e = append(e, "REDISLOCK_KEY=outer", "REDISLOCK_FENCE=0")
	var last int64
	for range 2 {
		var fence int64
		_, err := fmt.Sscanf(e.do(t, "run", "--", "-my key", "--", "sh", "-c", `echo "$REDISLOCK_KEY=$REDISLOCK_FENCE"`).stdout, "-my key=%d", &fence)
		require.NoError(t, err)
		require.Greater(t, fence, last)
		last = fence
	}
}

func TestConflictIsSilentAndHasItsOwnStatus(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	take(t, newLocker(t, client).Mutex("k"))
	for flags, code := range map[string]int{
		"-n": 1, "--nb": 1, "--nonblock": 1, "--nonblocking": 1, "-n -w 3600": 1, "-sn": 1,
		"-w 0": 1, "-w .05": 1, "--wait=50ms": 1, "--timeout 0.05": 1,
		"-n -E 0": 0, "-w0.05 --conflict-exit-code 255": 255,
	} {
		require.Equal(t, result{code: code}, e.do(t, strings.Fields("run "+flags+" k -- echo ran")...), flags)
	}
	began := time.Now()
	require.Equal(t, result{code: 1}, e.do(t, "run", "-w", "0.5", "k", "true"))
	require.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)
}

func TestRunWaitsSilentlyForTheLock(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	l := newLocker(t, client)
	lease := take(t, l.Mutex("k"))
	p := e.start(t, "run", "k", "echo", "ran")
	awaitWaiter(t, l)
	require.Empty(t, p.stdout.String())
	require.NoError(t, lease.Unlock(t.Context()))
	require.Equal(t, result{stdout: "ran\n"}, p.finish(t))
}

func TestSharedRunsExcludeOnlyExclusiveOnes(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	p := e.holding(t, hold, "-s", "k")
	for flags, code := range map[string]int{"--shared": 0, "-x -s": 0, "": 1, "-s --exclusive": 1, "-se": 1} {
		require.Equal(t, result{code: code}, e.do(t, strings.Fields("run -n "+flags+" k true")...), flags)
	}
	require.Zero(t, p.finish(t).code)
}

func TestTimesAreSecondsOrHaveAUnit(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, hold, "--ttl", "3600", "--min-hold", "3h", "k")
	require.InDelta(t, time.Hour, client.PTTL(t.Context(), "k").Val(), float64(patience))
	require.Zero(t, p.finish(t).code)
	require.InDelta(t, 3*time.Hour, client.PTTL(t.Context(), "k").Val(), float64(patience))
}

func TestBadCommandIsFoundBeforeRedisIsAsked(t *testing.T) {
	t.Parallel()
	e, dir := at(server, "redis://"+nowhere(t)), t.TempDir()
	plain := filepath.Join(dir, "plain")
	require.NoError(t, os.WriteFile(plain, nil, 0o600))
	e.do(t, "run", "k", "no-such-command").requireFailure(t, 127, "no-such-command")
	e.do(t, "run", "k", filepath.Join(dir, "missing")).requireFailure(t, 127, "no such file")
	e.do(t, "run", "k", plain).requireFailure(t, 126, "permission denied")
	e.do(t, "run", "k", dir).requireFailure(t, 126, "is a directory")
}

func TestCommandThatFailsToStartReleases(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	garbage := filepath.Join(t.TempDir(), "garbage")
	require.NoError(t, os.WriteFile(garbage, []byte("\x00not a program"), 0o700))
	e.do(t, "run", "k", garbage).requireFailure(t, 126, "cannot run")
	require.False(t, exists(t, client))
}

func TestSignalsReachTheCommandWhileTheLockStaysHeld(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	for name, s := range map[string]syscall.Signal{
		"QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2,
		"ALRM": syscall.SIGALRM, "WINCH": syscall.SIGWINCH,
	} {
		p := e.holding(t, `ulimit -c 0; trap 'echo got; read x; exit 3' `+name+`; echo ready; while :; do sleep 0.05; done`, "k")
		p.signal(t, s)
		p.stdout.await(t, "got")
		require.True(t, exists(t, client), name)
		require.Equal(t, 3, p.finish(t).code, name)
		require.False(t, exists(t, client), name)
	}
}

func TestSignalReachesTheWholeGroup(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	p := e.holding(t, "(echo ready; exec sleep 100) & wait", "k")
	p.signal(t, syscall.SIGTERM)
	require.Equal(t, 143, p.wait(t).code)
}

func TestSignalWhileWaitingLeavesTheQueue(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	l := newLocker(t, client)
	take(t, l.Mutex("k"))
	p := e.start(t, "run", "k", "echo", "ran")
	awaitWaiter(t, l)
	p.signal(t, syscall.SIGTERM)
	require.Equal(t, result{code: 143}, p.wait(t))
	require.Equal(t, []string{"k"}, client.Keys(t.Context(), "*").Val())
}

func TestLossSendsTermThenKillToTheGroup(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, `trap 'echo term; exit 0' TERM; (trap "" TERM; echo ready; exec sleep 100) & wait`, "--ttl", "3", "k")
	require.NoError(t, client.Set(t.Context(), "k", "rival", 0).Err())
	r := p.wait(t)
	require.Equal(t, 75, r.code)
	require.Equal(t, "ready\nterm\n", r.stdout)
	require.Contains(t, r.stderr, `redislock: lease lost: "k"`)
	require.Equal(t, "rival", client.Get(t.Context(), "k").Val())
}

func TestLossFoundAtReleaseOutranksSuccess(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, "sleep 100 & "+hold, "--ttl", "1h", "k")
	require.NoError(t, client.Del(t.Context(), "k").Err())
	require.Equal(t, 75, p.finish(t).code)
}

func TestOutageLongerThanTheTTLIsALoss(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	p := at(server, "redis://"+s.Addr).holding(t, hold, "--ttl", "3", "k")
	s.Kill()
	r := p.wait(t)
	require.Equal(t, 75, r.code)
	require.Regexp(t, `^redislock: lease lost: .*\n$`, r.stderr)
}

func TestFailedReleaseKeepsTheCommandsStatus(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"-x", "--once=1h"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			e, client := oneServer(t)
			p := e.holding(t, hold+"; exit 7", flag, "--ttl", "1h", "k")
			require.NoError(t, client.Do(t.Context(), "acl", "setuser", "default", "-evalsha", "-eval").Err())
			r := p.finish(t)
			require.Equal(t, 7, r.code)
			require.Contains(t, r.stderr, "left to expire")
		})
	}
}

func TestPermitsLimitHowManyRun(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	heavy := e.holding(t, hold, "--permits", "3", "--weight", "2", "k")
	require.Equal(t, result{code: 1}, e.do(t, "run", "-n", "--permits", "3", "--weight", "2", "k", "true"))
	light := e.holding(t, hold, "--permits", "3", "k")
	require.Equal(t, result{code: 1}, e.do(t, "run", "-n", "--permits", "3", "k", "true"))
	require.Regexp(t, `^k: held \(semaphore, 3 of 3\)\n.*, weight 2, `, e.do(t, "status", "k").stdout)
	require.Equal(t, 2, e.status(t, "k").Holders[0].Weight)
	next := e.start(t, "run", "--permits", "3", "--weight", "2", "k", "echo", "ran")
	require.Zero(t, heavy.finish(t).code)
	require.Equal(t, result{stdout: "ran\n"}, next.finish(t))
	require.Zero(t, light.finish(t).code)
}

func TestPermitsGiveEachCommandASlot(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	e = append(e, "REDISLOCK_SLOT=stale")
	const show = `echo "${REDISLOCK_SLOT-none}"; `
	first, second := e.holding(t, show+hold, "--permits", "4", "k"), e.holding(t, show+hold, "--permits", "4", "k")
	require.Equal(t, result{stdout: "none\n"}, e.do(t, "run", "--permits", "4", "--weight", "2", "k", "-c", show))
	require.Equal(t, result{stdout: "none\n"}, e.do(t, "run", "mutex", "-c", show))
	require.Equal(t, result{stdout: "0\nready\n"}, first.finish(t))
	require.Equal(t, result{stdout: "0\n"}, e.do(t, "run", "--permits", "4", "k", "-c", show))
	require.Equal(t, result{stdout: "1\nready\n"}, second.finish(t))
}
