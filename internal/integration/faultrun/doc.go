// Package faultrun checks the library's promises under faults. It has only tests.
//
// Clients contend through the public API on real servers while links and servers
// fail, slots migrate and holders crash. What they see is recorded, and judged
// after each round:
//
//   - No key ever had more holders than its kind admits, and fences only grew. A key
//     that Once or WithMinHold keeps counts as held, and so does a revoked one. A
//     downgraded lease goes on as a reader's, with no gap (checker_test.go).
//     Each of a semaphore's slots, and each key of a Spread, counts as a key.
//   - Where a server loses its data and no option guards against that, the same holds for
//     every holder that could reach the new server in time (defaults_test.go).
//   - A fault or a Revoke explains each lost lease (losses_test.go).
//   - A Once is skipped only after a success, and is not run by a caller that was
//     waiting when it succeeded. Its result is that success's (jobs_test.go).
//   - Locking resumes, and nothing is left behind (aftermath_test.go).
//
// tx_test.go is a run of its own, in which holders move money with Lease.Tx.
//
// To extend it, add a set-up to setups, a fault to a deployment's tracks, a way to
// take a lock to worker.try, or something that a holder does to activities. A call
// that changes what a lease promises must tell the lease's witness. One that ends a
// lease on purpose must note that in the round's troubles.
//
// Plain go test makes a short run, with all set-ups at once. For a longer one:
//
//	go test ./internal/integration/faultrun -run TestFaults -v -timeout 0 -duration 7m
//
// With -busy the clients work flat out, and the set-ups take turns. Adding -seed
// repeats a run's random choices, though not its timing.
package faultrun
