package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// released is the latest release, which no workload may fall behind.
const released = "a672c2f"

// buildBaseline builds this program in dir with the library as it was at a git
// revision, and returns its path. It must be called from the bench directory.
// A file that needs a newer API stays out of it with "//go:build !baseline".
func buildBaseline(revision, dir string) (string, error) {
	archive, program := filepath.Join(dir, "library.tar"), filepath.Join(dir, "baseline")
	for _, args := range [][]string{
		{"git", "-C", "..", "archive", "-o", archive, "--end-of-options", revision},
		{"tar", "-xf", archive, "-C", dir},
		{"mkdir", "-p", filepath.Join(dir, "internal")},
		{"rm", "-rf", filepath.Join(dir, "bench"), filepath.Join(dir, "internal", "testkit")},
		{"cp", "-R", ".", filepath.Join(dir, "bench")},
		{"cp", "-R", "../internal/testkit", filepath.Join(dir, "internal")},
		{"go", "-C", filepath.Join(dir, "bench"), "build", "-tags", "baseline", "-o", program},
	} {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stderr = os.Stderr
		if err := cmd.Run(); err != nil {
			return "", fmt.Errorf("%s: %w", cmd, err)
		}
	}
	return program, nil
}
