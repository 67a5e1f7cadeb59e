package recipes

import (
	"context"
	"log/slog"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/robfig/cron/v3"

	"github.com/redislock/redislock"
)

// A Job is scheduled on every instance, and each tick is done by one of them.
type Job struct {
	Name   string
	Spec   string // a cron expression of five fields
	Zone   string // such as "UTC" or "Europe/Paris"
	Locker *redislock.Locker
	Now    func() time.Time // the scheduler's clock: time.Now
	Work   func(ctx context.Context, tick time.Time) error
}

// AddToGocron schedules the job with gocron v2.
func (j Job) AddToGocron(s gocron.Scheduler) error {
	schedule, err := cron.ParseStandard(j.spec())
	if err == nil {
		_, err = s.NewJob(gocron.CronJob(j.spec(), false), gocron.NewTask(func(ctx context.Context) { j.run(ctx, schedule) }))
	}
	return err
}

// AddToCron schedules the job with robfig/cron.
func (j Job) AddToCron(ctx context.Context, c *cron.Cron) error {
	schedule, err := cron.ParseStandard(j.spec())
	if err == nil {
		_, err = c.AddFunc(j.spec(), func() { j.run(ctx, schedule) })
	}
	return err
}

// spec names the zone, so that the scheduler and lastTick read it alike on every host.
func (j Job) spec() string { return "CRON_TZ=" + j.Zone + " " + j.Spec }

func (j Job) run(ctx context.Context, schedule cron.Schedule) {
	tick := lastTick(schedule, j.Now().Add(time.Second)) // a timer may fire a little early
	key := "cron:" + j.Name + ":" + tick.Format(time.RFC3339)
	_, err := j.Locker.Once(ctx, key, time.Hour, func(ctx context.Context) error { return j.Work(ctx, tick) })
	if err != nil {
		slog.ErrorContext(ctx, "job failed", "key", key, "err", err)
	}
}

// lastTick returns the latest time on the schedule that is not after now. Neither scheduler
// tells a job which tick it was started for, and it may have been started late.
func lastTick(schedule cron.Schedule, now time.Time) time.Time {
	back := time.Minute
	for schedule.Next(now.Add(-back)).After(now) {
		back *= 2
	}
	tick := schedule.Next(now.Add(-back))
	for next := schedule.Next(tick); !next.After(now); next = schedule.Next(next) {
		tick = next
	}
	return tick.UTC()
}
