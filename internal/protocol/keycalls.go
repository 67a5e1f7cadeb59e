package protocol

// A Query is a script whose meaning is known only above the protocol. It must be safe to run twice.
type Query struct {
	Lock       string // the key that it is about, which picks its shard and which errors name
	Script     string
	Keys, Args []string
	ReplyBytes int  // about how large its reply is, if that may be over a few hundred bytes
	MayDeny    bool // if the ACL denies its key, that counts as an empty reply

	// NextPage makes it an inspection, which is read in pages, gives way to other requests and
	// ends with Close. Given a node's pages so far, it returns the query for the next, nil after
	// the last, or the first query to have the node start again.
	NextPage func(Pages) *Query
	// Enough, if it is not nil, reports whether a majority's answers will do without the others'.
	Enough func(Answers) bool
}

// Pages are what a node has returned to a Query.
type Pages [][]string

// Answers has each node's Pages, or nil where one has not answered.
type Answers []Pages

// Query runs at least one script on every node, and finishes once enough have answered each. If it
// waits, it rides out an outage as a waiter does. But for an inspection it works after Close, for cleaning up.
func (c *Client) Query(call *Call, waits bool, queries ...*Query) {
	urgency := Normal
	if queries[0].NextPage != nil {
		if urgency = Low; c.state == closed {
			c.finish(call, &Error{Kind: Closed, Key: queries[0].Lock})
			return
		}
	}
	g := c.newQueryGroup(call)
	g.waits = waits
	for _, query := range queries {
		g.start(nil, Command{Op: OpQuery, Urgency: urgency, Key: query.Lock, Query: query})
	}
}

// Remove releases other holders' tokens, of which there is at least one. A plain DEL
// that ran twice would also remove the next holder's.
func (c *Client) Remove(call *Call, key string, tokens []string) {
	c.loseForced(key, tokens)
	g := c.newQueryGroup(call)
	for _, token := range tokens {
		g.start(nil, Command{Op: OpRelease, Urgency: Normal, Key: key, Token: token})
	}
}
