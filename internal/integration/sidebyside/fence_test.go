package sidebyside

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The clock alone would make fences grow, so the counter is put ahead of it.
func TestFencesComeFromOneCounter(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for _, key := range keyForms {
				h := a.take(f.kinds(key)[0])
				highest := a.fence(h) + (24 * time.Hour).Microseconds()
				a.unlock(h)
				for _, s := range f.servers {
					rdb := s.Client(f.T)
					for _, counter := range rdb.Keys(f.Context(), key+"*redislock:fence*").Val() {
						require.NoError(f, rdb.Set(f.Context(), counter, highest, time.Hour).Err())
					}
				}
				for i, r := range f.kinds(key) {
					p := []*peer{b, a}[i%2]
					h := p.take(r)
					fence := p.fence(h)
					require.Greater(f, fence, highest)
					highest = fence
					p.unlock(h)
				}
			}
		})
	})
}
