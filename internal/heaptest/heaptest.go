// Package heaptest measures the heap, for tests of how much memory the library keeps.
package heaptest

import "runtime"

// Live returns the bytes on the heap that are still in use.
//
// It collects twice, because what a sync.Pool holds outlasts one collection. Otherwise a baseline
// would include what an earlier test left in a pool, and hide as much of the growth that follows.
func Live() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
