package protocol

// An Inspection says which answers are enough for Inspect.
type Inspection uint8

// The inspections.
const (
	AnyMajority    Inspection = iota // those of a majority, among which any live hold shows
	Sure                             // as many as it takes to tell which holds have a majority
	SureOnReplicas                   // the same, from nodes that may be replicas
)

// Inspect asks what the nodes have at key.
func (c *Client) Inspect(call *Call, key string, how Inspection) {
	if g := c.newKeyCall(call, key); g != nil {
		g.sure = how != AnyMajority
		g.start(nil, Command{Op: OpInspect, Priority: Low, Key: key, OnReplica: how == SureOnReplicas})
	}
}

// FindHold is Inspect with AnyMajority, but leaves out the waiters, and the holds that share
// the key with token's.
func (c *Client) FindHold(call *Call, key, token string) {
	if g := c.newKeyCall(call, key); g != nil {
		g.start(nil, Command{Op: OpInspect, Priority: Low, Key: key, Token: token})
	}
}

// InspectLocks is Inspect for at least one key, and takes whatever is not one of this
// library's locks for a free key.
func (c *Client) InspectLocks(call *Call, keys []string, onReplicas bool) {
	if g := c.newKeyCall(call, keys[0]); g != nil {
		call.Surveys = make([]*Survey, len(keys))
		for _, key := range keys {
			g.start(nil, Command{Op: OpInspect, Priority: Low, Key: key, LocksOnly: true, OnReplica: onReplicas})
		}
	}
}

// Query runs a script on every node, and finishes once a majority has answered. key is the
// lock that it is about. If it waits, it rides out an outage as a waiter does. It works after Close
// too, for cleaning up.
func (c *Client) Query(call *Call, key string, query *Query, waits bool) {
	g := c.newQueryGroup(call)
	g.waits = waits
	g.start(nil, Command{Op: OpQuery, Priority: Normal, Key: key, Query: query})
}

// Remove releases other holders' tokens, of which there is at least one. A plain DEL
// that ran twice would also remove the next holder's.
func (c *Client) Remove(call *Call, key string, tokens []string) {
	c.loseForced(key, tokens)
	g := c.newQueryGroup(call)
	for _, token := range tokens {
		g.start(nil, Command{Op: OpRelease, Priority: Normal, Key: key, Token: token})
	}
}

// newKeyCall starts a call about a key. After Close it finishes the call, and returns nil.
func (c *Client) newKeyCall(call *Call, key string) *queryGroup {
	if c.state == closed {
		c.finish(call, &Error{Kind: Closed, Key: key})
		return nil
	}
	return c.newQueryGroup(call)
}

// RoundTrip is about how long a majority takes to answer, or 0 if none has yet.
func (c *Client) RoundTrip() Time { return c.roundTrip() }
