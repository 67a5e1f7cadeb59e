//go:build unix && cgo

package child

/*
#include <signal.h>

static unsigned ignored;

// Go's runtime puts its own handlers in place of most inherited ignores, and does not
// say which it found. A constructor runs before it.
__attribute__((constructor)) static void record_ignored(void) {
	struct sigaction action;
	for (int s = 1; s < 32; s++) {
		if (sigaction(s, 0, &action) == 0 && action.sa_handler == SIG_IGN) {
			ignored |= 1u << s;
		}
	}
}

static int was_ignored(int s) { return ignored >> s & 1; }
*/
import "C"

import "syscall"

// ignoredAtStart reports whether this process inherited an ignore of s, a signal under 32.
func ignoredAtStart(s syscall.Signal) bool { return C.was_ignored(C.int(s)) != 0 }
