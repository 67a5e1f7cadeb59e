//go:build unix

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redislock/redislock"
)

const (
	// killDelay is how long a child that has lost the lock gets between TERM and KILL.
	killDelay = 5 * time.Second
	// stopDelay lets a program that catches TSTP put the terminal in order.
	stopDelay = 100 * time.Millisecond
)

// endingSignals end a wait, and are passed on to a child.
var endingSignals = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// A child is the command, as the leader of a process group of its own.
type child struct {
	pid         int
	tty         terminal
	signals     <-chan os.Signal
	interrupted bool // this process passed on an INT

	stops  chan syscall.Signal // closed once the leader has ended
	status unix.WaitStatus     // these two are set by then
	err    error
}

func startChild(cmd *exec.Cmd, signals chan os.Signal) (*child, error) {
	c := &child{tty: openTerminal(), signals: signals, stops: make(chan syscall.Signal)}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: c.tty.lendable(), Ctty: int(c.tty)}
	dieWithParent(cmd.SysProcAttr)
	runtime.LockOSThread() // for Linux, the parent is the thread
	signal.Notify(signals, unix.SIGTSTP, unix.SIGWINCH)
	err := cmd.Start()
	// These would stop renewal and leave the child running, and TTOU would keep this
	// process from taking the terminal back. Any earlier, the child would inherit this.
	signal.Ignore(unix.SIGTTIN, unix.SIGTTOU)
	if err != nil {
		c.tty.reclaim(0)
		return nil, err
	}
	c.pid = cmd.Process.Pid
	go c.watch()
	return c, nil
}

// watch stands in for exec.Cmd.Wait, which does not report stops.
func (c *child) watch() {
	defer close(c.stops)
	for {
		if _, c.err = unix.Wait4(c.pid, &c.status, unix.WUNTRACED, nil); errors.Is(c.err, unix.EINTR) {
			continue
		}
		if c.err != nil || !c.status.Stopped() {
			return
		}
		c.stops <- c.status.StopSignal()
	}
}

// supervise passes on signals until the child ends, and returns how it did. If the
// lease is lost first it returns that error, and the caller must terminate the child.
func (c *child) supervise(lease *redislock.Lease) error {
	for lease.Err() == nil {
		select {
		case <-lease.Context().Done():
		case s := <-c.signals:
			c.forward(s)
		case s, alive := <-c.stops:
			if !alive {
				return c.ending(c.tty.reclaim(c.pid))
			}
			c.stopped(s, lease)
		}
	}
	return lease.Err()
}

func (c *child) ending(hadTerminal bool) error {
	switch {
	case c.err != nil:
		return fmt.Errorf("waiting for the command: %w", c.err)
	case c.status.Signaled():
		return signalled{c.status.Signal(), hadTerminal && !c.interrupted}
	default:
		return exitCode(c.status.ExitStatus())
	}
}

func (c *child) forward(s os.Signal) {
	c.interrupted = c.interrupted || s == unix.SIGINT
	c.signal(s.(syscall.Signal))
}

// signal reports whether any process of the group was there to get s.
func (c *child) signal(s syscall.Signal) bool { return unix.Kill(-c.pid, s) == nil }

// stopped makes the child and this process act as the one job that the shell sees.
func (c *child) stopped(s syscall.Signal, lease *redislock.Lease) {
	wantsTerminal, hasTerminal := s == unix.SIGTTIN || s == unix.SIGTTOU, c.tty.foreground() == c.pid
	switch {
	case wantsTerminal && c.tty.ours():
		c.tty.give(c.pid)
		c.signal(unix.SIGCONT)
	case s == unix.SIGSTOP && !hasTerminal:
		// Whoever paused the child will continue it. The lock stays held.
	case underJobControl():
		c.suspend(wantsTerminal || hasTerminal, lease)
	case s == unix.SIGTSTP:
		c.signal(unix.SIGCONT) // no shell would
	}
}

// suspend stops the child's whole group and then this process, or its whole job.
// Nothing renews the lease meanwhile, so the child goes on only if it has lasted.
func (c *child) suspend(wholeJob bool, lease *redislock.Lease) {
	time.Sleep(stopDelay)
	c.signal(unix.SIGSTOP)
	c.tty.reclaim(c.pid)

	// Kill can return before this process has stopped; only CONT shows that it did.
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, unix.SIGCONT)
	defer signal.Stop(continued)
	signalSelf(unix.SIGSTOP, wholeJob)
	<-continued

	if lease.Err() != nil {
		return
	}
	// The TERM of a shell's kill must arrive before the child can stop again.
	for len(c.signals) > 0 {
		if s := <-c.signals; s != unix.SIGTSTP {
			c.forward(s)
		}
	}
	if c.tty.lendable() {
		c.tty.give(c.pid)
	}
	c.signal(unix.SIGCONT)
}

// terminate ends the group, even if its leader has ended already. It does not reach
// a process that has left the group.
func (c *child) terminate() {
	c.signal(unix.SIGTERM)
	c.signal(unix.SIGCONT)
	reaped := make(chan struct{})
	go func() {
		for range c.stops {
		}
		close(reaped)
	}()
	// No event says that a group is empty.
	for limit := time.Now().Add(killDelay); c.signal(0); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			c.signal(unix.SIGKILL)
			break
		}
	}
	<-reaped
	c.tty.reclaim(c.pid)
}
