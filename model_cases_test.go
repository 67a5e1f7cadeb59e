package redislock

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// These are sequences that a short run of TestScriptsMatchModel seldom draws.

// While a Cluster slot migrates, a waiter can be granted the lock by a request that
// cannot take it out of the queue.
func TestHandOverDoesNotShortenAHoldThatItsWaiterAlreadyHas(t *testing.T) {
	server := startScriptServer(t)
	writer := modelCaller{token: "writer", kind: "mutex", ttl: time.Minute, fifo: true}
	reader := modelCaller{token: "reader", ticket: modelInbox + ":1", kind: "shared", ttl: time.Minute, fifo: true}

	require.EqualValues(t, 1, server.run(t, writer.acquireRequest(0, false)))
	require.Negative(t, server.run(t, reader.acquireRequest(1, false)))
	require.EqualValues(t, 1, server.run(t, writer.releaseRequest(false, 0, true)))
	require.EqualValues(t, 1, server.run(t, reader.acquireRequest(2, true)))
	require.Negative(t, server.run(t, writer.acquireRequest(0, false)))

	_, _, left := server.inspect(t)
	require.Equal(t, reader.ttl, left[reader.token])
}

// A hash can outlast all of its holds, when the longest of them was released.
func TestOwnerWhoseHoldsExpiredQueuesLikeAnyone(t *testing.T) {
	server := startScriptServer(t)
	owner := func(token string, ttl time.Duration) modelCaller {
		return modelCaller{token: token, kind: "reentrant:a", ttl: ttl, fifo: true}
	}
	long := owner("long", time.Minute)
	waiter := modelCaller{token: "waiter", ticket: modelInbox + ":1", kind: "mutex", ttl: time.Minute, fifo: true}

	for _, c := range []modelCaller{long, owner("first", time.Second), owner("second", time.Second)} {
		require.EqualValues(t, 1, server.run(t, c.acquireRequest(0, false)))
	}
	require.EqualValues(t, 1, server.run(t, long.releaseRequest(false, 0, false)))
	require.Negative(t, server.run(t, waiter.acquireRequest(1, false)))
	server.SetTime(modelEpoch.Add(time.Second))
	server.FastForward(time.Second)

	require.Zero(t, server.run(t, owner("late", time.Second).acquireRequest(0, false)))
}
