package recipes_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/recipes"
)

func probe(n *recipes.Node) int {
	response := httptest.NewRecorder()
	n.Ready(response, nil)
	return response.Code
}

func TestRollingRestartHandsLeadershipOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu      sync.Mutex
			leading string
			stopped time.Time
			gaps    []time.Duration
		)
		type process struct {
			node      *recipes.Node
			terminate func()
		}
		var running []process
		for i, instance := range fleet(t, 6) {
			node := &recipes.Node{Addr: fmt.Sprintf("node-%d:8080", i), Locker: instance.lock}
			require.Equal(t, http.StatusServiceUnavailable, probe(node))
			ctx, cancel := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			wg.Go(func() {
				assert.NoError(t, node.Run(ctx, func(ctx context.Context) error {
					mu.Lock()
					assert.Empty(t, leading, "two leaders")
					if leading = node.Addr; !stopped.IsZero() {
						gaps = append(gaps, time.Since(stopped))
					}
					mu.Unlock()
					<-ctx.Done()
					time.Sleep(12 * time.Second) // to finish its work
					mu.Lock()
					defer mu.Unlock()
					leading, stopped = "", time.Now()
					return nil
				}))
			})
			terminate := func() { cancel(); wg.Wait() }
			defer terminate()
			running = append(running, process{node, terminate})
			time.Sleep(time.Second)

			if len(running) > 3 {
				running[0].terminate()
				require.Equal(t, http.StatusServiceUnavailable, probe(running[0].node))
				running = running[1:]
				time.Sleep(300 * time.Millisecond)
			}
			for _, p := range running {
				require.Equal(t, running[0].node.Addr, p.node.Leader())
				require.Equal(t, http.StatusOK, probe(p.node))
			}
		}
		mu.Lock()
		defer mu.Unlock()
		assert.Len(t, gaps, 3)
		for _, gap := range gaps {
			assert.Less(t, gap, 200*time.Millisecond)
		}
	})
}
