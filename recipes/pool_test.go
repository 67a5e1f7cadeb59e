package recipes_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/recipes"
)

func TestEveryCallerGetsAnAccountOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		accounts := []string{"ann", "bob", "cat", "dan"}
		var inUse sync.Map
		var wg sync.WaitGroup
		instances, began := fleet(t, 3), time.Now()
		for i := range 3 * len(accounts) {
			wg.Go(func() {
				assert.NoError(t, recipes.WithAccount(t.Context(), instances[i%3].lock, accounts, func(_ context.Context, account string) error {
					_, twice := inUse.Swap(account, i)
					assert.False(t, twice, "%s has two users", account)
					time.Sleep(time.Second)
					inUse.Delete(account)
					return nil
				}))
			})
		}
		wg.Wait()
		require.Less(t, time.Since(began), 4*time.Second, "no account stood idle")
	})
}
