package scheduler_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// While both tenants have jobs waiting, the paying one gets four starts for each of the other's.
func ExampleWeight() {
	ctx := context.Background()
	s := scheduler.New(scheduler.WithPolicies(policy.NewGate(1, 0)))
	defer s.Close()
	tenants := s.PerKey("tenant", func(string) (policy.Policy, error) { return nil, nil })

	var order []string
	submit := func(tenant string, jobs int, weight float64) {
		for range jobs {
			scheduler.Submit(ctx, tenants.For(tenant), func(context.Context) (int, error) {
				order = append(order, tenant)
				return 0, nil
			}, scheduler.Weight(weight))
		}
	}
	s.Pause()
	submit("free", 2, 1)
	submit("paid", 8, 4)
	s.Resume()
	fmt.Println(s.Wait(ctx), order)
	// Output: <nil> [paid paid paid free paid paid paid paid free paid]
}

// This is the manual's recipe. A batch takes the whole of a window as it opens, and a priority cannot take that back.
func TestLimitOnBatchesKeepsHeadroom(t *testing.T) {
	play := func(ofBatches ...policy.Policy) (longestWait time.Duration, batchStarts int) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			api := r.Endpoint("api", policy.NewWindows(quota.Limit{Count: 600, Per: time.Minute}))
			r.submitN(5000, api.Endpoint("batch", ofBatches...), "batch", time.Second)
			var calls []*stamp
			for i := range 300 {
				r.at(time.Duration(i) * time.Second)
				calls = append(calls, r.submit(api, "interactive", time.Second, scheduler.Priority(1)))
			}
			batchStarts = len(r.started("batch"))
			var waits []time.Duration
			for i, call := range calls {
				waits = append(waits, r.startOf(call)-time.Duration(i)*time.Second)
			}
			longestWait = slices.Max(waits)
		})
		return longestWait, batchStarts
	}
	wait, _ := play()
	assert.GreaterOrEqual(t, wait, time.Minute)

	wait, batchStarts := play(policy.NewWindows(quota.Limit{Count: 500, Per: time.Minute}))
	assert.Zero(t, wait)
	assert.Equal(t, 5*500, batchStarts)
}
