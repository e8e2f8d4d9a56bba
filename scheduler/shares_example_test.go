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
	const calls, span = 100, 61 * time.Second
	play := func(atOnce int, ofBatches ...policy.Policy) (longestWait time.Duration, batchStarts int) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			api := r.Endpoint("api", policy.NewWindows(quota.Limit{Count: 600, Per: time.Minute}))
			r.submitN(5000, api.Endpoint("batch", ofBatches...), "batch", 2*time.Second)
			timeOf := func(call int) time.Duration { return time.Duration(call-call%atOnce) * span / calls }
			var urgent []*stamp
			for i := range 5 * calls {
				r.at(timeOf(i))
				urgent = append(urgent, r.submit(api, "interactive", 2*time.Second, scheduler.Priority(1)))
			}
			r.at(5*span - time.Millisecond)
			batchStarts = len(r.started("batch"))
			var waits []time.Duration
			for i, call := range urgent {
				waits = append(waits, r.startOf(call)-timeOf(i))
			}
			longestWait = slices.Max(waits)
		})
		return longestWait, batchStarts
	}
	wait, _ := play(1)
	assert.GreaterOrEqual(t, wait, time.Minute)

	for _, atOnce := range []int{1, calls} {
		wait, batchStarts := play(atOnce, policy.NewWindows(quota.Limit{Count: 500, Per: time.Minute}))
		assert.Zero(t, wait)
		assert.Equal(t, 5*500, batchStarts)
	}
}

// This is the manual's recipe for keys with limits of their own, and what happens without it.
func TestRateSpreadsAWindowOverKeysWithOwnLimits(t *testing.T) {
	limit := quota.Limit{Count: 600, Per: time.Minute}
	gate := func() policy.Policy { return policy.NewGate(10, 0) }
	window := func() policy.Policy { return startWindow(20, time.Second) }
	slow := func() policy.Policy { return perSecond(2, 1) }
	unlimited := func() policy.Policy { return policy.Chain() }
	for name, c := range map[string]struct {
		ofFree, ofPaid  func() policy.Policy
		without, spread float64 // the paid key's share
	}{
		"gates":    {gate, gate, 0.5, 0.8},
		"windows":  {window, window, 0.5, 0.8},
		"slow key": {unlimited, slow, 0, 0.2},
	} {
		check := func(t *testing.T, want float64, above ...policy.Policy) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, scheduler.WithPolicies(above...))
				free := &tenant{to: r.Endpoint("free", c.ofFree()), takes: 200 * time.Millisecond}
				paid := &tenant{to: r.Endpoint("paid", c.ofPaid()), takes: 200 * time.Millisecond, opts: weighing(4)}
				r.join(free, paid)
				had := r.measure(5*time.Minute-time.Second, paid, free)
				had.sharesStarts(t, want)
				assert.Greater(t, had.total.starts, 0.98*5*600)
			})
		}
		t.Run(name, func(t *testing.T) {
			check(t, c.without, policy.NewWindows(limit))
			check(t, c.spread, policy.NewWindows(limit), policy.NewRate(limit, 10))
		})
	}
}
