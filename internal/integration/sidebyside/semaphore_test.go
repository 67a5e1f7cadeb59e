package sidebyside

import (
	"context"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestWeightsAreCountedTogetherAndServedInOrder(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			weighing := func(w int) Request { return Request{Kind: redislock.KindSemaphore, Key: a.name, Permits: 5, Weight: w} }
			three := a.take(weighing(3))
			b.refused(weighing(3))
			two := b.take(weighing(2))
			a.refused(weighing(1))

			heavy, light := b.enqueue(weighing(4)), a.enqueue(weighing(1))
			a.unlock(three)
			require.Len(f, a.inspect(a.name).Holders, 1, "the light waiter fits, but is not first")
			b.unlock(two)
			heavy.granted()
			light.granted()
			require.Len(f, a.inspect(a.name).Holders, 2)
			a.refused(weighing(1))
			b.refused(weighing(1))
		})
	})
}

func TestLowestLimitBindsTheOtherVersionUntilItsHolderLeaves(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			limited := func(n int) Request { return Request{Kind: redislock.KindSemaphore, Key: a.name, Permits: n} }
			strict := a.take(limited(2))
			b.take(limited(3))
			b.refused(limited(3))
			w := b.enqueue(limited(3))
			a.unlock(strict)
			w.granted()
			a.refused(limited(2))
			a.take(limited(3))
			b.refused(limited(4))
		})
	})
}

func TestWeightsAndDifferingLimitsNeverPassTheLowestLimit(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		old, l := f.released(), f.locker()
		type demand struct{ weight, limit int }
		var mu sync.Mutex
		inside := map[*demand]bool{}
		work := func(d demand) {
			mu.Lock()
			inside[&d] = true
			used, lowest := 0, math.MaxInt
			for other := range inside {
				used, lowest = used+other.weight, min(lowest, other.limit)
			}
			mu.Unlock()
			assert.LessOrEqual(f, used, lowest, "permits in use")
			time.Sleep(2 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			delete(inside, &d)
		}
		const turns = 10
		var wg sync.WaitGroup
		demands := []demand{{1, 2}, {1, 4}, {2, 4}, {3, 4}, {4, 4}, {1, 6}, {3, 6}}
		for _, d := range demands {
			r := Request{Kind: redislock.KindSemaphore, Key: "k", Permits: d.limit, Weight: d.weight, Wait: patience}
			wg.Go(func() {
				for range turns {
					var h Hold
					if assert.NoError(f, old.call("Lock", r, &h)) {
						work(d)
						assert.NoError(f, old.call("Unlock", h, nil))
					}
				}
			})
		}
		for _, d := range demands {
			wg.Go(func() {
				for range turns {
					lock := l.Semaphore("k", d.limit, redislock.WithWeight(d.weight))
					assert.NoError(f, lock.Do(f.Context(), patience, func(context.Context) error { work(d); return nil }))
				}
			})
		}
		wg.Wait()
		require.True(f, old.inspect("k").Free())
	})
}

// A large semaphore's weights are counted in steps. A hold that the other version's script
// adds between two steps may be one that the pass never meets.
func TestLargeSemaphoreKeepsItsLimitWhileBothVersionsAddHoldsDuringARecount(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		const initial, limit = 800, 1100
		old, l, rdb := f.released(), f.locker(), f.servers[0].Client(f.T)
		r := Request{Kind: redislock.KindSemaphore, Key: "k", Permits: limit, TTL: time.Hour, Weight: 1}
		var wg sync.WaitGroup
		for range initial {
			wg.Go(func() {
				_, err := r.Lock(l).Lock(f.Context(), patience)
				assert.NoError(f, err)
			})
		}
		wg.Wait()
		used, rng, duringAPass := initial, rand.New(rand.NewPCG(1, 1)), 0
		for range 150 {
			// Holds that last an hour would never be recounted. This is how a due sweep is stored.
			inPass := strings.Contains(rdb.HGet(f.Context(), "k", "redislock:sweep").Val(), ".")
			if !inPass {
				require.NoError(f, rdb.HSet(f.Context(), "k", "redislock:sweep", 1).Err())
			}
			released := inPass && rng.IntN(4) == 0
			r.Weight = 1 + rng.IntN(6)
			var err error
			if released {
				err = old.call("Lock", r, nil)
			} else {
				_, err = r.Lock(l).TryLock(f.Context())
			}
			if err != nil {
				require.ErrorContains(f, err, redislock.ErrLocked.Error())
				continue
			}
			if used += r.Weight; released {
				duringAPass++
			}
			require.LessOrEqual(f, used, limit, "permits in use")
		}
		require.Positive(f, duringAPass, "holds that the released version added during a pass")
		for r.Weight = 1; used < limit; used++ {
			f.hold(r.Lock(l))
		}
		old.refused(r)
		_, err := r.Lock(l).TryLock(f.Context())
		require.ErrorIs(f, err, redislock.ErrLocked)
	})
}
