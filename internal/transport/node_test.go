package transport

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	resp "github.com/alicebob/miniredis/v2/server"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/testkit/fakeredis"
	"github.com/redislock/redislock/internal/testkit/link"
	"github.com/redislock/redislock/internal/work"
)

var increment = NewScript("return redis.call('INCR', KEYS[1]) --" + strings.Repeat("x", 10_000))

// A caller is the Caller of a test's requests.
type caller struct {
	route Route
	reply chan Reply
}

// incrementer is a Handler whose requests increment their key.
type incrementer struct{}

func (incrementer) Route(r *protocol.Request) Route                   { return r.Caller.(caller).route }
func (incrementer) Context(*protocol.Request) context.Context         { return nil }
func (incrementer) Depart(rs []*protocol.Request) []*protocol.Request { return rs }
func (incrementer) Prune(rs []*protocol.Request) []*protocol.Request  { return rs }

func (h incrementer) Encode(r *protocol.Request, c *Command) {
	c.Script, c.Keys = increment, append(c.Keys, h.Route(r).Key)
}

func (incrementer) Done(rs []*protocol.Request, replies []Reply) {
	for i, r := range rs {
		r.Caller.(caller).reply <- replies[i]
	}
}

// A fixture is a Node on miniredis and synctest's clock.
type fixture struct {
	*testing.T
	node   *Node
	server *miniredis.Miniredis
	link   *link.Link
}

func onFake(t *testing.T, readTimeout time.Duration, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		m := fakeredis.Start(t)
		client, path := fakeredis.Connect(t, m, func(o *redis.Options) { o.ReadTimeout = readTimeout })
		require.NoError(t, client.Ping(t.Context()).Err()) // starts the server
		var g work.Group
		node, err := NewNode(client, incrementer{}, &g)
		require.NoError(t, err)
		defer func() {
			node.Close()
			g.Wait(context.Background())
			time.Sleep(time.Second) // for the monitor's last timer
		}()
		test(fixture{t, node, m, path})
	})
}

// send makes n requests at once, and returns their replies.
func (f fixture) send(n int, route Route) (replies []Reply) {
	r := caller{route, make(chan Reply, n)}
	for range n {
		f.node.Send(&protocol.Request{Command: protocol.Command{Caller: r}})
	}
	for range n {
		replies = append(replies, <-r.reply)
	}
	return replies
}

// intercept answers a command in the server's place.
func (f fixture) intercept(command string, answer func(*resp.Peer, []string)) {
	f.server.Server().SetPreHook(func(peer *resp.Peer, name string, args ...string) bool {
		if name == command {
			answer(peer, args)
		}
		return name == command
	})
}

func TestWaitNeedsEveryReplicaThatWasAskedFor(t *testing.T) {
	onFake(t, 0, func(f fixture) {
		for replicas := 1; replicas <= 3; replicas++ {
			for acks := range 5 {
				var asked atomic.Value
				f.intercept("WAIT", func(peer *resp.Peer, args []string) {
					asked.Store(args[0])
					peer.WriteInt(acks)
				})
				for _, reply := range f.send(3, Route{Key: "k", Replicas: replicas}) {
					require.NoError(f, reply.Err)
					require.Equal(f, acks < replicas, reply.Unreplicated, "%d of %d replicas", acks, replicas)
				}
				require.Equal(f, fmt.Sprint(replicas), asked.Load())
			}
		}
	})
}

func TestRequestWhoseWaitFailsMayHaveRunAndIsNotResent(t *testing.T) {
	onFake(t, 0, func(f fixture) {
		for _, words := range []string{"NOPERM no WAIT", "ERR unknown command 'wait'", "READONLY now", "UNBLOCKED now", "LOADING now"} {
			f.intercept("WAIT", func(peer *resp.Peer, _ []string) { peer.WriteError(words) })
			reply := f.send(1, Route{Key: words, Replicas: 1})[0]
			require.ErrorContains(f, reply.Err, words)
			require.True(f, MayHaveRun(reply.Err), words)
			f.server.CheckGet(f, words, "1")
		}
	})
}

