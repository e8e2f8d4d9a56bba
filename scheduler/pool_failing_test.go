package scheduler_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
)

var (
	errBroken  = errors.New("broken")
	retryOnAny = scheduler.Retry(scheduler.RetryPolicy{If: func(error, bool) bool { return true }})
)

// failingAt is a job that fails fast on a member while broken says so.
func (r poolRig) failingAt(broken func(member string) bool) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		member := r.pool.Chosen(ctx)
		r.record(member)
		if broken(member) {
			time.Sleep(time.Millisecond)
			return member, errBroken
		}
		return member, sleepIn(ctx, 100*time.Millisecond)
	}
}

func isDead(member string) bool { return member == "dead" }

func TestBrokenMemberGetsFewJobs(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("dead")
		r.add("sound", startWindow(100, time.Minute))
		for range 300 {
			_, _ = scheduler.Do(r.ctx, r.pool, r.failingAt(isDead))
		}
		assert.Less(t, len(r.started("dead")), 30, "round robin would send it 150")
	})
}

func TestBrokenMembersLoseNoJobThatIsRetried(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("dead", startWindow(1000, time.Minute))
		r.add("gone")
		r.add("sound", startWindow(50, time.Minute))
		var futures []*scheduler.Future[string]
		for range 500 {
			job := r.failingAt(func(member string) bool { return member != "sound" })
			futures = append(futures, scheduler.Submit(r.ctx, r.pool, job, retryOnAny))
		}
		r.results(futures)
		assert.Less(t, r.now(), 10*time.Minute, "the sound member's quota is used in full")
	})
}

func TestMendedMemberComesBack(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("large", policy.NewGate(10, 0))
		r.add("small", startWindow(5, time.Hour))
		job := r.failingAt(func(member string) bool { return member == "large" && r.now() < 5*time.Minute })
		for range 100 {
			scheduler.Submit(r.ctx, r.pool, job, retryOnAny)
		}
		r.at(6 * time.Minute)
		assert.GreaterOrEqual(t, r.Stats().Finished, uint64(99))
		assert.Zero(t, r.Stats().Failed)
	})
}

func TestFailingMemberShowsInStats(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("dead", policy.NewGate(1, 0))
		r.add("small", startWindow(5, time.Hour))
		for range 100 {
			scheduler.Submit(r.ctx, r.pool, r.failingAt(isDead))
		}
		r.at(time.Minute)
		assert.Equal(t, "failing member", r.Stats().Hold.Policy)
	})
}

func TestMemberThatHangsIsLeftAlone(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("hung")
		r.add("sound", oneIn(200*time.Millisecond))
		for range 500 {
			scheduler.Submit(r.ctx, r.pool, func(ctx context.Context) (string, error) {
				if r.pool.Chosen(ctx) == "hung" && r.now() > time.Second {
					return r.where(time.Hour)(ctx)
				}
				return r.where(100 * time.Millisecond)(ctx)
			})
			time.Sleep(100 * time.Millisecond)
		}
		r.at(5 * time.Minute)
		assert.Zero(t, r.Stats().Queued)
		assert.Less(t, len(r.started("hung")), 50)
	})
}

func TestFlakyMemberGetsLessThanItsTurn(t *testing.T) {
	for _, opts := range [][]scheduler.JobOption{nil, {retryOnAny}} {
		onPool(t, func(t *testing.T, r poolRig) {
			for _, name := range []string{"flaky", "a", "b"} {
				r.add(name, policy.NewGate(4, 0))
			}
			var turn atomic.Int64
			job := r.failingAt(func(member string) bool { return member == "flaky" && turn.Add(1)%3 != 0 })
			for range 900 {
				scheduler.Submit(r.ctx, r.pool, job, opts...)
			}
			require.NoError(t, r.Wait(r.ctx))
			assert.LessOrEqual(t, r.Stats().Failed, uint64(100*(1-len(opts))), "round robin would fail 200")
		})
	}
}

func TestBatcherOnAPoolWithABrokenMember(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("sound", startWindow(60, time.Minute))
		r.add("dead", startWindow(60, time.Minute))
		d := doubler{r: r.rig, Batcher: scheduler.NewBatcher(r.pool, 100, func(ctx context.Context, items []int) (intResults, error) {
			if isDead(r.pool.Chosen(ctx)) {
				return nil, errBroken
			}
			return doubled(items), nil
		})}
		d.trickle(150, 200*time.Millisecond, retryOnAny)
		twice := scheduler.Retry(scheduler.RetryPolicy{Attempts: 2, If: func(error, bool) bool { return true }})
		assert.Less(t, d.trickle(1000, 200*time.Millisecond, twice), 4*time.Second)
	})
}

func TestErrorsOnEveryMemberSlowNothing(t *testing.T) {
	for _, share := range []float64{0.1, 0.5, 0.9, 1} {
		onPool(t, func(t *testing.T, r poolRig) {
			r.add("a", oneIn(10*time.Millisecond))
			r.add("b", oneIn(40*time.Millisecond))
			random := rand.New(rand.NewPCG(1, 1))
			for range 2500 {
				fails := random.Float64() < share
				scheduler.Submit(r.ctx, r.pool, r.failingAt(func(string) bool { return fails }))
			}
			require.NoError(t, r.Wait(r.ctx))
			assert.Less(t, r.now(), 22*time.Second, share)
		})
	}
}

func TestFailingMemberTakesWhatNoOtherCould(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("dead")
		r.add("small", tokensAMinute(100))
		r.results(r.queue(1, 0, costing(101)))
		for range 40 {
			_, _ = scheduler.Do(r.ctx, r.pool, r.failingAt(isDead), costing(1))
		}
		before := r.now()
		var attempts atomic.Int64
		_, err := scheduler.Do(r.ctx, r.pool, r.failingAt(func(string) bool { return attempts.Add(1) < 5 }), costing(101), retryOnAny)
		require.NoError(t, err)
		assert.Less(t, r.now()-before, 2*time.Second)
	})
}
