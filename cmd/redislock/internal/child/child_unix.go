//go:build unix

package child

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// stopDelay lets a program that catches TSTP put the terminal in order.
const stopDelay = 100 * time.Millisecond

// endingSignals end a wait, and are passed on to a child.
var endingSignals = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// CatchSignals returns the endingSignals as they come, but for those that are ignored.
func CatchSignals() chan os.Signal {
	signals := make(chan os.Signal, 16)
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) // a closed stderr must not strand the lock
	for _, s := range endingSignals {
		if !ignoredAtStart(s.(syscall.Signal)) {
			signal.Notify(signals, s)
		}
	}
	keepIgnoredSignals()
	return signals
}

// keepIgnoredSignals ignores what this process was started to ignore, as under nohup,
// so that the command inherits that.
func keepIgnoredSignals() {
	for _, s := range append([]os.Signal{unix.SIGPIPE, unix.SIGXCPU, unix.SIGXFSZ}, endingSignals...) {
		if ignoredAtStart(s.(syscall.Signal)) {
			signal.Ignore(s)
		}
	}
}

// ShellCommand returns the arguments that have the user's shell run line.
func ShellCommand(line string) []string {
	return []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", line}
}

// A Child is the command, as the leader of a process group of its own. Its parent is the guard.
type Child struct {
	pid      int
	deadline *Deadline
	guard    *guard
	reports  chan guardReport // closed once the guard has ended
	tty      terminal
	keyboard *keyboardWatch // nil unless WatchKeyboard has started one
	signals  <-chan os.Signal
	sent     []os.Signal // the endingSignals that the command was sent, the latest last
	relay    relay
	ended    bool
}

// Start returns a child that the caller must close.
func Start(path string, argv, env []string, d *Deadline, signals chan os.Signal) (*Child, error) {
	c := &Child{deadline: d, tty: openTerminal(), signals: signals, reports: make(chan guardReport)}
	c.relay.witnessed = map[syscall.Signal]time.Time{}
	signal.Notify(signals, unix.SIGTSTP, unix.SIGWINCH)
	var err error
	if c.guard, err = startGuard(env); err != nil {
		return nil, err
	}
	// These would stop renewal and leave the child running, and TTOU would keep this
	// process from taking the terminal back. Any earlier, the child would inherit this.
	signal.Ignore(unix.SIGTTIN, unix.SIGTTOU)
	c.pid, err = c.guard.launch(startOrder{Path: path, Argv: argv, Foreground: c.tty.lendable(), Allow: time.Until(d.until)})
	if err != nil {
		c.guard.dismiss()
		c.tty.reclaim(0)
		return nil, err
	}
	go c.readReports()
	return c, nil
}

func (c *Child) readReports() {
	defer close(c.reports)
	for {
		var r guardReport
		if c.guard.reports.Decode(&r) != nil {
			return
		}
		c.reports <- r
	}
}

// Supervise passes on signals until the child ends, and returns how it did. If the
// deadline comes first it returns that error, and the caller must terminate the child.
func (c *Child) Supervise() error {
	for {
		next, err := c.checkDeadline()
		if err != nil {
			return err
		}
		select {
		case <-time.After(next):
		case <-c.deadline.lease.Context().Done():
		case s := <-c.signals:
			c.forward(s)
		case <-c.relay.due():
			c.signal(c.relay.next())
		case r, guarded := <-c.reports:
			switch {
			case !guarded:
				return c.guardKilled()
			case r.Signal != 0:
				c.forward(r.Signal)
			case r.Witnessed != 0:
				c.relay.drop(r.Witnessed)
			case r.Status.Stopped():
				c.stopped(r.Status.StopSignal())
			default:
				c.ended = true
				// A slow release must not cost the processes left in the background their lives.
				c.guard.send(order{Allow: math.MaxInt64})
				return c.ending(r.Status, c.tty.reclaim(c.pid))
			}
		}
	}
}

// checkDeadline also passes renewals on to the guard.
func (c *Child) checkDeadline() (time.Duration, error) {
	next, err := c.deadline.check()
	c.guard.send(order{Allow: time.Until(c.deadline.until)})
	return next, err
}

// guardKilled ends the group, since nobody could now learn when the command has ended. Descendants
// outside the group survive.
func (c *Child) guardKilled() error {
	c.signal(unix.SIGKILL)
	c.tty.reclaim(c.pid)
	return exit.With(exit.Signal+exit.Code(unix.SIGKILL), fmt.Errorf("%s was killed, so the command was too", guardRole))
}

func (c *Child) ending(status unix.WaitStatus, hadTerminal bool) error {
	switch {
	case status.Signal() == unix.SIGKILL && c.deadline.passed(): // by the guard
		return c.deadline.notRenewed()
	case status.Signaled():
		return exit.Signalled{Signal: status.Signal(), ChildOnly: hadTerminal && !c.wasSent(unix.SIGINT)}
	default:
		return exit.Code(status.ExitStatus())
	}
}

func (c *Child) forward(s os.Signal) {
	c.note(s)
	if slices.Contains(endingSignals, s) {
		c.relay.add(s.(syscall.Signal))
	} else {
		c.signal(s.(syscall.Signal))
	}
}

