package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func TestIsolatedSetbacksPauseNothing(t *testing.T) {
	for name, report := range map[string]quota.Report{
		"a bare refusal":   {Throttled: true},
		"a named wait":     retryAfter(time.Hour),
		"a global refusal": {Throttled: true, Global: true},
		"a failure":        {Unavailable: true},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				report.Isolated = true
				for _, api := range []scheduler.Target{r.Endpoint("plain"), r.Endpoint("tracked", policy.NewTracker())} {
					for range 50 {
						held := r.reserve(r.ctx, api)
						assert.Zero(t, held.Observe(report))
						held.Release()
					}
				}
				assert.Zero(t, r.now())
				assert.Equal(t, report.Throttled, r.Stats().Refused == 100)
			})
		})
	}
}

func TestFailuresPauseNothingWithoutATracker(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		for range 50 {
			r.observe(r, quota.Report{Unavailable: true})
		}
		assert.Zero(t, r.now())
		assert.Zero(t, r.Stats().Refused)
	})
}

// A failure or an isolated refusal is no sign that a run of refusals is over.
func TestOnlyAGoodAnswerRestartsTheDoublingOfPauses(t *testing.T) {
	for name, c := range map[string]struct {
		between quota.Report
		next    time.Duration
	}{
		"a good answer":       {quota.Report{}, time.Second},
		"a failure":           {quota.Report{Unavailable: true}, 2 * time.Second},
		"an isolated refusal": {quota.Report{Throttled: true, Isolated: true}, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				r.observe(r, quota.Report{Throttled: true})
				r.observe(r, c.between)
				held := r.reserve(r.ctx, r)
				defer held.Release()
				assert.Equal(t, c.next, held.Observe(quota.Report{Throttled: true}))
			})
		})
	}
}

func TestTrackerProbesAHostThatIsDownAndResumesSoonAfter(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		const outage = 10 * time.Minute
		api := r.Endpoint("api", policy.NewTracker())
		r.observe(api, quota.Report{})
		var probes int
		for ; r.now() < outage; probes++ {
			held := r.reserve(r.ctx, api)
			time.Sleep(50 * time.Millisecond)
			held.Observe(quota.Report{Unavailable: r.now() < outage})
			held.Release()
		}
		assert.Less(t, probes, 100)
		for range 100 {
			r.observe(api, quota.Report{})
		}
		assert.Less(t, r.now(), outage+15*time.Second, "an outage teaches no pace")
	})
}

func TestBoundaryKeepsAGlobalRefusalToOneAccount(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api")
		ours, theirs := api.Endpoint("ours", policy.Boundary()), api.Endpoint("theirs", policy.Boundary())
		report := retryAfter(time.Minute)
		report.Global = true
		r.observe(ours.Endpoint("search"), report)

		for _, free := range []scheduler.Target{theirs, api, r} {
			assert.Zero(t, r.startOf(r.submit(free, "free", 0)))
		}
		r.submit(ours, "held", 0)
		r.submit(ours.Endpoint("upload"), "held", 0)
		r.drain()
		assert.Equal(t, seconds(60, 60), r.started("held"))
	})
}

func TestBoundaryOnKeysLimitsNothingAndKeepsNoKeyAlive(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		accounts := r.PerKey("account", eachKey(func() policy.Policy { return policy.Chain(policy.Boundary(), hourly(1000)) }))
		bare := r.PerKey("bare", eachKey(policy.Boundary))
		report := retryAfter(time.Minute)
		report.Global = true
		r.observe(accounts.For("a"), report)
		r.observe(bare.For("a"), report)
		r.submitN(100, accounts.For("b"), "free", time.Second)
		r.submitN(100, bare.For("b"), "free", time.Second)
		r.drain()
		assert.Equal(t, together(200, 0), r.started())
		r.at(2 * time.Minute)
		assert.Zero(t, r.Stats().Children[1].KeyCount)
	})
}

func TestBoundaryServesSeveralSchedulers(t *testing.T) {
	for range 2 {
		onRig(t, func(t *testing.T, r *rig) {
			assert.Zero(t, r.startOf(r.submit(r.Endpoint("api", policy.Boundary()), "job", 0)))
		})
	}
}
