package httpsched_test

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/fakeapi"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// customer is a tenant that keeps a number of requests under way.
type customer struct {
	name, path string
	weight     float64
	requests   int
	tokens     int64 // of each request, or 0

	served atomic.Int64 // in tokens, if it states them
}

func (c *customer) run(ctx context.Context, t *testing.T, client *http.Client, group *sync.WaitGroup) {
	ctx = httpsched.ContextWith(ctx, scheduler.Tenant(c.name), scheduler.Weight(c.weight), scheduler.Priority(0))
	if c.tokens > 0 {
		ctx = httpsched.ContextWith(ctx, scheduler.CostIn("tokens", c.tokens))
	}
	for range c.requests {
		group.Go(func() {
			for {
				req := newRequest(ctx, http.MethodGet, api+c.path, nil, fakeapi.TokensHeader, strconv.FormatInt(c.tokens, 10))
				status, _, err := call(client, req)
				if ctx.Err() != nil || !assert.NoError(t, err) || !assert.Equal(t, http.StatusOK, status) {
					return
				}
				c.served.Add(max(c.tokens, 1))
			}
		})
	}
}

// tenantsCase is a server, and a client whose two tenants have weights of 1 and 4.
type tenantsCase struct {
	model   fakeapi.Model
	config  fakeapi.Config
	options func(t *testing.T) []httpsched.Option // may be nil

	countsOneIn int64 // if not 0, the server is behind a cache that answers the other requests

	paths  [2]string
	tokens [2]int64
	quota  float64 // in each window
}

// measure returns the second tenant's share of a number of windows, and how much the two were served in each.
func (c tenantsCase) measure(t *testing.T, requests [2]int, windows int) (share, perWindow float64) {
	const warmUp = 2
	c.config.Latency = fakeapi.Jitter(10*time.Millisecond, 30*time.Millisecond)
	var base http.RoundTripper = c.model.Start(c.config)
	if c.countsOneIn > 0 {
		base = behindCache(base, c.countsOneIn)
	}
	options := []httpsched.Option{httpsched.WithBase(base)}
	if c.options != nil {
		options = append(options, c.options(t)...)
	}
	client := httpsched.NewClient(options...)
	free := &customer{name: "", path: "/items" + c.paths[0], weight: 1, requests: requests[0], tokens: c.tokens[0]}
	paid := &customer{name: "paid", path: "/items" + c.paths[1], weight: 4, requests: requests[1], tokens: c.tokens[1]}

	ctx, stop := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer stop()
	free.run(ctx, t, client, &group)
	paid.run(ctx, t, client, &group)
	time.Sleep(warmUp*c.config.Window - time.Millisecond)
	free.served.Store(0)
	paid.served.Store(0)
	time.Sleep(time.Duration(windows) * c.config.Window)
	total := float64(free.served.Load() + paid.served.Load())
	return float64(paid.served.Load()) / total, total / float64(windows)
}

