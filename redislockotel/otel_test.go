package redislockotel_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/redislockotel"
	"github.com/redislock/redislock/redislocktest"
)

func values(set attribute.Set) string {
	var all []string
	for _, kv := range set.ToSlice() {
		all = append(all, kv.Value.AsString())
	}
	return strings.Join(all, " ")
}

// collect returns each series' sum, by its name and the values of its labels.
func collect(t *testing.T, reader metric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	sums := map[string]float64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		require.Regexp(t, `^(s|\{[a-z]+\})$`, m.Unit, "any other unit would change the name of %s in Prometheus", m.Name)
		switch series := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range series.DataPoints {
				sums[m.Name+" "+values(p.Attributes)] = float64(p.Value)
			}
		case metricdata.Gauge[float64]:
			for _, p := range series.DataPoints {
				sums[m.Name+" "+values(p.Attributes)] = p.Value
			}
		case metricdata.Gauge[int64]:
			for _, p := range series.DataPoints {
				sums[m.Name+" "+values(p.Attributes)] = float64(p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range series.DataPoints {
				sums[m.Name+" "+values(p.Attributes)] = p.Sum
			}
		}
	}
	return sums
}

func work(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

func TestMetricsAndSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
		tracers := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
		hook, err := redislockotel.NewHook(
			redislockotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))), redislockotel.WithTracerProvider(tracers))
		require.NoError(t, err)
		l := redislocktest.New(t, redislock.WithHook(hook))
		ctx, request := tracers.Tracer("test").Start(t.Context(), "request")

		time.AfterFunc(3*time.Second, l.Hold("a"))
		require.ErrorIs(t, l.Mutex("a").Do(ctx, time.Second, work(0)), redislock.ErrLocked)
		require.NoError(t, l.Do(ctx, "a", work(4*time.Second)))
		time.AfterFunc(5*time.Second, func() { l.Lose("b\xff") })
		require.ErrorIs(t, l.Do(ctx, "b\xff", work(6*time.Second)), redislock.ErrLost)
		_, err = l.Shared("c").TryLock(ctx)
		require.NoError(t, err)

		require.Equal(t, map[string]float64{
			"redislock.wait.duration mutex locked":                 1,
			"redislock.wait.duration mutex acquired":               2,
			"redislock.wait.duration shared acquired":              0,
			"redislock.hold.duration mutex released":               4,
			"redislock.hold.duration redislock.ErrLost mutex lost": 5,
			"redislock.refused mutex locked":                       1,
			"redislock.lost mutex":                                 1,
			"redislock.held mutex":                                 0,
			"redislock.held shared":                                1,
		}, collect(t, reader))
		var got []string
		for _, s := range spans.Ended() {
			require.Equal(t, request.SpanContext(), s.Parent())
			got = append(got, fmt.Sprintf("%s %s %v %v", s.Name(), values(attribute.NewSet(s.Attributes()...)), s.EndTime().Sub(s.StartTime()), s.Status().Code))
		}
		require.Equal(t, []string{
			"redislock.acquire a mutex locked 1s Unset",
			"redislock.acquire a mutex acquired 2s Unset",
			"redislock.hold a mutex released 4s Unset",
			"redislock.acquire b\uFFFD mutex acquired 0s Unset",
			"redislock.hold redislock.ErrLost b\uFFFD mutex lost 5s Error",
			"redislock.acquire c shared acquired 0s Unset",
		}, got)

		l.Down()
		require.ErrorIs(t, l.Do(ctx, "d", work(0)), redislock.ErrUnavailable)
		synctest.Wait()
		after := collect(t, reader)
		require.Positive(t, after["redislock.renewal.failures shared"])
		require.EqualValues(t, 1, after["redislock.refused redislock.ErrUnavailable mutex unavailable"])
		require.Zero(t, after["redislock.held shared"])
	})
}

