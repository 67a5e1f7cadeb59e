package sidebyside

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestWaitersAreServedInOrderAndFencesGrow(t *testing.T) {
	on(t, ordered, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for _, key := range keyForms {
				last := &waiter{peer: a, hold: a.take(f.kinds(key)[0])}
				var queue []*waiter
				// Each kind waits once in each version, with both ways of claiming a hand-over.
				for round, ttl := range []time.Duration{0, 2900 * time.Millisecond} {
					for i, r := range f.kinds(key) {
						if r.TTL = ttl; r.Owner != "" {
							r.Owner += fmt.Sprint(round) // or the second would join the first, ahead of its turn
						}
						queue = append(queue, []*peer{b, a}[(round+i)%2].enqueue(r))
					}
				}
				var highest int64
				for i, next := range queue {
					fence := last.fence(last.hold)
					require.Greater(f, fence, highest)
					for _, w := range queue[i:] {
						w.stillWaits()
					}
					last.unlock(last.hold)
					next.granted()
					last, highest = next, fence
				}
				last.unlock(last.hold)
			}
		})
	})
}

// requireWakeUp requires hand-overs that are far quicker than a heartbeat, which none
// is unless the release's message is heard.
func (f *fleet) requireWakeUp(holder, next *peer, r Request, waited time.Duration) {
	f.Helper()
	quick := 0
	f.eventually("three hand-overs in a row by message", func() bool {
		h := holder.take(r)
		w := next.enqueue(r)
		time.Sleep(waited)
		began := time.Now()
		holder.unlock(h)
		defer next.unlock(w.granted())
		if quick++; time.Since(began) > 100*time.Millisecond {
			quick = 0
		}
		return quick == 3
	})
}

func TestReleaseWakesTheOtherVersion(t *testing.T) {
	on(t, everywhere, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for _, key := range []string{"a", "b", "c"} { // on a Cluster, one for each shard
				f.requireWakeUp(a, b, Request{Key: key}, 100*time.Millisecond) // past the look that follows a new subscription
			}
		})
	})
}

// By its first heartbeat a waiter on a Cluster has settled on a sharded channel.
func TestReleaseWakesAWaiterOfLongStandingOnAnotherShard(t *testing.T) {
	on(t, []setup{cluster}, func(f *fleet) {
		f.bothWays(func(a, b *peer) { f.requireWakeUp(a, b, Request{Key: "a"}, time.Second) })
	})
}

func TestPollerOfEitherVersionGetsItsTurn(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			r := Request{Key: a.name}
			h := a.take(r)
			queued := a.enqueue(r)
			poller := b.start("Lock", Request{Key: r.Key, PollEvery: 5 * time.Millisecond, Wait: patience})
			a.unlock(h)
			h = queued.granted()
			poller.stillWaits()
			a.unlock(h)
			poller.granted()
			a.refused(r)
		})
	})
}

func TestKilledWaitersOfOneVersionDoNotStopTheOther(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		r := Request{Key: "k", TTL: time.Hour}
		viaProxy := *f
		addr, proxy := f.servers[0].Proxy(f.T)
		viaProxy.Addrs = []string{addr}
		oldVictim, newVictim := f.released(), viaProxy.checkout()
		defer proxy.Heal()
		victims := map[string]*peer{"checkout": oldVictim, "released": newVictim}
		kill := map[*peer]func(){oldVictim: oldVictim.kill, newVictim: proxy.Cut}
		f.bothWays(func(a, b *peer) {
			h, victim := a.take(r), victims[a.name]
			victim.enqueue(r)
			victim.enqueue(r)
			survivors := []*waiter{b.enqueue(r), a.enqueue(r)}
			kill[victim]()
			a.unlock(h)
			for _, w := range survivors {
				w.unlock(w.granted())
			}
		})
	})
}

func TestLongQueueKeepsItsOrderThroughReleasedInstances(t *testing.T) {
	t.Parallel()
	for _, kind := range []redislock.Kind{redislock.KindMutex, redislock.KindShared} {
		t.Run(string(kind), func(t *testing.T) {
			on(t, []setup{server}, func(f *fleet) {
				const waves, perWave = 2, 150 // a heartbeat names only 128
				old, l, r := f.released(), f.locker(), Request{Key: "k"}
				first := old.take(r)
				// Each wave of the checkout's waiters is followed by a released writer.
				turns := make(chan int, waves*(perWave+1))
				var want []int
				var wg sync.WaitGroup
				for wave := range waves {
					for range perWave {
						want = append(want, 2*wave)
						wg.Go(func() {
							lock := Request{Kind: kind, Key: "k"}.Lock(l)
							assert.NoError(f, lock.Do(f.Context(), patience, func(context.Context) error { turns <- 2 * wave; return nil }))
						})
					}
					f.eventually("a wave to queue", func() bool { return f.status(l, "k").Waiting == len(want) })
					want = append(want, 2*wave+1)
					wg.Go(func() {
						var h Hold
						if assert.NoError(f, old.call("Lock", Request{Key: "k", Wait: patience}, &h)) {
							turns <- 2*wave + 1
							assert.NoError(f, old.call("Unlock", h, nil))
						}
					})
					f.eventually("the writer to queue", func() bool { return f.status(l, "k").Waiting == len(want) })
				}
				time.Sleep(4 * time.Second) // longer than a place lasts without a heartbeat
				old.unlock(first)
				wg.Wait()
				require.Len(f, turns, len(want))
				for i, group := range want {
					require.Equal(f, group, <-turns, "the group of turn %d", i)
				}
			})
		})
	}
}

func TestReleasedWaiterIsNoticedByWanted(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		old, l := f.released(), f.locker()
		for i := range f.kinds("") {
			r := f.kinds(fmt.Sprint("k", i))[i]
			lease := f.hold(l.Mutex(r.Key))
			wanted, urgently := lease.Wanted(0), lease.Wanted(1)
			old.enqueue(r)
			select {
			case <-wanted:
			case <-time.After(patience):
				f.Fatalf("%+v was not noticed", r)
			}
			select {
			case <-urgently:
				f.Fatalf("%+v was taken to have a priority", r)
			default:
			}
		}
	})
}

func TestPriorityPassesTheOtherVersionsWaitersWhoKeepTheirOrder(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for _, r := range []Request{{Key: "string"}, {Key: "hash", Kind: redislock.KindSemaphore, Permits: 1}} {
				urgent := func(priority int) Request {
					return Request{Key: r.Key, Kind: r.Kind, Permits: r.Permits, Priority: priority}
				}
				h := a.take(r)
				early, low, late, high := a.enqueue(r), b.enqueue(urgent(1)), b.enqueue(r), a.enqueue(urgent(9))
				a.unlock(h)
				queue := []*waiter{high, low, early, late}
				for i, next := range queue {
					h := next.granted()
					for _, w := range queue[i+1:] {
						w.stillWaits()
					}
					next.unlock(h)
				}
			}
		})
	})
}
