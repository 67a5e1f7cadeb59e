package redislock

import (
	"errors"
	"hash/crc32"
	"sync/atomic"
	"time"
)

const (
	// heartbeat is how often a waiter asks again. That keeps its place, and finds
	// within a second whatever no message announced.
	heartbeat = 800 * time.Millisecond
	// minNap limits a waiter to a few requests a second, however short the TTL it waits out.
	minNap = 250 * time.Millisecond
	// patience is how long a place outlives its last heartbeat, and so how long
	// dead waiters can hold up the queue.
	patience = 3 * time.Second
	// claimDelay is when a lease that was handed over first renews. Most contended
	// holds are over by then, and save the request.
	claimDelay = 100 * time.Millisecond
)

// A seeker is one call's pursuit of one key.
type seeker struct {
	*hold    // replaced when its token is spent
	deadline time.Time
	waiter   *waiter // nil until it first asks to be queued
	outage   outage
	refused  bool // by the latest request that had an outcome
	splits   int  // refusals in a row on which some nodes said yes
}

// seek is the one wait loop. It adds a hold to the tenure, or leaves nothing behind.
func (s *seeker) seek() (err error) {
	t := s.tenure
	ctx, l := t.root.ctx, t.lock.locker
	defer func() {
		if s.waiter != nil {
			l.inbox.leave(s.waiter)
		}
		if err != nil {
			s.abandon(forGood)
		}
	}()

	for grab := t.lock.kind == KindMutex && !l.contention.recent(s.key); ctx.Err() == nil; grab = false {
		stay := s.patient()
		votes, ok := l.await(ctx, whenLikely, s.outage.left(), func(p *poll) { s.ask(p, grab, stay) })
		var nap time.Duration
		switch {
		case !ok:
			continue
		case votes.agreed() && t.adoptGrant(s.hold, votes):
			return nil
		case votes.agreed() || !votes.answered():
			nap, err = s.failed(votes)
		case grab:
			s.refused = true
			s.abandon(forGood) // only the script can queue it, or tell a key that is free after all
			continue
		default:
			nap, err = s.turnedAway(votes, stay)
		}
		if err != nil {
			return err
		}
		if stay {
			nap = min(nap, time.Until(s.deadline))
		}
		if !s.refused {
			sleep(ctx, nap)
		} else if s.waiter.sleep(ctx, nap) && s.claim(votes.sent) {
			return nil
		}
	}
	if s.refused {
		return keyError(ErrLocked, s.key, ctx.Err())
	}
	return s.outage.interrupted(s.key, ctx.Err())
}

func (s *seeker) patient() bool { return time.Now().Before(s.deadline) }

func (s *seeker) ask(p *poll, grab, stay bool) {
	if s.released {
		// A release may still be on its way to some node, and would undo a new grant
		// of the same token there.
		s.hold = s.successor()
	}
	switch {
	case grab:
		s.grab(p)
	case !stay:
		s.acquire(p, lastTry)
	default:
		if s.waiter == nil {
			s.waiter = s.tenure.lock.locker.inbox.join()
			s.ticket = s.waiter.ticket
		}
		s.acquire(p, s.waiter.nextTry())
	}
}

// turnedAway returns how long to wait for a message after a refusal.
func (s *seeker) turnedAway(votes tally, stay bool) (time.Duration, error) {
	l := s.tenure.lock.locker
	l.contention.note(s.key)
	if !stay {
		return 0, keyError(ErrLocked, s.key, nil)
	}
	s.refused, s.outage = true, outage{}
	l.inbox.listen(s.waiter)
	nap := heartbeat
	if expiry := time.Duration(-votes.low) * time.Millisecond; expiry > 0 && expiry < nap {
		nap = max(minNap, expiry+time.Millisecond)
	}
	if !l.redlock {
		return nap, nil
	}
	s.abandon(forNow)
	if votes.yes == 0 {
		s.splits = 0
		return jitter(nap), nil
	}
	// Rivals may have split the nodes, and then no release will wake anyone.
	s.splits++
	return min(jitter(nap), backoff(2*s.splits)), nil
}

// failed returns how long to back off after a request without a usable answer.
// The token stays, so that the next request finds a grant whose reply was lost.
func (s *seeker) failed(votes tally) (time.Duration, error) {
	if s.refused = false; votes.agreed() {
		votes.cause = errLate
	}
	unreplicated := errors.Is(votes.cause, errUnreplicated)
	if !s.outage.endure(votes, s.patient()) || unreplicated && !s.patient() {
		return 0, keyError(ErrUnavailable, s.key, s.outage.cause)
	}
	if unreplicated || s.tenure.lock.locker.redlock && s.outage.failures%quickTries == 0 {
		s.abandon(forGood) // others may be able to use what this waiter cannot
	}
	return backoff(s.outage.failures), nil
}

// claim starts on a hold that was handed over, without a round trip. Redis keeps
// it for patience after the request that last saw the waiter queued, which was
// sent at asked. It reports false if the waiter has to ask after all.
func (s *seeker) claim(asked time.Time) bool {
	t, cfg := s.tenure, s.tenure.lock.cfg
	if t.lock.locker.redlock || cfg.noWatchdog || cfg.replicas > 0 || cfg.ttl < patience || time.Since(asked) > patience/2 {
		return false
	}
	s.claimed = true
	return t.adopt(s.hold, asked.Add(validity(patience)), time.Now().Add(min(claimDelay, cfg.renewInterval())))
}

// contention remembers when keys were last refused, so that a busy key is not
// grabbed for in vain. Keys may share an entry: it is only a guess.
type contention [256]atomic.Int64

func (c *contention) entry(key string) *atomic.Int64 {
	return &c[uint8(crc32.ChecksumIEEE([]byte(key)))]
}

func (c *contention) note(key string) { c.entry(key).Store(time.Now().UnixNano()) }

func (c *contention) recent(key string) bool {
	noted := c.entry(key).Load()
	return noted != 0 && time.Now().UnixNano()-noted < int64(patience)
}
