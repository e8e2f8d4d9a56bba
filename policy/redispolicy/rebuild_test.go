package redispolicy_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/redistest"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// tenant is one key whose builder shares its present plan under the key's name.
type tenant struct {
	scheduler.Target
	t      *testing.T
	s      *scheduler.Scheduler
	keys   *scheduler.Keyed
	plan   policy.Policy
	shared *redispolicy.Shared
}

func (p *process) tenant(name string, plan policy.Policy) *tenant {
	n := &tenant{t: p.t, s: p.schedulerOf(), plan: plan}
	n.keys = n.s.PerKey("tenant", func(key string) (policy.Policy, error) {
		n.shared = p.share(key, n.plan)
		return n.shared, nil
	})
	n.Target = n.keys.For(name)
	return n
}

func (n *tenant) change(plan policy.Policy) {
	n.plan = plan
	require.NoError(n.t, n.keys.Rebuild())
}

func (n *tenant) reserve(cost int64) *scheduler.Reservation {
	ctx, cancel := context.WithTimeout(n.t.Context(), 5*time.Second) // less than a lease
	defer cancel()
	held, err := scheduler.Reserve(ctx, n.Target, scheduler.Cost(cost))
	require.NoError(n.t, err)
	return held
}

// used returns the fleet's use of each limit, once the server has heard of everything.
func (n *tenant) used() (used []int64) {
	require.NoError(n.t, n.s.Flush(n.t.Context()))
	for _, u := range n.shared.State().Usage {
		used = append(used, u.Used)
	}
	return used
}

func TestRebuildOnARealServer(t *testing.T) {
	redistest.SkipUnlessInstalled(t)
	server, err := redistest.Start()
	require.NoError(t, err)
	t.Cleanup(server.Close)

	t.Run("a higher limit applies at once, and running work counts once", func(t *testing.T) {
		n := connect(t, server.Addr).tenant("higher", policy.Chain(window(10, time.Hour), policy.NewGate(1, 0)))
		n.reserve(4).Release()
		running := n.reserve(6)
		n.change(policy.Chain(policy.NewGate(2, 0), window(20, time.Hour)))
		assert.Equal(t, []int64{1, 10}, n.used())
		n.reserve(10).Release()
		require.NoError(t, running.Settle(quota.Requests, 1))
		running.Release()
		assert.Equal(t, []int64{0, 15}, n.used())
	})

	t.Run("another shape starts from the old count", func(t *testing.T) {
		n := connect(t, server.Addr).tenant("shape", policy.NewRate(per(1, time.Hour), 20))
		n.reserve(4).Release()
		running := n.reserve(3)
		n.change(policy.Chain(window(10, time.Hour), policy.NewGate(2, 0)))
		assert.Equal(t, []int64{1}, n.used()[1:])
		require.NoError(t, running.Settle(quota.Requests, 5))
		running.Release()
		assert.Equal(t, []int64{9, 0}, n.used())
	})
}

func TestRebuildServesAWaitingJobAtOnce(t *testing.T) {
	timeline(t, func(w *world) {
		n := w.process().tenant("a", window(2, time.Hour))
		jobs := w.starts().submit(n.Target, 6, time.Minute)
		w.until(time.Second)
		n.change(window(3, time.Hour))
		w.until(2 * time.Second)
		n.change(window(5, time.Hour))
		w.until(10 * time.Minute)
		assert.Equal(w, []time.Duration{0, 0, time.Second, 2 * time.Second, 2 * time.Second}, jobs.times())

		// The setters of the new plan reach the member, and those of the old do not.
		old, latest := n.plan.(*policy.Windows), window(5, time.Hour)
		n.change(latest)
		require.NoError(w, old.Set(per(100, time.Hour)))
		w.until(11 * time.Minute)
		require.NoError(w, latest.Set(per(6, time.Hour)))
		w.until(12 * time.Minute)
		assert.Equal(w, []time.Duration{11 * time.Minute}, jobs.times()[5:])
	})
}

func TestRebuildOfASharedTracker(t *testing.T) {
	timeline(t, func(w *world) {
		n := w.process().tenant("a", policy.NewTracker())
		answer := func(held *scheduler.Reservation, remaining int64) {
			held.Observe(quota.Report{Readings: []quota.Reading{{
				Unit: quota.Requests, Limit: 100, HasLimit: true, Remaining: remaining, HasRemaining: true,
				ResetAt: w.began.Add(time.Hour), HasReset: true,
			}}})
			held.Release()
		}
		answer(n.reserve(1), 4)
		w.until(time.Second)
		running := n.reserve(1)
		n.change(policy.NewTracker(per(50, time.Hour)))
		answer(running, 3)
		jobs := w.starts().submit(n.Target, 10, 20*time.Minute)
		w.until(10 * time.Minute)
		assert.Len(w, jobs.times(), 3)

		// The running jobs outlast the Tracker, and then meet another.
		n.change(window(50, time.Hour))
		w.until(11 * time.Minute)
		n.change(policy.NewTracker(per(50, time.Hour)))
		w.until(5 * time.Hour)
		assert.Len(w, jobs.times(), 10)
	})
}
