package transport

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock/internal/protocol"
	"github.com/redislock/redislock/internal/work"
)

// A Listener is called with no mutex held.
type Listener interface {
	// Message may be called concurrently.
	Message(payload string)
	// DeliveryChanged is called, in order, when a topic's delivery changes from what was last
	// reported, at first Unreachable, and after each new subscription. Messages sent before
	// it may have been lost.
	DeliveryChanged(topic string, r protocol.DeliveryMode)
}

// A Subscriber has connections and goroutines only while it has topics. Its methods
// never block, and never call the Listener themselves.
type Subscriber struct {
	client   redis.UniversalClient
	cluster  Cluster // nil unless client is one
	channel  string
	listener Listener
	work     *work.Group

	mu      sync.Mutex // guards the fields below, and every topic, server and connection
	topics  map[string]*topic
	changed []*topic // to be looked at before the next full review
	review  bool     // all topics are to be looked at
	classic server
	shards  map[string]*server // by address
	wake    chan struct{}      // nil unless run is running
	closed  bool
}

type topic struct {
	name      string
	shard     *server
	asked     *connection // where SSUBSCRIBE was sent
	confirmed bool
	reported  protocol.DeliveryMode
	through   *connection // what the report rested on
}

// NewSubscriber returns a Subscriber whose goroutines are counted in g.
func NewSubscriber(client redis.UniversalClient, channel string, l Listener, g *work.Group) *Subscriber {
	cluster, _ := client.(Cluster)
	return &Subscriber{
		client: client, cluster: cluster, channel: channel, listener: l, work: g,
		topics: map[string]*topic{}, shards: map[string]*server{}, classic: server{client: client},
	}
}

// Add starts listening for a topic, which on a Cluster is a hash tag. Adding it
// again does nothing.
func (s *Subscriber) Add(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.topics[name] != nil {
		return
	}
	t := &topic{name: name}
	s.topics[name], s.changed = t, append(s.changed, t)
	if s.wake == nil {
		wake := make(chan struct{}, 1)
		s.wake = wake
		s.work.Go(func() { s.run(wake) })
	}
	signal(s.wake)
}

// Remove stops listening for a topic. A report that was on its way may still come.
func (s *Subscriber) Remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[name]; t != nil {
		delete(s.topics, name)
		s.assign(t, nil)
		signal(s.wake)
	}
}

// Reconnect replaces the connection that a topic was reported on, for when the
// primary says that nobody listens. It does nothing if that has already ended.
func (s *Subscriber) Reconnect(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if t := s.topics[name]; t != nil && t.through != nil {
		s.failed(t.through, nil)
	}
}

// Close removes all topics for good.
func (s *Subscriber) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, t := range s.topics {
		s.assign(t, nil)
	}
	clear(s.topics)
	signal(s.wake)
}

func (s *Subscriber) run(wake chan struct{}) {
	timer := time.NewTimer(retryPause)
	defer timer.Stop()
	for due := false; ; {
		if !s.step(due) {
			return
		}
		select {
		case <-wake:
			due = false
		case <-timer.C:
			due = true
			timer.Reset(retryPause)
		}
	}
}

// step brings the connections in line with the topics, and reports the changes. If
// due, it also follows the slot map and repeats what is unconfirmed. It returns
// false when there are no topics.
func (s *Subscriber) step(due bool) bool {
	s.mu.Lock()
	topics := s.changed
	if s.review || due && s.cluster != nil {
		for _, t := range s.topics {
			topics = append(topics, t)
		}
	}
	s.changed, s.review = nil, false
	for _, shard := range s.shards {
		if shard.topics == 0 {
			shard.hangUp()
		}
	}
	if len(s.topics) == 0 {
		s.classic.hangUp()
		s.wake = nil
		s.mu.Unlock()
		return false
	}
	s.connect(&s.classic, s.channel)
	s.mu.Unlock()

	for _, t := range topics {
		var primary *redis.Client
		if s.cluster != nil {
			primary, _ = s.cluster.MasterForKey(context.Background(), t.name) // if none, the next review tries again
		}
		if delivery, news := s.update(t, primary, due); news {
			s.listener.DeliveryChanged(t.name, delivery)
		}
	}
	return true
}

// update subscribes t on its primary, if it has one. It returns t's delivery, and
// whether that is to be reported.
func (s *Subscriber) update(t *topic, primary *redis.Client, repeat bool) (delivery protocol.DeliveryMode, news bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[t.name] != t {
		return protocol.Unreachable, false
	}
	if primary != nil {
		s.subscribe(t, primary, repeat)
	}
	var through *connection
	switch classic := s.classic.conn; {
	case t.confirmed && t.asked == t.shard.conn:
		delivery, through = protocol.Sharded, t.asked
	case classic == nil || !classic.confirmed:
	case s.cluster == nil:
		delivery, through = protocol.Direct, classic
	case t.shard != nil && t.shard.refuses:
		delivery, through = protocol.Broadcast, classic
	}
	news = delivery != t.reported || through != t.through
	t.reported, t.through = delivery, through
	return delivery, news
}

func (s *Subscriber) subscribe(t *topic, primary *redis.Client, repeat bool) {
	addr := primary.Options().Addr
	if s.shards[addr] == nil {
		s.shards[addr] = &server{sharded: true}
	}
	shard := s.shards[addr]
	shard.client = primary
	s.assign(t, shard)
	if shard.conn == nil {
		s.connect(shard, s.shardChannel(t))
		t.asked, t.confirmed = shard.conn, false
	} else if t.asked != shard.conn || repeat && !t.confirmed {
		shard.conn.send(change{s.shardChannel(t), true})
		t.asked, t.confirmed = shard.conn, false
	}
}

// assign moves t to a shard, or to none.
func (s *Subscriber) assign(t *topic, shard *server) {
	if t.shard == shard {
		return
	}
	if t.shard != nil {
		t.shard.topics--
		if t.asked != nil && t.asked == t.shard.conn {
			t.asked.send(change{s.shardChannel(t), false})
		}
	}
	if t.shard, t.asked, t.confirmed = shard, nil, false; shard != nil {
		shard.topics++
	}
}

func (s *Subscriber) shardChannel(t *topic) string { return s.channel + "{" + t.name + "}" }

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
