package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

// These tests have a pool's jobs wait in ways that the random scripts found to go wrong.

func TestPoolHearsOfItsMembersWhileAJobFromFurtherBackIsHeldAbove(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.InUnit("tokens", startWindow(10, time.Hour)))
		pool := scheduler.NewPool[int](api, "keys")
		pool.Add("large", 1, startWindow(5, time.Second))
		r.startOf(r.submit(pool, "spends both", 0, scheduler.Cost(5), scheduler.CostIn("tokens", 5)))
		pool.Add("small", 2, startWindow(1, time.Second))

		first := r.submit(pool, "first", 0, scheduler.Cost(5), scheduler.CostIn("tokens", 1))
		r.submit(pool, "fits the small member, but not api", 0, scheduler.CostIn("tokens", 10))
		assert.Equal(t, time.Second, r.startOf(first))
	})
}

func TestFallbackPassesAFirstJobThatItCouldNeverTake(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("large", 1, startWindow(5, time.Hour))
		pool.AddFallback("small", 2, time.Second, startWindow(1, time.Hour))
		r.startOf(r.submit(pool, "spends", 0, scheduler.Cost(5)))

		r.submit(pool, "costly", 0, scheduler.Cost(5))
		assert.Zero(t, r.startOf(r.submit(pool, "cheap", 0)))
	})
}
