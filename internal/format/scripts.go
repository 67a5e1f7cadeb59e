// Package format says how locks are stored in Redis: the names of keys, their Cluster
// slots, tokens, and the keys, arguments and reply of each script. It does not know when
// or how a request is sent. docs/storage.md describes what is stored.
package format

import (
	"fmt"
	"io/fs"
	"strings"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/transport"
)

// The scripts that the protocol decides on, by request. A SET NX has none.
var scriptNames = [...]string{
	protocol.OpAcquire:   "acquire.lua",
	protocol.OpHeartbeat: "heartbeat.lua",
	protocol.OpRenew:     "renew.lua",
	protocol.OpRelease:   "release.lua",
	protocol.OpFence:     "fence.lua",
	protocol.OpDowngrade: "downgrade.lua",
}

// Scripts has each script by the name of its file.
type Scripts map[string]*transport.Script

// ScanKeys returns the script that stands in for SCAN, and leaves out most keys that are not locks.
func (s Scripts) ScanKeys() *transport.Script { return s["scankeys.lua"] }

// LoadScripts assembles the scripts in the folder lua of files. It panics if a part is missing.
func LoadScripts(files fs.FS) Scripts {
	scripts := Scripts{}
	for name, source := range Sources(files) {
		scripts[name] = transport.NewScript(source)
	}
	return scripts
}

// Sources returns the whole text of each script. A script's file begins with its KEYS, and
// the other files are parts that scripts include. Comments are left out, as Redis has no use for them.
func Sources(files fs.FS) map[string]string {
	constants := fmt.Sprintf("local QUEUE_ENTRY_TTL, SINCE_TOLERANCE, SUCCESS_LINGER = %d, %d, %d\n",
		millis(protocol.QueueEntryTTL), millis(protocol.SinceTolerance), millis(SuccessLinger))
	entries, err := fs.ReadDir(files, "lua")
	if err != nil {
		panic(err)
	}
	sources := map[string]string{}
	for _, entry := range entries {
		if source := readLua(files, entry.Name()); strings.Contains(source, "-- KEYS ") {
			sources[entry.Name()] = string(assemble([]byte(constants), files, source))
		}
	}
	return sources
}

// assemble adds source to script, with the parts that it includes and without its comments.
func assemble(script []byte, files fs.FS, source string) []byte {
	for line := range strings.Lines(source) {
		text := strings.TrimSpace(line)
		if part, ok := strings.CutPrefix(text, "--#include "); ok {
			script = assemble(script, files, readLua(files, part))
		} else if !strings.HasPrefix(text, "--") {
			script = append(script, line...)
		}
	}
	return script
}

func readLua(files fs.FS, name string) string {
	source, err := fs.ReadFile(files, "lua/"+name)
	if err != nil {
		panic(err)
	}
	return string(source)
}
