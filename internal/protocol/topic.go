package protocol

import (
	"maps"
	"slices"
	"time"
)

// A DeliveryMode is how a node's messages get to a Client.
type DeliveryMode uint8

// The delivery modes. With the last two a node can count who listens, and so tell when a
// waiter's process has died.
const (
	Unreachable DeliveryMode = iota
	Broadcast                // through every node of a Cluster
	Direct                   // the subscription is on the node itself
	Sharded                  // it is on the key's own shard of a Cluster
)

// A topic is a subscription that some queues share.
type topic struct {
	name   string
	queues []*queue
	nodes  []subscription
	epoch  uint32 // Client.epoch when it last went live on some node
}

type subscription struct {
	delivery      DeliveryMode
	state         subscriptionState
	resubscribeAt Time // the earliest
	pause         time.Duration
}

type subscriptionState uint8

const (
	unverified subscriptionState = iota // → verified or unheard, by a heartbeat's count of listeners
	verified                            // so entries may say that their waiter listens
	unheard                             // as when it stayed on the old primary in a failover
)

func (c *Client) subscribe(q *queue) {
	name := c.driver.Topic(q.key)
	t := c.topics[name]
	if t == nil {
		t = &topic{name: name, nodes: make([]subscription, len(c.nodes))}
		c.topics[name] = t
		c.driver.Subscribe(name)
	}
	q.topic, q.topicIndex = t, len(t.queues)
	t.queues = append(t.queues, q)
}

func (c *Client) unsubscribe(q *queue) {
	t := q.topic
	last := len(t.queues) - 1
	t.queues[last].topicIndex, t.queues[q.topicIndex] = q.topicIndex, t.queues[last]
	if t.queues = slices.Delete(t.queues, last, last+1); last == 0 {
		delete(c.topics, t.name)
		c.driver.Unsubscribe(t.name)
	}
}

// closeQueues ends the subscriptions, once no waiter is left.
func (c *Client) closeQueues() {
	for _, key := range slices.Sorted(maps.Keys(c.queues)) {
		c.queues[key].close()
	}
}

// Listening tells that a subscription to a node has gone live or has failed. Messages
// sent in between are lost.
func (c *Client) Listening(node int, topic string, delivery DeliveryMode) {
	t := c.topics[topic]
	if t == nil {
		return
	}
	s := &t.nodes[node]
	if s.delivery == Unreachable && delivery == Unreachable {
		return
	}
	s.delivery, s.state = delivery, unverified
	c.epoch++
	t.epoch = c.epoch
	for _, q := range t.queues {
		q.server = nil
		q.askAboutFront()
	}
}

// addRoute says in a request how its waiters listen. A heartbeat verifies that itself.
func (c *Client) addRoute(r *Request) {
	if len(c.topics) == 0 {
		return
	}
	if t := c.topics[c.driver.Topic(r.Key)]; t != nil {
		if s := &t.nodes[r.Node]; s.delivery >= Direct && (s.state == verified || r.Op == OpHeartbeat) {
			r.Delivery, r.Topic = s.delivery, t.name
			// If the subscription ended while r was on its way, its waiter would be taken for dead.
			if q := t.queues[0]; q.size == 0 {
				c.timers.set(&q.timer, c.now+subscriptionLinger)
			}
		}
	}
}

// listenersCounted acts on how many the node found listening at a heartbeat.
func (t *topic) listenersCounted(c *Client, r *Request, listeners int) {
	s := &t.nodes[r.Node]
	switch {
	case r.Delivery < Direct || r.Delivery != s.delivery || r.epoch < t.epoch:
	case listeners > 0:
		s.state, s.pause = verified, 0
	case listeners < 0 && s.delivery == Sharded:
		s.delivery = Broadcast // which the script falls back to
	default:
		// Behind some proxies the count is always 0, so do not keep reconnecting.
		if s.state = unheard; listeners == 0 && c.now >= s.resubscribeAt {
			s.pause = min(max(2*s.pause, MaxBackoff/2), OutageLimit)
			s.resubscribeAt = c.now + s.pause
			c.driver.Resubscribe(r.Node, t.name)
		}
	}
}

// unverified reports whether some node has yet to count this Client among its listeners.
func (t *topic) unverified() bool {
	return slices.ContainsFunc(t.nodes, func(s subscription) bool { return s.delivery >= Direct && s.state == unverified })
}

// isDeaf reports whether no node's wake-ups are known to arrive.
func (q *queue) isDeaf() bool {
	return !slices.ContainsFunc(q.topic.nodes, func(s subscription) bool { return s.delivery != Unreachable && s.state != unheard })
}
