package sidebyside

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

// The version of the wait that gives up reads the other's note, and picks the same wait as the other does.
func TestDeadlockBetweenVersionsEndsTheWaitWhoseTimeRunsOutFirst(t *testing.T) {
	on(t, everywhere, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			first, second := a.name+" holds, 1", a.name+" holds, 2"
			aHolds, bHolds := a.take(Request{Key: first}), b.take(Request{Kind: redislock.KindShared, Key: second})
			victim := a.enqueue(Request{Key: second, Under: aHolds, DeadlockTimeout: new(time.Duration(0))})
			survivor := b.enqueue(Request{Key: first, Under: bHolds, DeadlockTimeout: new(time.Second)})

			err := (<-victim.pending.Done).Error
			require.ErrorContains(f, err, redislock.ErrDeadlock.Error())
			require.ErrorContains(f, err, fmt.Sprintf("pid %d holds %q and waits for %q", b.pid, second, first))
			require.Equal(f, first, a.inspect(second).Holders[0].WaitsFor)
			a.unlock(aHolds)
			survivor.granted()
		})
	})
}
