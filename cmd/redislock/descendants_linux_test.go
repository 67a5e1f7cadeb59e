package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// escapes is a script that starts workers outside its process group, in each of the usual
// ways. A worker says when it is up, and when it gets TERM, which it survives.
const escapes = `
	export WORKER='trap "echo term" TERM; echo up; n=0; while [ $((n+=1)) -lt 90 ]; do sleep 1 & wait; done'
	timeout 90 sh -c "$WORKER" &
	setsid sh -c "$WORKER" &
	(setsid env -i "$ODD_NAME" -c "$WORKER" &)
	echo ready; cat >/dev/null`

// startEscapes returns once all three workers are up.
func (e env) startEscapes(t *testing.T, flags string) (*process, witness) {
	oddName := filepath.Join(t.TempDir(), "a) S 1 (b") // as /proc shows it, it looks like further fields
	require.NoError(t, os.Symlink("/bin/sh", oddName))
	workers := newWitness(t)
	p := append(e, workers.env(), "ODD_NAME="+oddName).holding(t, workers.script(escapes), strings.Fields(flags+" k")...)
	until(t, func() bool { return strings.Count(p.stdout.String(), "up\n") == 3 }, "the workers did not start")
	return p, workers
}

func TestLossEndsEveryDescendant(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{"renewal": "--ttl 6", "release": "--ttl 1h --kill-after 2", "once": "--ttl 1h --kill-after 2 --once 1h"} {
		t.Run("found by "+name, func(t *testing.T) {
			t.Parallel()
			e, client := oneServer(t)
			p, workers := e.startEscapes(t, flags)
			require.NoError(t, client.Del(t.Context(), "k").Err())
			if name != "renewal" {
				require.NoError(t, p.stdin.Close())
			}
			p.stderr.await(t, "lease lost")
			require.False(t, workers.alive())
			r := p.wait(t)
			require.Equal(t, 75, r.code)
			require.GreaterOrEqual(t, strings.Count(r.stdout, "term\n"), 3, "each has a grace")
		})
	}
}

func TestNoDescendantOutlivesAKilledOrStoppedRedislock(t *testing.T) {
	t.Parallel()
	for s, ttl := range map[syscall.Signal]string{syscall.SIGKILL: "1h", syscall.SIGSTOP: "3"} {
		t.Run(s.String(), func(t *testing.T) {
			t.Parallel()
			e, _ := oneServer(t)
			p, workers := e.startEscapes(t, "--ttl "+ttl)
			p.signal(t, s)
			until(t, func() bool { return !workers.alive() }, "a descendant works on")
			p.signal(t, syscall.SIGCONT)
			require.NotZero(t, p.wait(t).code)
		})
	}
}

func TestMaxHoldEndsDescendantsThatKeepForking(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	workers := newWitness(t)
	const script = `trap "" TERM; for i in $(seq 300); do (setsid sleep 30 >/dev/null 2>&1 &); sleep 0.01; done`
	r := append(e, workers.env()).do(t, "run", "--max-hold", "0.3", "--kill-after", "0.1", "k", "setsid", "-w", "sh", "-c", workers.script(script))
	require.Equal(t, 124, r.code)
	require.False(t, workers.alive())
}

// A shell that ends with exec leaves its own background jobs as children of redislock.
func TestLossSparesProcessesThatTheCommandDidNotStart(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	bystander := newWitness(t)
	input, keepAlive, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = input.Close(), keepAlive.Close() })
	cmd := append(e, bystander.env()).command(t, "sh", "-c",
		`exec 4>"$WITNESS"; cat <&3 >/dev/null 2>&1 & exec redislock run --ttl 1h k -c "$0" 3<&- 4>&-`, hold)
	cmd.ExtraFiles = []*os.File{input}
	p := launch(t, cmd)
	p.stdout.await(t, "ready")
	require.NoError(t, client.Del(t.Context(), "k").Err())
	require.Equal(t, 75, p.finish(t).code)
	require.True(t, bystander.alive())
}

func TestDaemonOutlastsACommandThatEnds(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	r := e.do(t, "run", "k", "-c", `(setsid sh -c "while kill -0 $PPID 2>/dev/null; do sleep 0.02; done; echo survived" &)`)
	require.Equal(t, result{stdout: "survived\n"}, r)
}

func TestProcessesThatCannotBeEndedAreReported(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, `echo $(sleep 90 2>/dev/null >&2 & echo $!) ready; cat >/dev/null`, "--ttl", "1h", "--kill-after", "0.01", "k")
	var pid int
	_, err := fmt.Sscan(p.stdout.String(), &pid)
	require.NoError(t, err)

	// A traced process stays until its tracer collects it. Unlike another user's, this needs no root.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := syscall.PtraceAttach(pid); err != nil {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		t.Skipf("cannot trace: %v", err)
	}
	defer func() { _, _ = syscall.Wait4(pid, nil, syscall.WALL, nil) }()

	require.NoError(t, client.Del(t.Context(), "k").Err())
	r := p.finish(t)
	require.Equal(t, 75, r.code)
	require.Contains(t, r.stderr, "could not be ended")
}
