package cli

import (
	"fmt"
	"runtime/debug"
)

// PrintVersion prints the version of the module that the program was built from.
func PrintVersion() {
	version := "(unknown)"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
	}
	fmt.Println("redislock", version)
}
