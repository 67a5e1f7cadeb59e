package redislock

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// A keyModel is what the scripts are meant to do to one key. It has one
// representation for all kinds, no short cuts, and forgets a hold when it expires.
type keyModel struct {
	now   time.Time
	kind  string               // of the holds, if there are any
	holds map[string]time.Time // when each token's hold ends

	queue    []modelPlace // expired places stay until they are passed over
	queueEnd time.Time
	messages []string // published by the latest request

	fence    int64
	fenceEnd time.Time
}

// A modelCaller is one call of Lock.
type modelCaller struct {
	token, ticket, kind string
	ttl                 time.Duration
	fifo                bool
}

// handedToken is the name under which c is handed the lock.
func (c modelCaller) handedToken() string {
	if c.ttl < patience {
		return c.token + "#claim"
	}
	return c.token
}

type modelPlace struct {
	modelCaller
	try int
	end time.Time
}

func (m *keyModel) advance(d time.Duration) {
	m.now = m.now.Add(d)
	maps.DeleteFunc(m.holds, func(_ string, end time.Time) bool { return !end.After(m.now) })
	if !m.queueEnd.After(m.now) {
		m.queue = nil
	}
	if !m.fenceEnd.After(m.now) {
		m.fence = 0
	}
}

func (m *keyModel) has(token string) bool {
	_, ok := m.holds[token]
	return ok
}

func (m *keyModel) admits(kind string) bool {
	limit := map[string]int{"mutex": 1, "reentrant": 1, "semaphore:2": 2, "semaphore:3": 3}[kind]
	return len(m.holds) == 0 || kind == m.kind && (limit == 0 || len(m.holds) < limit)
}

// grant never shortens a hold, since its holder may be counting on it.
func (m *keyModel) grant(token, kind string, end time.Time) {
	if m.kind = kind; end.After(m.holds[token]) {
		m.holds[token] = end
	}
}

func (m *keyModel) drop(token string) bool {
	defer delete(m.holds, token)
	return m.has(token)
}

func (m *keyModel) leave(ticket string) {
	m.queue = slices.DeleteFunc(m.queue, func(p modelPlace) bool { return p.ticket == ticket })
}

func (m *keyModel) stay(c modelCaller, try int) {
	m.queueEnd = m.now.Add(patience)
	place := modelPlace{c, try, m.queueEnd}
	if i := slices.IndexFunc(m.queue, func(p modelPlace) bool { return p.ticket == c.ticket }); i >= 0 {
		m.queue[i] = place
	} else {
		m.queue = append(m.queue, place)
	}
}

// serve admits or wakes waiters in order, and reports whether the turn of the
// ticket own has come.
func (m *keyModel) serve(own string) bool {
	for len(m.queue) > 0 && m.queue[0].ticket != own {
		p := m.queue[0]
		alive := p.end.After(m.now)
		if alive && !m.admits(p.kind) {
			return false
		}
		if m.queue = m.queue[1:]; !alive {
			continue
		}
		m.messages = append(m.messages, fmt.Sprint(p.ticket, " ", p.try))
		if p.fifo {
			m.grant(p.handedToken(), p.kind, p.end)
		}
		if p.kind == "mutex" || !p.fifo && p.kind != "shared" {
			return false
		}
	}
	return true
}

// yields reports whether c is a reader and the first live waiter is not.
func (m *keyModel) yields(c modelCaller) bool {
	for len(m.queue) > 0 && !m.queue[0].end.After(m.now) {
		m.queue = m.queue[1:]
	}
	return c.kind == "shared" && len(m.queue) > 0 && m.queue[0].kind != "shared"
}

// acquire reports whether c holds the key, and if not whether it is next.
func (m *keyModel) acquire(c modelCaller, try int) (granted, next bool) {
	if granted = m.has(c.token); !granted {
		reenters := strings.HasPrefix(c.kind, "reentrant:") && len(m.holds) > 0 && m.kind == c.kind
		next = m.drop(c.handedToken()) || reenters || c.fifo && m.serve(c.ticket) || !c.fifo && !m.yields(c)
		granted = next && m.admits(c.kind)
	}
	if granted {
		m.grant(c.token, c.kind, m.now.Add(c.ttl))
	} else if try > 0 {
		m.stay(c, try)
		return false, next
	}
	if m.leave(c.ticket); c.fifo {
		m.serve("")
	}
	return granted, next
}

func (m *keyModel) release(c modelCaller, leave bool, keep time.Duration) bool {
	found := m.drop(c.token)
	if !found {
		m.drop(c.handedToken())
	} else if keep > 0 {
		m.holds[c.token+"#kept"] = m.now.Add(keep)
	}
	if leave {
		m.leave(c.ticket)
	}
	m.serve("")
	return found
}

func (m *keyModel) renew(token string, ttl time.Duration) bool {
	if m.has(token) {
		m.grant(token, m.kind, m.now.Add(ttl))
	}
	return m.has(token)
}

func (m *keyModel) drawFence(token string, record int64) int64 {
	if !m.has(token) {
		return 0
	}
	if record == 0 {
		record = max(m.fence+1, m.now.UnixMicro())
	}
	m.fence = max(m.fence, record)
	passed := time.UnixMicro(max(m.fence, m.now.UnixMicro()))
	m.fenceEnd = passed.Add(time.Hour)
	return m.fence
}

// withoutQueue runs f as a request that names the lock key alone.
func (m *keyModel) withoutQueue(f func()) {
	queue, end := m.queue, m.queueEnd
	m.queue = nil
	f()
	m.queue, m.queueEnd = queue, end
}

// left returns the time that each hold has left, and the longest.
func (m *keyModel) left() (each map[string]time.Duration, most time.Duration) {
	each = map[string]time.Duration{}
	for token, end := range m.holds {
		each[token] = end.Sub(m.now)
		most = max(most, each[token])
	}
	return each, most
}

func (m *keyModel) waiting() (n int) {
	for _, p := range m.queue {
		if p.end.After(m.now) {
			n++
		}
	}
	return n
}
