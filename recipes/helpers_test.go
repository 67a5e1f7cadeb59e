package recipes_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
)

func newLocker(t *testing.T, client redis.UniversalClient) *redislock.Locker {
	lock, err := redislock.New(client)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lock.Close() })
	return lock
}

// An instance is one process of a service.
type instance struct {
	lock   *redislock.Locker
	client *redis.Client
	cutOff func()
}

// fleet returns n instances that share a Redis in memory, for use under synctest.
func fleet(t *testing.T, n int) (all []instance) {
	t.Cleanup(func() { time.Sleep(2 * time.Second) }) // for go-redis to stop redialling a link that was cut
	server := fakeredis.Start(t)
	for range n {
		client, link := fakeredis.Connect(t, server)
		all = append(all, instance{newLocker(t, client), client, link.Cut})
	}
	return all
}

// Each section of the page links to one recipe, and shows only lines of that file.
func TestPageShowsThisCode(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		return regexp.MustCompile(`(?m)^\t+`).ReplaceAllString(string(text), "")
	}
	linked := []string{"doc.go"}
	for _, section := range strings.Split(read("../docs/recipes.md"), "\n## ")[1:] {
		link := regexp.MustCompile(`\(\.\./recipes/(\w+\.go)\)`).FindStringSubmatch(section)
		snippets := regexp.MustCompile("(?s)```\\w*(\n.*?\n)```").FindAllStringSubmatch(section, -1)
		require.True(t, link != nil && snippets != nil, "this section lacks a link or code:\n%s", section)
		for _, snippet := range snippets {
			require.True(t, strings.Contains(read(link[1]), snippet[1]), "this is on the page but not in %s:%s", link[1], snippet[1])
		}
		linked = append(linked, link[1])
	}
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	require.ElementsMatch(t, slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }), linked)
}
