package sidebyside

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestInspectDescribesTheOtherVersionsHolds(t *testing.T) {
	host, _ := os.Hostname()
	on(t, []setup{server, redlock}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for _, r := range f.kinds("k") {
				r.Metadata = "monthly report & 100% #1"
				h := a.take(r)
				w := a.enqueue(Request{Key: r.Key})
				var s redislock.Status
				f.eventually("the waiter to show", func() bool { s = b.inspect(r.Key); return s.Waiting == 1 })
				require.Equal(f, []any{r.Kind, r.Permits, 1}, []any{s.Kind, s.Permits, len(s.Holders)}, b.name)
				got := s.Holders[0]
				require.Equal(f, []any{host, a.pid, r.Owner, r.Metadata}, []any{got.Host, got.PID, got.Owner, got.Metadata}, b.name)
				require.Positive(f, got.Left)
				require.WithinDuration(f, time.Now(), got.Since, patience)
				a.unlock(h)
				a.unlock(w.granted())
			}
		})
	})
}

func TestReleasedHoldsAreListedWatchedAndForcedOneByOne(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		old, l := f.released(), f.locker()
		r := Request{Kind: redislock.KindShared, Key: "app:hash"}
		first, second, mutex := old.take(r), old.take(r), old.take(Request{Key: "app:string"})
		old.fence(mutex)
		w := old.enqueue(Request{Key: r.Key, Metadata: "next in line"})
		var listed []string
		for s, err := range l.List(f.Context(), "app:") {
			require.NoError(f, err)
			listed = append(listed, s.Key)
		}
		require.ElementsMatch(f, []string{"app:hash", "app:string"}, listed)

		var s redislock.Status
		f.eventually("the waiter to show", func() bool { s = f.status(l, r.Key); return len(s.Waiters) == 1 })
		got := s.Waiters[0]
		require.Equal(f, []any{old.pid, "next in line", redislock.KindMutex}, []any{got.PID, got.Metadata, got.Kind})
		require.NoError(f, l.ForceUnlockHolder(f.Context(), r.Key, s.Holders[0].ID))
		w.stillWaits()
		outcomes := []string{fmt.Sprint(old.call("Unlock", first, nil)), fmt.Sprint(old.call("Unlock", second, nil))}
		slices.Sort(outcomes)
		require.Equal(f, "<nil>", outcomes[0])
		require.Contains(f, outcomes[1], redislock.ErrLost.Error())
		w.granted()

		ctx, cancel := context.WithTimeout(f.Context(), patience)
		defer cancel()
		for s, err := range l.Watch(ctx, mutex.Key) {
			require.NoError(f, err)
			if s.Free() {
				return
			}
			old.unlock(mutex)
		}
		f.Fatal("the release was not seen")
	})
}
