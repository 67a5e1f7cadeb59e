//go:build unix && !linux

package child

import (
	"os"
	"syscall"
)

// dieWithParent does nothing here, which leaves it all to the guard.
func dieWithParent(*syscall.SysProcAttr) {}

func ownExecutable() (string, error) { return os.Executable() }
