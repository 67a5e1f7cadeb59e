package transport

import "time"

const (
	minWindow = 2 * maxPipelines
	maxWindow = maxBatch * maxPipelines
	// maxQueryWindow is 1 MiB. Replies that wait to be sent count towards the server's maxmemory.
	maxQueryWindow = 4096
	// Under a short read timeout, a window starts with one request for each firstGap of half of it.
	// Even the first timeouts are costly: the clean-up of each acquire among them is repeated for 30 s.
	firstGap = time.Millisecond
)

// A window is the weight that a lane may have in flight. It is the lane's congestion control.
//
// One read timeout covers a whole pipeline. On a narrow link or a busy server, a large one
// times out although Redis runs it, and the retries and clean-ups are just as large, so the
// overload would never end. Requests that wait in the lane instead are not lost, and
// renewals can overtake them there.
type window struct {
	size, limit int
	forRenewals bool
	timeout     time.Duration // the client's, or what the last pipeline that timed out was given
	quickest    time.Duration // of the pipelines answered since
}

func newWindow(timeout time.Duration, t traffic) window {
	w := window{limit: maxQueryWindow, forRenewals: t == locking, timeout: timeout, quickest: timeout}
	if w.forRenewals {
		w.limit = maxWindow
	}
	if w.size = w.limit; timeout < readLimit {
		w.size = min(w.limit, max(minWindow, int(timeout/2/firstGap)))
	}
	return w
}

// timedOut is told of a pipeline that left with load in flight, its own included.
// Halving that load, and not the size, makes pipelines that fail together count once.
//
// Seconds without an answer are more often a frozen server than a full link. A window that had
// closed meanwhile would open too slowly for the renewals that are due, so it keeps room for those.
func (w *window) timedOut(load int, after time.Duration) {
	floor := minWindow
	if w.forRenewals {
		floor = max(floor, int((after-time.Second)/firstGap))
	}
	w.size = min(w.size, max(floor, load/2))
	w.timeout, w.quickest = after, after
}

// answered grows the window by a quarter in each round trip, until queueing would use up half of the
// time that a pipeline has to spare. Growing until the next timeout would waste all that is in flight.
//
// The pipeline left with load in flight, when the window may have been smaller or not full. So
// its queueing is scaled up to what a full window would cause now.
func (w *window) answered(weight, load int, took time.Duration) {
	w.quickest = min(w.quickest, took)
	queueing := (took - w.quickest) * time.Duration(max(w.size, load)) / time.Duration(load)
	if queueing <= (w.timeout-w.quickest)/2 {
		w.size = min(w.limit, w.size+(weight+3)/4)
	}
}
