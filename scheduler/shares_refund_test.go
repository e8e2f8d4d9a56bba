package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// These tests are about tenants whose jobs state more than they turn out to cost.

const minutesTokens = 100_000

// minuteLimits has each kind of limit of minutesTokens.
func minuteLimits() map[string]func() policy.Policy {
	limit := quota.Limit{Count: minutesTokens, Per: time.Minute}
	fixed, calendar := limit, limit
	fixed.Fixed = true
	calendar.Calendar = time.UTC
	daily := quota.Limit{Count: 30 * minutesTokens, Per: 24 * time.Hour}
	return map[string]func() policy.Policy{
		"rolling":           func() policy.Policy { return ofTokens(policy.NewWindows(limit)) },
		"rolling and daily": func() policy.Policy { return ofTokens(policy.NewWindows(daily, limit)) },
		"fixed":             func() policy.Policy { return ofTokens(policy.NewWindows(fixed)) },
		"calendar":          func() policy.Policy { return ofTokens(policy.NewWindows(calendar)) },
		"rate":              func() policy.Policy { return ofTokens(policy.NewRate(limit, 20_000)) },
		"drip":              func() policy.Policy { return ofTokens(policy.NewDrip(20_000, 6*time.Second, 10_000)) },
		"tracker":           func() policy.Policy { return ofTokens(policy.NewTracker(limit)) },
	}
}

// besideExact returns what a tenant that states its real costs gets in ten minutes, and then what other gets.
func besideExact(r *rig, keys *scheduler.Keyed, other *tenant) portions {
	exact := &tenant{to: keys.For("exact"), tokens: 500, takes: time.Second, jobs: 200}
	over := &tenant{to: keys.For("over"), tokens: other.tokens, settles: other.settles, takes: other.takes, jobs: 200}
	r.join(exact, over)
	return r.measure(10*time.Minute-time.Second, exact, over)
}

func TestOverstatedCostsTakeNothingFromASibling(t *testing.T) {
	for kind, above := range minuteLimits() {
		for name, over := range map[string]*tenant{
			"little":           {tokens: 4000, settles: 300, takes: 10 * time.Second},
			"next to nothing":  {tokens: 4000, settles: 20, takes: 2 * time.Second},
			"nothing":          {tokens: 1000, settles: atNothing, takes: 2 * time.Second},
			"after the minute": {tokens: 4000, settles: 300, takes: 90 * time.Second},
		} {
			t.Run(kind+"/"+name, func(t *testing.T) {
				onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
					had := besideExact(r, keys, over)
					assert.InDelta(t, 0.5, had.each[0].tokens/(10*minutesTokens), 2*twoPoints)
				})
			})
		}
	}
}

func TestPromptRefundsCostNoShare(t *testing.T) {
	for kind, above := range minuteLimits() {
		t.Run(kind, func(t *testing.T) {
			onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
				had := besideExact(r, keys, &tenant{tokens: 4000, settles: 300, takes: 10 * time.Millisecond})
				had.sharesTokens(t, 0.5)
				assert.Greater(t, had.total.tokens, 0.95*10*minutesTokens)
			})
		})
	}
}

// This is the manual's figure: 6,000 spare tokens for a sixth of the window count as 1,000.
func TestHeldEstimateCountsByItsPartOfTheWindow(t *testing.T) {
	onTenants(t, minuteLimits()["rolling"], func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		had := besideExact(r, keys, &tenant{tokens: 7000, settles: 1000, takes: 10 * time.Second})
		had.sharesTokens(t, 2.0/3)
	})
}

// The key's own window refunds nothing, since its jobs outlast it. That wastes none of what the siblings share.
func TestRefundLostAtAKeysOwnLimitCostsNoShare(t *testing.T) {
	onTenants(t, minuteLimits()["rate"], func(t *testing.T, r *rig, _ *scheduler.Keyed) {
		exact := &tenant{to: r.Endpoint("exact"), tokens: 500}
		own := ofTokens(startWindow(1000, 100*time.Millisecond))
		over := &tenant{to: r.Endpoint("over", own), tokens: 1000, settles: 500, takes: 150 * time.Millisecond}
		r.join(exact, over)
		r.measure(10*time.Minute, exact, over).sharesTokens(t, 0.5)
	})
}
