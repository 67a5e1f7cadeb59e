//go:build unix

package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Failure case run-inside-run.
func TestRunInsideRunOnOneKeyFailsAtOnce(t *testing.T) {
	t.Parallel()
	e, _ := oneServer(t)
	for _, args := range []string{
		"run k redislock run -w 20 k true",
		"run k redislock run other redislock run -w 20 k true",
		"run k redislock lock -w 20 --ttl 1m k",
		"run -s k redislock run -w 20 k true",
		"run --once 1h k redislock run -w 20 --once 1h k true",
		"run --permits 1 k redislock run -w 20 --permits 1 k true",
	} {
		e.do(t, strings.Fields(args)...).requireFailure(t, 64, "would wait for itself")
	}
	require.Equal(t, result{code: 9}, e.do(t, strings.Fields("run k redislock run -n -E 9 k true")...), "-n does not wait")
}

func TestRunInsideRunWaitsForOthers(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	l := newLocker(t, client)
	take(t, l.Semaphore("pool", 2))
	take(t, l.Mutex("app:k"))
	for args, code := range map[string]int{
		"run -s k redislock run -s k true":                                0,
		"run k redislock run -w 0.1 --prefix app: k true":                 1,
		"run --permits 2 pool redislock run -w 0.1 --permits 2 pool true": 1,
	} {
		require.Equal(t, result{code: code}, e.do(t, strings.Fields(args)...), args)
	}

	// A daemon keeps the variables of a run that has ended.
	stale := append(e, strings.Fields(e.do(t, "run", "k", "-c", "env | grep ^REDISLOCK_").stdout)...)
	take(t, l.Mutex("k"))
	require.Equal(t, result{code: 1}, stale.do(t, "run", "-w", "0.1", "k", "true"))
}
