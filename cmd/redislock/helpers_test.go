//go:build unix

package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

// patience bounds a wait that only a failing test uses up.
const patience = time.Minute

// hold is a shell script that says it has begun, and ends with its stdin.
const hold = "echo ready; cat >/dev/null"

var binary string

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // tests mostly wait, for the pause on new servers too; the command line overrides this
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(s) {
			// The tests run in the background or under nohup. Children would inherit the
			// ignoring of the signal, but they do not inherit a handler.
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	dir, err := os.MkdirTemp("", "redislock")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "redislock")
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	code := 1
	if out, err := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", binary).CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "go build: %v\n%s", err, out)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// An env is the variables that tell the binary where Redis is.
type env []string

type topology string

const (
	server   topology = "server"
	sentinel topology = "sentinel"
	cluster  topology = "cluster"
	redlock  topology = "redlock"
)

func at(t topology, urls ...string) env {
	return env{"REDISLOCK_TOPOLOGY=" + string(t), "REDIS_URL=" + strings.Join(urls, " ")}
}

// oneServer starts a server, and returns the way to it and a client.
func oneServer(t *testing.T, config ...string) (env, *redis.Client) {
	s := testredis.Start(t, config...)
	return at("", "redis://"+s.Addr), s.Client(t)
}

// nowhere returns an address on which nothing listens.
func nowhere(t *testing.T) string {
	port, reservation, err := testredis.ReservePort()
	require.NoError(t, err)
	t.Cleanup(func() { _ = reservation.Close() })
	return fmt.Sprint("127.0.0.1:", port)
}

// output collects what a process writes.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

func (o *output) await(t *testing.T, text string) {
	t.Helper()
	until(t, func() bool { return strings.Contains(o.String(), text) }, "no %q in:\n%s", text, o)
}

func until(t *testing.T, ok func() bool, msgAndArgs ...any) {
	t.Helper()
	require.Eventually(t, ok, patience, 5*time.Millisecond, msgAndArgs...)
}

// command runs in a session of its own, away from the terminal of whoever runs the tests.
func (e env) command(t *testing.T, name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append([]string{"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0 halt_on_error=1"}, e...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = patience
	return cmd
}

type process struct {
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr output
}

type result struct {
	code           int
	stdout, stderr string
}

func launch(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	var err error
	p.stdin, err = cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return p
}

func (e env) start(t *testing.T, args ...string) *process {
	t.Helper()
	return launch(t, e.command(t, binary, args...))
}

// holding runs a script under a lock, and waits for it to say "ready".
func (e env) holding(t *testing.T, script string, flagsAndKey ...string) *process {
	t.Helper()
	p := e.start(t, slices.Concat([]string{"run"}, flagsAndKey, []string{"--", "sh", "-c", script})...)
	p.stdout.await(t, "ready\n")
	return p
}

func (e env) do(t *testing.T, args ...string) result {
	t.Helper()
	return e.start(t, args...).finish(t)
}

// wait returns once no process has stdout open, so it also shows that none survives.
func (p *process) wait(t *testing.T) result {
	t.Helper()
	began := time.Now()
	_ = p.cmd.Wait()
	require.Less(t, time.Since(began), patience, "a process never ended")
	return result{p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String()}
}

func (p *process) finish(t *testing.T) result {
	t.Helper()
	require.NoError(t, p.stdin.Close())
	return p.wait(t)
}

func (p *process) signal(t *testing.T, s syscall.Signal) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(s))
}

func (r result) requireFailure(t *testing.T, code int, message string) {
	t.Helper()
	require.Equal(t, code, r.code, r.stderr)
	require.Empty(t, r.stdout)
	require.Contains(t, r.stderr, message)
	require.Regexp(t, `^redislock: .*\n$`, r.stderr, "one line")
}

// requireNotice requires a success that says one line on stderr.
func (r result) requireNotice(t *testing.T, message string) {
	t.Helper()
	r.requireFailure(t, 0, message)
}

func newLocker(t *testing.T, client *redis.Client) *redislock.Locker {
	l, err := redislock.New(client, redislock.WithTTL(time.Hour))
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func take(t *testing.T, lock *redislock.Lock) *redislock.Lease {
	t.Helper()
	lease, err := lock.TryLock(t.Context())
	require.NoError(t, err)
	return lease
}

// awaitWaiter waits for someone to queue for "k", the key of most tests.
func awaitWaiter(t *testing.T, l *redislock.Locker) {
	t.Helper()
	until(t, func() bool {
		s, err := l.Inspect(t.Context(), "k")
		return err == nil && s.Waiting == 1
	}, "nobody waits")
}

// exists reports whether "k" does.
func exists(t *testing.T, client *redis.Client) bool {
	t.Helper()
	n, err := client.Exists(t.Context(), "k").Result()
	require.NoError(t, err)
	return n == 1
}
