package main

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"github.com/redislock/redislock"
)

// endingSignals end a wait. A child gets them from the console that it shares.
var endingSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}

// A child is the command alone, without the processes that it starts.
type child struct {
	process *os.Process
	ended   chan struct{}
	err     error // set by then
}

func startChild(cmd *exec.Cmd, _ chan os.Signal) (*child, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{process: cmd.Process, ended: make(chan struct{})}
	go func() {
		c.err = cmd.Wait()
		close(c.ended)
	}()
	return c, nil
}

// supervise returns how the child ended. If the lease is lost first it returns that
// error, and the caller must terminate the child.
func (c *child) supervise(lease *redislock.Lease) error {
	select {
	case <-lease.Context().Done():
		return lease.Err()
	case <-c.ended:
	}
	if exit, ok := errors.AsType[*exec.ExitError](c.err); ok {
		return exitCode(exit.ExitCode())
	}
	return c.err
}

// terminate kills the child at once, since Windows has no TERM.
func (c *child) terminate() {
	_ = c.process.Kill() // it may have ended
	<-c.ended
}

// interruptShell has nothing to do: the shell got the same Ctrl-C.
func interruptShell(signalled) {}
