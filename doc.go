// Package redislock provides distributed locks on Redis.
//
//	lock, err := redislock.New(rdb) // a go-redis client: one server, Sentinel or Cluster
//	if err != nil {
//		return err
//	}
//	defer lock.Close()
//
//	return lock.Do(ctx, "order:123", func(ctx context.Context) error {
//		return ship(ctx) // ctx ends if the lock is lost
//	})
//
// Make one [Locker] for the process, and share it. Its methods describe a [Lock], such
// as a [Locker.Mutex] or a [Locker.Semaphore]. Taking a Lock gives a [Lease], which is
// one hold of it. All three are safe for concurrent use. The context that takes a lock is
// also the parent of the lease's. Cancelling it tells the work to stop, but does not unlock.
//
// The Locker renews a lease in the background until it is unlocked. If renewal fails, the
// lease's context ends before Redis can grant the lock to anyone else. Callers that wait
// are served in order of arrival, unless [WithPriority] says otherwise.
//
// # What is not promised
//
// A process can be paused, by the garbage collector or a hypervisor for example, and
// then act after its lease has ended. Where that would do harm, protect the write itself.
// Use [Lease.Tx] for data in the lock's own Redis, and [Lease.Fence] for data anywhere else.
//
// Redis can drop a lock when it restarts or fails over. A Locker therefore checks its locks
// every 250 ms, and begins no lease for 2 s on a server that has replaced another; see
// [WithoutChecks]. Two holders can still overlap if the first cannot reach the new server in
// time, or if the old primary still takes writes. [WithRestartGuard] and [WithReplicas] cover
// those cases. A key that is deleted or evicted is free before its holder hears of it, and a
// [Locker.Once] runs again if Redis has lost its record.
//
// # Taking several locks
//
// Two callers that take the same keys in opposite orders wait for each other. Take the
// keys together with [Locker.Multi], or always in one order. A deadlock that happens all
// the same is reported as [EventDeadlock], and after 30 s one of its waits fails with
// [ErrDeadlock]; see [WithDeadlockTimeout].
//
// # Jobs, leaders and operations
//
// [Locker.Once] runs a job once across all instances, and [Lock.Once] also shares the job's
// result. [Lock.Lead] elects a leader, [Locker.Spread] shares out keys among instances, and
// [Lease.Slot] picks one of a pool. [Locker.Shutdown] passes locks on when a process stops.
//
// [Locker.Inspect], [Locker.List] and [Locker.Watch] show who holds what, and
// [Locker.Revoke] safely frees a lock that is stuck. The package logs nothing; [WithHook]
// receives its events. Package redislocktest provides a Locker for unit tests.
package redislock
