package child

import (
	"cmp"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// CatchSignals returns those that end a wait. A child gets them from the console that it shares.
func CatchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	return signals
}

func shell() string { return cmp.Or(os.Getenv("ComSpec"), "cmd.exe") }

// ShellCommand returns the arguments that have the user's shell run line.
func ShellCommand(line string) []string { return []string{shell(), "/s", "/c", line} }

// A Child is the command, in a job object with the processes that it starts. Windows
// kills them all if this process dies, but for one that asks to break away from the job.
type Child struct {
	process  *os.Process
	job      windows.Handle
	deadline *Deadline
	signals  <-chan os.Signal
	ended    chan struct{}
	err      error // set by then
}

// Start returns a child that the caller must close.
func Start(path string, argv, env []string, d *Deadline, signals chan os.Signal) (*Child, error) {
	attr := &os.ProcAttr{Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}}
	// It runs only once it is in the job, or a process that it started at once would not be.
	attr.Sys = &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED}
	if len(argv) == 4 && strings.Join(argv[:3], " ") == shell()+" /s /c" {
		// Unlike other programs, cmd.exe takes its line as it is between two quotes.
		attr.Sys.CmdLine = syscall.EscapeArg(path) + ` /s /c "` + argv[3] + `"`
	}
	process, err := os.StartProcess(path, argv, attr)
	if err != nil {
		return nil, err
	}
	c := &Child{process: process, deadline: d, signals: signals, ended: make(chan struct{})}
	if err := c.confine(); err != nil {
		display.Sayf("if redislock is killed, the command's processes may outlive it: %v", err)
	}
	if err := resume(uint32(process.Pid)); err != nil {
		_ = process.Kill()
		return nil, err
	}
	go func() {
		defer close(c.ended)
		var state *os.ProcessState
		if state, c.err = process.Wait(); c.err == nil {
			c.err = exit.Code(state.ExitCode())
		}
	}()
	return c, nil
}

// resume starts the one thread of a process that was created suspended. It has to search for the
// thread, because os.StartProcess closes its handle.
func resume(pid uint32) error {
	threads, err := windows.CreateToolhelp32Snapshot(windows.TH32CS_SNAPTHREAD, 0)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(threads) }()
	entry := windows.ThreadEntry32{Size: uint32(unsafe.Sizeof(windows.ThreadEntry32{}))}
	for err = windows.Thread32First(threads, &entry); err == nil && entry.OwnerProcessID != pid; {
		err = windows.Thread32Next(threads, &entry)
	}
	if err != nil {
		return err
	}
	thread, err := windows.OpenThread(windows.THREAD_SUSPEND_RESUME, false, entry.ThreadID)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(thread) }()
	_, err = windows.ResumeThread(thread)
	return err
}

func (c *Child) confine() (err error) {
	if c.job, err = windows.CreateJobObject(nil, nil); err != nil {
		return err
	}
	if err = c.limitJob(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE); err != nil {
		return err
	}
	var assigned error
	err = c.process.WithHandle(func(h uintptr) { assigned = windows.AssignProcessToJobObject(c.job, windows.Handle(h)) })
	return cmp.Or(err, assigned)
}

func (c *Child) limitJob(flags uint32) error {
	info := windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION{}
	info.BasicLimitInformation.LimitFlags = flags | windows.JOB_OBJECT_LIMIT_BREAKAWAY_OK
	_, err := windows.SetInformationJobObject(c.job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)))
	return err
}

// Supervise returns how the child ended. If the deadline comes first it returns
// that error, and the caller must terminate the child.
func (c *Child) Supervise() error {
	c.deadline.grace = 0 // Windows has no TERM
	for {
		next, err := c.deadline.check()
		if err != nil {
			return err
		}
		select {
		case <-time.After(next):
		case <-c.deadline.lease.Context().Done():
		case <-c.ended:
			_ = c.limitJob(0) // as on Unix, background processes outlast the command
			return c.err
		}
	}
}

// Terminate kills the child and its processes at once. They may have ended.
func (c *Child) Terminate() {
	_, _ = windows.TerminateJobObject(c.job, uint32(exit.Lost)), c.process.Kill()
	<-c.ended
}

// Close has nothing to do: Supervise has let go of the background processes.
func (*Child) Close() {}

// WatchKeyboard has nothing to do: this process gets the same Ctrl-C as the command.
func (*Child) WatchKeyboard() {}

// ToldToStop returns, as an exit.Signalled, the signal that asked the command to stop, if any did.
func (c *Child) ToldToStop() error {
	select {
	case s := <-c.signals:
		return exit.Signalled{Signal: s.(syscall.Signal)}
	default:
		return nil
	}
}

// CutShort reports whether the command, which has ended, was asked to stop.
func (c *Child) CutShort(error) bool { return len(c.signals) > 0 }

// StdoutWasClosed leaves it to the write, which fails here.
func StdoutWasClosed() bool { return false }

// ServeIfGuard has nothing to do: the job object is the guard.
func ServeIfGuard() {}

// InterruptShell has nothing to do: the shell got the same Ctrl-C.
func InterruptShell(exit.Signalled) {}
