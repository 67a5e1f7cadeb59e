package check

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCheckTriesEveryCommandOfTheScripts(t *testing.T) {
	t.Parallel()
	tried := []any{"publish", "spublish", "info"}
	for _, args := range append(lockCommands(""), optionalCommands("")...) {
		tried = append(tried, args[0])
	}
	scripts, err := filepath.Glob("../../../../lua/*.lua")
	require.NoError(t, err)
	require.NotEmpty(t, scripts)
	for _, name := range scripts {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllSubmatch(source, -1) {
			require.Contains(t, tried, strings.ToLower(string(call[1])), name)
		}
	}
}
