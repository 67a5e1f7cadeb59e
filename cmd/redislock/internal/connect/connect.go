// Package connect turns the command's flags, variables and URLs into a Locker and its clients.
package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

// Limit is how long Redis has to give its first answer.
const Limit = 10 * time.Second

// glanceLimit is how long Redis has to answer a look that the command can do without.
const glanceLimit = 2 * time.Second

// A Topology says how URLs are read. It is never guessed: a Cluster's nodes taken
// for a Redlock, say, would be a different lock from the one other hosts use.
type Topology string

// The values of --topology.
const (
	Server   Topology = "server"
	Sentinel Topology = "sentinel"
	Cluster  Topology = "cluster"
	Redlock  Topology = "redlock"
)

// A Target is where the flags say Redis is. What they omit comes from the environment.
type Target struct {
	Topology Topology
	URLs     []string
	TLS      TLSFiles

	Prefix       string
	Replicas     int
	RestartGuard time.Duration
}

func (t Target) options() []redislock.Option {
	opts := []redislock.Option{redislock.WithReplicas(t.Replicas)}
	if t.Prefix != "" {
		opts = append(opts, redislock.WithPrefix(t.Prefix))
	}
	if t.RestartGuard > 0 {
		// The default TTL may be over the guard. Whatever takes a lock gives a TTL of its own.
		opts = append(opts, redislock.WithRestartGuard(t.RestartGuard), redislock.WithTTL(t.RestartGuard))
	}
	return opts
}

// A Deployment has one endpoint, or one for each server of a Redlock.
type Deployment struct {
	*redislock.Locker
	Target
	Endpoints []Endpoint
}

// An Endpoint is the client for one URL.
type Endpoint struct {
	Name   string // has no password
	Client redis.UniversalClient

	// Where a Cluster or Sentinel client first asks for its primaries, and how.
	seeds     []string
	tlsConfig *tls.Config
}

// Open sends nothing, so its errors are all usage errors. The connections end
// with the process.
func (t Target) Open() (*Deployment, error) {
	t.Topology = cmp.Or(t.Topology, Topology(strings.TrimSpace(os.Getenv("REDISLOCK_TOPOLOGY"))), Server)
	d := &Deployment{Target: t}
	list := os.Getenv("REDIS_URL")
	if t.URLs != nil {
		list = strings.Join(t.URLs, " ")
	}
	urls := strings.Fields(list)
	switch {
	case !slices.Contains([]Topology{Server, Sentinel, Cluster, Redlock}, d.Topology):
		return nil, exit.Usagef("--topology or REDISLOCK_TOPOLOGY must be server, sentinel, cluster or redlock")
	case len(urls) == 0:
		// With localhost as a default, each host could quietly take a lock of its own.
		return nil, exit.Usagef("no server: set REDIS_URL or --url, as in redis://localhost:6379")
	case t.RestartGuard > 0 && d.Topology != Redlock:
		return nil, exit.Usagef("--restart-guard needs --topology redlock")
	case len(urls) > 1 && d.Topology != Redlock:
		return nil, exit.Usagef("%d URLs need --topology redlock; more Sentinel or Cluster nodes go in one URL, as ?addr=HOST:PORT", len(urls))
	}

	identity, err := t.TLS.load()
	if err != nil {
		return nil, err
	}
	var clients []redis.UniversalClient
	for i, text := range urls {
		e, err := d.Topology.endpoint(text, identity)
		if err != nil {
			return nil, exit.Usagef("URL %d is not valid for topology %s: %v", i+1, d.Topology, err)
		}
		if j := slices.IndexFunc(d.Endpoints, func(o Endpoint) bool { return strings.EqualFold(o.Name, e.Name) }); j >= 0 {
			return nil, exit.Usagef("URLs %d and %d are the same server, which would give it two votes", j+1, i+1)
		}
		d.Endpoints, clients = append(d.Endpoints, e), append(clients, e.Client)
	}
	if d.Topology != Redlock {
		d.Locker, err = redislock.New(clients[0], t.options()...)
		return d, err
	}
	if len(clients) < 3 {
		return nil, exit.Usagef("a Redlock needs at least 3 URLs, not %d", len(clients))
	}
	r, err := redislock.NewRedlock(clients, t.options()...)
	if err != nil {
		return nil, err
	}
	d.Locker = r.Locker
	return d, nil
}

var errMalformed = errors.New("malformed; it starts with redis://, and a password's / ? # and % must be percent-encoded")

