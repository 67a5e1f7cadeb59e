package redislockotel

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/metric"

	"github.com/redislock/redislock"
)

// Observe reports l.Stats as gauges until the result is unregistered. They show
// the waits and holds that are still going on, of which a hook hears only at their
// end. Collecting them sends nothing to Redis.
//
// Lockers that share a meter provider need different WithAttributes, or only one
// of them is seen.
func Observe(l *redislock.Locker, opts ...Option) (metric.Registration, error) {
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	if l == nil {
		return nil, fmt.Errorf("%w: the Locker is nil", redislock.ErrInvalid)
	}
	meter, labels := c.meters.Meter(scope), metric.WithAttributes(c.labels...)
	waiting, errWaiting := meter.Int64ObservableGauge("redislock.waiting", metric.WithDescription("Acquires waiting now."), metric.WithUnit("{acquire}"))
	wait, errWait := meter.Float64ObservableGauge("redislock.wait.longest",
		metric.WithDescription("How long the oldest waiting acquire has waited."), metric.WithUnit("s"))
	hold, errHold := meter.Float64ObservableGauge("redislock.hold.longest",
		metric.WithDescription("How long the oldest lease has been held."), metric.WithUnit("s"))
	if err := errors.Join(errWaiting, errWait, errHold); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats := l.Stats()
		o.ObserveInt64(waiting, int64(stats.Waiting), labels)
		o.ObserveFloat64(wait, stats.LongestWait.Seconds(), labels)
		o.ObserveFloat64(hold, stats.LongestHold.Seconds(), labels)
		return nil
	}, waiting, wait, hold)
}
