package mutation

import (
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var mutationsFlag = flag.Bool("mutations", false, "plant faults in the library, and see each caught")

var repository = os.DirFS("../../..")

// A fault is made by replacing text that a file has once.
type fault struct {
	name, file, old, new string
	caughtBy             check
}

var faults = slices.Concat(protocolFaults, stackFaults)

// A check is a test that must fail.
type check struct {
	folder, test string // the test may be a subtest
	rule         string // that TestSimulation must find broken
}

// The folders of the tests.
const (
	inRoot        = "."
	inProtocol    = "internal/protocol"
	inFormat      = "internal/format"
	inTransport   = "internal/transport"
	inWaitgraph   = "internal/waitgraph"
	inIntegration = "internal/integration"
	inScripts     = "internal/integration/scripts"
)

func fails(folder, test string) check { return check{folder: folder, test: test} }
func breaks(rule string) check        { return check{inProtocol, "TestSimulation", rule} }

func skipUnlessAsked(t *testing.T) {
	if !*mutationsFlag {
		t.Skip("needs -mutations")
	}
}

// TestFaultsFitTheSource pins pieces of source text. It needs the flag so that a rename does not
// break the ordinary tests.
func TestFaultsFitTheSource(t *testing.T) {
	skipUnlessAsked(t)
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			require.Equal(t, 1, strings.Count(read(t, f.file), f.old), "%s must have %q once", f.file, f.old)
			c := f.caughtBy
			test, _, _ := strings.Cut(c.test, "/")
			require.True(t, testsContain(t, c.folder, "func "+test+"("), "%s has no %s", c.folder, test)
			require.True(t, testsContain(t, c.folder, c.rule), "%s has no rule %q", c.folder, c.rule)
		})
	}
}

func read(t *testing.T, file string) string {
	text, err := fs.ReadFile(repository, file)
	require.NoError(t, err)
	return string(text)
}

func testsContain(t *testing.T, folder, text string) bool {
	files, err := fs.Glob(repository, filepath.ToSlash(filepath.Join(folder, "*_test.go")))
	require.NoError(t, err)
	return slices.ContainsFunc(files, func(file string) bool { return strings.Contains(read(t, file), text) })
}

// TestChecksCatchFaults works in a copy of the repository. An overlay would not do, because the
// tests of the scripts read the Lua from disk.
func TestChecksCatchFaults(t *testing.T) {
	skipUnlessAsked(t)
	copied := t.TempDir()
	require.NoError(t, os.CopyFS(copied, repository))
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			c := f.caughtBy
			if c.folder != inProtocol { // a simulation is long, and a busy machine cannot make it fail
				output, err := c.run(t, copied)
				require.NoError(t, err, "the test fails without the fault:\n%s", output)
			}
			f.plant(t, copied)
			output, _ := c.run(t, copied)
			t.Log(output)
			require.True(t, strings.Contains(output, "--- FAIL: "+c.test), "%s does not catch it", c.test)
			if c.rule != "" {
				require.True(t, strings.Contains(output, "broken rule: "+c.rule), "it should break the rule %q", c.rule)
			}
		})
	}
}

// plant puts f into the copy of the repository, until the test ends.
func (f fault) plant(t *testing.T, copied string) {
	source := read(t, f.file)
	write := func(text string) {
		require.NoError(t, os.WriteFile(filepath.Join(copied, f.file), []byte(text), 0o600))
	}
	write(strings.Replace(source, f.old, f.new, 1))
	t.Cleanup(func() { write(source) })
}

func (c check) run(t *testing.T, copied string) (output string, err error) {
	args := []string{"test", "-vet=off", "-failfast", "-count=1", "-run", "^" + strings.ReplaceAll(c.test, "/", "$/^") + "$"}
	if c.folder == inProtocol {
		args = append(args, "-acquisitions", "3000000", "-events", "0")
	}
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = filepath.Join(copied, c.folder)
	text, err := cmd.CombinedOutput()
	return string(text), err
}
