//go:build unix

package main

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// stubborn is a script with a child, of which neither ends on TERM.
const stubborn = `trap 'echo term' TERM; (trap "" TERM HUP; echo ready; exec sleep 100) & while :; do wait; done`

// Failure case cut-off-command.
func TestCutOffCommandHasEndedBeforeARivalGetsIn(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	addr, link := s.Proxy(t)
	worker := newWitness(t)
	p := append(at(server, "redis://"+addr), worker.env()).holding(t, worker.script(stubborn), "--ttl", "6", "k")
	link.Stall()
	_, err := newLocker(t, s.Client(t)).Mutex("k").Lock(t.Context(), redislock.Forever)
	require.NoError(t, err)
	require.False(t, worker.alive(), "the command works beside its rival")
	link.Heal()
	r := p.wait(t)
	require.Equal(t, 75, r.code)
	require.Equal(t, "ready\nterm\n", r.stdout)
	require.Regexp(t, `^redislock: lease lost: .*not renewed in time.*\n$`, r.stderr)
}

func TestCommandOutlastsAShortOutage(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	addr, link := s.Proxy(t)
	client := s.Client(t)
	left := func() time.Duration { return client.PTTL(t.Context(), "k").Val() }
	p := at(server, "redis://"+addr).holding(t, hold, "--ttl", "9", "k")
	link.Cut()
	until(t, func() bool { return left() < 6*time.Second }, "the key was renewed")
	link.Heal()
	until(t, func() bool { return left() > 6*time.Second }, "the key was not renewed")
	require.Equal(t, result{stdout: "ready\n"}, p.finish(t))
}

// A lease that is handed over lasts 3 s at first, which is less than the grace.
func TestHandOverIsNotTakenForAnOutage(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	addr, link := s.Proxy(t)
	l := newLocker(t, s.Client(t))
	lease := take(t, l.Mutex("k"))
	p := at(server, "redis://"+addr).start(t, "run", "k", "-c", hold)
	awaitWaiter(t, l)
	require.NoError(t, lease.Unlock(t.Context()))
	p.stdout.await(t, "ready")
	link.Stall()
	require.Greater(t, s.Client(t).PTTL(t.Context(), "k").Val(), 5*time.Second)
	link.Heal()
	require.Equal(t, result{stdout: "ready\n"}, p.finish(t))
}

func TestKillAfterIsTheGrace(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, `trap 'sleep 0.2; echo tidy; sleep 3; echo late' TERM; echo ready; sleep 100 & wait`, "--ttl", "15", "--kill-after", "2", "k")
	require.NoError(t, client.Del(t.Context(), "k").Err())
	r := p.wait(t)
	require.Equal(t, 75, r.code)
	require.Equal(t, "ready\ntidy\n", r.stdout)
}

// Failure case wrapper-killed.
func TestGroupDoesNotOutliveAKilledRedislock(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	for _, key := range []string{"process", "group"} {
		p := e.holding(t, stubborn, "--ttl", "1h", key)
		pid := p.cmd.Process.Pid
		if key == "group" {
			pid = -pid
		}
		require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
		require.Equal(t, result{code: -1, stdout: "ready\n"}, p.wait(t))
	}
}

func TestGroupDoesNotOutliveTheLeaseOfAStoppedRedislock(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	worker := newWitness(t)
	p := append(e, worker.env()).holding(t, worker.script(stubborn), "--ttl", "3", "k")
	p.signal(t, syscall.SIGSTOP)
	require.True(t, worker.alive())
	until(t, func() bool { return !worker.alive() }, "the command works on")
	p.signal(t, syscall.SIGCONT)
	require.Equal(t, 75, p.wait(t).code)
}

func TestBackgroundProcessOutlastsACommandThatEnds(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.start(t, "run", "k", "-c", `(while kill -0 $PPID 2>/dev/null; do sleep 0.02; done; sleep 0.2; echo survived) &`)
	require.Equal(t, result{stdout: "survived\n"}, p.finish(t))
	require.False(t, exists(t, client))
}

