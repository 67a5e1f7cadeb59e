package driver

import (
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// ticksPerTurn is how many of the protocol's timers fire before the mutex is unlocked,
// so that a million renewals that fall due together hold up no caller.
const ticksPerTurn = 256

// The watchdog is the one timer behind all of a Locker's renewals, expiries, heartbeats
// and retries. Its goroutine exists only while some are due. It never waits for Redis
// and runs no user code, so a lease ends on time whatever either is doing.
// protocol/renew.go decides what it does for a lease.
type watchdog struct {
	timer   *time.Timer
	at      protocol.Time // when it fires, or Never
	running bool
}

// armWatchdog only ever brings the timer forward. Firing once for nothing costs less
// than moving it on every call. The caller holds mu.
func (d *Driver) armWatchdog() {
	w, next := &d.watchdog, d.client.NextTimer()
	if w.running || next >= w.at {
		return
	}
	w.at = next
	switch left := next - d.Now(); {
	case left <= 0: // work.Sleep says why this takes no timer
		go d.runWatchdog()
	case w.timer == nil:
		w.timer = time.AfterFunc(left, d.runWatchdog)
	default:
		w.timer.Reset(left)
	}
}

func (d *Driver) runWatchdog() {
	w := &d.watchdog
	for mine, more := false, true; more; {
		d.Run(func(c *protocol.Client) {
			if more = mine || !w.running; !more {
				return // the timer was reset as it fired, and the first goroutine is at work
			}
			for i := 0; i < ticksPerTurn && more; i++ {
				more = c.Tick()
			}
			mine, w.running, w.at = true, more, protocol.Never
		})
	}
}

// restWatchdog stops a timer that has nothing to do, so that nothing refers to the driver.
func (d *Driver) restWatchdog() {
	d.Run(func(c *protocol.Client) {
		if w := &d.watchdog; w.timer != nil && c.NextTimer() == protocol.Never {
			w.timer.Stop()
			w.at = protocol.Never
		}
	})
}
