//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestStatusShowsTheHolderAndUnlockServesTheWaiter(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	holder := e.holding(t, hold, "--ttl", "1h", "k")
	waiter := e.start(t, "run", "k", "echo", "ran")
	awaitWaiter(t, newLocker(t, client))

	pid := holder.cmd.Process.Pid
	require.Regexp(t,
		fmt.Sprintf(`^k: held \(mutex\), 1 waiting\n  pid %d on \S+ \(sh\), since 2\S+Z, \S+s left, id \w+\n  waiting: pid %d on \S+ \(echo\), mutex\n$`, pid, waiter.cmd.Process.Pid),
		e.do(t, "status", "k").stdout)
	require.Regexp(t,
		fmt.Sprintf(`^{"key":"k","held":true,"kind":"mutex","waiting":1,"holders":\[{"host":".+","pid":%d,"metadata":"sh","since":"2\S+Z","left_ms":\d{7},"id":"\w+"}\],`+
			`"waiters":\[{"host":".+","pid":%d,"metadata":"echo","kind":"mutex"}\]}\n$`, pid, waiter.cmd.Process.Pid),
		e.do(t, "status", "--json", "k").stdout)

	e.do(t, "unlock", "--force", "k").requireNotice(t, fmt.Sprintf(`freed "k", which was held by pid %d on `, pid))
	require.Equal(t, result{stdout: "ran\n"}, waiter.finish(t))
	require.Equal(t, 75, holder.finish(t).code)
	e.do(t, "unlock", "--force", "k").requireNotice(t, `"k" was not held`)
	require.Equal(t, result{stdout: `{"key":"k","held":false,"waiting":0,"holders":[]}` + "\n"}, e.do(t, "status", "k", "--json"))
}

func TestStatusShowsEveryKind(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	l := newLocker(t, client)
	take(t, l.Semaphore("s", 3))
	take(t, l.Semaphore("s", 3))
	take(t, l.Reentrant("r", redislock.WithOwner("me")))
	require.NoError(t, client.Set(t.Context(), "other", "token", time.Hour).Err())

	require.Regexp(t, `^s: held \(semaphore, 2 of 3\)\n(  pid .*, since 2\S+Z, .* left, id \w+\n){2}$`, e.do(t, "status", "s").stdout)
	require.Regexp(t, `"kind":"semaphore","permits":3,.*"since":"2\S+Z"`, e.do(t, "status", "--json", "s").stdout)
	require.Contains(t, e.do(t, "status", "r").stdout, " as me, ")
	require.Contains(t, e.do(t, "status", "--json", "r").stdout, `"owner":"me"`)
	require.Contains(t, e.do(t, "status", "other").stdout, "  another client, ")
	require.Contains(t, e.do(t, "status", "other").stdout, "cannot tell whether")
}

func TestDataThatIsNotALockIsLeftAlone(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	require.NoError(t, client.RPush(t.Context(), "k", "x").Err())
	require.Regexp(t, `^k: in use \(foreign\)\n  cannot tell whether .*\n$`, e.do(t, "status", "k").stdout)
	require.JSONEq(t, `{"key":"k","held":true,"kind":"foreign","waiting":0,"holders":[{}]}`, e.do(t, "status", "--json", "k").stdout)
	e.do(t, "unlock", "--force", "k").requireFailure(t, 64, "leaves it alone")
	require.True(t, exists(t, client))
}

func TestStatusEscapesWhatATerminalWouldActOn(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	const text = "é\x1b[2J\n\x7f\u009b\u202e\U000e0001"
	const shown = `é\u001b[2J\u000a\u007f\u009b\u202e\udb40\udc01`
	take(t, newLocker(t, client).Mutex(text, redislock.WithMetadata(text)))

	out := e.do(t, "status", text).stdout
	require.Contains(t, out, shown+": held")
	require.Contains(t, out, "("+shown+")")

	require.Regexp(t, `^KEY.*\n[ -~é]+\n$`, e.do(t, "list").stdout)

	out = e.do(t, "status", "--json", text).stdout
	require.Regexp(t, `^[ -~é]+\n$`, out)
	var s statusJSON
	require.NoError(t, json.Unmarshal([]byte(out), &s))
	require.Equal(t, text, s.Holders[0].Metadata)
}

func (e env) status(t *testing.T, key string) statusJSON {
	t.Helper()
	var s statusJSON
	require.NoError(t, json.Unmarshal([]byte(e.do(t, "status", "--json", key).stdout), &s))
	return s
}

