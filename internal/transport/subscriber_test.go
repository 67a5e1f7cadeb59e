package transport_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/testredis"
	"github.com/redislock/redislock/internal/transport"
	"github.com/redislock/redislock/internal/work"
)

// events holds each message, and each report but those of Unreachable.
type events chan string

func (e events) Message(payload string) { e <- payload }

func (e events) DeliveryChanged(topic string, r protocol.DeliveryMode) {
	if r != protocol.Unreachable {
		e <- report(topic, r)
	}
}

func report(topic string, r protocol.DeliveryMode) string { return fmt.Sprint(topic, " reach ", r) }

func (e events) expect(t *testing.T, want string) {
	t.Helper()
	select {
	case got := <-e:
		require.Equal(t, want, got)
	case <-time.After(10 * time.Second):
		require.Fail(t, "no event", want)
	}
}

func subscribe(t *testing.T, client redis.UniversalClient) (*transport.Subscriber, events) {
	var g work.Group
	e := make(events, 100)
	s := transport.NewSubscriber(client, "ch", e, &g)
	t.Cleanup(func() {
		s.Close()
		g.Wait(context.Background())
	})
	return s, e
}

func TestTopicsAreReportedAfterEachSubscription(t *testing.T) {
	ctx, client := t.Context(), testredis.Start(t).Client(t)
	s, e := subscribe(t, client)
	s.Add("a")
	e.expect(t, report("a", protocol.Direct))
	s.Add("b")
	e.expect(t, report("b", protocol.Direct))
	s.Remove("a")

	require.NoError(t, client.ClientKillByFilter(ctx, "type", "pubsub").Err())
	e.expect(t, report("b", protocol.Direct))
	s.Reconnect("b")
	e.expect(t, report("b", protocol.Direct))
	require.NoError(t, client.Publish(ctx, "ch", "hello").Err())
	e.expect(t, "hello")

	s.Remove("b")
	require.Eventually(t, func() bool { return client.PubSubNumSub(ctx, "ch").Val()["ch"] == 0 }, 10*time.Second, 10*time.Millisecond)
}

func TestShardedTopicFollowsItsSlot(t *testing.T) {
	cluster := testredis.StartCluster(t, false)
	ctx, client := t.Context(), cluster.Client(t)
	key := cluster.KeyOn(t, 0, "k")
	tag := format.Tag(key)
	s, e := subscribe(t, client)
	s.Add(tag)
	if client.SPublish(ctx, "other", "").Err() != nil {
		e.expect(t, report(tag, protocol.Broadcast)) // Redis 6.2
		return
	}
	e.expect(t, report(tag, protocol.Sharded))

	_, finish := cluster.Migrate(t, key, 0, 1)
	finish()
	e.expect(t, report(tag, protocol.Sharded))
	require.EqualValues(t, 1, client.SPublish(ctx, "ch{"+tag+"}", "hello").Val())
	e.expect(t, "hello")
}
