package statuspage

import (
	"runtime"
	"sync"
	"time"
	"weak"

	"github.com/sluice/sluice/scheduler"
)

const (
	// keysPerSet is how many of a set's busiest keys are read in full.
	keysPerSet = 25

	// A scheduler with more than manyKeys takes milliseconds to read. Its snapshot is reused for
	// reuseFactor times as long as it took, so that all readers together use about 5% of a core.
	manyKeys    = 10_000
	reuseFactor = 20
)

// caches maps a weak pointer to a scheduler to its *statsCache. An entry goes when its scheduler does.
var caches sync.Map

// statsCache has the latest snapshot of a scheduler, if that was costly to take.
type statsCache struct {
	mu      sync.Mutex // is held while a snapshot is taken, so that readers who come together share it
	stats   scheduler.Stats
	expires time.Time
}

// recentStats returns a snapshot of s, which the caller must not change.
func recentStats(s *scheduler.Scheduler) scheduler.Stats {
	key := weak.Make(s)
	entry, known := caches.LoadOrStore(key, new(statsCache))
	if !known {
		runtime.AddCleanup(s, caches.Delete, any(key))
	}
	cache := entry.(*statsCache)
	cache.mu.Lock()
	defer cache.mu.Unlock()

	began := time.Now()
	if began.Before(cache.expires) {
		return cache.stats
	}
	stats := s.Stats(scheduler.MaxKeys(keysPerSet), scheduler.IncludeHistory())
	cache.stats = scheduler.Stats{} // frees an expired snapshot, in case this one is not kept
	if keysVisited(&stats.TargetStats) > manyKeys {
		cache.stats = stats
		cache.expires = time.Now().Add(reuseFactor * time.Since(began))
	}
	return stats
}

// keysVisited estimates how many targets were visited to read t. Below a key that is not listed, only
// targets with queued jobs are, so the jobs stand in for those.
func keysVisited(t *scheduler.TargetStats) int {
	visited := t.KeyCount + len(t.Children)
	unlistedJobs := t.Queued
	for i := range t.Keys {
		visited += keysVisited(&t.Keys[i])
		unlistedJobs -= t.Keys[i].Queued
	}
	if t.KeyCount > len(t.Keys) {
		visited += unlistedJobs
	}
	for i := range t.Children {
		visited += keysVisited(&t.Children[i])
	}
	return visited
}
