package recipes_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/recipes"
)

type countedReads struct {
	redis.Cmdable
	n int
}

func (c *countedReads) Get(ctx context.Context, key string) *redis.StringCmd {
	c.n++
	return c.Cmdable.Get(ctx, key)
}

func TestDocumentIsReadAgainOnlyAfterAnotherInstanceHasEditedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := fleet(t, 2)
		reads := &countedReads{Cmdable: all[0].client}
		home := &recipes.Document{Locker: all[0].lock, Redis: reads, ID: "7"}
		visitor := &recipes.Document{Locker: all[1].lock, Redis: all[1].client, ID: "7"}
		write := func(d *recipes.Document, letters string) {
			for _, letter := range letters {
				require.NoError(t, d.Edit(t.Context(), func(text string) string { return text + string(letter) }))
			}
		}

		write(home, "abc")
		require.Equal(t, 1, reads.n)
		write(visitor, "d")
		write(home, "ef")
		require.Equal(t, 2, reads.n)

		ctx, cancel := context.WithCancel(t.Context())
		require.ErrorIs(t, home.Edit(ctx, func(string) string { cancel(); return "never written" }), context.Canceled)
		write(home, "g")
		require.Equal(t, "abcdefg", all[1].client.Get(t.Context(), "{doc:7}").Val())
	})
}
