package sdk_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/scheduler/httpsched"
)

// Three deployments have quotas at 1:3:10, for each of two models. One model is held by its tokens, and the other by its
// requests. The client is told none of this.
func TestBatchOpenAIOverAPool(t *testing.T) {
	const heldByTokens, heldByRequests = "gpt-4.1", "gpt-4.1-mini"
	limitsOf := func(tier int) map[string]openAILimits {
		return map[string]openAILimits{
			heldByTokens:   {requests: perMinute(400 * tier), tokens: perMinute(32_000 * tier)},
			heldByRequests: {requests: perMinute(17 * tier), tokens: perMinute(150_000 * tier)},
		}
	}
	for name, spentAfter := range map[string]time.Duration{"all in credit": time.Hour, "one runs out of credit": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			runBatch(t, func(t *testing.T) {
				servers := map[string]*openAIServer{
					"Bearer small": {models: limitsOf(1)}, "Bearer medium": {models: limitsOf(3)}, "Bearer large": {models: limitsOf(10)},
				}
				spentAt := time.Now().Add(spentAfter)
				var unpaid atomic.Int32
				site := newSite(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					key := r.Header.Get("Authorization")
					if key == "Bearer medium" && time.Now().After(spentAt) {
						unpaid.Add(1)
						http.Error(w, `{"error": {"type": "insufficient_quota", "code": "insufficient_quota"}}`, http.StatusTooManyRequests)
						return
					}
					servers[key].ServeHTTP(w, r)
				}))
				pool := httpsched.WithCredentials(site.url, "Authorization", "Bearer small", "Bearer medium", "Bearer large")
				client := openai.NewClient(
					openaioption.WithHTTPClient(httpsched.NewClient(pool, httpsched.WithBase(site.base))),
					openaioption.WithMaxRetries(0),
					openaioption.WithAPIKey("placeholder"),
					openaioption.WithBaseURL(site.url+"/v1"),
				)
				prompts := newPrompts([2]string{heldByTokens, heldByRequests})

				result := submit(len(prompts), len(prompts), func(i int) error { return streamOpenAI(t.Context(), client, prompts[i]) })

				var served, refused int32
				for _, server := range servers {
					served += server.served.Load()
					refused += server.refused.Load()
				}
				// A bucket gives a minute's worth at once, and then refills. So if the medium one stops, the other 11 parts in
				// 14 need longer for what it would have given from then on.
				ideal := (&openAIServer{models: limitsOf(14)}).ideal(prompts)
				ideal += max(ideal-spentAfter, 0) * 3 / 11
				result.checkShare(t, ideal, fmt.Sprintf("%d refusals, %d for want of credit", refused, unpaid.Load()))
				result.checkNoneLost(t)
				assert.GreaterOrEqual(t, ideal.Seconds()/result.took.Seconds(), 0.95, "share of ideal")
				assert.EqualValues(t, result.calls, served, "each call is served once")
				assert.Less(t, int(refused+unpaid.Load()), result.calls/50)
			})
		})
	}
}
