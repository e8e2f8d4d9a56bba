package scheduler_test

import (
	"context"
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

func TestPoolFailsAJobThatCannotOutlastItsMembersPauses(t *testing.T) {
	onRig(t, func(_ *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(1, 0))
		pool := scheduler.NewPool[int](api, "keys")
		pool.Add("only", 1)
		scheduler.Submit(r.ctx, pool, func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			scheduler.Observe(ctx, retryAfter(time.Hour))
			return 0, nil
		})
		r.at(0)
		api.Pause() // so that nothing asks the members

		r.failsAt(time.Second, r.submit(pool, "waits", 0, scheduler.QueueTimeout(time.Minute)), scheduler.ErrQueueTimeout)
	})
}

func TestFallbackCountsASharedQuotaOnce(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		shared := oneIn(time.Second)
		r.add("a", shared)
		r.add("b", shared)
		r.pool.AddFallback("metered", "metered", 10*time.Second)
		r.queue(30, 0)
		r.at(time.Millisecond)
		assert.Len(t, r.started("metered"), 19)
	})
}

func TestRemovingAMemberFailsTheJobsThatOnlyItCouldStart(t *testing.T) {
	onRig(t, func(_ *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("free", 1)
		pool.Add("priced", 2, policy.InUnit("tokens", startWindow(10, time.Hour)))
		r.Pause()
		unpriced := r.submit(pool, "states no tokens", 0)

		pool.Remove("free")
		r.failsAt(0, unpriced, policy.ErrNoCost)
	})
}

func TestRetryThatStartedOutOfTurnStaysBehindOlderJobs(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("large", 1, startWindow(5, time.Minute))
		r.startOf(r.submit(pool, "spends", 0, scheduler.Cost(5)))
		pool.Add("small", 2, startWindow(1, time.Hour))

		older := r.submit(pool, "older", 0, scheduler.Cost(5))
		always := func(error, bool) bool { return true }
		scheduler.Submit(r.ctx, pool, func(context.Context) (int, error) {
			return 0, assert.AnError
		}, scheduler.Retry(scheduler.RetryPolicy{Attempts: 2, If: always}))
		assert.Equal(t, time.Minute, r.startOf(older))
	})
}

func TestIdleMemberTakesAnItemWhileThePoolsOwnJobWaits(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("large", 1, startWindow(5, time.Hour))
		r.startOf(r.submit(pool, "spends", 0, scheduler.Cost(5)))
		pool.Add("small", 2, startWindow(1, time.Hour))
		r.submit(pool, "costly", 0, scheduler.Cost(5))
		r.at(time.Second)

		batcher := scheduler.NewBatcher(pool, 1, func(context.Context, []int) ([]scheduler.Result[time.Duration], error) {
			return []scheduler.Result[time.Duration]{{Value: r.now()}}, nil
		})
		assert.Equal(t, time.Second, r.startOf(batcher.Submit(r.ctx, 0)))
	})
}

func TestCostlyJobSendsNoJobAheadOfItToAFallback(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("main", 1, policy.NewDrip(100, time.Second, 1))
		pool.AddFallback("metered", 2, 5*time.Second)
		r.startOf(r.submit(pool, "spends", 0, scheduler.Cost(100)))

		r.submitN(3, pool, "cheap", 0)
		r.submit(pool, "costly", 0, scheduler.Cost(100))
		r.drain()
		assert.Equal(t, seconds(1, 2, 3), r.started("cheap"))
		assert.Equal(t, seconds(0), r.started("costly"))
	})
}

func TestAwaitedChildLeavesACostlyJobItsPlaceAtAMember(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("main", 1, policy.NewDrip(5, time.Second, 1))
		pool.AddFallback("metered", 2, time.Hour)
		r.startOf(r.submit(pool, "spends", 0, scheduler.Cost(4)))
		r.submit(pool, "costly", 0, scheduler.Cost(5))
		r.at(0)

		scheduler.Submit(r.ctx, r.Scheduler, func(ctx context.Context) (time.Duration, error) {
			return scheduler.Do(ctx, pool, r.job("child", 0))
		})
		r.drain()
		assert.Equal(t, []string{"spends", "costly", "child"}, r.order())
	})
}

func TestChildBorrowsAboveThePoolForAMemberThatComesFree(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", policy.NewGate(3, 0))
		pool := scheduler.NewPool[int](api, "keys")
		pool.Add("first", 1, policy.NewGate(1, 0))
		scheduler.Submit(r.ctx, pool, func(ctx context.Context) (time.Duration, error) {
			scheduler.Submit(ctx, api, func(ctx context.Context) (time.Duration, error) {
				time.Sleep(time.Second)
				return scheduler.Do(ctx, pool, r.job("grandchild", 0))
			})
			return scheduler.Do(ctx, pool, r.job("in its parent's slot", time.Hour))
		})
		r.at(time.Minute)

		pool.Add("second", 2, policy.NewGate(1, 0))
		r.drain()
		assert.Equal(t, seconds(60), r.started("grandchild"))
	})
}

func TestChildThatCameDuringPauseBorrowsAtItsParentsMember(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("first", 1, policy.NewGate(1, 0))
		pool.Add("second", 2, policy.NewGate(1, 0))
		r.submit(pool, "fills the first", time.Hour)
		scheduler.Submit(r.ctx, pool, func(ctx context.Context) (time.Duration, error) {
			r.Pause()
			return scheduler.Do(ctx, pool, r.job("child", 0))
		})
		r.at(time.Minute)

		r.Resume()
		r.drain()
		assert.Equal(t, seconds(60), r.started("child"))
	})
}

func TestMemberStopsSavingForAJobThatIsCancelled(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("small", 1, startWindow(2, time.Hour))
		r.startOf(r.submit(pool, "spends half of the small", 0))
		pool.Add("large", 2, startWindow(5, time.Hour))
		r.startOf(r.submit(pool, "spends the large", 0, scheduler.Cost(5)))
		r.submit(pool, "first", 0, scheduler.Cost(5))
		savedFor := r.submit(pool, "saved for", 0, scheduler.Cost(2))
		cheap := r.submit(pool, "cheap", 0)
		r.at(time.Minute)

		savedFor.Cancel()
		assert.Equal(t, time.Minute, r.startOf(cheap))
	})
}

func TestFallbackLeavesAFirstJobThatARollingWindowHasRoomForInTime(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("main", 1, startWindow(3, time.Minute))
		pool.AddFallback("metered", 2, 15*time.Second)
		r.submit(pool, "early", 0, scheduler.Cost(2))
		r.at(50 * time.Second)
		r.submit(pool, "late", 0)

		assert.Equal(t, time.Minute, r.startOf(r.submit(pool, "waits", 0, scheduler.Cost(2))))
	})
}

func TestChildBorrowsFromItsParentAndNotFromAnAncestorAtWork(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "keys")
		pool.Add("first", 1, policy.NewGate(1, 0))
		pool.Add("second", 2, policy.NewGate(1, 0))
		scheduler.Submit(r.ctx, pool, func(ctx context.Context) (int, error) {
			scheduler.Submit(ctx, pool, func(ctx context.Context) (time.Duration, error) {
				return scheduler.Do(ctx, pool, r.job("grandchild", 0))
			})
			return 0, sleepIn(ctx, time.Hour)
		})
		r.drain()
		assert.Equal(t, seconds(0), r.started("grandchild"))
	})
}
