package main

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// reachLimit is how long Redis has to give its first answer.
const reachLimit = 10 * time.Second

// A topology says how URLs are read. It is never guessed: a Cluster's nodes taken
// for a Redlock, say, would be a different lock from the one other hosts use.
type topology string

const (
	server   topology = "server"
	sentinel topology = "sentinel"
	cluster  topology = "cluster"
	redlock  topology = "redlock"
)

// A target is where the flags say Redis is. What they omit comes from the environment.
type target struct {
	topology topology
	urls     []string
}

// A deployment has one endpoint, or one for each server of a Redlock.
type deployment struct {
	*redislock.Locker
	topology  topology
	endpoints []endpoint
}

// An endpoint is the client for one URL.
type endpoint struct {
	name   string // has no password
	client redis.UniversalClient
}

// open sends nothing, so its errors are all usage errors. The connections end
// with the process.
func (t target) open() (*deployment, error) {
	d := &deployment{topology: cmp.Or(t.topology, topology(strings.TrimSpace(os.Getenv("REDISLOCK_TOPOLOGY"))), server)}
	list := os.Getenv("REDIS_URL")
	if t.urls != nil {
		list = strings.Join(t.urls, " ")
	}
	urls := strings.Fields(list)
	switch {
	case !slices.Contains([]topology{server, sentinel, cluster, redlock}, d.topology):
		return nil, usagef("--topology or REDISLOCK_TOPOLOGY must be server, sentinel, cluster or redlock")
	case len(urls) == 0:
		// With localhost as a default, each host could quietly take a lock of its own.
		return nil, usagef("no server: set REDIS_URL or --url, as in redis://localhost:6379")
	case len(urls) > 1 && d.topology != redlock:
		return nil, usagef("%d URLs need --topology redlock; more Sentinel or Cluster nodes go in one URL, as ?addr=HOST:PORT", len(urls))
	}

	var clients []redis.UniversalClient
	for i, text := range urls {
		e, err := d.topology.endpoint(text)
		if err != nil {
			return nil, usagef("URL %d is not valid for topology %s: %v", i+1, d.topology, err)
		}
		if j := slices.IndexFunc(d.endpoints, func(o endpoint) bool { return strings.EqualFold(o.name, e.name) }); j >= 0 {
			return nil, usagef("URLs %d and %d are the same server, which would give it two votes", j+1, i+1)
		}
		d.endpoints, clients = append(d.endpoints, e), append(clients, e.client)
	}
	if d.topology != redlock {
		var err error
		d.Locker, err = redislock.New(clients[0])
		return d, err
	}
	if len(clients) < 3 {
		return nil, usagef("a Redlock needs at least 3 URLs, not %d", len(clients))
	}
	r, err := redislock.NewRedlock(clients)
	if err != nil {
		return nil, err
	}
	d.Locker = r.Locker
	return d, nil
}

var errMalformed = errors.New("malformed; it starts with redis://, and a password's / ? # and % must be percent-encoded")

// endpoint's errors quote no part of the URL.
func (t topology) endpoint(text string) (endpoint, error) {
	if strings.Contains(text, "#") {
		// It would parse, with the start of the password as the host or port.
		return endpoint{}, errMalformed
	}
	switch t {
	case sentinel:
		o, err := redis.ParseFailoverURL(text)
		switch {
		case err != nil:
			return endpoint{}, unquoted(err)
		case o.MasterName == "":
			return endpoint{}, errors.New("it needs ?master_name=NAME")
		case o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly:
			return endpoint{}, errors.New("replica_only, route_by_latency and route_randomly lead to replicas, which cannot grant locks")
		}
		o.ContextTimeoutEnabled = true
		return endpoint{o.MasterName, redis.NewFailoverClient(o)}, nil
	case cluster:
		o, err := redis.ParseClusterURL(text)
		if err != nil {
			return endpoint{}, unquoted(err)
		}
		o.ContextTimeoutEnabled = true
		return endpoint{o.Addrs[0], redis.NewClusterClient(o)}, nil
	default:
		o, err := redis.ParseURL(text)
		if err != nil {
			return endpoint{}, unquoted(err)
		}
		o.ContextTimeoutEnabled = true
		return endpoint{o.Addr, redis.NewClient(o)}, nil
	}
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

// close finishes what the Locker has pending, such as leaving a queue.
func (d *deployment) close() { _ = d.Close() }
