package redislock

import (
	"context"

	"github.com/redislock/redislock/internal/deadlock"
	"github.com/redislock/redislock/internal/format"
)

// A DeadlockStep says that a process holds one key and waits for another. Escape its text for display.
type DeadlockStep struct {
	Key      string
	Host     string
	PID      int
	WaitsFor string
}

// FindDeadlock returns the cycle that holds up a holder of key, or nil if it sees none. Each step
// waits for the key of the next, and the last for the first's. The cycle does not include key if
// its holder is only queued behind it. To break the cycle, revoke any one of its holds.
//
// FindDeadlock changes nothing, and works from any process. It decides as EventDeadlock does, so
// it sees a wait from about 2 s after that began, and takes a second to confirm a cycle. It is
// ErrUnavailable if key cannot be read. Any other key that cannot be read may hide a deadlock.
func (l *Locker) FindDeadlock(ctx context.Context, key string) ([]DeadlockStep, error) {
	if err := l.Mutex(key).check(ctx); err != nil {
		return nil, err
	}
	steps, err := deadlock.Find(ctx, l.driver, l.cfg.prefix+key)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return nil, stoppedError(key, ctx.Err())
	default:
		return nil, keyError(ErrUnavailable, key, err)
	}
	var cycle []DeadlockStep
	for _, step := range steps {
		process := format.ParseHolder(step.Process)
		cycle = append(cycle, DeadlockStep{Key: l.userKey(step.Key), Host: process.Host, PID: process.PID, WaitsFor: l.userKey(step.Wait.Key)})
	}
	return cycle, nil
}
