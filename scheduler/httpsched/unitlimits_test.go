package httpsched_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func TestLimitsInAUnit(t *testing.T) {
	const url = "https://api.test/items"
	perMinute := httpsched.WithLimitsIn("tokens", quota.Limit{Count: 1000, Per: time.Minute})
	costing := func(n int64) context.Context {
		return httpsched.ContextWith(context.Background(), scheduler.CostIn("tokens", n))
	}

	bubble(t, "each credential has them", func(t *testing.T) {
		r := newRig(t, script(), perMinute)
		r.get(costing(600), url, "Authorization", "Bearer a")
		r.get(costing(600), url, "Authorization", "Bearer b")
		r.get(costing(400), url, "Authorization", "Bearer a")
		r.get(costing(1), url, "Authorization", "Bearer a")
		r.requireSent("", 0, 0, 0, 60)
	})
	bubble(t, "the option adds up, however the unit is spelt", func(t *testing.T) {
		r := newRig(t, script(), perMinute, httpsched.WithLimitsIn("Tokens", quota.Limit{Count: 1500, Per: time.Hour}))
		for range 3 {
			r.get(costing(600), url)
		}
		r.requireSent("", 0, 60, 3600)
	})
	bubble(t, "requests are a unit like any other", func(t *testing.T) {
		r := newRig(t, script(), httpsched.WithLimitsIn("Requests", quota.Limit{Count: 1, Per: time.Minute}))
		r.get(t.Context(), url)
		r.get(t.Context(), url)
		r.requireSent("", 0, 60)
	})
	bubble(t, "a request must have a cost", func(t *testing.T) {
		_, err := newRig(t, script(), perMinute).try(t.Context(), url)
		assert.ErrorIs(t, err, policy.ErrNoCost)
	})
	assert.Panics(t, func() { httpsched.WithLimitsIn(" ", quota.Limit{Count: 1, Per: time.Second}) })
	assert.Panics(t, func() { httpsched.WithLimitsIn("tokens") })
	assert.Panics(t, func() { httpsched.WithLimitsIn("tokens", quota.Limit{}) })
}
