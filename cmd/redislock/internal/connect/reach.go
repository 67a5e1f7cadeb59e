package connect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redislock/redislock"
)

// Limit is how long Redis has to give its first answer.
const Limit = 10 * time.Second

// glanceLimit is how long Redis has to answer a look that the command can do without.
const glanceLimit = 2 * time.Second

// askEvery paces the requests to a server that is not ready.
const askEvery = 100 * time.Millisecond

// Reach gives Redis, or most servers of a Redlock, Limit to be ready for a request about key. Call
// it first. The library's calls would either give up at once on a server that is starting, or wait
// out a long outage, which is wrong for a mistyped address. Reach only reads, so that no write is
// ever repeated.
func (d *Deployment) Reach(ctx context.Context, key string) error {
	ctx, cancel := context.WithTimeout(ctx, Limit)
	defer cancel()
	answers := make(chan error, len(d.Endpoints))
	for _, e := range d.Endpoints {
		go func() {
			answers <- Await(ctx, func(ctx context.Context) error {
				pipe := e.Client.Pipeline() // whose connection the Locker goes on to use
				pipe.Exists(ctx, d.Prefix+key)
				_, err := pipe.Exec(ctx)
				if cluster, ok := e.Client.(*redis.ClusterClient); ok && NotReady(err) {
					cluster.ReloadState(ctx) // go-redis would keep a slot map that has gaps
				}
				return err
			})
		}()
	}
	for ready, failed := 0, 0; ready <= len(d.Endpoints)/2; {
		err := <-answers
		if NotReady(err) {
			err = fmt.Errorf("no answer in %v: %w", Limit, err)
		} else if !redis.IsAuthError(err) { // which a long request would get as a protocol error
			ready++
			continue
		}
		if failed++; failed*2 >= len(d.Endpoints) {
			if d.Topology == Redlock {
				err = fmt.Errorf("no majority: %w", err)
			}
			return fmt.Errorf("%w: %q: %w", redislock.ErrUnavailable, key, err)
		}
	}
	return nil
}

// Await repeats ask while the server is NotReady and ctx lasts. It returns the last outcome.
func Await(ctx context.Context, ask func(context.Context) error) error {
	last := context.DeadlineExceeded
	outcomes := make(chan error, 1)
	for next := time.After(0); ; {
		select {
		case <-ctx.Done():
			return last
		case <-next:
			go func() { outcomes <- ask(ctx) }() // go-redis does not interrupt a read when ctx is cancelled
		case err := <-outcomes:
			if !NotReady(err) {
				return err
			}
			// The deadline cuts the last try short, which says less than the try before it did.
			if failure, ok := errors.AsType[net.Error](err); !ok || !failure.Timeout() {
				last = err
			}
			next = time.After(askEvery)
		}
	}
}

// notReadyReplies are how a server, or a proxy in front of one, says that it cannot serve yet.
var notReadyReplies = []string{
	"LOADING ", "BUSY ", "MASTERDOWN ", "CLUSTERDOWN ", "TRYAGAIN ", "max number of clients",
	"Connection refused", "upstream failure", "no upstream host",
}

// NotReady reports whether err may pass as a server starts or fails over.
func NotReady(err error) bool {
	if _, replied := errors.AsType[redis.Error](err); replied {
		return slices.ContainsFunc(notReadyReplies, func(reply string) bool { return redis.HasErrorPrefix(err, reply) })
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	tlsAlert := op != nil && op.Op == "remote error"
	return err != nil && !badCertificate && !tlsAlert
}

// Status is Inspect, and gives Redis Limit to answer.
func (d *Deployment) Status(ctx context.Context, key string) (redislock.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, Limit)
	defer cancel()
	s, err := d.Inspect(ctx, key)
	return s, Unanswered(ctx, key, err)
}

// Glance is Inspect for a message. One silent node of a Redlock can keep that in doubt, and
// must not use up the time for the real work.
func (d *Deployment) Glance(ctx context.Context, key string) (redislock.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, glanceLimit)
	defer cancel()
	s, err := d.Inspect(ctx, key)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("no sure answer in %v", glanceLimit)
	}
	return s, err
}

// Unanswered makes sure that a call which ctx's Limit has ended is ErrUnavailable.
func Unanswered(ctx context.Context, key string, err error) error {
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && !errors.Is(err, redislock.ErrUnavailable) {
		return NoAnswer(key)
	}
	return err
}

// NoAnswer is the error of a call that Limit has ended.
func NoAnswer(key string) error {
	return fmt.Errorf("%w: %q: no answer in %v", redislock.ErrUnavailable, key, Limit)
}
