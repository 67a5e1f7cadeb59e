package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/redislock/redislock/internal/testkit/testredis"
)

// settled is the age from which a Locker does not pause on a server: 2 s, and one more because
// Redis gives its uptime in whole seconds.
const settled = 3 * time.Second

// servers are those of one deployment. Their proxies stay in this process, so that a proxy's
// allocations and goroutines are not counted as a library's.
type servers struct {
	deployment
	all     []*testredis.Server
	proxies []net.Listener
	addrs   []string // for clients
	started time.Time
}

// serversOf starts a deployment's servers, unless they are running.
func (r *runner) serversOf(d deployment) (*servers, error) {
	if s := r.running[d]; s != nil {
		return s, nil
	}
	s := &servers{deployment: d}
	r.running[d] = s
	return s, s.start()
}

func (r *runner) close() {
	for _, s := range r.running {
		for _, proxy := range s.proxies {
			_ = proxy.Close()
		}
		for _, server := range s.all {
			server.Close()
		}
	}
	clear(r.running)
}

func (s *servers) start() error {
	var config []string
	if s.cluster {
		config = []string{"cluster-enabled yes"}
	}
	for i := range s.nodes {
		server, err := testredis.Launch(config...)
		if err != nil {
			return err
		}
		s.all, s.addrs, s.started = append(s.all, server), append(s.addrs, server.Addr), time.Now()
		if s.delay > 0 {
			proxy, err := startProxy(server.Addr, s.delay)
			if err != nil {
				return err
			}
			s.proxies, s.addrs[i] = append(s.proxies, proxy), proxy.Addr().String()
		}
	}
	if s.cluster {
		return formCluster(s.addrs)
	}
	return nil
}

// prepare waits until the servers are settled, empties them, and freezes those that are to be.
func (s *servers) prepare() error {
	time.Sleep(time.Until(s.started.Add(settled)))
	for i, server := range s.all {
		admin := newAdmin(server.Addr)
		err := errors.Join(server.Thaw(), admin.FlushAll(context.Background()).Err(), admin.Close())
		if err == nil && i >= s.nodes-s.frozen {
			err = server.Freeze()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
