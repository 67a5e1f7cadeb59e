package child

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// adoptOrphans makes this process the new parent of any descendant whose own has ended,
// so that not even a daemon leaves its tree. It fails only before Linux 3.4.
func adoptOrphans() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// A processInfo is what /proc said of a process. The start time tells it from a later
// process with the same pid.
type processInfo struct {
	pid, parent, group int
	started            uint64
}

type descendants []processInfo

// descendantsOutside returns this process's descendants that are not in the given group.
func descendantsOutside(group int) descendants {
	// A /proc from another PID namespace has numbers that mean other processes here.
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	entries, _ := os.ReadDir("/proc") // what it did read is still of use
	children := map[int][]processInfo{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := readProcess(pid); ok {
				children[p.parent] = append(children[p.parent], p)
			}
		}
	}

	self, ok := readProcess(os.Getpid())
	if !ok {
		return nil
	}
	var outside descendants
	for queue := []processInfo{self}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		for _, child := range children[parent.pid] {
			if child.started < parent.started {
				continue // its real parent ended during the scan, and the pid was used again
			}
			queue = append(queue, child)
			if child.group != group {
				outside = append(outside, child)
			}
		}
		delete(children, parent.pid)
	}
	return outside
}

// readProcess reports false for a process that has gone, or is hidden from this user.
func readProcess(pid int) (processInfo, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// The fields are counted from after the program's name, which may hold spaces and brackets.
	const parentField, groupField, startedField = 1, 2, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) <= startedField {
		return processInfo{}, false
	}
	p := processInfo{pid: pid}
	p.parent, _ = strconv.Atoi(fields[parentField])
	p.group, _ = strconv.Atoi(fields[groupField])
	p.started, _ = strconv.ParseUint(fields[startedField], 10, 64)
	return p, true
}

func (d descendants) signal(s syscall.Signal) {
	for _, p := range d {
		p.signal(s)
	}
}

// signal does nothing if p has ended, even if another process has its pid by now.
// FindProcess takes a handle on whichever has, and the start time shows which that is.
func (p processInfo) signal(s syscall.Signal) {
	process, err := os.FindProcess(p.pid)
	if err != nil {
		return
	}
	defer func() { _ = process.Release() }()
	if now, ok := readProcess(p.pid); ok && now.started == p.started {
		_ = process.Signal(s) // it may have just ended, or be another user's
	}
}
