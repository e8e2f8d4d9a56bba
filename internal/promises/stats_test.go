package promises_test

import (
	"slices"

	"github.com/sluice/sluice/scheduler"
)

// This file checks what Stats says of a scheduler at rest.

// checkCounts checks the counts of the scheduler as a whole. A batch is one running job.
func (c *checker) checkCounts(stats *scheduler.TargetStats) {
	active := c.count(func(j *job) bool { return j.state == running && !j.Call.onLimiter() })
	c.must(stats.Running == active, "Stats has %d jobs running, not %d", stats.Running, active)
	least, most := c.count((*job).fillsQueue), c.count((*job).mayFillQueue)
	c.must(least <= stats.Queued && stats.Queued <= most, "Stats has %d jobs queued, not %d", stats.Queued, least)

	succeeded := c.count(func(j *job) bool {
		return j.state == done && j.outcome.Err == nil && j.Call != batchCall && !j.Call.onLimiter()
	})
	c.must(stats.Finished == uint64(succeeded), "Stats has %d jobs finished, not %d", stats.Finished, succeeded)
}

// checkNothingLeft checks, long after the last job, that no target counts any, and that the nodes
// of keys and batchers have been dropped. A closed scheduler drops nothing.
func (c *checker) checkNothingLeft(stats *scheduler.TargetStats) {
	c.must(stats.Queued == 0 && stats.Running == 0 && stats.Hold == nil, "Stats still has jobs at %q", stats.Name)
	droppable := stats.KeyCount > 0 || stats.Name == "(batchers)"
	c.must(c.closed || !droppable, "idle nodes are kept at %q", stats.Name)
	for _, below := range slices.Concat(stats.Children, stats.Keys) {
		c.checkNothingLeft(&below)
	}
}
