package sidebyside

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

// Each fixture was recorded from a build of the commit that released its format:
// 97aa8d7, ff1bc2b and a672c2f.
const lastReleasedFormat = 3

// onFixtures runs test for each format, on a miniredis that has what its release stored. The clock
// reads skew from when that was recorded.
func onFixtures(t *testing.T, skew time.Duration, test func(e *testenv.Env, format int, stored fixture)) {
	t.Parallel()
	for format := 1; format <= lastReleasedFormat; format++ {
		t.Run(fmt.Sprint("format ", format), func(t *testing.T) {
			var stored fixture
			text, err := os.ReadFile(fixturePath(format))
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(text, &stored))
			testenv.Fake(1)(t, func(e *testenv.Env) {
				time.Sleep(time.Until(stored.At.Add(skew)))
				e.Ctx = e.Context() // the other has run out in the years that have passed
				stored.restore(e)
				test(e, format, stored)
			})
		})
	}
}

func (stored fixture) restore(e *testenv.Env) {
	_, err := e.Redis.Pipelined(e.Ctx, func(p redis.Pipeliner) error {
		for name, key := range stored.Keys {
			if key.String != "" {
				p.Set(e.Ctx, name, key.String, 0)
			}
			for field, value := range key.Hash {
				p.HSet(e.Ctx, name, field, value)
			}
			for member, score := range key.Sorted {
				p.ZAdd(e.Ctx, name, redis.Z{Member: member, Score: score})
			}
			p.PExpire(e.Ctx, name, key.TTL)
		}
		return nil
	})
	require.NoError(e, err)

	// A release would skip the stored waiters if nobody listened on their channel.
	listener := e.Redis.PSubscribe(e.Ctx, "redislock:*")
	e.Cleanup(func() { require.NoError(e, listener.Close()) })
	_, err = listener.Receive(e.Ctx)
	require.NoError(e, err)
}

func TestStoredHoldersAndWaitersAreShownWhole(t *testing.T) {
	onFixtures(t, 0, func(e *testenv.Env, format int, stored fixture) {
		listed := map[string]redislock.Status{}
		for status, err := range e.Locker().List(e.Ctx, "") {
			require.NoError(e, err)
			listed[status.Key] = status
		}
		require.Equal(e, listed["multi"].Holders[0].Metadata, listed["multi too"].Holders[0].Metadata)
		for _, s := range scenes(format) {
			got, want := listed[s.key], s.status(stored.PID)
			for i, h := range got.Holders {
				require.NotEmpty(e, h.ID, s.key)
				require.InDelta(e, time.Hour, h.Left, float64(patience), s.key)
				if format > 1 || want.Kind != redislock.KindMutex { // the first format has no time for a mutex
					require.WithinDuration(e, stored.At, h.Since, patience, s.key)
				}
				got.Holders[i].ID, got.Holders[i].Left, got.Holders[i].Since = "", 0, time.Time{}
			}
			require.ElementsMatch(e, want.Holders, got.Holders, s.key) // some were taken in the same ms
			got.Holders, want.Holders = nil, nil
			require.Equal(e, want, got)
		}
	})
}

// status returns what Inspect must say of the scene, apart from IDs and times.
func (s scene) status(pid int) redislock.Status {
	last := s.holds[len(s.holds)-1] // which has the lowest limit
	want := redislock.Status{Key: s.key, Kind: last.Kind, Permits: last.Permits, Waiting: len(s.waits)}
	if s.ending == downgraded {
		want.Kind = redislock.KindShared
	}
	for _, r := range s.holds {
		h := redislock.Holder{Host: recordedHost, PID: pid, Owner: r.Owner, Metadata: r.Metadata, Weight: r.Weight}
		h.Kept, h.Revoked = s.ending == unlocked || s.ending == succeeded || s.ending == computed, s.ending == revoked
		if s.ending == waiting {
			h.WaitsFor = "awaited"
		}
		want.Holders = append(want.Holders, h)
	}
	for _, r := range s.waits {
		want.Waiters = append(want.Waiters, redislock.Waiter{Host: recordedHost, PID: pid, Metadata: r.Metadata, Kind: r.Kind, Priority: r.Priority})
	}
	return want
}

func TestStoredHoldsExcludeAndResumeAndStoredWaitersAreServedInOrder(t *testing.T) {
	onFixtures(t, 0, func(e *testenv.Env, format int, stored fixture) {
		l := e.Locker()
		for _, s := range scenes(format) {
			e.Refused(l.Mutex(s.key))
			for _, token := range stored.Tokens[s.key] {
				if token == "" || s.ending == revoked { // no lease can have such a hold
					require.NoError(e, l.ForceUnlock(e.Ctx, s.key))
					continue
				}
				lease, err := l.Resume(e.Ctx, s.key, token)
				require.NoError(e, err, s.key)
				e.Unlock(lease)
			}
			for _, r := range s.waits {
				holders := e.Status(l, s.key).Holders
				require.Len(e, holders, 1, s.key)
				require.Equal(e, []any{r.Metadata, r.Weight}, []any{holders[0].Metadata, holders[0].Weight}, s.key)
				require.NoError(e, l.ForceUnlock(e.Ctx, s.key))
			}
			e.Take(l.Mutex(s.key))
		}
	})
}

// The clock is behind, so only the stored counter can make the fence grow.
func TestFencesGoOnFromTheStoredCounter(t *testing.T) {
	onFixtures(t, -time.Minute, func(e *testenv.Env, _ int, stored fixture) {
		require.Subset(e, slices.Collect(maps.Keys(stored.Fences)), keyForms)
		l := e.Locker()
		for key, last := range stored.Fences {
			lease, err := l.Resume(e.Ctx, key, stored.Tokens[key][0])
			require.NoError(e, err)
			require.Equal(e, last+1, e.Fence(lease), key)
		}
	})
}

func TestStoredSuccessIsNotRunAgain(t *testing.T) {
	onFixtures(t, 0, func(e *testenv.Env, format int, _ fixture) {
		for _, s := range scenes(format) {
			want, isJob := map[ending]string{succeeded: "", computed: recordedResult}[s.ending]
			if !isJob {
				continue
			}
			result, ran, err := e.Locker().Mutex(s.key).Once(e.Ctx, 0, time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
			require.NoError(e, err)
			require.Equal(e, []any{want, false}, []any{string(result), ran}, s.key)
		}
	})
}
