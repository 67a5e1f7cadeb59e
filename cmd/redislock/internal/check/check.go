// Package check finds the settings and missing rights of a deployment that put locks at risk.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/cmd/redislock/internal/connect"
	"github.com/redislock/redislock/cmd/redislock/internal/display"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// A verdict is the first word of a finding.
type verdict string

const (
	good        verdict = "ok"
	unknown     verdict = "unknown" // the server would not say
	warning     verdict = "warning"
	failed      verdict = "failed" // a real lock did not do what it must
	unreachable verdict = "error"
)

type finding struct {
	verdict     verdict
	topic, text string
}

// A report is what check found on one primary.
type report struct {
	name     string
	runID    string // tells servers apart, if known
	findings []finding
}

func (r *report) addf(v verdict, topic, format string, args ...any) {
	r.findings = append(r.findings, finding{v, topic, fmt.Sprintf(format, args...)})
}

// Run reports on every primary, and returns the status that the worst finding calls for. Its
// keys begin with prefix. Unless try is set, it writes to no server.
func Run(d *connect.Deployment, prefix string, try bool) error {
	return printReports(survey(d, d.Prefix+prefix, try))
}

// survey examines all primaries at once, so that a silent one delays no other.
func survey(d *connect.Deployment, prefix string, try bool) []*report {
	ctx, cancel := context.WithTimeout(context.Background(), connect.Limit)
	defer cancel()
	var (
		wg      sync.WaitGroup
		mu      sync.Mutex
		reports []*report
	)
	record := func(r *report, err error) {
		if err != nil {
			r.addf(unreachable, "connection", "%v", err)
		}
		mu.Lock()
		defer mu.Unlock()
		reports = append(reports, r)
	}
	examine := func(e connect.Endpoint, name string, node *redis.Client) {
		r := &report{name: name}
		err := r.examine(ctx, node, d.Target, prefix)
		if err != nil {
			err = e.Explain(node, err)
		} else if try {
			r.try(node, e.Client, prefix, d.Replicas)
		}
		record(r, err)
	}
	for _, e := range d.Endpoints {
		switch client := e.Client.(type) {
		case *redis.Client:
			wg.Go(func() { examine(e, e.Name, client) })
		case *redis.ClusterClient:
			if err := client.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
				examine(e, node.Options().Addr, node)
				return nil
			}); err != nil {
				record(&report{name: e.Name}, e.Explain(nil, err))
			} else if len(reports) == 0 {
				record(&report{name: e.Name}, errors.New("no node of the Cluster has slots"))
			}
		}
	}
	wg.Wait()

	slices.SortFunc(reports, func(a, b *report) int { return cmp.Compare(a.name, b.name) })
	for i, r := range reports {
		if j := slices.IndexFunc(reports[:i], func(o *report) bool { return o.runID == r.runID }); j >= 0 && r.runID != "" {
			r.addf(warning, "topology", "this is the same server as %s, so it has two votes", reports[j].name)
		}
	}
	return reports
}

// examine writes nothing. It returns an error only for a server it cannot use.
func (r *report) examine(ctx context.Context, node *redis.Client, t connect.Target, prefix string) error {
	// Once PING is answered, a hang-up is a proxy's way to refuse one command.
	if err := node.Ping(ctx).Err(); !answered(err) {
		return err
	}
	if err := r.settings(ctx, node, t); err != nil {
		return err
	}
	if t.Topology == connect.Cluster {
		r.clusterRights(ctx, node)
	}
	return r.rights(ctx, node, prefix)
}

// settings judges what INFO says. It returns an error only for a server it cannot use.
func (r *report) settings(ctx context.Context, node *redis.Client, t connect.Target) error {
	info := node.InfoMap(ctx)
	why := "INFO does not say"
	if err := info.Err(); forbidden(err) || connect.HungUp(err) {
		why = "not allowed to look: INFO is denied"
	} else if err != nil {
		return err
	}
	r.runID = info.Item("Server", "run_id")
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
	default:
		r.addf(warning, "eviction", "maxmemory-policy is %s, so a full server drops held locks; use noeviction", policy)
	}

	switch info.Item("Persistence", "aof_enabled") {
	case "":
		r.addf(unknown, "persistence", "%s", why)
	case "1":
		r.addf(good, "persistence", "appendonly is on")
	default:
		r.addf(warning, "persistence", "appendonly is off, so a restart can drop held locks")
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
		r.addf(good, "replicas", "%s connected; a failover to one that lags can still drop a lock", replicas)
	}

	// Only a replica's INFO has the setting, but a failover can make any primary a replica.
	const readOnly = "replica-read-only"
	switch setting := cmp.Or(info.Item("Replication", "slave_read_only"), node.ConfigGet(ctx, readOnly).Val()[readOnly]); {
	case setting == "" && (isReplica || connected > 0):
		r.addf(unknown, "replicas", "cannot tell whether %s is yes, which needs CONFIG GET", readOnly)
	case setting == "0" || setting == "no":
		r.addf(warning, "replicas", "%s is no, so as a replica this server grants locks that its primary grants too; use yes", readOnly)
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

// printReports returns the status that the worst finding calls for.
func printReports(reports []*report) error {
	var (
		b    strings.Builder
		code exit.Code
	)
	for _, r := range reports {
		fmt.Fprintln(&b, display.Escape(r.name))
		for _, f := range r.findings {
			fmt.Fprintf(&b, "  %-8s %-12s %s\n", f.verdict, f.topic, display.Printable(f.text))
			switch f.verdict {
			case warning, failed:
				code = max(code, exit.Failure)
			case unreachable:
				code = exit.Unavailable
			}
		}
	}
	if _, err := fmt.Print(b.String()); err != nil {
		return err
	}
	return code
}