// Failure case other-peoples-keys.
func TestUnlockHolderRemovesExactlyOne(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	l := newLocker(t, client)
	stuck := take(t, l.Mutex("k"))
	id := e.status(t, "k").Holders[0].ID
	require.NoError(t, stuck.Unlock(t.Context()))
	take(t, l.Mutex("k"))
	e.do(t, "unlock", "--force", "--holder", id, "k").requireFailure(t, 1, "nothing was removed")
	require.True(t, exists(t, client), "the successor")

	take(t, l.Shared("read"))
	take(t, l.Shared("read"))
	readers := e.status(t, "read").Holders
	e.do(t, "unlock", "--force", "--holder", readers[0].ID+"\n", "read").requireNotice(t, "removed the hold of pid ")
	left := e.status(t, "read").Holders
	require.Len(t, left, 1)
	require.Equal(t, readers[1].ID, left[0].ID)

	require.NoError(t, client.Set(t.Context(), "py", "token", 0).Err())
	require.Regexp(t, `never expires, id \w+\n  cannot tell whether`, e.do(t, "status", "py").stdout)
	e.do(t, "unlock", "--force", "py").requireFailure(t, 64, "--holder")
	e.do(t, "unlock", "--force", "--holder", e.status(t, "py").Holders[0].ID, "py").requireNotice(t, "another client")
	require.False(t, e.status(t, "py").Held)
}

// Failure case glob-status.
func TestPatternIsTakenLiterallyAndSaysSo(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	l := newLocker(t, client)
	take(t, l.Mutex("acct:1"))
	require.Equal(t, "acct:*: free\n", e.do(t, "status", "acct:*").stdout)
	for _, args := range []string{"status", "status --json", "list", "unlock --force"} {
		r := e.do(t, strings.Fields(args+" acct:*")...)
		require.Zero(t, r.code)
		require.Regexp(t, `literal.*redislock list 'acct:'\n$`, r.stderr, args)
	}
	require.True(t, e.status(t, "acct:1").Held)
	take(t, l.Mutex("acct:*"))
	require.Empty(t, e.do(t, "status", "acct:*").stderr)
}

func TestWatchFollowsHoldersThroughAnOutage(t *testing.T) {
	t.Parallel()
	s := testredis.Start(t)
	addr, link := s.Proxy(t)
	l := newLocker(t, s.Client(t))
	e := at(server, "redis://"+addr)
	text, lines := e.start(t, "status", "--watch", "k"), e.start(t, "status", "--watch", "--json", "k")
	text.stdout.await(t, "Z k: free\n")
	lines.stdout.await(t, `"held":false`)
	link.Cut()
	text.stderr.await(t, "still watching")
	take(t, l.Mutex("k", redislock.WithMetadata("next")))
	link.Heal()
	text.stdout.await(t, "(next)")
	lines.stdout.await(t, `"metadata":"next"`)
	for _, p := range []*process{text, lines} {
		p.signal(t, syscall.SIGTERM)
		require.LessOrEqual(t, strings.Count(p.wait(t).stderr, "\n"), 1)
	}
}

func TestPriorityOrdersWaitersAndIsShown(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	l := newLocker(t, client)
	lease := take(t, l.Mutex("k"))
	var waiters []*process
	for _, args := range []string{"run k true", "run --priority 3 --once 1ms k false", "lock --priority 5 --ttl 1 k", "run --priority 9 k true"} {
		waiters = append(waiters, e.start(t, strings.Fields(args)...))
		until(t, func() bool {
			s, err := l.Inspect(t.Context(), "k")
			return err == nil && s.Waiting == len(waiters)
		})
	}
	require.Regexp(t, `mutex, priority 9\n.*priority 5\n.*priority 3\n.*mutex\n$`, e.do(t, "status", "k").stdout)
	require.Regexp(t, `"priority":9}.*"priority":5}.*"priority":3}.*"kind":"mutex"}`, e.do(t, "status", "--json", "k").stdout)
	require.Contains(t, e.do(t, "list").stdout, " 4 (first has priority 9)\n")
	require.NoError(t, lease.Unlock(t.Context()))
	for _, p := range slices.Backward(waiters) {
		require.Empty(t, p.finish(t).stderr)
	}
}

// statusJSON has the fields of --json that the tests read.
type statusJSON struct {
	Key     string
	Held    bool
	Kind    redislock.Kind
	Permits int
	Waiting int
	Holders []struct {
		ID, Host, Owner, Metadata string
		PID, Weight               int
		Since                     time.Time
		LeftMS                    *int64 `json:"left_ms"`
		Kept, Revoked             bool
	}
}
