package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// counter is a program that prints each TERM, and takes a second to tidy up after the first.
const counter = `trap 'echo term; n=1' TERM; echo ready
while [ -z "$n" ]; do sleep 0.02; done; for i in 1 2 3 4 5 6 7 8 9 10; do sleep 0.1; done; echo tidy`

// family returns a process and its descendants, parents first.
func family(pid int) []int {
	pids := []int{pid}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, thread := range threads {
		children, _ := os.ReadFile(thread)
		for text := range strings.FieldsSeq(string(children)) {
			child, _ := strconv.Atoi(text)
			pids = append(pids, family(child)...)
		}
	}
	return pids
}

// Failure case two-terms. systemd sends TERM to a unit's main process, and then to all the others.
func TestCommandGetsOneTermHoweverItIsStopped(t *testing.T) {
	t.Parallel()
	const all = 1000
	for name, c := range map[string]struct {
		signalled int // how many of the family get TERM: redislock is the first, and the guard the second
		args      string
		code      int
	}{
		"by systemd":                       {all, `k sh -c "$JOB"`, 0},
		"by systemd, with --once":          {all, `--once 1h k sh -c "$JOB"`, 143},
		"by systemd, under a shell":        {all, `k -c 'sh -c "$JOB"; :'`, 143},
		"by systemd, in another session":   {all, `k -c 'setsid sh -c "$JOB"; :'`, 143},
		"by kill":                          {1, `k sh -c "$JOB"`, 0},
		"by kill, under a shell":           {1, `k -c 'sh -c "$JOB"; :'`, 143},
		"by killall of the program's file": {2, `k sh -c "$JOB"`, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, client := oneServer(t)
			p := launch(t, append(e, "JOB="+counter).command(t, "sh", "-c", "exec redislock run "+c.args))
			p.stdout.await(t, "ready\n")
			pids := family(p.cmd.Process.Pid)
			require.Greater(t, len(pids), 2)
			for _, pid := range pids[:min(c.signalled, len(pids))] {
				_ = syscall.Kill(pid, syscall.SIGTERM) // a sleep may have ended
			}
			r := p.wait(t)
			require.Equal(t, "ready\nterm\ntidy\n", r.stdout)
			require.Equal(t, c.code, r.code, r.stderr)
			require.False(t, exists(t, client))
		})
	}
}
