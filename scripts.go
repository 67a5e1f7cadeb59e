package redislock

import (
	"embed"

	"github.com/redislock/redislock/internal/format"
)

// The Lua scripts are compiled into the library. Each script in lua/ begins with its keys,
// arguments and reply, and internal/format is the Go side of those. The other files are parts
// that scripts include.
//
//go:embed lua/*.lua
var luaFiles embed.FS

var scripts = format.LoadScripts(luaFiles)
