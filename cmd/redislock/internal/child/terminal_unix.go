//go:build unix

package child

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// A terminal is a descriptor of the controlling terminal. Without one it is -1, and
// has no foreground group.
type terminal int

func openTerminal() terminal {
	fd, _ := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC, 0)
	return terminal(fd)
}

// foreground returns the group that may read the terminal and gets its signals, or -1.
func (t terminal) foreground() int {
	group, err := unix.IoctlGetInt(int(t), unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return group
}

func (t terminal) ours() bool { return t.foreground() == ownGroup() }

// lendable reports whether a child should have the terminal before it asks. In a
// pipeline it should not, since a pager may need it.
func (t terminal) lendable() bool {
	return t.ours() && display.IsTerminal(os.Stdin) && display.IsTerminal(os.Stdout)
}

// give fails only if the terminal or the group is gone, which leaves nothing to do.
func (t terminal) give(group int) { _ = unix.IoctlSetPointerInt(int(t), unix.TIOCSPGRP, group) }

// reclaim takes the terminal back from group, or from one that has ended, but never
// from the shell. It reports whether it did.
func (t terminal) reclaim(group int) bool {
	holder := t.foreground()
	lent := holder > 0 && (holder == group || errors.Is(unix.Kill(-holder, 0), unix.ESRCH))
	if lent {
		t.give(ownGroup())
	}
	return lent
}

func ownGroup() int {
	group, _ := unix.Getpgid(0) // cannot fail for this process, nor can Getsid
	return group
}

func sessionLeader() int {
	pid, _ := unix.Getsid(0)
	return pid
}

// underJobControl reports whether a shell made this process part of a job, and so
// can continue it. Under cron, or as the command of ssh -t, none did.
func underJobControl() bool { return ownGroup() != sessionLeader() }

func signalSelf(s syscall.Signal, wholeJob bool) {
	pid := os.Getpid()
	if wholeJob {
		pid = 0
	}
	_ = unix.Kill(pid, s)
}

// InterruptShell dies of a Ctrl-C that ended the wait or the child. A shell reports
// 130 either way, but leaves a loop or a script only for a command that died so.
func InterruptShell(s exit.Signalled) {
	if s.Signal == unix.SIGINT && openTerminal().ours() && sessionLeader() != os.Getpid() {
		signal.Reset(unix.SIGINT)
		signalSelf(unix.SIGINT, s.ChildOnly)
		time.Sleep(time.Second) // another thread may be the one to get it
	}
}

// StdoutWasClosed reports whether this process was started as by >&-. Writes succeed all
// the same, because Go's runtime opens /dev/null in its place. It does so for reading
// and writing, unlike a shell's >/dev/null. Python's subprocess.DEVNULL does too, and so passes for closed.
func StdoutWasClosed() bool {
	stdout, _ := os.Stdout.Stat() // SameFile is false if either fails
	null, _ := os.Stat(os.DevNull)
	mode, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_GETFL, 0)
	return err == nil && mode&unix.O_ACCMODE == unix.O_RDWR && os.SameFile(stdout, null)
}
