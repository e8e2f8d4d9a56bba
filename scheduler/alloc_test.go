//go:build !race

package scheduler_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/heaptest"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func TestJobMakesOneAllocation(t *testing.T) {
	const jobs = 10_000
	for name, opts := range map[string][]scheduler.JobOption{
		"plain":        nil,
		"of a tenant":  {scheduler.Tenant("a"), scheduler.Weight(2)},
		"with options": {scheduler.Priority(1), scheduler.Cost(2), scheduler.QueueTimeout(time.Hour)},
	} {
		t.Run(name, func(t *testing.T) {
			s := scheduler.New(scheduler.WithPolicies(loose(), policy.NewGate(64, 0)))
			defer s.Close()
			ctx := t.Context()
			batch := testing.AllocsPerRun(5, func() {
				for range jobs {
					scheduler.Submit(ctx, s, returnsOne, opts...)
				}
				require.NoError(t, s.Wait(ctx))
			})
			assert.InDelta(t, 1, batch/jobs, 0.05, "Submit")
			assert.InDelta(t, 1, testing.AllocsPerRun(jobs, func() { _, _ = scheduler.Do(ctx, s, returnsOne, opts...) }), 0, "Do")
		})
	}
}

// bytesEach returns how much stays on the heap for each of n calls of add.
func bytesEach(n int, add func(i int)) float64 {
	live := func() float64 {
		synctest.Wait()
		return float64(heaptest.Live())
	}
	before := live()
	for i := range n {
		add(i)
	}
	return (live() - before) / float64(n)
}

func TestWaitingJobIsSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		defer s.Close()
		s.Pause()
		each := bytesEach(100_000, func(i int) {
			scheduler.Submit(t.Context(), s, func(context.Context) (int, error) { return i, nil })
		})
		assert.Less(t, each, 165.0)
		assert.Greater(t, each, 100.0, "the jobs must still be there")
	})
}

func TestIdleKeyIsSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		defer s.Close()
		keys := s.PerKey("tenant", func(string) (policy.Policy, error) {
			return policy.NewRate(quota.Limit{Count: 1, Per: time.Hour}, 1), nil
		})
		each := bytesEach(100_000, func(i int) {
			_, err := scheduler.Do(t.Context(), keys.For("tenant-"+strconv.Itoa(i)), returnsOne)
			require.NoError(t, err)
		})
		assert.Less(t, each, 450.0)
		assert.Greater(t, each, 100.0, "the keys must still be there")
	})
}

func TestTenantsLeaveNoMemory(t *testing.T) {
	onEachTarget(t, func(halves int64) policy.Policy { return startWindow(2500*halves, time.Second) }, func(t *testing.T, r *rig, to scheduler.Target) {
		const tenants = 100_000
		left := bytesEach(1, func(int) {
			for i := range tenants {
				scheduler.Submit(r.ctx, to, returnsOne, as(strconv.Itoa(i), float64(1+i%3))...)
			}
			r.drain()
			assert.Equal(t, 19*time.Second, r.now(), "the whole quota is used")
			time.Sleep(2 * time.Minute)
		})
		assert.Less(t, left/tenants, 2.0)
	})
}
