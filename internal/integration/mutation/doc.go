// Package mutation shows that the other tests can fail. It plants faults in every layer of the
// library, one at a time, and requires the test that each names to catch it:
//
//	go test ./internal/integration/mutation -mutations -timeout 1h
//
// -run 'ChecksCatchFaults/NAME' plants only one. -run FaultsFitTheSource, which CI runs, plants
// none: it checks that each fault still fits the source and names a test that exists. Without
// -mutations, every test here is skipped.
package mutation
