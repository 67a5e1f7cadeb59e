package sidebyside

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestEveryKindExcludesEveryOther(t *testing.T) {
	on(t, everywhere, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for i, held := range f.kinds("k") {
				h := a.take(held)
				for j, rival := range f.kinds("k") {
					if i == j && held.shares() {
						b.unlock(b.take(rival))
					} else {
						b.refused(rival)
					}
				}
				a.unlock(h)
			}
		})
	})
}

func TestContendersNeverOverlap(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		var inside atomic.Int32
		var wg sync.WaitGroup
		for _, p := range []*peer{f.released(), f.checkout()} {
			for _, r := range f.kinds("k") {
				if r.Wait = patience; r.shares() {
					continue
				}
				wg.Go(func() {
					for range 10 {
						var h Hold
						if !assert.NoError(f, p.call("Lock", r, &h), p.name) {
							return
						}
						assert.EqualValues(f, 1, inside.Add(1), "holders")
						time.Sleep(200 * time.Microsecond)
						inside.Add(-1)
						assert.NoError(f, p.call("Unlock", h, nil), p.name)
					}
				})
			}
		}
		wg.Wait()
		for _, s := range f.servers {
			rdb := s.Client(f.T)
			f.eventually("Redis to be empty", func() bool { return rdb.DBSize(f.Context()).Val() == 0 })
		}
	})
}

func TestMinimumHoldEndsInAHandOverToTheOtherVersion(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		const minHold = 300 * time.Millisecond
		f.bothWays(func(a, b *peer) {
			for i, r := range []Request{{}, {Kind: redislock.KindSemaphore, Permits: 3, Weight: 2}} {
				r.Key = fmt.Sprint(a.name, i)
				kept, asked := r, time.Now()
				kept.MinHold = minHold
				h := a.take(kept)
				w := b.enqueue(r)
				a.unlock(h)
				w.granted()
				require.Greater(f, time.Since(asked), minHold*99/100)
			}
		})
	})
}

func TestPrefixIsPartOfTheKeyToTheReleasedVersion(t *testing.T) {
	on(t, ordered, func(f *fleet) {
		old := f.released()
		for _, prefix := range []string{"app:", "{app}:"} {
			l := f.locker(redislock.WithPrefix(prefix))
			for _, key := range keyForms {
				r := Request{Key: prefix + key}
				h := old.take(r)
				require.Equal(f, old.pid, f.status(l, key).Holders[0].PID)
				granted := f.await(l.Mutex(key))
				old.awaitWaiters(r.Key, 1)
				w := old.enqueue(r)
				old.unlock(h)
				lease := granted()
				w.stillWaits()
				f.release(lease)
				resumed, err := l.Resume(f.Context(), key, w.granted().Token)
				require.NoError(f, err)
				f.release(resumed)
			}
		}
	})
}

func TestDowngradedLockAdmitsReleasedReadersButNoWriter(t *testing.T) {
	on(t, everywhere, func(f *fleet) {
		old, l, read := f.released(), f.locker(), Request{Kind: redislock.KindShared, Key: "k"}
		lease := f.hold(l.Mutex("k", redislock.WithMetadata("report")))
		reader := old.enqueue(read)
		require.NoError(f, lease.Downgrade(f.Context()))
		old.unlock(reader.granted())
		old.unlock(old.take(read))
		for _, r := range f.kinds("k") {
			if r.Kind != redislock.KindShared {
				old.refused(r)
			}
		}
		f.eventually("the readers to have left every node", func() bool { return len(old.inspect("k").Holders) == 1 })
		s := old.inspect("k")
		require.Equal(f, redislock.KindShared, s.Kind)

		writer := old.enqueue(Request{Key: "k"})
		require.NoError(f, lease.Extend(f.Context(), time.Hour))
		writer.stillWaits()
		f.release(lease)
		writer.granted()
	})
}
