// Package redislockotel records what happens to locks as OpenTelemetry metrics
// and spans.
//
//	hook, err := redislockotel.NewHook()
//	locker, err := redislock.New(rdb, redislock.WithHook(hook))
//	gauges, err := redislockotel.Observe(locker)
package redislockotel

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/redislock/redislock"
)

const scope = "github.com/redislock/redislock/redislockotel"

// An Option configures NewHook or Observe.
type Option func(*config)

type config struct {
	meters   metric.MeterProvider
	tracers  trace.TracerProvider
	keyLabel func(string) string
	labels   []attribute.KeyValue
}

func configure(opts []Option) (config, error) {
	c := config{meters: otel.GetMeterProvider(), tracers: otel.GetTracerProvider()}
	for _, opt := range opts {
		opt(&c)
	}
	if c.meters == nil || c.tracers == nil {
		return c, fmt.Errorf("%w: a provider is nil", redislock.ErrInvalid)
	}
	return c, nil
}

// WithMeterProvider sets where metrics go. The default is the global provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// WithTracerProvider sets where spans go. The default is the global provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// WithKeyLabel adds label(key) to the hook's metrics, as redislock.key. It must give the
// same answer for the same key, and few different answers, since each is a time
// series. By default only spans have the key.
func WithKeyLabel(label func(key string) string) Option {
	return func(c *config) { c.keyLabel = label }
}

// WithAttributes adds attributes to every metric, to tell one Locker's from
// another's. The default is none.
func WithAttributes(attributes ...attribute.KeyValue) Option {
	return func(c *config) { c.labels = append(c.labels, attributes...) }
}

type recorder struct {
	labels                         []attribute.KeyValue
	keyLabel                       func(string) string
	tracer                         trace.Tracer
	wait, hold                     metric.Float64Histogram
	held                           metric.Int64UpDownCounter
	refused, lost, renewalFailures metric.Int64Counter
	deadlocks                      metric.Int64Counter
}

// NewHook returns a hook for redislock.WithHook, which any number of Lockers may
// share. It makes a span for each acquire and each hold, under the span that was
// current at the acquire. Spans are recorded when they end, so the work done under
// a lock is beside its hold's span, not inside it.
func NewHook(opts ...Option) (redislock.Hook, error) {
	c, err := configure(opts)
	if err != nil {
		return nil, err
	}
	meter := c.meters.Meter(scope)
	var errs []error
	seconds := func(name, about string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(about), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 3600))
		errs = append(errs, err)
		return h
	}
	// A unit in braces says what is counted. Prometheus leaves it out of the name.
	counter := func(name, unit, about string) metric.Int64Counter {
		n, err := meter.Int64Counter(name, metric.WithDescription(about), metric.WithUnit(unit))
		errs = append(errs, err)
		return n
	}
	held, err := meter.Int64UpDownCounter("redislock.held", metric.WithDescription("Leases held now."), metric.WithUnit("{lease}"))
	r := &recorder{
		labels:          c.labels,
		keyLabel:        c.keyLabel,
		tracer:          c.tracers.Tracer(scope),
		wait:            seconds("redislock.wait.duration", "How long acquires took."),
		hold:            seconds("redislock.hold.duration", "How long leases were held."),
		held:            held,
		refused:         counter("redislock.refused", "{acquire}", "Acquires that failed."),
		lost:            counter("redislock.lost", "{lease}", "Leases that ended before Unlock."),
		renewalFailures: counter("redislock.renewal.failures", "{renewal}", "Renewals that got no answer."),
		deadlocks:       counter("redislock.deadlocks", "{wait}", "Waits that were found to be in a deadlock."),
	}
	if err = errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	return r.record, nil
}

func (r *recorder) record(ctx context.Context, e redislock.Event) {
	labels := append([]attribute.KeyValue{attribute.String("redislock.kind", string(e.Kind))}, r.labels...)
	if r.keyLabel != nil {
		labels = append(labels, keyAttribute(r.keyLabel(e.Key)))
	}
	plain := metric.WithAttributes(labels...)
	detailed := metric.WithAttributes(append(labels, outcome(e)...)...)

	switch e.Type {
	case redislock.EventAcquired, redislock.EventRefused:
		r.wait.Record(ctx, e.Waited.Seconds(), detailed)
		if e.Type == redislock.EventAcquired {
			r.held.Add(ctx, 1, plain)
		} else {
			r.refused.Add(ctx, 1, detailed)
		}
		r.span(ctx, "redislock.acquire", e.Waited, e)
	case redislock.EventReleased, redislock.EventLost, redislock.EventReleaseFailed:
		r.hold.Record(ctx, e.Held.Seconds(), detailed)
		r.held.Add(ctx, -1, plain)
		if e.Type == redislock.EventLost {
			r.lost.Add(ctx, 1, plain)
		}
		r.span(ctx, "redislock.hold", e.Held, e)
	case redislock.EventRenewalFailed:
		r.renewalFailures.Add(ctx, 1, plain)
	case redislock.EventDeadlock: // the wait goes on, and another event tells how it ends
		r.deadlocks.Add(ctx, 1, plain)
	}
}

// span records something that has just ended.
func (r *recorder) span(ctx context.Context, name string, took time.Duration, e redislock.Event) {
	now := time.Now()
	_, span := r.tracer.Start(ctx, name, trace.WithTimestamp(now.Add(-took)),
		trace.WithAttributes(attribute.String("redislock.kind", string(e.Kind)), keyAttribute(e.Key)), trace.WithAttributes(outcome(e)...))
	if failed(e) {
		span.SetStatus(codes.Error, e.Err.Error())
	}
	span.End(trace.WithTimestamp(now))
}

// keyAttribute makes text of a key, which may be any bytes: OTLP refuses a whole
// batch for one string that is not UTF-8.
func keyAttribute(key string) attribute.KeyValue {
	return attribute.String("redislock.key", strings.ToValidUTF8(key, "\uFFFD"))
}

// failed does not count a lock that is held, which is doing its job.
func failed(e redislock.Event) bool { return e.Err != nil && !busy(e.Err) }

// busy leaves out a wait that was ended to break a deadlock, whose error matches ErrLocked too.
func busy(err error) bool {
	return errors.Is(err, redislock.ErrLocked) && !errors.Is(err, redislock.ErrDeadlock)
}

func outcome(e redislock.Event) []attribute.KeyValue {
	name := string(e.Type)
	switch {
	case e.Type != redislock.EventRefused:
	case busy(e.Err):
		name = "locked"
	case errors.Is(e.Err, redislock.ErrUnavailable):
		name = "unavailable"
	}
	attributes := []attribute.KeyValue{attribute.String("redislock.outcome", name)}
	if failed(e) {
		attributes = append(attributes, attribute.String("error.type", errorType(e.Err)))
	}
	return attributes
}

// errorTypes has the library's errors first, since they may wrap a context's.
var errorTypes = []struct {
	err  error
	name string
}{
	{redislock.ErrLost, "redislock.ErrLost"},
	{redislock.ErrUnavailable, "redislock.ErrUnavailable"},
	{redislock.ErrClosed, "redislock.ErrClosed"},
	{redislock.ErrDeadlock, "redislock.ErrDeadlock"},
	{redislock.ErrNotHeld, "redislock.ErrNotHeld"},
	{context.Canceled, "context.Canceled"},
	{context.DeadlineExceeded, "context.DeadlineExceeded"},
}

func errorType(err error) string {
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	return "_OTHER" // OpenTelemetry's name for it
}
