// Package protocol makes every decision about a lock: when to ask, wait, renew and
// release, what the nodes' votes mean, and when a lease is lost.
//
// It has no goroutine, mutex, context, clock or Redis client. A [Client] is told
// what happened, by one caller at a time, and tells its [Driver] what to do. The same
// inputs and seed give the same outputs, so it can be simulated.
//
// A [Lease] has a hold for each of its keys, and a hold is one token on one key. One
// server is a quorum of one, and only the scripts know whom each kind of lock admits.
//
//	client.go      the inputs and outputs
//	errors.go      why a call fails or a lease is lost
//	spec.go        what describes a lock
//	request.go     what is sent to a node, and what it answers
//	quorum.go      what a majority is
//	round.go       one request to every node, and the tally of their votes
//	retry.go       when to try again, and when to give up
//	timer.go       the timers, in one heap
//	lease.go       a lease's states, and every way to lose one
//	hold.go        a hold's states
//	nodestate.go   what a hold may have left on each node
//	acquirer.go    taking a lease's keys in order
//	begin.go       what may come between holding them and the lease
//	ask.go         asking for one key
//	waiter.go      a ticket in a queue, and its hand-over
//	queue.go       one heartbeat for all of a key's waiters
//	topic.go       whether wake-ups arrive
//	renew.go       renewing
//	check.go       reading held keys between renewals
//	server.go      who a node's servers are, and the pause when one is replaced
//	unlock.go      ending a lease, and what its caller is told
//	abandon.go     ending a lease and leaving its keys
//	release.go     removing a token from the nodes
//	redlock.go     what only a Redlock does
//	query.go       repeating a request until enough nodes have answered
//	leasecalls.go  Extend, Fence and Downgrade
//	slot.go        a semaphore holder's number
//	keycalls.go    Remove, and Query, which runs scripts for higher layers
//	waits.go       what the deadlock detector needs to know
//	tx.go          what Lease.Tx needs of a lease
//
// Three rules keep late and repeated requests harmless:
//
//   - No request shortens a hold.
//   - Once a token has been released from a key on any node, it is never asked for
//     on that key again.
//   - A release is sent again after any acquire that may have overtaken it.
package protocol
