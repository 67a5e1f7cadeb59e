package testredis

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// A Cluster is primaries that share the slots evenly. If it has replicas,
// Replicas[i] follows Primaries[i].
type Cluster struct {
	Primaries, Replicas []*Server

	opts ClusterOptions
}

// ClusterOptions describe a Cluster.
type ClusterOptions struct {
	Primaries int      // 3 if 0
	Replicas  bool     // one for each primary
	IPv6      bool     // on ::1
	Config    []string // further lines of each node's configuration file
}

// StartCluster returns a Cluster of three primaries on IPv4.
func StartCluster(t testing.TB, replicas bool) *Cluster {
	t.Helper()
	return StartClusterWith(t, ClusterOptions{Replicas: replicas})
}

// StartClusterWith returns a Cluster that is ready for use, and to fail over if it has replicas.
func StartClusterWith(t testing.TB, opts ClusterOptions) *Cluster {
	t.Helper()
	Require(t)
	opts.Primaries = cmp.Or(opts.Primaries, 3)
	c, primaries := &Cluster{opts: opts}, opts.Primaries
	for i := range primaries {
		primary := c.startNode(t)
		client := primary.Client(t)
		must(t, client.ClusterAddSlotsRange(t.Context(), i*slots/primaries, (i+1)*slots/primaries-1).Err())
		must(t, client.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		c.meet(t, primary)
		c.Primaries = append(c.Primaries, primary)
	}
	for i := 0; opts.Replicas && i < primaries; i++ {
		replica := c.startNode(t)
		c.meet(t, replica)
		c.Replicas = append(c.Replicas, replica)
	}
	for i, replica := range c.Replicas {
		client, id := replica.Client(t), nodeID(t, c.Primaries[i])
		until(t, "a replica to follow", func(ctx context.Context) bool { return client.ClusterReplicate(ctx, id).Err() == nil })
	}
	c.settle(t)
	for i := range c.Replicas {
		c.AwaitReplica(t, i)
	}
	c.Primaries[primaries-1].AwaitAge() // forming a Cluster takes nearly that long
	return c
}

func (c *Cluster) startNode(t testing.TB) *Server {
	host := ipv4
	if c.opts.IPv6 {
		host = ipv6
	}
	return start(t, host, redisServer(append([]string{
		"cluster-enabled yes", "cluster-node-timeout 3000", "cluster-replica-validity-factor 0", "repl-ping-replica-period 1",
	}, c.opts.Config...)))
}

// Nodes returns the primaries and then the replicas.
func (c *Cluster) Nodes() []*Server {
	return append(append([]*Server{}, c.Primaries...), c.Replicas...)
}

func (c *Cluster) meet(t testing.TB, s *Server) {
	client := s.Client(t)
	for _, known := range c.Nodes() {
		must(t, client.ClusterMeet(t.Context(), known.Host, strconv.Itoa(known.Port)).Err())
	}
}

// settle waits until every node knows every other and its role.
func (c *Cluster) settle(t testing.TB) {
	for _, s := range c.Nodes() {
		client := s.Client(t)
		until(t, "the cluster to form", func(ctx context.Context) bool {
			nodes := client.ClusterNodes(ctx).Val()
			return strings.Contains(client.ClusterInfo(ctx).Val(), "cluster_state:ok") &&
				strings.Count(nodes, "master") == len(c.Primaries) && strings.Count(nodes, "slave") == len(c.Replicas)
		})
	}
}

func nodeID(t testing.TB, s *Server) string {
	id, err := s.Client(t).Do(t.Context(), "cluster", "myid").Text()
	must(t, err)
	return id
}

// AddPrimary adds a primary that has no slots, and returns its index.
func (c *Cluster) AddPrimary(t testing.TB) int {
	t.Helper()
	s := c.startNode(t)
	c.meet(t, s)
	c.Primaries = append(c.Primaries, s)
	c.settle(t)
	return len(c.Primaries) - 1
}

// Client returns a client with go-redis's defaults that closes with the test.
func (c *Cluster) Client(t testing.TB) *redis.ClusterClient {
	opts := &redis.ClusterOptions{Protocol: Protocol()}
	for _, s := range c.Primaries {
		opts.Addrs = append(opts.Addrs, s.Addr)
	}
	return closing(t, redis.NewClusterClient(opts))
}

// KeyOn returns a key that starts with prefix, in a slot that Primaries[i] began with.
func (c *Cluster) KeyOn(t testing.TB, i int, prefix string) string {
	t.Helper()
	client, primaries := c.Primaries[i].Client(t), c.opts.Primaries
	for n := 0; ; n++ {
		key := prefix + ":" + strconv.Itoa(n)
		slot, err := client.ClusterKeySlot(t.Context(), key).Result()
		must(t, err)
		if i*slots/primaries <= int(slot) && int(slot) < (i+1)*slots/primaries {
			return key
		}
	}
}

// FailOver makes Replicas[i] and Primaries[i] change places, as an operator does. The
// primary stops writing until the replica has caught up, so nothing is lost.
func (c *Cluster) FailOver(t testing.TB, i int) {
	t.Helper()
	replica := c.Replicas[i].Client(t)
	var asked time.Time
	until(t, "a replica to be elected", func(ctx context.Context) bool {
		if strings.Contains(replica.Info(ctx, "replication").Val(), "role:master") {
			return true
		}
		// Redis gives up after 5 s, as it must if this replica stood for election a moment ago.
		if time.Since(asked) > 6*time.Second {
			must(t, replica.ClusterFailover(ctx).Err())
			asked = time.Now()
		}
		return false
	})
	c.swap(t, i)
}

// Crash kills Primaries[i], promotes its replica without an election, and restarts it
// as the new replica. What had not been replicated is lost.
func (c *Cluster) Crash(t testing.TB, i int) {
	t.Helper()
	c.Primaries[i].Kill()
	must(t, c.Replicas[i].Client(t).Do(t.Context(), "cluster", "failover", "takeover").Err())
	must(t, c.Primaries[i].Restart())
	c.swap(t, i)
}

// swap waits until every node knows that shard i's roles have changed, and it can fail over again.
func (c *Cluster) swap(t testing.TB, i int) {
	c.Primaries[i], c.Replicas[i] = c.Replicas[i], c.Primaries[i]
	id := nodeID(t, c.Primaries[i])
	for _, s := range c.Nodes() {
		client := s.Client(t)
		until(t, "the old primary to follow the new", func(ctx context.Context) bool {
			return strings.Count(client.ClusterNodes(ctx).Val(), id) == 2 // on its own line and its replica's
		})
	}
	c.AwaitReplica(t, i)
}

// AwaitReplica waits until Replicas[i] has all that was written before the call.
func (c *Cluster) AwaitReplica(t testing.TB, i int) {
	t.Helper()
	AwaitReplica(t, c.Primaries[i].Client(t), c.KeyOn(t, i, "testredis"))
}
