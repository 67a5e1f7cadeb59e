// Package transport runs Lua scripts and a few plain commands on a Redis deployment, without
// blocking the caller. It holds everything that is particular to go-redis or to a server's
// wording, and does not know how a lock is stored.
//
// Concurrent requests share pipelines, and a lone one leaves at once. A request that may
// have run is not sent again: that is the caller's decision. (Command.Mergeable is the exception.)
//
// # The way of a request
//
//   - request.go: what the caller supplies and gets back, and the Handler that it implements.
//   - node.go: a Node is one server, Sentinel group or Cluster. Send picks a lane.
//   - lane.go: the queues of one destination, by urgency, and when a pipeline may leave.
//   - weight.go: what a request counts for, by its size, and which requests are kept apart.
//   - window.go: congestion control, which limits the size of pipelines after timeouts.
//   - worker.go: a goroutine that sends one batch at a time, and resends what did not run.
//   - pipeline.go: a batch as go-redis commands, with its WAIT, and their replies.
//   - merge.go: runs many renewals or releases in one command.
//   - cluster.go: finds a key's primary, and follows redirects.
//   - identity.go: finds out which server has answered.
//
// # When things go wrong
//
//   - errors.go: what an error means. A new error reply is a row in the table errorReplies,
//     and a case in errors_test.go. A reply without a row may pass, and may have run.
//   - monitor.go: a timer that notices stuck pipelines, repeated refusals and idle workers.
//   - connections.go: tests or replaces the connections in go-redis's pool.
//
// # Besides scripts
//
//   - subscriber.go and subscriber_connection.go: pub/sub, and whether it can be relied on.
//   - scan.go: SCAN over every primary.
//   - tx.go and tx_*.go: a transaction that runs only if a check under WATCH has passed.
package transport
