package sidebyside

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestReleasedScriptsKeepSlotsAndStillCountPermits(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		old, l, rdb := f.released(), f.locker(), f.servers[0].Client(f.T)
		r := Request{Kind: redislock.KindSemaphore, Key: "k", Permits: 8, Metadata: "&slot=4"}
		claim := func(want int, opts ...redislock.Option) *redislock.Lease {
			f.Helper()
			lease := f.hold(r.Lock(l, opts...))
			slot, err := lease.Slot(f.Context())
			require.NoError(f, err)
			require.Equal(f, want, slot)
			return lease
		}

		claim(0)
		old.must("Revoke", "k", nil)
		shared := claim(1)
		resumed := Hold{"k", shared.Token()}
		old.must("Resume", resumed, nil)
		old.must("Extend", resumed, nil)
		require.NoError(f, shared.Extend(f.Context(), time.Minute), "the hold still has its slot")
		f.release(claim(2, redislock.WithMinHold(time.Hour)))

		// The release's acquire sweeps the hash, recounts it, and lowers its limit.
		require.NoError(f, rdb.HSet(f.Context(), "k", "redislock:sweep", 1).Err())
		heavy := r
		heavy.Permits, heavy.Weight = 7, 2
		old.take(heavy)
		claim(3)
		claim(4)
		old.refused(r)
		for _, holder := range old.inspect("k").Holders {
			require.Equal(f, r.Metadata, holder.Metadata)
		}

		// Its release frees the slot, and hands the permit over.
		granted := f.await(r.Lock(l))
		old.awaitWaiters("k", 1)
		old.unlock(resumed)
		slot, err := granted().Slot(f.Context())
		require.NoError(f, err)
		require.Equal(f, 1, slot)
	})
}

func TestSpreadAndTheReleaseExcludeEachOther(t *testing.T) {
	on(t, everywhere, func(f *fleet) {
		old, l := f.released(), f.locker()
		mutex := func(key string) Request { return Request{Kind: redislock.KindMutex, Key: key} }
		busy := old.take(mutex("b"))
		old.take(Request{Kind: redislock.KindShared, Key: "group"}) // a reader that is no member

		ctx, leave := context.WithCancel(f.Context())
		var spreading sync.WaitGroup
		defer spreading.Wait()
		defer leave()
		started := make(chan string, 10)
		spreading.Go(func() {
			assert.ErrorIs(f, l.Spread(ctx, "group", []string{"a", "b"}, func(ctx context.Context, key string) error {
				started <- key
				<-ctx.Done()
				return nil
			}), context.Canceled)
		})
		next := func() string {
			f.eventually("work to start", func() bool { return len(started) > 0 })
			return <-started
		}
		require.Equal(f, "a", next())
		old.refused(mutex("a"))
		old.awaitWaiters("b", 1)
		require.Empty(f, started)
		old.unlock(busy)
		require.Equal(f, "b", next())

		waiter := old.enqueue(mutex("a"))
		leave()
		waiter.granted()
	})
}
