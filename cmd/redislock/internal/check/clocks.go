package check

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/cmd/redislock/internal/connect"
)

const (
	// clockTolerance is well over what NTP leaves, and under the margin of a lease with the default TTL.
	clockTolerance = 200 * time.Millisecond
	// replicaLimit is how long a replica has to answer. Hosted services often keep theirs out of reach.
	replicaLimit = 2 * time.Second
)

// A clock is how far a server's time is ahead of this machine's. A round trip leaves a range.
type clock struct {
	server      string
	least, most time.Duration
}

func readClock(ctx context.Context, name string, node *redis.Client) (clock, error) {
	var c clock
	for range 2 { // the first may have had to connect
		asked := time.Now()
		said, err := node.Time(ctx).Result()
		if err != nil {
			return c, err
		}
		c = clock{name, time.Until(said), said.Sub(asked)}
	}
	return c, nil
}

// readClocks reads the clocks of a primary and its replicas.
func (r *report) readClocks(ctx context.Context, e connect.Endpoint, primary *redis.Client) {
	own, err := readClock(ctx, r.name, primary)
	if err != nil {
		return // rights reports that TIME is denied
	}
	r.clocks = append(r.clocks, own)

	ctx, cancel := context.WithTimeout(ctx, replicaLimit)
	defer cancel()
	clocks, errs := make([]clock, len(r.replicas)), make([]error, len(r.replicas))
	var wg sync.WaitGroup
	for i, addr := range r.replicas {
		wg.Go(func() {
			replica := e.Replica(primary, addr)
			defer func() { _ = replica.Close() }()
			clocks[i], errs[i] = readClock(ctx, addr, replica)
		})
	}
	wg.Wait()
	for i, err := range errs {
		if err != nil {
			r.addf(unknown, "clocks", "cannot read the clock of the replica at %s: %v", r.replicas[i], err)
		} else {
			r.clocks = append(r.clocks, clocks[i])
		}
	}
}

// compareClocks adds one finding for the whole deployment to the last report. Redis passes on a
// key's expiry as a time of day, so a server that is ahead ends early the locks that it takes over.
func compareClocks(reports []*report) {
	var clocks []clock
	for _, r := range reports {
		clocks = append(clocks, r.clocks...)
	}
	if len(clocks) < 2 {
		return
	}
	ahead := slices.MaxFunc(clocks, func(a, b clock) int { return cmp.Compare(a.least, b.least) })
	behind := slices.MinFunc(clocks, func(a, b clock) int { return cmp.Compare(a.most, b.most) })
	if last, gap := reports[len(reports)-1], ahead.least-behind.most; gap > clockTolerance {
		last.addf(warning, "clocks", "%s is %v ahead of %s, so locks that move between them can expire early, and fences can go back; use NTP",
			ahead.server, gap.Round(time.Millisecond), behind.server)
	} else {
		last.addf(good, "clocks", "those of %d servers agree", len(clocks))
	}
}
