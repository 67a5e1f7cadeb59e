package sidebyside

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestForceUnlockFreesTheOtherVersionsHold(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for _, r := range f.kinds("k") {
				h := a.take(r)
				w := a.enqueue(Request{Key: r.Key})
				b.must("ForceUnlock", r.Key, nil)
				next := w.granted()
				a.fails("Unlock", h, redislock.ErrLost)
				a.unlock(next)
			}
		})
	})
}

func TestRevokedHoldOfTheOtherVersionKeepsItsKeyUntilItIsUnlocked(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for i, r := range f.kinds("") {
				r.Key, r.Also = fmt.Sprint(a.name, i), nil
				h := a.take(r)
				w := b.enqueue(Request{Key: r.Key})
				b.must("Revoke", r.Key, nil)
				require.True(f, a.inspect(r.Key).Holders[0].Revoked, "%+v", r)
				a.fails("Extend", h, redislock.ErrLost)
				b.refused(Request{Key: r.Key})
				w.stillWaits()
				a.fails("Unlock", h, redislock.ErrLost)
				w.granted()
			}
		})
	})
}

func TestRevokedJobOfTheOtherVersionIsRecordedIfItSucceeds(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			job := Job{Request{Key: a.name}, time.Hour}
			h := a.startOnce(job)
			b.must("Revoke", job.Key, nil)
			_ = a.finishOnce(h, "") // it may have heard of the loss by now
			require.Zero(f, b.startOnce(job))
		})
	})
}
