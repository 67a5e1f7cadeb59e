//go:build unix && !cgo

package child

import (
	"os/signal"
	"syscall"
)

// ignoredAtStart knows only of HUP and INT: Go's runtime has overwritten the rest.
func ignoredAtStart(s syscall.Signal) bool { return signal.Ignored(s) }
