package testredis

import (
	"sync"
	"time"
)

// A Locker pauses when it first meets a server that has only just started. So that tests can use
// the default options without each waiting for that, servers are started ahead and age side by side.

const (
	// Age is how long a server must have been up for a Locker to be sure that it is not new.
	Age = 3 * time.Second
	// The spares grow from the first of these to the second while tests ask for them.
	minSpares, maxSpares = 12, 40
)

var spares struct {
	sync.Mutex
	kept    bool
	servers []*Server // oldest first
}

// WithAgedServers calls run. Meanwhile Start returns servers that have reached Age, unless it is
// given a configuration. Call it from TestMain.
func WithAgedServers(run func() int) int {
	spares.kept = true
	defer func() {
		for _, s := range spares.servers {
			s.Close()
		}
	}()
	return run()
}

func takeSpare() (*Server, error) {
	spares.Lock()
	defer spares.Unlock()
	for want := min(max(len(spares.servers)+2, minSpares), maxSpares); len(spares.servers) < want; {
		s, err := Launch()
		if err != nil {
			return nil, err
		}
		spares.servers = append(spares.servers, s)
	}
	s := spares.servers[0]
	spares.servers = spares.servers[1:]
	return s, nil
}

// AwaitAge returns once the server has reached Age.
func (s *Server) AwaitAge() { time.Sleep(time.Until(s.started.Add(Age))) }
