// Package testredis starts real Redis servers on loopback, for tests and benchmarks.
//
// REDISLOCK_TEST_SERVER names the binary, by default redis-server on the PATH.
// REDISLOCK_TEST_KVROCKS does the same for kvrocks.
// REDISLOCK_TEST_RESP=2 makes clients speak RESP2.
package testredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/testkit/link"
)

// startLimit is generous because tests share the machine.
const startLimit = time.Minute

// A Server is a Redis process, or one that speaks its protocol. Its methods are for one goroutine at a time.
type Server struct {
	Addr string
	Host string
	Port int

	command     []string
	dir         string
	reservation io.Closer
	process     *os.Process
	exited      chan struct{}
	started     time.Time
}

func binary() string { return cmp.Or(os.Getenv("REDISLOCK_TEST_SERVER"), "redis-server") }

// Protocol returns the RESP version that clients under test should speak.
func Protocol() int {
	if os.Getenv("REDISLOCK_TEST_RESP") == "2" {
		return 2
	}
	return 3
}

var onlyIfNamed bool

// OnlyIfNamed skips a package's tests on real servers unless REDISLOCK_TEST_SERVER
// is set. Call it from TestMain.
func OnlyIfNamed() { onlyIfNamed = true }

// Require skips the test if there is no server to run, or fails it if CI is set.
func Require(t testing.TB) {
	t.Helper()
	if onlyIfNamed && os.Getenv("REDISLOCK_TEST_SERVER") == "" {
		t.Skip("set REDISLOCK_TEST_SERVER to run this on a real server")
	}
	installed(t, binary())
}

// installed returns a program's path. Without one it skips the test, or fails it if CI is set.
func installed(t testing.TB, program string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("go test -short starts no server")
	}
	path, err := exec.LookPath(program)
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("CI must run the real-server tests: %v", err)
	} else if err != nil {
		t.Skipf("install %s to run this test: %v", program, err)
	}
	return path
}

// Start launches a server that stops with the test.
func Start(t testing.TB, config ...string) *Server {
	t.Helper()
	Require(t)
	if !spares.kept || len(config) > 0 {
		return start(t, ipv4, redisServer(config))
	}
	s, err := takeSpare()
	must(t, err)
	t.Cleanup(s.Close)
	s.AwaitAge()
	return s
}

// Launch starts a server without persistence, with config as further lines of
// its configuration file. The caller must Close it.
func Launch(config ...string) (*Server, error) { return launch(ipv4, redisServer(config)) }

// A program returns the command line and the configuration file for a server
// whose address and directory have been chosen.
type program func(*Server) (command, config []string)

func redisServer(config []string) program {
	return func(s *Server) ([]string, []string) {
		command := []string{binary(), s.configFile()}
		if strings.Contains(strings.Join(config, "\n"), "sentinel monitor") {
			command = append(command, "--sentinel")
		}
		return command, append([]string{
			"bind " + s.Host, "port " + strconv.Itoa(s.Port), "dir " + strconv.Quote(s.dir), "logfile log",
			`save ""`, "repl-diskless-sync-delay 0",
		}, config...)
	}
}

func start(t testing.TB, host string, p program) *Server {
	t.Helper()
	s, err := launch(host, p)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func launch(host string, p program) (*Server, error) {
	dir, err := os.MkdirTemp("", "testredis")
	if err != nil {
		return nil, err
	}
	port, reservation, err := ReservePort()
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	s := &Server{Addr: net.JoinHostPort(host, strconv.Itoa(port)), Host: host, Port: port, dir: dir, reservation: reservation}
	var config []string
	s.command, config = p(s)
	if err = os.WriteFile(s.configFile(), []byte(strings.Join(config, "\n")+"\n"), 0o600); err == nil {
		err = s.Restart()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) configFile() string { return filepath.Join(s.dir, "server.conf") }

// Dir returns the directory in which the server keeps its files.
func (s *Server) Dir() string { return s.dir }

// The loopback addresses.
const (
	ipv4 = "127.0.0.1"
	ipv6 = "::1"
)

// secondPort is how far above a server's port another is free: a Cluster node's
// bus, a TLS port or twemproxy's statistics.
const secondPort = 10000

func loopback(port int) string { return net.JoinHostPort(ipv4, strconv.Itoa(port)) }

// ReservePort finds a free port below the ephemeral range, with its Cluster bus
// port. Holding the same UDP port keeps other test processes off it, even while
// the server restarts.
func ReservePort() (port int, reservation io.Closer, err error) {
	for range 100 {
		port = 10000 + rand.IntN(10000)
		if reservation, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		if err = errors.Join(canListen(port), canListen(port+secondPort)); err == nil {
			return port, reservation, nil
		}
		_ = reservation.Close()
	}
	return 0, nil, err
}

func canListen(port int) error {
	// A child forked meanwhile would keep the listener open for a moment.
	forking.Lock()
	defer forking.Unlock()
	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

var forking sync.Mutex

// Restart kills the server if it is running, and starts it on the same port and files.
func (s *Server) Restart() error {
	s.Kill()
	path := s.command[0]
	cmd := exec.Command(path, s.command[1:]...)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	forking.Lock()
	err := cmd.Start()
	forking.Unlock()
	if err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	for began := time.Now(); !s.answers(); {
		select {
		case <-exited:
			log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
			return fmt.Errorf("%s exited: %s%s", path, &output, log)
		case <-time.After(5 * time.Millisecond):
		}
		if time.Since(began) > startLimit {
			return fmt.Errorf("%s does not answer on %s", path, s.Addr)
		}
	}
	s.started = time.Now()
	return nil
}

// Dial connects to the server. It fits link.New and Link.Move.
func (s *Server) Dial() (net.Conn, error) { return net.Dial("tcp", s.Addr) }

func (s *Server) answers() bool {
	conn, err := s.Dial()
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "*1\r\n$4\r\nPING\r\n")
	reply := make([]byte, 64)
	n, _ := conn.Read(reply)
	return n > 0 && !strings.HasPrefix(string(reply), "-LOADING")
}

// Kill ends the process at once, as a crash would.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Kill()
		<-s.exited
	}
}

// Freeze stops the process. Its sockets stay open, and it still accepts connections.
func (s *Server) Freeze() error { return freeze(s.process, true) }

// Thaw undoes Freeze.
func (s *Server) Thaw() error { return freeze(s.process, false) }

// Close kills the server and removes its files.
func (s *Server) Close() {
	s.Kill()
	_, _ = s.reservation.Close(), os.RemoveAll(s.dir)
}

// Client returns a client with go-redis's defaults that closes with the test.
func (s *Server) Client(t testing.TB) *redis.Client {
	return NewClient(t, &redis.Options{Addr: s.Addr})
}

// NewClient returns a client that speaks Protocol and closes with the test.
func NewClient(t testing.TB, opts *redis.Options) *redis.Client {
	opts.Protocol = Protocol()
	return closing(t, redis.NewClient(opts))
}

func closing[C io.Closer](t testing.TB, c C) C {
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Proxy returns the address of a TCP proxy to the server, and its controls.
func (s *Server) Proxy(t testing.TB) (string, *link.Link) {
	t.Helper()
	l := link.New(s.Dial)
	addr, err := l.Listen()
	must(t, err)
	t.Cleanup(l.Close)
	return addr, l
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// until waits for a deployment to reach some state.
func until(t testing.TB, what string, ok func(context.Context) bool) {
	t.Helper()
	for began := time.Now(); !ok(t.Context()); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > startLimit {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}
