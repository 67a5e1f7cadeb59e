package sidebyside

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOnceSucceedsOnceAcrossVersions(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for _, key := range keyForms {
				job := Job{Request{Key: key + a.name}, time.Hour}
				h := a.startOnce(job)
				w := b.enqueueOnce(job)
				require.NoError(f, a.finishOnce(h, ""))
				require.Zero(f, w.granted(), "a waiter ran the job again")
				require.Zero(f, a.startOnce(job))
				require.Zero(f, b.startOnce(job))
				b.refused(job.Request)
				require.Equal(f, a.pid, b.inspect(job.Key).Holders[0].PID)

				b.must("ForceUnlock", job.Key, nil)
				require.NoError(f, b.finishOnce(b.startOnce(job), ""))
			}
		})
	})
}

func TestFailedOnceIsLeftToTheOtherVersion(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			job := Job{Request{Key: a.name}, time.Hour}
			h := a.startOnce(job)
			fence := a.fence(h)
			w := b.enqueueOnce(job)
			require.ErrorContains(f, a.finishOnce(h, "out of stock"), "out of stock")
			h = w.granted()
			require.NotZero(f, h, "a failure was taken for a success")
			require.Greater(f, b.fence(h), fence)
			require.NoError(f, b.finishOnce(h, ""))
			require.Zero(f, a.startOnce(job))
		})
	})
}

func TestOnceRunsAgainInTheOtherVersionAfterKeep(t *testing.T) {
	on(t, []setup{server}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			job := Job{Request{Key: a.name}, 300 * time.Millisecond}
			h := a.startOnce(job)
			finished := time.Now()
			require.NoError(f, a.finishOnce(h, ""))
			f.eventually("the success to be forgotten", func() bool { h = b.startOnce(job); return h != Hold{} })
			require.Greater(f, time.Since(finished), job.Keep*99/100)
			require.NoError(f, b.finishOnce(h, ""))
		})
	})
}

func TestOnceGivesItsResultToTheOtherVersion(t *testing.T) {
	on(t, everywhere, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			compute := func(p *peer, j Job, result []byte) (got Computed) {
				p.must("Compute", Computation{j, result}, &got)
				return got
			}
			for i, result := range [][]byte{[]byte("receipt \x00\xff #7"), bytes.Repeat([]byte("large "), 20_000), []byte("1")} {
				job := Job{Request{Key: keyForms[i] + a.name, Wait: patience}, time.Hour}
				require.Equal(f, Computed{result, true}, compute(a, job, result))
				require.Equal(f, Computed{result, false}, compute(b, job, []byte("another")))
				require.Zero(f, b.startOnce(job))

				// The result stays in Redis, but is not that of a later run without one.
				b.must("ForceUnlock", job.Key, nil)
				require.NoError(f, b.finishOnce(b.startOnce(job), ""))
				require.Zero(f, compute(a, job, []byte("another")))
			}
		})
	})
}
