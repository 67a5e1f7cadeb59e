// Package manual tests the README and the pages in docs. It has only tests.
//
// It runs the runbook's commands on a real server, in the situations that the runbook
// describes. It also tries the ACL rule, and follows every link. The examples package runs
// the Go code of the README, docs/getting-started.md, docs/testing.md and docs/guarantees.md.
package manual
