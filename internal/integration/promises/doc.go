// Package promises tries the library's features together, through the public API. It has only tests.
//
// rapid draws a scenario: a few Lockers on one miniredis or a Redlock, calls of any kind with any
// options, and faults (scenario_test.go). It runs on testing/synctest's clock (world_test.go), and
// each call is recorded (calls_test.go, holder_test.go). The record is then judged by
// docs/guarantees.md (judge_test.go), and nothing may be left behind (aftermath_test.go).
//
// The seed fixes the scenarios, but not the order of goroutines or the library's own jitter. So a
// rule must hold for every schedule, and a failure that rapid cannot repeat is still a failure.
//
// For a longer run with other scenarios:
//
//	go test ./internal/integration/promises -rapid.seed 0 -rapid.checks 20000 -timeout 0
package promises
