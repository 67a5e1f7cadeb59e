package main

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

func TestCounterCountsWhatClientsSend(t *testing.T) {
	var c commandCounter
	ctx, client := t.Context(), testredis.NewClient(t, &redis.Options{Addr: testredis.Start(t).Addr, Dialer: c.dial})
	require.NoError(t, client.Ping(ctx).Err())
	c.Store(0)
	require.NoError(t, client.Eval(ctx, `redis.call('SET', 'k', 1) return redis.call('DEL', 'k')`, nil).Err())
	require.EqualValues(t, 1, c.Load(), "what a script runs is not sent")

	_, err := client.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.Ping(ctx)
		return nil
	})
	require.NoError(t, err)
	c.Store(0) // pipelines have connections of their own, each with its greeting
	_, err = client.Pipelined(ctx, func(p redis.Pipeliner) error {
		for i := range 1000 {
			p.Set(ctx, "k", strings.Repeat("*1\r\n", i), 0)
		}
		return nil
	})
	require.NoError(t, err)
	require.EqualValues(t, 1000, c.Load())
}

func TestProxyDelaysRepliesWithoutQueueingThem(t *testing.T) {
	const pings, delay = 100, 200 * time.Millisecond
	proxy, err := startProxy(testredis.Start(t).Addr, delay)
	require.NoError(t, err)
	defer func() { require.NoError(t, proxy.Close()) }()
	var c commandCounter
	conn, err := c.dial(t.Context(), "tcp", proxy.Addr().String())
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()

	began := time.Now()
	var last time.Time
	for range pings {
		last = time.Now()
		for _, b := range []byte("*1\r\n$4\r\nPING\r\n") {
			_, err = conn.Write([]byte{b})
			require.NoError(t, err)
		}
		time.Sleep(time.Millisecond)
	}
	replies := make([]byte, pings*len("+PONG\r\n"))
	_, err = io.ReadFull(conn, replies)
	require.NoError(t, err)
	require.Equal(t, strings.Repeat("+PONG\r\n", pings), string(replies))
	require.GreaterOrEqual(t, time.Since(last), delay)
	require.Less(t, time.Since(began), pings*delay/2, "the delays add up")
	require.EqualValues(t, pings, c.Load())
}

func TestHandoffCountsAWaiterThatIsNeverWoken(t *testing.T) {
	free := make(chan struct{}, 1)
	free <- struct{}{}
	neverWakes := func(ctx context.Context, _ string) (func() error, error) {
		select {
		case <-free:
			return func() error { return nil }, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	f, err := handoff(library{connect: func([]string, time.Duration) (locker, error) { return neverWakes, nil }}, nil, 2)
	require.NoError(t, err)
	require.EqualValues(t, 1, f[errored])
}

func TestTargetsCompareRowsOfOneSize(t *testing.T) {
	measured := func(name string, size int, value float64) row {
		return row{trial{Library: name, Size: size}, []figures{{rate: value}}}
	}
	r := results{rows: []row{measured(ours, 1, 90), measured(ours, 2, 45), measured(baseline, 1, 120), measured(baseline, 2, 0)}}
	for peer, want := range map[string]float64{"": 45, bestSize: 0.5, baseline: 0.75} {
		got, found := target{metric: rate, peer: peer}.measured(r)
		require.True(t, found, peer)
		require.InDelta(t, want, got, 1e-9, peer)
	}
}

func TestEstimateCoversTheTruthDespiteStalls(t *testing.T) {
	const runs, truth = 1000, -0.03
	rng, covered := rand.New(rand.NewPCG(1, 1)), 0
	for range runs {
		samples := make([]float64, 60)
		for i := range samples {
			samples[i] = truth + 0.05*rng.NormFloat64()
		}
		samples[0], samples[1] = math.Inf(-1), 3 // a stall in either trial of a pair
		mean, margin := estimate(samples)
		require.Less(t, margin, tolerance)
		if math.Abs(mean-truth) <= margin {
			covered++
		}
	}
	require.InDelta(t, 0.95, float64(covered)/runs, 0.02)
}
