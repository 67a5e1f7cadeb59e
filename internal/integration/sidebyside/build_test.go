package sidebyside

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// release is the commit that the checkout must run beside.
const release = "a672c2f1fc88e20a67d01e8e14bf8747af489680"

var buildDir string

func TestMain(m *testing.M) {
	logging.Disable()
	// These tests wait rather than compute. A -parallel flag still overrides this.
	// With more, the Clusters that start at once can stall a holder past its TTL.
	err := flag.Set("test.parallel", "12")
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 12)) // for the reason that testenv.Main gives
	if err == nil {
		buildDir, err = os.MkdirTemp("", "sidebyside")
	}
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(buildDir) }()
	testredis.WithAgedServers(m.Run)
}

var errNoHistory = errors.New("these tests need a clone that has the released commit")

var buildOnce = sync.OnceValues(build)

// releasedProgram returns the path of a program that serves an Instance of the release.
func releasedProgram(t *testing.T) string {
	program, err := buildOnce()
	if errors.Is(err, errNoHistory) && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	return program
}

// build compiles the release as if its files were in testdata, by an overlay. The build cache knows a
// package by its directory, so it would miss in a new temporary one. -trimpath would cure
// that, but could not use the go-redis that was compiled for these tests.
func build() (string, error) {
	root, err := filepath.Abs("testdata")
	if err != nil {
		return "", err
	}
	names, err := extract(buildDir)
	if err != nil {
		return "", err
	}
	here := filepath.Join("internal", "integration", "sidebyside")
	files := map[string]string{filepath.Join(root, here, "instance.go"): filepath.Join(root, "..", "instance.go")}
	for _, name := range names {
		if filepath.Dir(name) != here { // the release has instance files of its own
			files[filepath.Join(root, name)] = filepath.Join(buildDir, name)
		}
	}
	overlay, program := filepath.Join(buildDir, "overlay.json"), filepath.Join(buildDir, "instance")
	text, err := json.Marshal(struct{ Replace map[string]string }{files})
	if err == nil {
		err = os.WriteFile(overlay, text, 0o600)
	}
	if err == nil {
		_, err = run(root, "go", "build", "-overlay", overlay, "-buildvcs=false",
			"-gcflags=github.com/redislock/redislock/...=-l", // inlining would double the time
			"-ldflags=-s", "-o", program, "./instance")
	}
	return program, err
}

// extract writes the release's files under dir, and returns their names.
func extract(dir string) (names []string, err error) {
	archive, err := run("../../..", "git", "archive", release)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoHistory, err)
	}
	for files := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return names, nil
		} else if err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		path := filepath.Join(dir, header.Name)
		content, err := io.ReadAll(files)
		if err := errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
			return nil, err
		}
		names = append(names, header.Name)
	}
}

func run(dir, program string, args ...string) ([]byte, error) {
	var problems bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &problems
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%v: %w: %s", cmd, err, &problems)
	}
	return output, nil
}
