// Package connect turns the command's flags, variables and URLs into a Locker and its clients.
package connect

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/cmd/redislock/internal/exit"
)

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

	seeds []string // where a Cluster or Sentinel client first asks for its primaries
	dial  dialer   // reaches any server of the deployment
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
	case slices.ContainsFunc(t.URLs, func(text string) bool { return strings.TrimSpace(text) == "" }):
		// A Redlock that lacks a server has other majorities than the one that other hosts use.
		return nil, exit.Usagef("one --url is empty")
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

// endpoint's errors quote nothing that may be part of a password.
func (t Topology) endpoint(text string, identity *tlsIdentity) (Endpoint, error) {
	u, err := t.parseURL(text)
	if err != nil {
		return Endpoint{}, err
	}
	switch t {
	case Sentinel:
		o, err := redis.ParseFailoverURL(text)
		switch {
		case err != nil:
			return Endpoint{}, unquoted(u, err)
		case o.MasterName == "":
			return Endpoint{}, errors.New("it needs ?master_name=NAME")
		case o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly:
			return Endpoint{}, errors.New("replica_only, route_by_latency and route_randomly lead to replicas, which cannot grant locks")
		}
		if err := cmp.Or(
			checkUser(o.SentinelUsername, o.SentinelPassword, o.SentinelAuthEmptyPassword, "sentinel_auth_empty_password"),
			checkUser(o.Username, o.Password, o.AuthEmptyPassword, "auth_empty_password"), identity.addTo(o.TLSConfig),
		); err != nil {
			return Endpoint{}, err
		}
		o.ContextTimeoutEnabled, o.Dialer = true, newDialer(o.TLSConfig, o.DialTimeout)
		return Endpoint{Name: o.MasterName, Client: redis.NewFailoverClient(o), seeds: o.SentinelAddrs, dial: o.Dialer}, nil
	case Cluster:
		o, err := redis.ParseClusterURL(text)
		if err != nil {
			return Endpoint{}, unquoted(u, err)
		}
		if err := cmp.Or(checkUser(o.Username, o.Password, o.AuthEmptyPassword, "auth_empty_password"), identity.addTo(o.TLSConfig)); err != nil {
			return Endpoint{}, err
		}
		o.ContextTimeoutEnabled, o.Dialer = true, newDialer(o.TLSConfig, o.DialTimeout)
		return Endpoint{Name: o.Addrs[0], Client: redis.NewClusterClient(o), seeds: o.Addrs, dial: o.Dialer}, nil
	default:
		o, err := redis.ParseURL(text)
		if err != nil {
			return Endpoint{}, unquoted(u, err)
		}
		if err := cmp.Or(checkUser(o.Username, o.Password, o.AuthEmptyPassword, "auth_empty_password"), identity.addTo(o.TLSConfig)); err != nil {
			return Endpoint{}, err
		}
		o.ContextTimeoutEnabled = true
		client := redis.NewClient(o)
		if o.Protocol == 2 && o.DisableIdentity {
			client.AddHook(withoutHello{})
		}
		return Endpoint{Name: o.Addr, Client: client, dial: newDialer(o.TLSConfig, o.DialTimeout)}, nil
	}
}

// Replica returns a client for the replica at addr, which logs in as the client of its primary
// does. The caller must close it.
func (e Endpoint) Replica(primary *redis.Client, addr string) *redis.Client {
	o := primary.Options()
	return redis.NewClient(&redis.Options{
		Addr: addr, Dialer: e.dial, Protocol: o.Protocol, ContextTimeoutEnabled: true, DialerRetries: 1, MaxRetries: -1,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
	})
}

// Finish completes what the Locker has pending, such as leaving a queue.
func (d *Deployment) Finish() { _ = d.Close() }
