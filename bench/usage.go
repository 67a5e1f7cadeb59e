package main

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sys/unix"
)

// newAdmin returns a client for setting up and measuring. Its commands are not counted.
func newAdmin(addr string) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute})
}

// usage is what this process and one server have used since they started.
type usage struct {
	heap                 runtime.MemStats
	clientCPU, serverCPU float64 // in seconds
}

func readUsage(admin *redis.Client) (u usage, err error) {
	runtime.ReadMemStats(&u.heap)
	var self unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &self); err != nil {
		return u, err
	}
	u.clientCPU = time.Duration(self.Utime.Nano() + self.Stime.Nano()).Seconds()
	u.serverCPU, err = serverCPU(admin)
	return u, err
}

// watchUsage reads the usage at both ends of w, in the background. The function that it
// returns waits for the second reading.
func watchUsage(w window, admin *redis.Client) func() (before, after usage, err error) {
	var before, after usage
	var errBefore, errAfter error
	var reading sync.WaitGroup
	reading.Go(func() {
		time.Sleep(time.Until(w.from))
		before, errBefore = readUsage(admin)
		time.Sleep(time.Until(w.to))
		after, errAfter = readUsage(admin)
	})
	return func() (usage, usage, error) {
		reading.Wait()
		return before, after, errors.Join(errBefore, errAfter)
	}
}

// serverCPU returns the seconds of CPU time that a server has used.
func serverCPU(admin *redis.Client) (float64, error) {
	info := admin.InfoMap(context.Background(), "cpu")
	system, errSystem := strconv.ParseFloat(info.Item("CPU", "used_cpu_sys"), 64)
	user, errUser := strconv.ParseFloat(info.Item("CPU", "used_cpu_user"), 64)
	return system + user, errors.Join(info.Err(), errSystem, errUser)
}
