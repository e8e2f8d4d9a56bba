package main

import (
	"math"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler/httpsched"
)

type client struct {
	name        string
	build       func(quota.Limit) *http.Client
	toldNothing bool                  // build ignores the limit
	target      func(*pairing) target // nil for a peer
}

var clients = []client{
	{
		name:   "Sluice, WithLimits",
		build:  func(l quota.Limit) *http.Client { return httpsched.NewClient(httpsched.WithLimits(l)) },
		target: func(*pairing) target { return target{0.9, 0} },
	},
	{
		name:        "Sluice, no options",
		build:       func(quota.Limit) *http.Client { return httpsched.NewClient() },
		toldNothing: true,
		target:      func(p *pairing) target { return p.set.learningTarget(p.server, p.requests) },
	},
	{name: "x/time/rate, full burst", build: func(l quota.Limit) *http.Client { return rateClient(l, int(l.Count)) }},
	{name: "x/time/rate, burst of 1", build: func(l quota.Limit) *http.Client { return rateClient(l, 1) }},
	{name: "failsafe-go, bursty", build: failsafeClient(ratelimiter.NewBurstyBuilder)},
	{name: "failsafe-go, smooth", build: failsafeClient(ratelimiter.NewSmoothBuilder)},
	{name: "go-retryablehttp", build: retryableClient, toldNothing: true},
}

// pooled keeps every connection, so that no peer pays for dialling again.
func pooled() *http.Transport { return &http.Transport{MaxIdleConnsPerHost: math.MaxInt} }

type rateTransport struct {
	limiter *rate.Limiter
	base    http.RoundTripper
}

func (t rateTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	err := t.limiter.Wait(r.Context())
	if err != nil {
		return nil, err
	}
	return t.base.RoundTrip(r)
}

func rateClient(l quota.Limit, burst int) *http.Client {
	return &http.Client{Transport: rateTransport{rate.NewLimiter(rate.Limit(float64(l.Count)/l.Per.Seconds()), burst), pooled()}}
}

func failsafeClient(builder func(uint, time.Duration) ratelimiter.Builder[*http.Response]) func(quota.Limit) *http.Client {
	return func(l quota.Limit) *http.Client {
		//nolint:bodyclose // these are policies over responses, not responses
		return &http.Client{Transport: failsafehttp.NewRoundTripper(pooled(),
			failsafehttp.NewRetryPolicyBuilder().WithMaxRetries(4).WithBackoff(time.Second, 30*time.Second).Build(),
			builder(uint(l.Count), l.Per).WithMaxWaitTime(24*time.Hour).Build(),
		)}
	}
}

func retryableClient(quota.Limit) *http.Client {
	c := retryablehttp.NewClient()
	c.Logger, c.HTTPClient.Transport = nil, pooled()
	return c.StandardClient()
}