// endpoint's errors quote no part of the URL.
func (t Topology) endpoint(text string, identity *tlsIdentity) (Endpoint, error) {
	if strings.Contains(text, "#") {
		// It would parse, with the start of the password as the host or port.
		return Endpoint{}, errMalformed
	}
	if err := checkSizes(text); err != nil {
		return Endpoint{}, err
	}
	switch t {
	case Sentinel:
		o, err := redis.ParseFailoverURL(text)
		switch {
		case err != nil:
			return Endpoint{}, unquoted(err)
		case o.MasterName == "":
			return Endpoint{}, errors.New("it needs ?master_name=NAME")
		case o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly:
			return Endpoint{}, errors.New("replica_only, route_by_latency and route_randomly lead to replicas, which cannot grant locks")
		}
		if err := identity.addTo(o.TLSConfig); err != nil {
			return Endpoint{}, err
		}
		o.ContextTimeoutEnabled = true
		return Endpoint{Name: o.MasterName, Client: redis.NewFailoverClient(o), seeds: o.SentinelAddrs, tlsConfig: o.TLSConfig}, nil
	case Cluster:
		o, err := redis.ParseClusterURL(text)
		if err != nil {
			return Endpoint{}, unquoted(err)
		}
		if err := identity.addTo(o.TLSConfig); err != nil {
			return Endpoint{}, err
		}
		o.ContextTimeoutEnabled = true
		return Endpoint{Name: o.Addrs[0], Client: redis.NewClusterClient(o), seeds: o.Addrs, tlsConfig: o.TLSConfig}, nil
	default:
		o, err := redis.ParseURL(text)
		if err != nil {
			return Endpoint{}, unquoted(err)
		}
		if err := identity.addTo(o.TLSConfig); err != nil {
			return Endpoint{}, err
		}
		o.ContextTimeoutEnabled = true
		client := redis.NewClient(o)
		if o.Protocol == 2 && o.DisableIdentity {
			client.AddHook(withoutHello{})
		}
		return Endpoint{Name: o.Addr, Client: client}, nil
	}
}

// sizeOptions are the URL options from which go-redis sizes a channel or a buffer,
// unchecked: out of range, it panics or takes all memory.
var sizeOptions = map[string]struct{ least, most int }{
	"pool_size":                  {0, 1 << 20},
	"min_idle_conns":             {-1, 1 << 20},
	"max_idle_conns":             {-1, 1 << 20},
	"max_active_conns":           {-1, 1 << 20},
	"max_concurrent_dials":       {-1, 1 << 20},
	"pipeline_pool_size":         {-1, 1 << 20},
	"pipeline_min_idle_conns":    {-1, 1 << 20},
	"pipeline_read_buffer_size":  {-1, 1 << 26},
	"pipeline_write_buffer_size": {-1, 1 << 26},
}

func checkSizes(text string) error {
	u, err := url.Parse(text)
	if err != nil {
		return errMalformed
	}
	for name, limits := range sizeOptions {
		for _, value := range u.Query()[name] {
			if n, err := strconv.Atoi(value); err == nil && (n < limits.least || n > limits.most) {
				return fmt.Errorf("%s must be from %d to %d", name, limits.least, limits.most)
			}
		}
	}
	return nil
}

// unquoted keeps the middle of go-redis's "redis: what is wrong: text from the URL".
// In a URL that does not parse, any of that text may belong to the password.
func unquoted(err error) error {
	if _, ok := errors.AsType[*url.Error](err); ok {
		return errMalformed
	}
	what, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
	return errors.New(what)
}

// Status is Inspect, and gives Redis Limit to answer.
func (d *Deployment) Status(ctx context.Context, key string) (redislock.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, Limit)
	defer cancel()
	s, err := d.Inspect(ctx, key)
	return s, Unanswered(ctx, key, err)
}

// Glance is Inspect for a message. One silent node of a Redlock can keep that in doubt, and
// must not use up the time for the real work.
func (d *Deployment) Glance(ctx context.Context, key string) (redislock.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, glanceLimit)
	defer cancel()
	s, err := d.Inspect(ctx, key)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no sure answer in %v", glanceLimit)
	}
	return s, err
}

// Unanswered makes sure that a call which ctx's Limit has ended is ErrUnavailable.
func Unanswered(ctx context.Context, key string, err error) error {
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, redislock.ErrUnavailable) {
		return NoAnswer(key)
	}
	return err
}

// NoAnswer is the error of a call that Limit has ended.
func NoAnswer(key string) error {
	return fmt.Errorf("%w: %q: no answer in %v", redislock.ErrUnavailable, key, Limit)
}

// Finish completes what the Locker has pending, such as leaving a queue.
func (d *Deployment) Finish() { _ = d.Close() }
