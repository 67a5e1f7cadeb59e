package driver

import (
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

// Topic, Subscribe, Unsubscribe and Resubscribe are the protocol's outputs. A Cluster
// has a topic for each slot, so that a wake-up can stay on its own shard.

func (d outputs) Topic(key string) string {
	if d.anyCluster {
		return format.Tag(key)
	}
	return ""
}

func (d outputs) Subscribe(topic string) {
	for _, s := range d.subscribers {
		s.Add(topic)
	}
}

func (d outputs) Unsubscribe(topic string) {
	for _, s := range d.subscribers {
		s.Remove(topic)
	}
}

func (d outputs) Resubscribe(node int, topic string) { d.subscribers[node].Reconnect(topic) }

// A listener tells the protocol what one node's subscription hears.
type listener struct {
	driver *Driver
	node   int
}

func (l listener) DeliveryChanged(topic string, mode protocol.DeliveryMode) {
	l.driver.Run(func(c *protocol.Client) { c.Listening(l.node, topic, mode) })
}

func (l listener) Message(payload string) {
	m, ok := l.driver.format.ParseMessage(payload)
	if !ok {
		return
	}
	l.driver.Run(func(c *protocol.Client) {
		switch {
		case m.Done:
			c.JobDone(m.Ticket)
		case m.Sent > 0:
			c.HandedOver(m.Ticket, m.Sent)
		default:
			c.Woken(m.Ticket)
		}
	})
}
