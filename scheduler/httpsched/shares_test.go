package httpsched_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func TestRequestsShareALimitByWeight(t *testing.T) {
	for name, ownKeys := range map[string]bool{"keys of the user's": true, "credentials": false} {
		bubble(t, name, func(t *testing.T) {
			tokens := policy.NewRate(quota.Limit{Count: 1000, Per: time.Second}, 1000)
			s := scheduler.New(scheduler.WithPolicies(policy.InUnit("tokens", tokens)))
			defer s.Close()
			tenants := s.PerKey("tenant", func(string) (policy.Policy, error) { return nil, nil })
			r := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) { return plenty(), nil }), httpsched.WithScheduler(s))
			send := func(tenant string, requests int, cost int64, weight float64) {
				ctx := httpsched.ContextWith(context.Background(), scheduler.CostIn("tokens", cost), scheduler.Weight(weight))
				if ownKeys {
					ctx = httpsched.ContextWithTarget(ctx, tenants.For(tenant))
				}
				for range requests {
					r.start(ctx, api+"/"+tenant, "Authorization", "Bearer "+tenant)
				}
			}
			s.Pause()
			send("big", 100, 500, 3)
			send("small", 1600, 10, 1)
			s.Resume()
			time.Sleep(time.Minute)
			small, big := 10*len(r.sent("/small")), 500*len(r.sent("/big"))
			assert.InDelta(t, 0.75, float64(big)/float64(small+big), 0.02)
			r.finish()
		})
	}
}
