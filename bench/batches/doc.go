// Package batches compares scheduler.Batcher with dataloadgen in front of x/time/rate.
//
//	go test ./bench/batches -v
//	go test ./bench/batches -run '^$' -bench .
//
// The first command runs on virtual time, so its figures do not depend on the hardware. Items arrive at random (a seeded
// Poisson process) for five minutes, and a call takes 50 ms. An item's latency runs from its arrival to its result.
//
// Sluice is given the limit and the size of a batch, and nothing else. The peer's limiter has the burst that keeps it within
// the same limit. The peer is run with each of 26 waits, and the best for that load stands.
//
// The second command measures CPU time for each item, under a limit that never binds.
package batches
