package recipes

import (
	"context"
	"errors"

	"github.com/redislock/redislock"
)

var errOutranked = errors.New("an instance of a higher rank is waiting to lead")

// LeadByRank calls lead whenever no running instance has a higher rank, from 0 to 9. It
// returns when ctx ends, or when lead returns of its own accord.
func LeadByRank(ctx context.Context, locker *redislock.Locker, rank int, lead func(context.Context) error) error {
	term := func(ctx context.Context) error {
		ctx, stepDown := context.WithCancelCause(ctx)
		defer stepDown(nil)
		go func() {
			select {
			case <-redislock.LeaseFrom(ctx).Wanted(rank + 1):
				stepDown(errOutranked)
			case <-ctx.Done():
			}
		}()
		return errors.Join(lead(ctx), context.Cause(ctx))
	}
	for {
		err := locker.Mutex("leader", redislock.WithPriority(rank)).Lead(ctx, term)
		if !errors.Is(err, errOutranked) {
			return err
		}
	}
}
