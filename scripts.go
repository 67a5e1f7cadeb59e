package redislock

import (
	"embed"
	"regexp"
	"strconv"
	"time"

	"github.com/redislock/redislock/internal/batch"
	"github.com/redislock/redislock/internal/slot"
)

//go:embed lua/*.lua
var luaFiles embed.FS

var (
	acquireScript = script("acquire.lua")
	releaseScript = script("release.lua")
	renewScript   = script("renew.lua")
	fenceScript   = script("fence.lua")
	inspectScript = script("inspect.lua")
)

var includeLine = regexp.MustCompile(`--#include (\S+)`)

// script assembles a Lua file from its includes and the one constant that it
// shares with the Go code.
func script(name string) *batch.Script {
	source := includeLine.ReplaceAllStringFunc(luaFile(name), func(line string) string {
		return luaFile(includeLine.FindStringSubmatch(line)[1])
	})
	return batch.NewScript("local PATIENCE = " + millis(patience) + "\n" + source)
}

func luaFile(name string) string {
	source, err := luaFiles.ReadFile("lua/" + name)
	if err != nil {
		panic(err)
	}
	return string(source)
}

// millis rounds up, so that Redis never keeps a hold for less than was asked.
func millis(d time.Duration) string {
	return strconv.FormatInt(int64((d-1)/time.Millisecond)+1, 10)
}

// queueRequest is a request that names a lock's queue too, where Redis allows it.
func queueRequest(s *batch.Script, key string, args ...string) *batch.Request {
	keys := []string{key, queueKey(key), slot.Beside(key, "redislock:waiters")}
	r := batch.NewRequest(s, keys, args...)
	r.Fallback = true
	return r
}

func queueKey(key string) string { return slot.Beside(key, "redislock:queue") }
func fenceKey(key string) string { return slot.Beside(key, "redislock:fence") }
