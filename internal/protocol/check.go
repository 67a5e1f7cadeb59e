package protocol

import "time"

// Redis can drop a hold at any time, and a renewal would find that out seconds later. So a
// Client reads its holds in between, and learns who their servers are. A check never loses a
// lease. It only puts a hold in doubt, which has it renewed at once.

const (
	// CheckInterval is the time between two rounds of checks, and the age at which a lease joins them.
	CheckInterval = 250 * time.Millisecond

	// One round reads up to maxChecks holds, or checkBytes of their values. More take turns.
	maxChecks  = 100
	checkBytes = 256 << 10
)

// A checker has a timer for as long as its Client has leases.
type checker struct {
	timer    timer
	client   *Client
	requests []*Request // of the latest round
}

func (k *checker) start() { k.client.timers.setNoLater(&k.timer, k.client.now+CheckInterval) }

// timerFired starts a round. The timer also runs without checks, because the driver must read its
// clock now and then to notice that the machine has slept.
func (k *checker) timerFired() {
	c := k.client
	k.withdraw()
	switch oldest := c.held.first; {
	case oldest == nil:
	case c.now < oldest.began+CheckInterval:
		c.timers.set(&k.timer, oldest.began+CheckInterval)
	default:
		if k.start(); c.policy.Checks {
			k.checkServers(k.checkHolds())
		}
	}
}

// withdraw takes back the checks that have not left, so that none pile up for a frozen server.
func (k *checker) withdraw() {
	for _, r := range k.requests {
		k.client.withdraw(r)
	}
	k.requests = nil
}

// checkHolds reads the holds whose turn it is. It returns their servers, and whether those were all.
func (k *checker) checkHolds() (asked map[*server]bool, all bool) {
	c, asked := k.client, map[*server]bool{}
	first := c.held.nextTurn(c.now - CheckInterval)
	for h, holds, bytes := first, 1, 0; ; holds++ {
		for i := range h.nodes {
			s := h.nodes[i].server
			if s == nil || !h.nodes[i].wasGranted() || c.now < s.silentTo || asked[s] && c.now < s.busyTo {
				continue
			}
			// One check is enough to find a server replaced. The rest must not starve renewals.
			r := &Request{Command: h.command(OpCheck, Normal), Node: i, hold: h}
			if !asked[s] {
				r.Urgency = High
			}
			r.Identify, asked[s], k.requests = IdentifyServer, true, append(k.requests, r)
			c.send(r)
		}
		if bytes += len(h.token) + len(h.spec.Holder); holds == maxChecks || bytes >= checkBytes {
			return asked, false
		}
		if h = c.held.nextTurn(c.now - CheckInterval); h == first {
			return asked, true
		}
	}
}

// checkServers asks the other servers who they are, if they may have holds that were not read.
func (k *checker) checkServers(asked map[*server]bool, allHoldsRead bool) {
	c := k.client
	for i := range c.nodes {
		for _, s := range c.nodes[i].servers {
			if !asked[s] && s.ID != "" && c.now >= s.silentTo && (!allHoldsRead || s.usedAt > c.now-CheckInterval) {
				asked[s], k.requests = true, append(k.requests, c.askWhoHas(i, s))
			}
		}
	}
	for s := range asked {
		s.silentTo = c.now + maxSilence
	}
}

// checkAnswered is told of a check's outcome.
func (c *Client) checkAnswered(r *Request, reply *Reply) {
	h := r.hold
	if h == nil {
		for _, s := range c.nodes[r.Node].servers {
			if s.Key == r.Key {
				s.silentTo = 0
			}
		}
		if reply.Status == Failed {
			c.askAgain(r)
		}
		return
	}
	s := h.nodes[r.Node].server
	if s.silentTo = 0; reply.Status != Failed && r.Urgency != High {
		s.busyTo = c.now + min(2*(c.now-r.Sent-c.nodes[r.Node].roundTrip), maxSilence)
	}
	if reply.Status == No && h.state == holdHeld && h.doubtedAt == 0 {
		h.doubt()
	}
}

// ClockJumped tells that much time may have passed at once, as when the machine has slept.
func (c *Client) ClockJumped() { c.doubtAll() }

func (c *Client) doubtAll() {
	for l := c.held.first; l != nil; l = l.next {
		for _, h := range l.holds {
			h.doubt()
		}
	}
}

// doubt has a held hold renewed at once, and until a renewal gives its verdict.
func (h *hold) doubt() {
	h.doubtedAt, h.renewAt = h.client.now, h.client.now
	h.scheduleRenewal()
}

// nextTurn returns each hold in turn, of the leases that had begun by the given time. The first must have.
func (list *leaseList) nextTurn(begunBy Time) *hold {
	l := list.turn
	if l == nil || l.began > begunBy {
		l = list.first
	}
	h := l.holds[l.turn]
	if list.turn, l.turn = l, (l.turn+1)%int32(len(l.holds)); l.turn == 0 {
		list.turn = l.next
	}
	return h
}
