package sidebyside

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
)

func TestResumeTakesOverTheOtherVersionsHold(t *testing.T) {
	on(t, []setup{server, redlock}, func(f *fleet) {
		f.bothWays(func(a, b *peer) {
			for i, r := range f.kinds(a.name) {
				r.Key, r.Metadata = fmt.Sprint(i, " ", a.name), "kept as it was" // sorts before a Multi's other key
				h := a.take(r)
				b.fails("Resume", Hold{h.Key, strings.Repeat("0", 8) + h.Token[8:]}, redislock.ErrNotHeld)
				b.must("Resume", h, nil)
				b.must("Extend", h, nil)
				b.fence(h)
				s := a.inspect(r.Key)
				require.Equal(f, []any{r.Kind, a.pid, r.Metadata}, []any{s.Kind, s.Holders[0].PID, s.Holders[0].Metadata})
				f.eventually("the extension to show", func() bool { return a.inspect(r.Key).Holders[0].Left > time.Minute })
				b.unlock(h)
				a.unlock(a.take(Request{Key: r.Key}))
			}
		})
	})
}
