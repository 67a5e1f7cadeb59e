//go:build unix

package child

import (
	"io"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// terminalSignals are those with which a terminal asks its foreground group to stop.
var terminalSignals = []syscall.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT}

// keyboardScript exits with the number of a terminal's signal, or with 0 when its input
// ends. It ignores other signals, since scripts send TERM to their own group to clean up.
const keyboardScript = `trap "" TERM USR1 USR2 ALRM TSTP TTIN TTOU
trap "exit 1" HUP; trap "exit 2" INT; trap "exit 3" QUIT
read line; exit 0`

// A keyboardWatch is a shell in the command's process group. A terminal sends Ctrl-C
// to its foreground group alone, so while the command has the terminal, only a member
// of its group can tell that it was interrupted.
type keyboardWatch struct {
	cmd   *exec.Cmd
	input io.Closer
	ended chan struct{}
}

// startKeyboardWatch returns nil if the group has ended already, or there is no shell.
func startKeyboardWatch(group int) *keyboardWatch {
	cmd := exec.Command("/bin/sh", "-c", keyboardScript)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	input, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	w := &keyboardWatch{cmd, input, make(chan struct{})}
	go func() {
		defer close(w.ended)
		_ = cmd.Wait() // finish reads the status
	}()
	return w
}

// finish ends the watch, and returns the terminal's signal as an exit.Signalled, if one came.
func (w *keyboardWatch) finish() error {
	_, _ = w.input.Close(), w.cmd.Process.Signal(unix.SIGCONT) // it may have been stopped with the group
	<-w.ended
	status := w.cmd.ProcessState.Sys().(syscall.WaitStatus)
	for _, s := range terminalSignals {
		if status.ExitStatus() == int(s) || status.Signal() == s { // it dies of one that comes before its traps are set
			return exit.Signalled{Signal: s, ChildOnly: true}
		}
	}
	return nil
}
