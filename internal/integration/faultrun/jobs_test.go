package faultrun

import (
	"fmt"
	"slices"
	"time"
)

// A jobCall is one call of Once.
type jobCall struct {
	key, client string
	keep        time.Duration
	call        span
	run         span // of its function; zero if it did not run
	finished    bool // its function returned nil, so a success may have been recorded
	err         error

	wantsResult bool
	gave, got   string // the result of its function, which no other gives, and the one that it was told
}

func (c jobCall) ran() bool       { return c.run != span{} }
func (c jobCall) succeeded() bool { return c.ran() && c.err == nil }
func (c jobCall) skipped() bool   { return !c.ran() && c.err == nil }

func (c jobCall) String() string {
	return fmt.Sprintf("%s called Once on %s from %v with keep %v, and ran it from %v: %v", c.client, c.key, c.call, c.keep, c.run, c.err)
}

// timeToQueue is how long a call without troubles may take to become a waiter.
const timeToQueue = 100 * time.Millisecond

// judgeJobs describes the calls that skipped a job without a success, ran it though they
// had waited through one, or got a wrong result. A second run within keep is found by the
// checker of holds.
func judgeJobs(calls []jobCall, ts *troubles, f *figures) (found []string) {
	byKey := map[string][]jobCall{}
	for _, c := range calls {
		byKey[c.key] = append(byKey[c.key], c)
	}
	for _, c := range calls {
		others := byKey[c.key]
		if c.skipped() && !slices.ContainsFunc(others, func(o jobCall) bool { return o.finished && o.run.to <= c.call.to }) {
			found = append(found, fmt.Sprintf("a job was skipped that nobody had finished: %v", c))
		}
		if c.wantsResult && c.err == nil {
			if f.count(features, "result checked"); !c.hasRightResult(others, ts) {
				found = append(found, fmt.Sprintf("the result %q is not that of the success: %v", c.got, c))
			}
		}
		for _, success := range others {
			if !c.waitedThrough(success) {
				continue
			}
			wait := span{c.call.from, c.run.from}
			switch {
			case c.skipped():
				f.count(features, "waiter told of a success")
			case !c.ran():
			case ts.total(c.client, wait)+ts.total(success.client, span{success.run.to, success.call.to}) >= timeToQueue/2:
				f.count(features, "troubled waiter missed a success")
			default:
				found = append(found, fmt.Sprintf("a waiter ran a job again:\n%v\n%v", success, c))
			}
		}
	}
	return found
}

// hasRightResult reports whether c got its own result, or that of a run which had finished, and
// which no later success had replaced when c began. A run by Locker.Once gives an empty one.
// A server that has gone back to older data may have forgotten the later success.
func (c jobCall) hasRightResult(others []jobCall, ts *troubles) bool {
	if c.ran() {
		return c.got == c.gave
	}
	return slices.ContainsFunc(others, func(source jobCall) bool {
		replaces := func(o jobCall) bool {
			forgotten := slices.ContainsFunc(ts.replacements(), func(r replacement) bool { return r.overlaps(span{o.run.to, c.call.to}) })
			return o.succeeded() && source.run.to < o.run.from && o.call.to < c.call.from && !forgotten
		}
		return source.finished && source.gave == c.got && source.run.to <= c.call.to && !slices.ContainsFunc(others, replaces)
	})
}

// waitedThrough reports whether other succeeded while c was waiting.
func (c jobCall) waitedThrough(other jobCall) bool {
	waitedUntil := c.call.to
	if c.ran() {
		waitedUntil = c.run.from
	}
	return other.succeeded() && c.call.from+timeToQueue <= other.run.to && other.run.to <= waitedUntil
}
