package check

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/cmd/redislock/internal/connect"
)

// settings judges what INFO says. It returns an error only for a server it cannot use.
func (r *report) settings(ctx context.Context, node *redis.Client, t connect.Target) error {
	info := node.InfoMap(ctx)
	why := "INFO does not say"
	if err := info.Err(); forbidden(err) || connect.HungUp(err) {
		why = "not allowed to look: INFO is denied"
	} else if err != nil {
		return err
	}
	// Locks call INFO in a script, which a proxy that hangs up on the command itself may pass on.
	if r.runID = info.Item("Server", "run_id"); r.runID == "" && !connect.HungUp(info.Err()) {
		r.addf(warning, "restarts", "without INFO, locks do not pause after a restart or a failover, so two holders can overlap briefly; allow +info")
	}
	r.replicas = replicaAddresses(info)
	if info.Item("Cluster", "cluster_enabled") == "1" && t.Topology != connect.Cluster {
		r.addf(warning, "topology", "this is a Cluster node; use --topology cluster")
	}
	if info.Item("Sentinel", "sentinel_masters") != "" {
		r.addf(warning, "topology", "this is a Sentinel; use --topology sentinel")
	}

	switch policy := info.Item("Memory", "maxmemory_policy"); policy {
	case "":
		r.addf(unknown, "eviction", "%s", why)
	case "noeviction":
		r.addf(good, "eviction", "maxmemory-policy is noeviction")
	case "volatile-lru", "allkeys-lru", "allkeys-lfu": // holders read their keys often enough to keep them
		r.addf(warning, "eviction", "maxmemory-policy is %s, so a full server can drop finished jobs and locks that nobody renews; use noeviction", policy)
	default:
		r.addf(warning, "eviction", "maxmemory-policy is %s, so a full server can drop held locks; use noeviction", policy)
	}

	switch info.Item("Persistence", "aof_enabled") {
	case "":
		r.addf(unknown, "persistence", "%s", why)
	case "1":
		r.addf(good, "persistence", "appendonly is on")
	default:
		r.addf(warning, "persistence", "appendonly is off, so a restart interrupts holders, and finished jobs can run again")
	}

	replicas := info.Item("Replication", "connected_slaves")
	isReplica := info.Item("Replication", "role") == "slave"
	connected, err := strconv.Atoi(replicas)
	switch {
	case isReplica:
		r.addf(warning, "replicas", "this server is a replica; locks need the primary")
	case err == nil && connected < t.Replicas:
		r.addf(warning, "replicas", "%d connected, so nobody can lock with --replicas %d", connected, t.Replicas)
	case t.Topology == connect.Redlock:
		r.addf(good, "replicas", "a Redlock needs none")
	case replicas == "":
		r.addf(unknown, "replicas", "%s", why)
	case replicas == "0":
		r.addf(warning, "replicas", "none, so nobody can lock while this server is down")
	default:
		r.addf(good, "replicas", "%s connected; a failover to one that lags interrupts the newest holders", replicas)
	}

	// Only a replica's INFO has the setting, but a failover can make any primary a replica.
	const readOnly = "replica-read-only"
	switch setting := cmp.Or(info.Item("Replication", "slave_read_only"), node.ConfigGet(ctx, readOnly).Val()[readOnly]); {
	case setting == "" && (isReplica || connected > 0):
		r.addf(unknown, "replicas", "cannot tell whether %s is yes, which needs CONFIG GET", readOnly)
	case setting == "0" || setting == "no":
		r.addf(warning, "replicas", "%s is no, so as a replica this server grants locks to clients that cannot tell that it is one, as without INFO; use yes", readOnly)
	}

	switch up, err := strconv.Atoi(info.Item("Server", "uptime_in_seconds")); {
	case t.RestartGuard == 0:
	case err != nil:
		r.addf(warning, "restart", "--restart-guard needs the server's uptime; %s", why)
	case time.Duration(up)*time.Second < t.RestartGuard:
		r.addf(warning, "restart", "up for %d s, which is under --restart-guard, so it grants no lock yet", up)
	default:
		r.addf(good, "restart", "up for longer than --restart-guard")
	}
	return nil
}

// replicaAddresses reads lines such as "slave0:ip=10.0.0.2,port=6379,state=online".
func replicaAddresses(info *redis.InfoCmd) (addrs []string) {
	for i := 0; ; i++ {
		fields, _ := url.ParseQuery(strings.ReplaceAll(info.Item("Replication", fmt.Sprint("slave", i)), ",", "&"))
		if !fields.Has("ip") {
			return addrs
		}
		addrs = append(addrs, net.JoinHostPort(fields.Get("ip"), fields.Get("port")))
	}
}