func (c *Child) note(s os.Signal) {
	if slices.Contains(endingSignals, s) {
		c.sent = append(slices.DeleteFunc(c.sent, func(earlier os.Signal) bool { return earlier == s }), s)
	}
}

func (c *Child) wasSent(s os.Signal) bool { return slices.Contains(c.sent, s) }

// signal sends s to the group, which may be empty.
func (c *Child) signal(s syscall.Signal) { _ = unix.Kill(-c.pid, s) }

// WatchKeyboard lets ToldToStop know of a Ctrl-C that only the command's group gets.
func (c *Child) WatchKeyboard() {
	if c.tty >= 0 {
		c.keyboard = startKeyboardWatch(c.pid)
	}
}

// ToldToStop returns, as an exit.Signalled, the signal that asked the command to stop, if any
// did. The command must have ended.
func (c *Child) ToldToStop() error {
	// systemd signals every process of a service, so the command may have got its own
	// TERM and ended while this process's is still on its way to the channel. Stop waits for that.
	flush := make(chan os.Signal, 1)
	signal.Notify(flush, unix.SIGWINCH)
	signal.Stop(flush)
	for len(c.signals) > 0 {
		c.note(<-c.signals)
	}
	switch {
	case len(c.sent) > 0:
		return exit.Signalled{Signal: c.sent[len(c.sent)-1].(syscall.Signal)}
	case c.keyboard != nil:
		return c.keyboard.finish()
	default:
		return nil
	}
}

// CutShort reports whether a request to stop is why the command has ended as it did. A
// command that handles a signal other than TERM or INT may have taken it for something else.
// Without WatchKeyboard, nothing tells of a Ctrl-C that a command catches while it has the terminal.
func (c *Child) CutShort(ending error) bool {
	request, _ := errors.AsType[exit.Signalled](c.ToldToStop())
	death, _ := errors.AsType[exit.Signalled](ending)
	fromTerminal := request.ChildOnly || death.ChildOnly && slices.Contains(terminalSignals, death.Signal)
	return fromTerminal || c.wasSent(death.Signal) || c.wasSent(unix.SIGTERM) || c.wasSent(unix.SIGINT)
}

// stopped makes the child and this process act as the one job that the shell sees.
func (c *Child) stopped(s syscall.Signal) {
	wantsTerminal, hasTerminal := s == unix.SIGTTIN || s == unix.SIGTTOU, c.tty.foreground() == c.pid
	switch {
	case wantsTerminal && c.tty.ours():
		c.tty.give(c.pid)
		c.signal(unix.SIGCONT)
	case s == unix.SIGSTOP && !hasTerminal:
		// Whoever paused the child will continue it. The lock stays held.
	case underJobControl():
		c.suspend(wantsTerminal || hasTerminal)
	case s == unix.SIGTSTP:
		c.signal(unix.SIGCONT) // no shell would
	}
}

// suspend stops the child's whole group and then this process, or its whole job.
// Nothing renews the lease meanwhile, so the child goes on only if it has lasted.
func (c *Child) suspend(wholeJob bool) {
	time.Sleep(stopDelay)
	c.signal(unix.SIGSTOP)
	c.tty.reclaim(c.pid)
	if _, err := c.checkDeadline(); err != nil {
		return
	}

	// Kill can return before this process has stopped; only CONT shows that it did.
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, unix.SIGCONT)
	defer signal.Stop(continued)
	signalSelf(unix.SIGSTOP, wholeJob)
	<-continued

	if _, err := c.checkDeadline(); err != nil {
		return
	}
	// The TERM of a shell's kill must arrive before the child can stop again.
	for len(c.signals) > 0 {
		if s := <-c.signals; s != unix.SIGTSTP {
			c.forward(s)
		}
	}
	for len(c.relay.waiting) > 0 {
		c.signal(c.relay.next())
	}
	if c.tty.lendable() {
		c.tty.give(c.pid)
	}
	c.signal(unix.SIGCONT)
}

// Terminate ends all the command's processes that the guard can reach, even if the
// command itself has ended already. It returns once they have ended, or says that some will not.
func (c *Child) Terminate() {
	o := order{Allow: c.deadline.graceLeft(), Terminate: true}
	if c.ended && c.wasSent(unix.SIGTERM) {
		o.Spare = c.relay.hadTerm // a shell has died of the TERM, say, while its program is tidying up
	}
	c.guard.send(o)
	if c.keyboard != nil {
		_ = c.keyboard.finish() // or the guard would wait for it, as one of the group
	}
	survivors := false
	for r := range c.reports {
		survivors = survivors || r.Survivors
	}
	if _, killed := errors.AsType[*exec.ExitError](c.guard.cmd.Wait()); killed {
		c.signal(unix.SIGKILL)
	}
	c.tty.reclaim(c.pid)
	if survivors {
		display.Sayf("some of the command's processes could not be ended, and may work on without the lock")
	}
}

// Close lets go of the processes that the command has left in the background.
func (c *Child) Close() { c.guard.dismiss() }
