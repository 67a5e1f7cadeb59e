// Package check finds the settings and missing rights of a deployment that put locks at risk.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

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
	runID    string   // tells servers apart, if known
	replicas []string // their addresses
	clocks   []clock  // its own and its replicas'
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
	first, cancel := context.WithTimeout(context.Background(), connect.Limit) // for first answers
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
		err := greet(first, node)
		if err == nil {
			err = r.examine(e, node, d.Target, prefix)
		}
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
			err := connect.Await(first, func(ctx context.Context) error {
				return client.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil })
			})
			if err == nil {
				err = client.ForEachMaster(first, func(_ context.Context, node *redis.Client) error {
					examine(e, node.Options().Addr, node)
					return nil
				})
			}
			if err != nil {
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
	compareClocks(reports)
	return reports
}

// greet waits for a server to be ready, and returns an error if no command can be sent to it.
// After that, a hang-up is a proxy's way to refuse one command.
func greet(ctx context.Context, node *redis.Client) error {
	err := connect.Await(ctx, func(ctx context.Context) error { return node.Ping(ctx).Err() })
	if err == nil || connect.NotReady(err) || !answered(err) {
		return err
	}
	// If the server refuses what go-redis begins a connection with, such as SELECT, every command gets that reply.
	if other := node.Time(ctx).Err(); other != nil && other.Error() == err.Error() {
		return err
	}
	return nil
}

// examine writes nothing. It returns an error only for a server it cannot use.
func (r *report) examine(e connect.Endpoint, node *redis.Client, t connect.Target, prefix string) error {
	ctx, cancel := context.WithTimeout(context.Background(), connect.Limit)
	defer cancel()
	if err := r.settings(ctx, node, t); err != nil {
		return err
	}
	r.readClocks(ctx, e, node)
	if t.Topology == connect.Cluster {
		r.clusterRights(ctx, node)
	}
	return r.rights(ctx, node, prefix)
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
