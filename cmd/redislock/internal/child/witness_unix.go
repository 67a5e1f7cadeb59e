//go:build unix

package child

import (
	"bufio"
	"io"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// witnessScript prints a line once it is ready, and then the number of each signal that it gets,
// until its input ends. A signal makes read fail, as the end of the input does.
const witnessScript = `for s; do trap "echo $s; again=1" $s; done; echo
again=1; while [ "$again" ]; do again=; read line; done`

// A witness is a shell that the guard starts beside the command, in a group of its own. Nobody has
// a reason to signal it alone, so a signal that it gets was sent to every process, the command too.
// The guard cannot be its own witness: killall and pidof find it by the file that it shares with redislock.
type witness struct {
	cmd    *exec.Cmd
	input  io.Closer
	output *bufio.Scanner
	ended  chan struct{}
}

// startWitness returns nil if there is no shell.
func startWitness() *witness {
	cmd := exec.Command("/bin/sh", "-c", witnessScript, "lock-witness")
	for _, s := range endingSignals {
		cmd.Args = append(cmd.Args, strconv.Itoa(int(s.(syscall.Signal))))
	}
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Setpgid: true}
	input, errIn := cmd.StdinPipe()
	output, errOut := cmd.StdoutPipe()
	if errIn != nil || errOut != nil || cmd.Start() != nil {
		return nil
	}
	w := &witness{cmd, input, bufio.NewScanner(output), make(chan struct{})}
	w.output.Scan()
	return w
}

// listen calls saw for each signal, from now until finish.
func (w *witness) listen(saw func(syscall.Signal)) {
	if w == nil {
		return
	}
	go func() {
		defer close(w.ended)
		for w.output.Scan() {
			number, _ := strconv.Atoi(w.output.Text())
			saw(syscall.Signal(number))
		}
	}()
}

// finish returns once the witness has ended, and all that it saw has been told.
func (w *witness) finish() {
	if w == nil {
		return
	}
	_, _ = w.input.Close(), w.cmd.Process.Signal(unix.SIGCONT) // someone may have stopped it
	<-w.ended
	_ = w.cmd.Wait() // it fails if reap has collected the witness
}