func TestMaxHoldEndsTheCommandAndReleasesAtOnce(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	for _, flags := range []string{"--ttl 1h", "--ttl 1h --once 1h"} {
		// The command ends well on TERM, and the grace would outlast the test's patience.
		script := `trap 'redislock status k; exit 0' TERM; sleep 100 & wait`
		r := e.do(t, append(strings.Fields("run --max-hold 1.5 --kill-after 10m "+flags), "k", "-c", script)...)
		require.Equal(t, 124, r.code, flags)
		require.Contains(t, r.stdout, "k: held", "the lock lasts through the grace")
		require.Regexp(t, `^redislock: "k": --max-hold has run out after 1.5s.*\n$`, r.stderr)
		require.False(t, exists(t, client), flags)
	}
	require.Equal(t, 124, e.do(t, "run", "--max-hold", "0.3", "--kill-after", "0.1", "k", "-c", stubborn).code)
	require.False(t, exists(t, client))
}

func TestMaxHoldDoesNotCountTheWait(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	require.NoError(t, client.Set(t.Context(), "k", "rival", 3*time.Second).Err())
	require.Equal(t, result{code: 7}, e.do(t, "run", "--max-hold", "2.5", "k", "-c", "exit 7"))
	require.Equal(t, result{code: 7}, e.do(t, "run", "--max-hold", "0", "k", "-c", "exit 7"))
}

func TestLossOutranksMaxHold(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	script := `trap 'redislock unlock --force k; exit' TERM; sleep 100 & wait`
	require.Equal(t, 75, e.do(t, "run", "--max-hold", "1.5", "--ttl", "1h", "--kill-after", "10m", "k", "-c", script).code)
}

func TestGroupDoesNotOutliveAKilledGuard(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	p := e.holding(t, `sleep 100 & echo ready; kill -TSTP $$; kill -KILL $PPID; wait`, "k")
	r := p.finish(t)
	require.Equal(t, 137, r.code)
	require.Contains(t, r.stderr, "lock-guard was killed")
	require.False(t, exists(t, client))
}

func TestStoppedGuardDoesNotKeepTheLockForEver(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	require.Equal(t, result{code: 7}, e.do(t, "run", "--ttl", "6", "k", "-c", "kill -TSTP $$; kill -STOP $PPID; exit 7"))
	require.False(t, exists(t, client))
}

// A witness is a FIFO that a script's processes keep open, and so shows whether any lives.
type witness struct {
	path string
	fd   int
}

func newWitness(t *testing.T) witness {
	w := witness{path: t.TempDir() + "/fifo"}
	require.NoError(t, syscall.Mkfifo(w.path, 0o600))
	var err error
	w.fd, err = syscall.Open(w.path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(w.fd) })
	return w
}

func (w witness) env() string { return "WITNESS=" + w.path }

func (witness) script(script string) string { return `exec 3>"$WITNESS"; ` + script }

func (w witness) alive() bool {
	_, err := syscall.Read(w.fd, make([]byte, 1))
	return errors.Is(err, syscall.EAGAIN) // with no writer left, it is the end of the file
}

// Failure cases removed and restart. With this TTL, the first renewal is ten minutes away.
func TestCommandIsStoppedSoonAfterRedisLosesItsKey(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*testing.T, *testredis.Server) error{
		"removed": func(t *testing.T, s *testredis.Server) error { return s.Client(t).Del(t.Context(), "k").Err() },
		"restart": func(_ *testing.T, s *testredis.Server) error { return s.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testredis.Start(t)
			p := at(server, "redis://"+s.Addr).holding(t, `trap 'echo term; exit' TERM; sleep 100 & echo ready; wait`, "--ttl", "1h", "k")
			require.NoError(t, lose(t, s))
			lost := time.Now()
			p.stdout.await(t, "term")
			took := time.Since(lost)
			t.Logf("TERM came after %v", took)
			require.Less(t, took, 3*time.Second, "half a second, and room for a busy machine")
			require.Equal(t, 75, p.wait(t).code)
		})
	}
}