func TestTenantsShareAnUpstream(t *testing.T) {
	limit := quota.Limit{Count: 200, Per: 10 * time.Second}
	server := fakeapi.Config{Limit: limit.Count, Window: limit.Per}
	tokenServer := fakeapi.Config{Limit: 1_000_000, Tokens: 200_000, Window: time.Minute}
	with := func(opts ...httpsched.Option) func(*testing.T) []httpsched.Option {
		return func(*testing.T) []httpsched.Option { return opts }
	}
	under := func(newPolicy func() policy.Policy) func(*testing.T) []httpsched.Option {
		return func(t *testing.T) []httpsched.Option {
			s := scheduler.New(scheduler.WithPolicies(newPolicy()))
			t.Cleanup(func() { s.Close() })
			return []httpsched.Option{httpsched.WithScheduler(s)}
		}
	}
	route := func(count int64, more ...httpsched.Option) func(*testing.T) []httpsched.Option {
		return func(*testing.T) []httpsched.Option {
			return append(more, httpsched.WithRoute("/items/a", policy.NewWindows(quota.Limit{Count: count, Per: limit.Per})))
		}
	}
	credentials := httpsched.WithCredentials("api.test", "Authorization", "Bearer a", "Bearer b", "Bearer c")

	for name, c := range map[string]tenantsCase{
		"WithLimits":              {model: fakeapi.Open, config: server, options: with(httpsched.WithLimits(limit)), quota: 200},
		"a learned window":        {model: fakeapi.GitHub, config: server, quota: 200},
		"a stated window":         {model: fakeapi.ExpressDraft7, config: server, quota: 200},
		"a learned bucket":        {model: fakeapi.Throttled, config: server, quota: 200},
		"a rolling window":        {model: fakeapi.Flask, config: server, quota: 200},
		"bare refusals":           {model: fakeapi.Nginx, config: server, quota: 200},
		"one route":               {model: fakeapi.Open, config: server, options: route(200), paths: [2]string{"/a", "/a"}, quota: 200},
		"different routes":        {model: fakeapi.Open, config: server, options: route(1000, httpsched.WithLimits(limit)), paths: [2]string{"/a", "/b"}, quota: 200},
		"costly free tenant":      {model: fakeapi.OpenAI, config: tokenServer, tokens: [2]int64{5000, 100}, quota: 200_000},
		"costly paid tenant":      {model: fakeapi.OpenAI, config: tokenServer, tokens: [2]int64{100, 5000}, quota: 200_000},
		"credentials":             {model: fakeapi.GitHub, config: server, options: with(credentials), quota: 600},
		"credentials, WithLimits": {model: fakeapi.Open, config: server, options: with(credentials, httpsched.WithLimits(limit)), quota: 600},
		"a gate":                  {model: fakeapi.Open, config: server, options: under(func() policy.Policy { return policy.NewGate(2, 0) }), quota: 500},
	} {
		for load, requests := range map[string][2]int{"deep": {600, 600}, "50 and 10": {50, 10}, "10 and 50": {10, 50}} {
			bubble(t, name+"/"+load, func(t *testing.T) {
				share, perWindow := c.measure(t, requests, 10)
				assert.InDelta(t, 0.8, share, 0.02)
				assert.Greater(t, perWindow, 0.98*c.quota)
			})
		}
	}
}

// A server's Date is in whole seconds, so the client may come back up to a second after a reset. Over many windows it often
// does, and the window then begins with quota to catch up on.
func TestTenantsShareWhatALateStartLeavesToCatchUpOn(t *testing.T) {
	for _, window := range []time.Duration{5 * time.Second, 10 * time.Second} {
		bubble(t, window.String(), func(t *testing.T) {
			c := tenantsCase{model: fakeapi.GitHub, config: fakeapi.Config{Limit: 200, Window: window}}
			share, perWindow := c.measure(t, [2]int{50, 10}, 40)
			assert.InDelta(t, 0.8, share, 0.01)
			assert.Greater(t, perWindow, 0.98*200)
		})
	}
}

// behindCache answers all but one in so many requests itself, so that the server does not count them.
func behindCache(server http.RoundTripper, oneIn int64) http.RoundTripper {
	var requests atomic.Int64
	return baseFunc(func(r *http.Request) (*http.Response, error) {
		if requests.Add(1)%oneIn == 0 {
			return server.RoundTrip(r)
		}
		time.Sleep(40 * time.Millisecond)
		return reply(http.StatusOK, "cached"), nil
	})
}

// The bounds are just below what the client would use if a surplus lifted all rations.
func TestRationsDoNotWasteWhatAServerLeavesUncounted(t *testing.T) {
	for oneIn, leastUsed := range map[int64]float64{2: 0.97, 10: 0.85} {
		bubble(t, "it counts one in "+strconv.FormatInt(oneIn, 10), func(t *testing.T) {
			c := tenantsCase{model: fakeapi.GitHub, config: fakeapi.Config{Limit: 100, Window: 10 * time.Second}, countsOneIn: oneIn}
			share, perWindow := c.measure(t, [2]int{50, 10}, 12)
			assert.InDelta(t, 0.8, share, 0.01)
			assert.Greater(t, perWindow/float64(oneIn), leastUsed*100)
		})
	}
}
