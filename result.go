package redislock

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redislock/redislock/internal/driver"
	"github.com/redislock/redislock/internal/format"
	"github.com/redislock/redislock/internal/protocol"
)

const (
	// maxResult is the size of the largest result that Lock.Once stores.
	maxResult = 1 << 20
	// smallResult is the size of the largest that travels with the release, and with each caller's
	// look at the record. It is shorter than release.lua, so a server that runs that accepts it.
	smallResult = 4 << 10
)

// offerResult arranges for the release of a Once's lease to store result. A large one goes to Redis
// first, while the lease is still renewed. So if it is refused or slow, the success is recorded without it.
func (l *Lease) offerResult(result []byte) {
	lock := l.state.lock
	if len(result) <= smallResult {
		lock.spec.Result = new(string(result))
		return
	}
	ctx, cancel := l.uploadContext()
	defer cancel()
	// A server or a proxy that refuses a large request hangs up, as it would in an outage. It has
	// refused if the upload fails again after a small request has been answered.
	upload := format.UploadResult(lock.keys[0], l.Token(), result)
	if _, err := query(ctx, lock.locker, upload, driver.FewTries); err == nil {
		return
	}
	if _, err := query(ctx, lock.locker, format.ReadSuccess(lock.keys[0], 0), driver.ThroughOutage); err == nil {
		_, _ = query(ctx, lock.locker, upload, driver.FewTries) // the release tells whether it is there
	}
}

// uploadContext ends in time to leave the release a quarter of the lease's present validity. If
// the caller's context or the lease has ended, it allows as long as an Unlock may take.
func (l *Lease) uploadContext() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(l.caller))
	began, reserve := time.Now(), time.Until(l.Until())/4
	go func() {
		defer cancel()
		for tick := time.Tick(25 * time.Millisecond); reserve <= 0 || time.Until(l.Until()) > reserve; {
			if (reserve <= 0 || l.caller.Err() != nil) && time.Since(began) >= protocol.ReleaseLimit {
				return
			}
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

func (s *leaseState) resultStored() (stored bool) {
	s.driver().Run(func(*protocol.Client) { stored = s.core.ResultStored() })
	return stored
}

// readResult returns the result of the success that a call which started at began has met.
func (l *Lock) readResult(ctx context.Context, began time.Time, shared *sharedResult) ([]byte, error) {
	holds, err := l.locker.storedHolds(ctx, l.key())
	if err != nil {
		return nil, err
	}
	var done []string // the token of the success, unless its keep has run out by now
	for _, h := range holds {
		if token, suffix := format.CutSuffix(h.Token); suffix == format.DoneSuffix {
			done = append(done, token)
		}
	}
	if len(done) > 0 && !slices.ContainsFunc(done, format.HasResult) {
		return nil, nil
	}
	asked := time.Now()
	successes, err := query(ctx, l.locker, format.ReadSuccess(l.keys[0], smallResult), driver.FewTries)
	if err != nil {
		return nil, err
	}
	for _, s := range successes {
		// The record can be left from an earlier run, if a later one did not replace it.
		duringCall, keptAtCall := s.Age <= time.Since(began), s.Age-time.Since(began) <= s.Keep
		switch current := slices.Contains(done, s.Token) || duringCall || len(done) == 0 && keptAtCall; {
		case !current:
		case s.Result != nil || !format.HasResult(s.Token):
			return s.Result, nil
		case s.Size > 0:
			return shared.get(ctx, l, s, asked)
		}
	}
	return nil, keyError(ErrNoResult, l.key(), nil)
}

// downloadResult returns the result of a success that was seen in a request made at asked. If a
// later success has replaced it since, it returns the result of that.
func (l *Lock) downloadResult(ctx context.Context, seen *format.Success, asked time.Time) ([]byte, error) {
	for {
		successes, err := query(ctx, l.locker, format.ReadSuccess(l.keys[0], seen.Size), driver.FewTries)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(successes, func(s *format.Success) bool {
			return s.Size >= 0 && (s.Token == seen.Token || s.Age <= time.Since(asked))
		})
		switch {
		case i >= 0 && successes[i].Result != nil:
			return successes[i].Result, nil
		case i < 0 || successes[i].Size <= seen.Size:
			return nil, keyError(ErrNoResult, l.key(), nil)
		}
		seen = successes[i]
	}
}

// sharedResults lets a Locker's concurrent calls of Lock.Once read a large result once. If each read
// its own copy, the replies could fill the server's memory, and it would evict other locks.
type sharedResults struct {
	mu    sync.Mutex
	byKey map[string]*sharedResult
}

// A sharedResult is what the calls on one key share.
type sharedResult struct {
	callers int             // guarded by sharedResults.mu
	ctx     context.Context // ends when the last of them has returned
	cancel  context.CancelFunc

	mu     sync.Mutex
	latest *download
}

// A download is one read of a result. Its outcome is set before done is closed.
type download struct {
	token  string
	done   chan struct{}
	result []byte
	err    error
}

// join counts a call on key until leave is called.
func (r *sharedResults) join(ctx context.Context, key string) (shared *sharedResult, leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byKey == nil {
		r.byKey = map[string]*sharedResult{}
	}
	if shared = r.byKey[key]; shared == nil {
		shared = &sharedResult{}
		shared.ctx, shared.cancel = context.WithCancel(context.WithoutCancel(ctx))
		r.byKey[key] = shared
	}
	shared.callers++
	return shared, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if shared.callers--; shared.callers == 0 {
			delete(r.byKey, key)
			shared.cancel()
		}
	}
}

// get is downloadResult, unless another call has begun that for the same success.
func (s *sharedResult) get(ctx context.Context, l *Lock, seen *format.Success, asked time.Time) ([]byte, error) {
	s.mu.Lock()
	d := s.latest
	if d == nil || d.token != seen.Token || d.err != nil {
		d = &download{token: seen.Token, done: make(chan struct{})}
		s.latest = d
		l.locker.driver.Work.Go(func() {
			result, err := l.downloadResult(s.ctx, seen, asked)
			s.mu.Lock()
			defer s.mu.Unlock()
			d.result, d.err = result, err
			close(d.done)
		})
	}
	s.mu.Unlock()
	select {
	case <-d.done:
		return slices.Clone(d.result), d.err
	case <-ctx.Done():
		return nil, stoppedError(l.key(), ctx.Err())
	}
}
