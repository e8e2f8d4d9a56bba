package scheduler_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// trickle submits items at even intervals, and returns the longest that one took.
func (d doubler) trickle(items int, interval time.Duration, opts ...scheduler.JobOption) (longest time.Duration) {
	var all sync.WaitGroup
	var mu sync.Mutex
	for i := range items {
		began, future := time.Now(), d.Submit(d.r.ctx, i, opts...)
		all.Go(func() {
			_, err := future.Await(d.r.ctx)
			assert.NoError(d.r.t, err)
			mu.Lock()
			defer mu.Unlock()
			longest = max(longest, time.Since(began))
		})
		time.Sleep(interval)
	}
	all.Wait()
	return longest
}

func TestBacklogUnderABucketOfTokensGoesInFullBatches(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", ofTokens(perSecond(1000, 60_000))), 100, 0)
		scheduler.AwaitAll(r.ctx, d.add(make([]int, 3001), costing(200)))
		assert.Less(t, len(r.order()), 40)
		assert.InDelta(t, (3001*200-60_000)/1000.0, r.now().Seconds(), 0.01, "no token goes to waste")
	})
}

func TestItemInAHurryEndsTheSavingUp(t *testing.T) {
	for _, hurry := range []scheduler.JobOption{scheduler.Priority(1), scheduler.QueueTimeout(10 * time.Minute)} {
		onRig(t, func(t *testing.T, r *rig) {
			d := r.doubler(r.Endpoint("api", ofTokens(policy.NewRate(quota.Limit{Count: 1, Per: time.Minute}, 100))), 200, 0)
			d.add(make([]int, 140), costing(1))
			r.at(2 * time.Minute)
			require.Len(t, r.order(), 1)
			d.Submit(r.ctx, 1, costing(1), hurry)
			r.at(2*time.Minute + time.Second)
			assert.Len(t, r.order(), 2)
		})
	}
}

func TestLoneCallerIsNotKeptWaitingForOthers(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", startWindow(1000, 24*time.Hour)), 100, 100*time.Millisecond)
		for i := range 500 {
			_, err := d.Submit(r.ctx, i).Await(r.ctx)
			require.NoError(t, err)
			time.Sleep(time.Second)
		}
		assert.Less(t, r.now(), 12*time.Minute, "one wait shows that no other item comes")

		d.trickle(1000, 50*time.Millisecond)
		assert.Less(t, len(r.order()), 520, "batches fill again once items overlap")
	})
}

func TestBatchesAreSpreadOverTheWindowOfTheirRequests(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		for _, limit := range []policy.Policy{startWindow(60, time.Minute), oneIn(time.Second)} {
			transport := scheduler.New(scheduler.WithPolicies(limit))
			d := doubler{r: r, Batcher: scheduler.NewBatcher(r.Scheduler, 100, func(ctx context.Context, items []int) (intResults, error) {
				held, err := scheduler.Reserve(ctx, transport)
				if err == nil {
					held.Release()
				}
				return doubled(items), err
			})}
			assert.Less(t, d.trickle(6000, 20*time.Millisecond), 10*time.Second, "with a batch for each item it would be over an hour")
			transport.Close()
		}
	})
}

func TestWindowThatMembersShareIsSpreadOnce(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		window := startWindow(60, time.Minute)
		r.add("a", window)
		r.add("b", window)
		r.add("c", window)
		assert.Less(t, r.doubler(r.pool, 100, 0).trickle(6000, 20*time.Millisecond), 2*time.Second)
	})
}

func TestWindowsOfDifferentLengthsAreSpreadTogether(t *testing.T) {
	onPool(t, func(t *testing.T, r poolRig) {
		r.add("hourly", startWindow(100, time.Hour))
		r.add("by the minute", startWindow(60, time.Minute))
		assert.Less(t, r.doubler(r.pool, 100, 0).trickle(9000, 20*time.Millisecond), 3*time.Second)
	})
}

func TestItemsOfRunningJobsFillBatchesDuringShutdown(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		d := r.doubler(r.Endpoint("api", startWindow(60, time.Minute)), 100, 0)
		parents := r.Endpoint("parents", policy.NewGate(8, 0))
		for i := range 600 {
			scheduler.Submit(r.ctx, parents, func(ctx context.Context) (int, error) {
				time.Sleep(time.Duration(i%8+1) * 10 * time.Millisecond)
				return d.Submit(ctx, i).Await(ctx)
			})
		}
		require.NoError(t, r.Shutdown(r.ctx))
		assert.Less(t, len(r.order()), 100)
	})
}

func TestBatcherOutlivesAPanicInReserve(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		b := scheduler.NewBatcher(r.Scheduler, 10, func(ctx context.Context, _ []int) (intResults, error) {
			_, err := scheduler.Reserve(ctx, nil)
			return nil, err
		})
		for range 2 {
			_, err := b.Submit(r.ctx, 1).Await(r.ctx)
			var panicked *scheduler.PanicError
			require.ErrorAs(t, err, &panicked)
		}
	})
}

// tokenBucket is a server that reports its tokens as OpenAI does: what is left, and when it will be full.
type tokenBucket struct {
	mu       sync.Mutex
	left     float64
	at       time.Time
	refusals int
}

func (s *tokenBucket) call(ctx context.Context, tokens int) {
	const limit = 10_000
	time.Sleep(100 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.left = min(s.left+time.Since(s.at).Minutes()*limit, limit)
	s.at = time.Now()
	refused := float64(tokens) > s.left
	if refused {
		s.refusals++
	} else {
		s.left -= float64(tokens)
	}
	scheduler.Observe(ctx, quota.Report{Throttled: refused, Readings: []quota.Reading{{
		Unit: "tokens", Limit: limit, Remaining: int64(s.left), ResetAt: s.at.Add(time.Duration((1 - s.left/limit) * float64(time.Minute))),
		HasLimit: true, HasRemaining: true, HasReset: true,
	}}})
}

func TestBatchesKeepWithinTheTokensThatATrackerReads(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		var server tokenBucket
		d := doubler{r: r, Batcher: scheduler.NewBatcher(r.Endpoint("api", policy.NewTracker()), 100, func(ctx context.Context, items []int) (intResults, error) {
			server.call(ctx, 200*len(items))
			return doubled(items), nil
		})}
		d.trickle(1000, 120*time.Millisecond, costing(200))
		assert.Less(t, r.now(), 21*time.Minute, "the ideal is 19")

		time.Sleep(5 * time.Minute)
		scheduler.AwaitAll(r.ctx, d.add(make([]int, 100), costing(200)))
		assert.Zero(t, server.refusals)
	})
}

func TestCostlyJobWaitsForTheBucketThatATrackerReads(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		var server tokenBucket
		api := r.Endpoint("api", policy.NewTracker())
		for i := range 400 {
			tokens := 200
			if i%100 == 99 {
				tokens = 8000
			}
			scheduler.Submit(r.ctx, api, func(ctx context.Context) (int, error) {
				server.call(ctx, tokens)
				return 0, nil
			}, costing(int64(tokens)))
		}
		require.NoError(t, r.Wait(r.ctx))
		assert.Zero(t, server.refusals)
		assert.Less(t, r.now(), 11*time.Minute, "the ideal is 10.1")
	})
}
