package recipes_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/jonboulle/clockwork"
	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/require"

	"github.com/redislock/redislock/recipes"
)

// A skewedClock is a host's clock that is ahead by skew.
type skewedClock struct {
	clockwork.Clock
	skew time.Duration
}

func (c skewedClock) Now() time.Time                  { return time.Now().Add(c.skew) }
func (c skewedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
func (c skewedClock) Until(t time.Time) time.Duration { return t.Sub(c.Now()) }

// Parse skews robfig/cron, which has no clock to replace, through its schedules.
func (c skewedClock) Parse(spec string) (cron.Schedule, error) {
	schedule, err := cron.ParseStandard(spec)
	return skewedSchedule{schedule, c.skew}, err
}

type skewedSchedule struct {
	cron.Schedule
	skew time.Duration
}

func (s skewedSchedule) Next(t time.Time) time.Time {
	return s.Schedule.Next(t.Add(s.skew)).Add(-s.skew)
}

func TestEachTickIsDoneOnceDespiteSkewedClocks(t *testing.T) {
	for name, start := range map[string]func(*testing.T, recipes.Job, skewedClock){
		"gocron": func(t *testing.T, job recipes.Job, clock skewedClock) {
			s, err := gocron.NewScheduler(gocron.WithClock(clock))
			require.NoError(t, err)
			require.NoError(t, job.AddToGocron(s))
			s.Start()
			t.Cleanup(func() { require.NoError(t, s.Shutdown()) })
		},
		"robfig": func(t *testing.T, job recipes.Job, clock skewedClock) {
			c := cron.New(cron.WithParser(clock))
			require.NoError(t, job.AddToCron(t.Context(), c))
			c.Start()
			t.Cleanup(func() { <-c.Stop().Done() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				runs := map[string]int{}
				work := func(_ context.Context, tick time.Time) error {
					time.Sleep(5 * time.Second)
					mu.Lock()
					defer mu.Unlock()
					minute := tick.Format("15:04")
					if runs[minute]++; minute == "00:03" && runs[minute] == 1 {
						return errors.New("this run fails")
					}
					return nil
				}
				// The second fires while the first is at work, and the third after the next tick has begun.
				skews := []time.Duration{25 * time.Second, 23 * time.Second, -45 * time.Second}
				time.Sleep(50 * time.Second) // synctest begins at midnight
				for i, instance := range fleet(t, len(skews)) {
					clock := skewedClock{clockwork.NewRealClock(), skews[i]}
					start(t, recipes.Job{Name: "report", Spec: "* * * * *", Zone: "UTC", Locker: instance.lock, Now: clock.Now, Work: work}, clock)
				}
				time.Sleep(4*time.Minute + 10*time.Second)
				mu.Lock()
				defer mu.Unlock()
				require.Equal(t, map[string]int{"00:01": 1, "00:02": 1, "00:03": 2, "00:04": 1, "00:05": 1}, runs)
			})
		})
	}
}

func TestJobThatStartsLateNamesItsOwnTick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ticks := make(chan string, 10)
		work := func(_ context.Context, tick time.Time) error {
			ticks <- tick.Format(time.TimeOnly)
			return nil
		}
		lateness := []time.Duration{0, 40 * time.Second, 7 * time.Minute}
		for i, instance := range fleet(t, len(lateness)) {
			c := cron.New(cron.WithChain(func(job cron.Job) cron.Job {
				return cron.FuncJob(func() {
					time.Sleep(lateness[i])
					job.Run()
				})
			}))
			job := recipes.Job{Name: "report", Spec: "10,20 * * * *", Zone: "UTC", Locker: instance.lock, Now: time.Now, Work: work}
			require.NoError(t, job.AddToCron(t.Context(), c))
			c.Start()
			t.Cleanup(func() { <-c.Stop().Done() })
		}
		time.Sleep(30 * time.Minute)
		require.Len(t, ticks, 2)
		require.Equal(t, []string{"00:10:00", "00:20:00"}, []string{<-ticks, <-ticks})
	})
}
