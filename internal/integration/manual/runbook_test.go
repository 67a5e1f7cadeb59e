package manual

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/testenv"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

const runbook = root + "/docs/runbook.md"

func TestMain(m *testing.M) { testenv.Main(m) }

// situations has, for each section of the runbook, a test that brings its symptom about and
// then follows the page.
var situations = map[string]func(*testenv.Env, *terminal){
	"A lock is stuck":               stuckLock,
	"Waits are long":                longWaits,
	"A deadlock is reported":        deadlock,
	"Leases are being lost":         lostLeases,
	"A job ran twice or not at all": finishedJob,
}

func TestRunbookCommandsDoWhatThePageSays(t *testing.T) {
	testredis.Require(t)
	bin := t.TempDir()
	output, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", bin, root+"/cmd/redislock").CombinedOutput()
	require.NoError(t, err, "%s", output)

	sections := strings.Split(read(t, runbook), "\n## ")[1:]
	require.Len(t, sections, len(situations))
	for _, section := range sections {
		title, _, _ := strings.Cut(section, "\n")
		require.Contains(t, situations, title)
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			server := testredis.Start(t)
			situations[title](testenv.EnvOn(t, server), newTerminal(t, section, bin, server))
		})
	}
}

func TestRunbookQuotesTheCausesOfALoss(t *testing.T) {
	page := read(t, runbook)
	for _, cause := range []error{protocol.ErrExpired, protocol.ErrUnreplicated, protocol.ErrMaxHold, protocol.ErrRevoked, protocol.ErrTokenGone, protocol.ErrForgotten} {
		clauses := strings.Split(cause.Error(), ", because ")
		words, _, _ := strings.Cut(clauses[len(clauses)-1], ":")
		require.True(t, strings.Contains(page, "| `"+words+"` |"), "the runbook has no row for %q", words)
	}
}

// instance returns a Locker that notices a loss soon, and whose holds outlast a slow test.
func instance(e *testenv.Env, opts ...redislock.Option) *redislock.Locker {
	return e.Locker(append(opts, redislock.WithTTL(10*time.Minute), redislock.WithRenewEvery(100*time.Millisecond))...)
}

func stuckLock(e *testenv.Env, term *terminal) {
	ship := redislock.WithMetadata("ship")
	stuck := e.Take(instance(e, ship).Mutex("order:7"))
	waiter := e.Enqueue(e.Ctx, "order:7", instance(e, ship).Mutex("order:7"))
	_, err := instance(e).Once(e.Ctx, "a finished job", time.Hour, testenv.Nothing)
	require.NoError(e, err)

	term.typeNext("redislock list", 0)
	term.typeNext("redislock status", 0)
	term.typeNext("redislock revoke", 0)
	e.Lost(stuck)
	e.Pending(waiter)
	term.typeNext("redislock unlock", 0)
	e.Unlock(e.Granted(waiter))
}

func longWaits(e *testenv.Env, term *terminal) {
	require.NoError(e, e.Redis.Do(e.Ctx, "acl", "setuser", "default", "resetchannels").Err())
	export := e.Take(instance(e).Mutex("catalog", redislock.WithMetadata("export")))
	reindex := e.Enqueue(e.Ctx, "catalog", instance(e).Mutex("catalog", redislock.WithMetadata("reindex")))
	checkout := e.Enqueue(e.Ctx, "catalog", instance(e).Mutex("catalog", redislock.WithMetadata("checkout"), redislock.WithPriority(5)))

	term.typeNext("redislock status", 0)
	term.typeNext("redislock check", 1)
	e.Unlock(export)
	e.Unlock(e.Granted(checkout))
	e.Unlock(e.Granted(reindex))
}

func deadlock(e *testenv.Env, term *terminal) {
	events := testenv.NewRecorder()
	first, second := instance(e, events.Option()), instance(e)
	a, b := e.Take(first.Mutex("account:a")), e.Take(second.Mutex("account:b"))
	wantsB := e.Enqueue(a.Context(), "account:b", first.Mutex("account:b"))
	wantsA := e.Enqueue(b.Context(), "account:a", second.Mutex("account:a"))
	events.Next(e, redislock.EventDeadlock)

	term.typeNext("redislock status", 0)
	term.typeNext("redislock revoke", 0)
	require.Error(e, e.Failure(wantsB))
	e.Only(a.Unlock(e.Ctx), redislock.ErrLost)
	e.Unlock(e.Granted(wantsA), b)
}

func lostLeases(e *testenv.Env, term *terminal) {
	lease := e.Take(instance(e).Mutex("order:7"))
	require.NoError(e, e.Redis.ConfigSet(e.Ctx, "maxmemory-policy", "volatile-lru").Err())
	require.NoError(e, e.Redis.ConfigSet(e.Ctx, "maxmemory", "1").Err())
	e.Lost(lease)
	require.ErrorContains(e, lease.Err(), protocol.ErrTokenGone.Error())
	require.NoError(e, e.Redis.ConfigSet(e.Ctx, "maxmemory", "0").Err())

	term.typeNext("redislock check", 1)
	term.typeNext("redis-cli", 0)
}

func finishedJob(e *testenv.Env, term *terminal) {
	scheduler := instance(e, redislock.WithMetadata("report"))
	runs := func() bool {
		ran, err := scheduler.Once(e.Ctx, "report:2026-03-01T04", 2*time.Hour, func(context.Context) error { return nil })
		require.NoError(e, err)
		return ran
	}
	require.True(e, runs())
	require.NoError(e, os.WriteFile(filepath.Join(term.dir, "report"), []byte("#!/bin/sh\necho report sent\n"), 0o700))

	term.typeNext("redislock list", 0)
	term.typeNext("redislock status", 0)
	term.typeNext("redislock unlock", 0)
	term.typeNext("redislock run", 0)
	require.False(e, runs(), "the run by hand counts as the job's success")
}
