package faultrun

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// A harm is the worst that a fault may do to a lease.
type harm int

const (
	harmless       harm = iota // locks must work as usual
	delays                     // requests are late or fail while it lasts
	disconnects                // and clients need a moment to connect again
	dropsKeys                  // and a server may lack a token
	replacesServer             // and nothing but the defaults keeps holders apart
)

// recovery is how long a fault may still be felt after its repair.
func (h harm) recovery() time.Duration {
	if h >= disconnects {
		return time.Second // go-redis dials a server that has refused it once a second
	}
	return 100 * time.Millisecond
}

// A span is a stretch of a round, in time since its history began.
type span struct{ from, to time.Duration }

func (s span) String() string { return fmt.Sprintf("%v to %v", s.from, s.to) }

func (s span) overlaps(other span) bool { return s.from <= other.to && other.from <= s.to }

// everyone is the client of a trouble that is not with one client's links.
const everyone = ""

// A trouble is a fault that struck, or a stall that was measured.
type trouble struct {
	span
	name   string
	harm   harm
	client string
}

// troubles are all that can excuse the library. They are safe for concurrent use.
type troubles struct {
	journal[trouble]
	now func() time.Duration
}

// during notes the time that strike takes as a trouble of client's.
func (ts *troubles) during(name string, h harm, client string, strike func()) {
	from := ts.now()
	strike()
	if h != harmless {
		ts.add(trouble{span{from, ts.now() + h.recovery()}, name, h, client})
	}
}

// met returns the troubles that client had in s, earliest first.
func (ts *troubles) met(client string, s span) []trouble {
	met := slices.DeleteFunc(ts.all(), func(t trouble) bool {
		return !t.overlaps(s) || t.client != everyone && t.client != client
	})
	slices.SortFunc(met, func(a, b trouble) int { return cmp.Compare(a.from, b.from) })
	return met
}

// covered returns for how much of s there was any of the troubles, which are in order.
func (s span) covered(troubles []trouble) (sum time.Duration) {
	counted := s.from
	for _, t := range troubles {
		if end := min(t.to, s.to); end > counted {
			sum, counted = sum+end-max(t.from, counted), end
		}
	}
	return sum
}

// total returns for how much of s client had any trouble.
func (ts *troubles) total(client string, s span) time.Duration { return s.covered(ts.met(client, s)) }

const (
	probeInterval = 40 * time.Millisecond // a shorter stall can go unseen
	shortestStall = 10 * time.Millisecond
)

// measureStalls notes each time that this process or a server is slow to run, as on a
// loaded machine. Its probes use neither the library nor the clients' links.
func (ts *troubles) measureStalls(servers []*testredis.Server) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var probes sync.WaitGroup
	for _, s := range servers {
		probes.Go(func() {
			for sleep(ctx, shortestStall) {
				ts.probe(ctx, s)
			}
		})
	}
	return func() {
		cancel()
		probes.Wait()
	}
}

// probe pings s until the connection breaks. Only a fault does that, and it is noted as one.
func (ts *troubles) probe(ctx context.Context, s *testredis.Server) {
	due := ts.now()
	conn, err := s.Dial()
	if err != nil {
		return
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	replies := bufio.NewReader(conn)
	for err == nil {
		if _, err = io.WriteString(conn, "PING\r\n"); err == nil {
			_, err = replies.ReadString('\n')
		}
		answered := ts.now()
		if answered-due >= shortestStall {
			ts.add(trouble{span{due, answered}, "machine stalled", delays, everyone})
		}
		due = answered + probeInterval
		sleep(ctx, probeInterval)
	}
}
