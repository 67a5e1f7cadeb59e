//go:build unix

package child

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// guardRole is the argv[0] with which this program starts itself as the guard. It lacks
// "redislock" so that the guard survives a pkill of that. For the same reason, the
// command's arguments reach the guard by a pipe. On Linux, plain ps and top show it as "exe".
const guardRole = "lock-guard"

// A guard is a second process, which starts the command and ends it with all its
// processes. It does that on an order, when the time last allowed has run out (this
// process has been stopped), and when the pipe of orders closes (this process has died).
// This file is redislock's side, and guard_process_unix.go is the guard's.
//
// The guard has a process group of its own, beyond a signal to this one's. It stays in
// the session, or the command could not use the terminal.
type guard struct {
	cmd     *exec.Cmd
	orders  *gob.Encoder
	reports *gob.Decoder
	pipes   []*os.File // this process's ends
}

// A startOrder is the first thing that the guard is told.
type startOrder struct {
	Path       string
	Argv       []string
	Foreground bool // the command is to have the terminal
	Allow      time.Duration
}

// A startReport is the guard's answer.
type startReport struct {
	PID   int
	Errno syscall.Errno // why the command did not start, if PID is 0
}

// An order says how much longer the command may run before it is killed.
type order struct {
	Allow     time.Duration
	Terminate bool     // send TERM now, and exit once the command's processes have ended
	Spare     audience // but not to these, which have had one
}

// A guardReport tells of a signal that the guard or the witness got, or else of the command's new status.
type guardReport struct {
	Signal    syscall.Signal
	Witnessed syscall.Signal
	Status    unix.WaitStatus

	// Survivors comes after the command's end, if the guard has given up on other processes.
	Survivors bool
}

// startGuard passes on env, the standard streams and any other inherited descriptors.
func startGuard(env []string) (*guard, error) {
	path, err := ownExecutable()
	if err != nil {
		return nil, err
	}
	ordersIn, ordersOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	reportsIn, reportsOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: path, Args: []string{guardRole}, Env: env, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	// The guard inherits its ends at their own numbers. As ExtraFiles, they would take
	// the place of a descriptor 3 that is meant for the command.
	for _, end := range []*os.File{ordersIn, reportsOut} {
		defer func() { _ = end.Close() }()
		if _, err := unix.FcntlInt(end.Fd(), unix.F_SETFD, 0); err != nil {
			return nil, err
		}
		cmd.Args = append(cmd.Args, strconv.Itoa(int(end.Fd())))
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &guard{cmd, gob.NewEncoder(ordersOut), gob.NewDecoder(reportsIn), []*os.File{ordersOut, reportsIn}}, nil
}

// launch has the guard start the command, and returns its pid.
func (g *guard) launch(start startOrder) (int, error) {
	var started startReport
	if err := errors.Join(g.orders.Encode(start), g.reports.Decode(&started)); err != nil {
		return 0, fmt.Errorf("%s has ended: %w", guardRole, err)
	}
	if started.PID == 0 {
		return 0, &os.PathError{Op: "exec", Path: start.Path, Err: started.Errno}
	}
	return started.PID, nil
}

// send fails only if the guard has ended, which the end of its reports shows too.
// It continues a guard that someone has stopped, which would never report the command's end.
func (g *guard) send(o order) { _, _ = g.orders.Encode(o), g.cmd.Process.Signal(unix.SIGCONT) }

// dismiss ends the guard, and leaves alone what the command has left in the background.
func (g *guard) dismiss() {
	_, _ = g.cmd.Process.Kill(), g.cmd.Wait()
	for _, pipe := range g.pipes {
		_ = pipe.Close()
	}
}
