package deadlock

import "time"

// An allowance limits the rate of requests. What is not spent is saved, up to burst.
type allowance struct {
	perSecond, burst int
	paidAt           time.Time // when the requests so far will have been earned
}

func (a *allowance) interval() time.Duration { return time.Second / time.Duration(a.perSecond) }

// left returns how many requests may be sent now. It is negative after too many have been.
func (a *allowance) left() int {
	return int(min(time.Since(a.paidAt)/a.interval(), time.Duration(a.burst)))
}

func (a *allowance) spend(requests int) {
	if full := time.Now().Add(-time.Duration(a.burst) * a.interval()); a.paidAt.Before(full) {
		a.paidAt = full
	}
	a.paidAt = a.paidAt.Add(time.Duration(requests) * a.interval())
}
