//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestStatusShowsTheHolderAndUnlockServesTheWaiter(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	holder := e.holding(t, hold, "--ttl", "1h", "k")
	waiter := e.start(t, "run", "k", "echo", "ran")
	awaitWaiter(t, newLocker(t, client))

	pid := holder.cmd.Process.Pid
	require.Regexp(t, fmt.Sprintf(`^k: held \(mutex\), 1 waiting\n  pid %d on \S+ \(sh\), \S+s left\n$`, pid), e.do(t, "status", "k").stdout)
	require.Regexp(t,
		fmt.Sprintf(`^{"key":"k","held":true,"kind":"mutex","waiting":1,"holders":\[{"host":".+","pid":%d,"metadata":"sh","left_ms":\d{7}}\]}\n$`, pid),
		e.do(t, "status", "--json", "k").stdout)

	require.Equal(t, result{}, e.do(t, "unlock", "--force", "k"))
	require.Equal(t, result{stdout: "ran\n"}, waiter.finish(t))
	require.Equal(t, 75, holder.finish(t).code)
	require.Equal(t, result{}, e.do(t, "unlock", "--force", "k"))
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

	require.Regexp(t, `^s: held \(semaphore, 2 of 3\)\n(  pid .*, since 2\S+Z, .* left\n){2}$`, e.do(t, "status", "s").stdout)
	require.Regexp(t, `"kind":"semaphore","permits":3,.*"since":"2\S+Z"`, e.do(t, "status", "--json", "s").stdout)
	require.Contains(t, e.do(t, "status", "r").stdout, " as me, ")
	require.Contains(t, e.do(t, "status", "--json", "r").stdout, `"owner":"me"`)
	require.Contains(t, e.do(t, "status", "other").stdout, "  another client, ")
}

func TestDataThatIsNotALockIsLeftAlone(t *testing.T) {
	t.Parallel()
	e, client := oneServer(t)
	require.NoError(t, client.RPush(t.Context(), "k", "x").Err())
	require.Equal(t, result{stdout: "k: not a lock\n"}, e.do(t, "status", "k"))
	require.JSONEq(t, `{"key":"k","held":true,"kind":"foreign","waiting":0,"holders":[{}]}`, e.do(t, "status", "--json", "k").stdout)
	e.do(t, "unlock", "--force", "k").requireFailure(t, 64, "not a lock")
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

	out = e.do(t, "status", "--json", text).stdout
	require.Regexp(t, `^[ -~é]+\n$`, out)
	var s statusJSON
	require.NoError(t, json.Unmarshal([]byte(out), &s))
	require.Equal(t, text, s.Holders[0].Metadata)
}
