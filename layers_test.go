package redislock_test

import (
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// mayImport has each package of the library, and what it may import besides the standard
// library. docs/internals.md draws these layers.
var mayImport = map[string][]string{
	".":                  {"deadlock", "observer", "driver", "format", "protocol", "waitgraph", "transport", "work"},
	"internal/deadlock":  {"driver", "format", "protocol", "waitgraph", "work"},
	"internal/observer":  {"driver", "format", "transport"},
	"internal/driver":    {"format", "protocol", "transport", "work", "uuid"},
	"internal/format":    {"protocol", "waitgraph", "transport", "uuid"},
	"internal/transport": {"protocol", "work", "go-redis"},
	"internal/protocol":  nil,
	"internal/waitgraph": nil,
	"internal/work":      nil,
}

var (
	// Their signatures name go-redis.
	rootFilesWithGoRedis = []string{"locker.go", "redlock.go", "tx.go"}

	purePackages  = []string{"internal/protocol", "internal/waitgraph"}
	impureImports = []string{"context", "sync", "sync/atomic", "net", "os"}
)

func shortName(path string) string {
	if strings.HasPrefix(path, "github.com/redis/go-redis/") {
		return "go-redis"
	}
	return path[strings.LastIndex(path, "/")+1:]
}

func TestEachLayerImportsOnlyThoseBelowIt(t *testing.T) {
	inRoot, err := filepath.Glob("*.go")
	require.NoError(t, err)
	internal, err := filepath.Glob("internal/*/*.go")
	require.NoError(t, err)
	for _, name := range append(inRoot, internal...) {
		dir := filepath.ToSlash(filepath.Dir(name))
		if strings.HasSuffix(name, "_test.go") || dir == "internal/integration" {
			continue
		}
		allowed, known := mayImport[dir]
		require.True(t, known, "%s has no place among the layers", dir)
		if slices.Contains(rootFilesWithGoRedis, name) {
			allowed = append(slices.Clone(allowed), "go-redis")
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		require.NoError(t, err)
		for _, spec := range file.Imports {
			if path := strings.Trim(spec.Path.Value, `"`); strings.Contains(path, ".") {
				require.Contains(t, allowed, shortName(path), "imported by %s", name)
			} else if slices.Contains(purePackages, dir) {
				require.NotContains(t, impureImports, path, "imported by %s", name)
			}
		}
	}
}
