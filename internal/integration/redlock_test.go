package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock"
	"github.com/redislock/redislock/internal/testkit/testenv"
)

func TestBareMajoritySpreadsOnceTheOtherNodeIsFree(t *testing.T) {
	testenv.EveryKind(t, []string{"miniredis-redlock"}, func(e *testenv.Env, kind testenv.Maker) {
		for _, obstacle := range []string{"held", "down"} {
			for _, lasts := range []time.Duration{5 * time.Millisecond, 3 * time.Second} {
				key := fmt.Sprint(obstacle, lasts)
				l, ls := e.LinkedLocker()
				for node := range 2 {
					if obstacle == "down" {
						ls[node].Cut()
					} else {
						e.Nodes[node].Set(e.Ctx, key, "theirs", lasts)
					}
				}
				lease := e.Take(kind(l, key))
				time.Sleep(lasts)
				ls.Heal()
				// go-redis itself takes up to a second to dial a server again.
				time.Sleep(map[string]time.Duration{"held": time.Second, "down": 2 * time.Second}[obstacle])
				require.Equal(e, 5, e.Copies(key), key)
				ls[3:].Cut()
				time.Sleep(31 * time.Second) // past the TTL
				e.Unlock(lease)
			}
		}
	})
}

func TestSplitVoteOnAFreeKeyHasAWinner(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]testenv.Maker{"mutex": (*redislock.Locker).Mutex, "reentrant": (*redislock.Locker).Reentrant} {
		t.Run(name, func(t *testing.T) {
			testenv.Fake(3)(t, func(e *testenv.Env) {
				var hosts []*redislock.Locker
				for near := range 3 {
					l, ls := e.WarmLocker()
					e.Unlock(e.TakeAll(kind(l, "connect")))
					ls.Delay(2 * time.Millisecond)
					ls[near].Delay(100 * time.Microsecond)
					hosts = append(hosts, l)
				}
				for tick := range 10 {
					time.Sleep(time.Minute)
					var tries []*testenv.Attempt
					for _, l := range hosts {
						tries = append(tries, testenv.Start(e.Ctx, kind(l, fmt.Sprint(tick)), 0))
					}
					var winners []*redislock.Lease
					for _, a := range tries {
						if err := e.Failure(a); err != nil {
							e.Only(err, redislock.ErrLocked)
						} else {
							winners = append(winners, a.Lease)
						}
					}
					require.Len(e, winners, 1)
					e.Unlock(winners...)
				}
			})
		})
	}
}
