package main

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// escapee is a script that waits for a job outside its process group.
const escapee = `timeout 90 sh -c 'echo ready; exec sleep 90 >/dev/null 2>&1' 2>/dev/null & wait`

func TestStopRequestEndsEveryDescendantBeforeTheRelease(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flag, trap string
		signal     syscall.Signal
		code       int
	}{
		"dies of TERM":           {"-x", "", syscall.SIGTERM, 143},
		"dies of HUP":            {"-x", "", syscall.SIGHUP, 129},
		"exits after TERM":       {"-x", "trap 'exit 0' TERM;", syscall.SIGTERM, 0},
		"exits after INT":        {"-x", "trap 'exit 3' INT;", syscall.SIGINT, 3},
		"success is not counted": {"--once=1h", "trap 'exit 0' USR1;", syscall.SIGUSR1, 128 + int(syscall.SIGUSR1)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, client := oneServer(t)
			job := newWitness(t)
			p := append(e, job.env()).holding(t, job.script(c.trap+escapee), c.flag, "k")
			p.signal(t, c.signal)
			until(t, func() bool { return client.Exists(t.Context(), "k").Val() == 0 }, "no release")
			require.False(t, job.alive())
			require.Equal(t, c.code, p.wait(t).code)
		})
	}
}

// The terminal's signals go to the command's group, and not to redislock.
func TestCtrlCEndsEveryDescendant(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	// The script's pause ends when redislock supervises it, which is after the watch has begun.
	for flag, trap := range map[string]string{"-x": "", "--once=1h": "trap 'exit 3' INT; kill -TSTP $$;"} {
		job := newWitness(t)
		c := append(e, job.env(), "JOB="+job.script(trap+escapee)).onTerminal(t, "sh", "-c", `trap : INT; redislock run $0 k sh -c "$JOB"; echo "status $?."; read x`, flag)
		c.expect("ready")
		c.press(ctrlC, "status ")
		require.False(t, job.alive(), flag)
	}
}

func TestDaemonOutlastsACommandThatEndsAfterAnotherSignal(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	p := e.holding(t, `trap 'exit 0' USR1; setsid sh -c "echo ready; while kill -0 $PPID 2>/dev/null; do sleep 0.02; done; echo survived" & wait`, "k")
	p.signal(t, syscall.SIGUSR1)
	require.Equal(t, result{stdout: "ready\nsurvived\n"}, p.wait(t))
}