func TestRequestWhoseReplyIsLostIsNotResent(t *testing.T) {
	onFake(t, 0, func(f fixture) {
		f.send(1, Route{Key: "warm-up"})
		f.link.LoseReply("counter")
		require.True(f, MayHaveRun(f.send(1, Route{Key: "counter"})[0].Err))
		f.server.CheckGet(f, "counter", "1")
	})
}

func TestUnknownScriptIsSentOnceForAPipeline(t *testing.T) {
	onFake(t, 0, func(f fixture) {
		f.link.Delay(time.Millisecond)
		f.send(100, Route{Key: "k"})
		f.server.CheckGet(f, "k", "100")
		require.Less(f, f.link.Sent(), 100*1000)
	})
}

func TestConnectionsAreReplacedOnlyWhenNothingSucceeds(t *testing.T) {
	onFake(t, 0, func(f fixture) {
		require.NoError(f, f.server.Set("bad", "not a number"))
		dialsFor := func(keys ...string) int {
			before := f.server.TotalConnectionCount()
			for _, key := range slices.Repeat(keys, 5) {
				f.send(1, Route{Key: key})
				time.Sleep(3 * idleLimit)
			}
			return f.server.TotalConnectionCount() - before
		}
		dialsFor("good")
		require.Zero(f, dialsFor("bad", "good"))
		require.Positive(f, dialsFor("bad"))
	})
}

func TestTimeoutsStopOnceTheWindowHasShrunk(t *testing.T) {
	onFake(t, 300*time.Millisecond, func(f fixture) {
		f.send(1, Route{Key: "warm-up"})
		f.link.Narrow(25_000)
		failed := 0
		for _, reply := range f.send(3000, Route{Key: "k", Urgency: protocol.Low}) {
			if reply.Err != nil {
				failed++
			}
		}
		require.Positive(f, failed)
		require.Less(f, failed, 1000)
	})
}

func TestWindowHalvesOnceForAFlightAndGrowsWhileRepliesAreQuick(t *testing.T) {
	w := newWindow(readLimit, locking)
	w.timedOut(1000, time.Second)
	w.timedOut(1000, time.Second)
	require.Equal(t, 500, w.size)
	w.answered(400, 500, 100*time.Millisecond)
	require.Equal(t, 600, w.size)
	w.answered(400, 600, 700*time.Millisecond)
	require.Equal(t, 600, w.size)
	w.answered(40, 300, 400*time.Millisecond)
	require.Equal(t, 600, w.size, "a full window would take 700 ms")
	w.timedOut(1, time.Second)
	require.Equal(t, minWindow, w.size)
	for range 40 {
		w.answered(w.size, w.size, 900*time.Millisecond) // a link that is long, not full
	}
	require.Equal(t, maxWindow, w.size)
}

func TestRedirectsInEachFormOfAddress(t *testing.T) {
	primary := redis.NewClient(&redis.Options{Addr: "127.0.0.2:1"})
	defer func() { require.NoError(t, primary.Close()) }()
	var cluster reloadCounter
	l := newLane(&Node{cluster: &cluster}, destination{primary: primary, replicas: 1})
	for words, want := range map[string]attempt{
		"MOVED 1 127.0.0.3:2": {addr: "127.0.0.3:2"},
		"ASK 1 ::1:2":         {addr: "[::1]:2", asking: true},
		"ASK 1 :2":            {addr: "127.0.0.2:2", asking: true},
		"ASK 1 ?:2":           {addr: "127.0.0.2:2", asking: true},
		"LOADING now":         {},
	} {
		var got attempt
		require.Equal(t, want.addr != "", l.redirect(&got, errorReply(words)), words)
		require.Equal(t, want, got, words)
	}
	require.Equal(t, 1, cluster.reloads, "only MOVED changes the slot map")
}

type reloadCounter struct {
	Cluster
	reloads int
}

func (c *reloadCounter) ReloadState(context.Context) { c.reloads++ }
