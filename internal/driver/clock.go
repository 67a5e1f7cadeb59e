package driver

import (
	"sync/atomic"
	"time"

	"github.com/redislock/redislock/internal/protocol"
)

// minJump is the least by which the wall clock must gain on the monotonic one to count as a jump.
const minJump = 50 * time.Millisecond

// A clock gives the protocol its time: the monotonic clock, plus every jump forward of the wall
// clock. The monotonic clock stands still while the machine sleeps, but Redis's does not.
type clock struct {
	epoch time.Time
	// gains are the wall clock's since epoch, at the last two readings. One alone can be too low, if
	// the thread was preempted between the two clocks. The driver's mutex guards them.
	gains  [2]time.Duration
	jumped atomic.Int64 // the sum of the jumps
}

func (c *clock) start(now time.Time) { c.epoch = now.Add(-time.Second) }

func (c *clock) at(now time.Time) protocol.Time {
	return now.Sub(c.epoch) + time.Duration(c.jumped.Load())
}

// readClock tells the protocol the time. The caller holds mu.
func (d *Driver) readClock(now time.Time) {
	c := &d.clock
	monotonic := now.Sub(c.epoch)
	gain := time.Duration(now.UnixNano()-c.epoch.UnixNano()) - monotonic
	jump := gain - max(c.gains[0], c.gains[1])
	if c.gains = [2]time.Duration{c.gains[1], gain}; jump >= minJump {
		c.jumped.Add(int64(jump))
	}
	if d.client.SetTime(c.at(now)); jump >= minJump {
		d.client.ClockJumped()
		d.watchdog.at = protocol.Never // its timer has slept too, and must be set again
	}
}

// Now reads the clock.
func (d *Driver) Now() protocol.Time { return d.clock.at(time.Now()) }

// TimeAt counts from the present, so that its wall reading follows a clock that was set.
func (d *Driver) TimeAt(t protocol.Time) time.Time {
	now := time.Now()
	return now.Add(t - d.clock.at(now))
}
