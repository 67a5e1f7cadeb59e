//go:build unix && !linux

package child

import "syscall"

// Without Linux's adoption of orphans and its /proc, the guard reaches only the command's group.
type descendants struct{}

func adoptOrphans() {}

func descendantsOutside(int) descendants { return descendants{} }

func (descendants) signal(syscall.Signal) {}
