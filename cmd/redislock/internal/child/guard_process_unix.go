//go:build unix

package child

import (
	"bufio"
	"encoding/gob"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

const (
	// lookForSurvivorsEvery paces the wait for processes to end. No event says that a group is empty.
	lookForSurvivorsEvery = 10 * time.Millisecond
	// killLimit is when the guard gives up on processes that KILL does not end, such as another user's.
	killLimit = 2 * time.Second
)

// ServeIfGuard never returns if this process was started as the guard.
func ServeIfGuard() {
	if len(os.Args) != 3 || os.Args[0] != guardRole {
		return
	}
	g := &guardProcess{
		orders: gob.NewDecoder(inheritedPipe(os.Args[1])), reports: gob.NewEncoder(inheritedPipe(os.Args[2])),
		commandEnded: make(chan struct{}), childless: make(chan struct{}),
	}
	g.serve()
	os.Exit(0)
}

// inheritedPipe opens the descriptor with that number, and keeps it from the command.
func inheritedPipe(number string) *os.File {
	fd, err := strconv.Atoi(number)
	if err != nil {
		display.Sayf("%s is for redislock run to start", guardRole)
		os.Exit(int(exit.Usage))
	}
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "pipe")
}

// A guardProcess is the guard as it sees itself. It starts nothing but the command and
// the witness, which ends with the command. So all its other descendants are the command's.
type guardProcess struct {
	orders *gob.Decoder

	mu      sync.Mutex // guards reports
	reports *gob.Encoder

	witness      *witness
	pid          int           // the command's, and its group's
	groupEnded   bool          // so its number may now be another's
	commandEnded chan struct{} // reap closes these two
	childless    chan struct{}
}

// serve must be called on the main goroutine; see dieWithParent. It returns once the
// command's processes have been ended. After a job that ends well, redislock kills it.
func (g *guardProcess) serve() {
	signals := CatchSignals() // systemd sends TERM to every process of a service
	adoptOrphans()
	var start startOrder
	if g.orders.Decode(&start) != nil {
		return
	}
	expiry := time.NewTimer(start.Allow)
	// First, so that a signal to all, in order of age, reaches it before it ends the command.
	g.witness = startWitness()
	process, err := startCommand(start)
	if err != nil {
		g.witness.listen(func(syscall.Signal) {})
		g.witness.finish()
		errno, _ := errors.AsType[syscall.Errno](err)
		_ = g.reports.Encode(startReport{Errno: errno})
		return
	}
	g.pid = process.Pid
	_ = g.reports.Encode(startReport{PID: g.pid})
	g.witness.listen(func(s syscall.Signal) { g.report(guardReport{Witnessed: s}) })
	go g.reap()
	go func() {
		for s := range signals { // a script's kill $PPID is meant for redislock
			g.report(guardReport{Signal: s.(syscall.Signal)})
		}
	}()
	g.obey(expiry)
	if !g.kill() {
		g.report(guardReport{Survivors: true})
	}
}

func startCommand(start startOrder) (*os.Process, error) {
	attr := &os.ProcAttr{
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys:   &syscall.SysProcAttr{Setpgid: true, Foreground: start.Foreground, Ctty: int(openTerminal())},
	}
	dieWithParent(attr.Sys)
	process, err := os.StartProcess(start.Path, start.Argv, attr)
	if errors.Is(err, unix.ENOEXEC) && isText(start.Path) { // a script without #!, which execvp(3) gives to sh
		return os.StartProcess("/bin/sh", append([]string{"sh", "--", start.Path}, start.Argv[1:]...), attr)
	}
	return process, err
}

// isText tells a script from, say, a program for another processor, as shells do.
func isText(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	firstLine, _ := bufio.NewReader(f).ReadSlice('\n')
	return !slices.Contains(firstLine, 0)
}

// report fails only if redislock has died, which the end of its orders shows too.
func (g *guardProcess) report(r guardReport) {
	g.mu.Lock()
	defer g.mu.Unlock()
	_ = g.reports.Encode(r)
}

// reap collects the command and adopted orphans, and reports when the command stops or ends.
func (g *guardProcess) reap() {
	defer close(g.childless)
	for command := g.pid; ; {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return
		case pid != command:
		case status.Stopped():
			g.report(guardReport{Status: status})
		default:
			g.witness.finish()
			g.report(guardReport{Status: status})
			command = 0 // an orphan may get its pid
			close(g.commandEnded)
		}
	}
}

// obey returns when nothing of the command may run any longer.
func (g *guardProcess) obey(expiry *time.Timer) {
	orders := make(chan order)
	go func() {
		defer close(orders)
		for {
			var o order
			if g.orders.Decode(&o) != nil {
				return
			}
			orders <- o
		}
	}()
	var look <-chan time.Time
	for {
		select {
		case <-expiry.C:
			return
		case <-look:
			if g.allEnded() {
				return
			}
		case o, open := <-orders:
			if !open || o.Allow <= 0 {
				return
			}
			expiry.Reset(o.Allow)
			if o.Terminate {
				g.terminate(o.Spare)
				look = time.Tick(lookForSurvivorsEvery)
			}
		}
	}
}

// kill reports whether all the processes have ended. For the command itself it waits without limit.
func (g *guardProcess) kill() bool {
	g.killRepeatedly()
	select {
	case <-g.commandEnded:
	default:
		<-g.commandEnded
		g.killRepeatedly() // what it has started meanwhile
	}
	return g.allEnded()
}

// killRepeatedly goes on, because a process may fork between being found and being killed.
func (g *guardProcess) killRepeatedly() {
	for began := time.Now(); !g.allEnded() && time.Since(began) < killLimit; time.Sleep(lookForSurvivorsEvery) {
		g.signalGroup(unix.SIGKILL) // at once: finding the rest takes a moment
		descendantsOutside(g.pid).signal(unix.SIGKILL)
	}
}

// terminate sends one TERM to the command's group and to the descendants outside it. It finds
// those first, to spare what a handler of the signal starts in order to clean up.
func (g *guardProcess) terminate(spare audience) {
	others := descendantsOutside(g.pid)
	if spare == nobody {
		g.signalGroup(unix.SIGTERM)
	}
	if spare != everybody {
		others.signal(unix.SIGTERM)
	}
	g.signalGroup(unix.SIGCONT)
	others.signal(unix.SIGCONT)
}

func (g *guardProcess) signalGroup(s syscall.Signal) {
	g.groupEnded = g.groupEnded || unix.Kill(-g.pid, s) != nil
}

// allEnded looks at the group too, for systems on which orphans are not adopted.
func (g *guardProcess) allEnded() bool {
	g.signalGroup(0)
	select {
	case <-g.childless:
		return g.groupEnded
	default:
		return false
	}
}