func TestDeadlockIsCountedAndIsNotTheEndOfAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, spans := metric.NewManualReader(), tracetest.NewSpanRecorder()
		hook, err := redislockotel.NewHook(
			redislockotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))),
			redislockotel.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))))
		require.NoError(t, err)
		l := redislocktest.New(t, redislock.WithHook(hook), redislock.WithDeadlockTimeout(time.Minute))
		// Both keys are held before anyone waits, or one caller could take both.
		a, err := l.Mutex("a").TryLock(t.Context())
		require.NoError(t, err)
		b, err := l.Mutex("b").TryLock(t.Context())
		require.NoError(t, err)
		var both sync.WaitGroup
		for other, lease := range map[string]*redislock.Lease{"b": a, "a": b} {
			both.Go(func() {
				_ = l.Do(lease.Context(), other, work(0))
				_ = lease.Unlock(t.Context())
			})
		}

		time.Sleep(30 * time.Second)
		require.Equal(t, map[string]float64{
			"redislock.deadlocks mutex":              2,
			"redislock.held mutex":                   2,
			"redislock.wait.duration mutex acquired": 0,
		}, collect(t, reader))
		require.Len(t, spans.Ended(), 2, "only those of the first keys")

		both.Wait()
		after := collect(t, reader)
		require.EqualValues(t, 2, after["redislock.deadlocks mutex"])
		require.EqualValues(t, 1, after["redislock.refused redislock.ErrDeadlock mutex refused"])
		require.Zero(t, after["redislock.held mutex"])
	})
}

func TestKeyIsALabelWhenAsked(t *testing.T) {
	reader := metric.NewManualReader()
	hook, err := redislockotel.NewHook(
		redislockotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))),
		redislockotel.WithKeyLabel(func(key string) string { return strings.Split(key, ":")[0] }))
	require.NoError(t, err)
	l := redislocktest.New(t, redislock.WithHook(hook))
	for _, key := range []string{"order:1", "order:2"} {
		_, err := l.Mutex(key).TryLock(t.Context())
		require.NoError(t, err)
	}
	require.EqualValues(t, 2, collect(t, reader)["redislock.held order mutex"])
}

func TestNilProviderIsInvalid(t *testing.T) {
	_, err := redislockotel.NewHook(redislockotel.WithMeterProvider(nil))
	require.ErrorIs(t, err, redislock.ErrInvalid)
}

func TestErrorTypeNamesTheCause(t *testing.T) {
	reader := metric.NewManualReader()
	hook, err := redislockotel.NewHook(
		redislockotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))),
		redislockotel.WithAttributes(attribute.String("store", "eu")))
	require.NoError(t, err)
	for cause, want := range map[error]string{
		errors.Join(context.DeadlineExceeded, redislock.ErrLocked):      "mutex locked",
		errors.Join(context.DeadlineExceeded, redislock.ErrUnavailable): "redislock.ErrUnavailable mutex unavailable",
		context.Canceled:      "context.Canceled mutex refused",
		redislock.ErrClosed:   "redislock.ErrClosed mutex refused",
		redislock.ErrDeadlock: "redislock.ErrDeadlock mutex refused",
		errors.New("order:7"): "_OTHER mutex refused",
	} {
		hook(t.Context(), redislock.Event{Type: redislock.EventRefused, Kind: redislock.KindMutex, Key: "k", Err: cause})
		require.EqualValues(t, 1, collect(t, reader)["redislock.refused "+want+" eu"], want)
	}
}

func TestGaugesShowWaitsAndHoldsThatHaveNotEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := metric.NewManualReader()
		meters := redislockotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))
		busy, idle := redislocktest.New(t), redislocktest.New(t)
		gauges, err := redislockotel.Observe(busy.Locker, meters, redislockotel.WithAttributes(attribute.String("store", "busy")))
		require.NoError(t, err)
		_, err = redislockotel.Observe(idle.Locker, meters, redislockotel.WithAttributes(attribute.String("store", "idle")))
		require.NoError(t, err)

		_, err = busy.Mutex("mine").TryLock(t.Context())
		require.NoError(t, err)
		busy.Hold("theirs")
		for range 2 {
			time.Sleep(3 * time.Second)
			go func() { _, _ = busy.Mutex("theirs").Lock(t.Context(), redislock.Forever) }()
		}
		time.Sleep(time.Second)
		want := map[string]float64{"redislock.waiting idle": 0, "redislock.wait.longest idle": 0, "redislock.hold.longest idle": 0}
		both := map[string]float64{"redislock.waiting busy": 2, "redislock.wait.longest busy": 4, "redislock.hold.longest busy": 7}
		maps.Copy(both, want)
		require.Equal(t, both, collect(t, reader))

		require.NoError(t, gauges.Unregister())
		require.Equal(t, want, collect(t, reader))
	})
}

func TestObservingNoLockerIsInvalid(t *testing.T) {
	_, err := redislockotel.Observe(nil)
	require.ErrorIs(t, err, redislock.ErrInvalid)
}
