package child

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// The parent-death signal belongs to threads: it is sent when the one that forked ends.
func init() { runtime.LockOSThread() }

// dieWithParent covers the command alone, for when the guard is killed together with redislock.
// The processes that the command started then survive.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// ownExecutable is right even if an upgrade has replaced the file during a long wait.
func ownExecutable() (string, error) {
	const self = "/proc/self/exe"
	if _, err := os.Stat(self); err != nil { // as in a chroot
		return exec.LookPath(os.Args[0])
	}
	return self, nil
}
