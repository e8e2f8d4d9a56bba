package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	"github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	"github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/sluice/sluice/quota"
)

func keyOf(r *http.Request) string { return r.Header.Get(keyHeader) }

// serve runs a server in this process until the lab closes, and returns its URL.
func (l *lab) serve(handler http.Handler) string {
	srv := httptest.NewServer(handler)
	l.onClose(srv.Close)
	return srv.URL
}

// answerOK is the application behind each limiter.
var answerOK = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func startUlule(l *lab, limit quota.Limit) (upstream, error) {
	instance := limiter.New(memory.NewStore(), limiter.Rate{Limit: limit.Count, Period: limit.Per})
	middleware := stdlib.NewMiddleware(instance, stdlib.WithKeyGetter(keyOf))
	return upstream{url: l.serve(middleware.Handler(answerOK)), fastest: inWindows(limit)}, nil
}

func startSethvargo(l *lab, limit quota.Limit) (upstream, error) {
	store, err := memorystore.New(&memorystore.Config{Tokens: uint64(limit.Count), Interval: limit.Per})
	if err != nil {
		return upstream{}, err
	}
	l.onClose(func() { store.Close(context.Background()) })
	middleware, err := httplimit.NewMiddleware(store, httplimit.IPKeyFunc(keyHeader))
	if err != nil {
		return upstream{}, err
	}
	return upstream{url: l.serve(middleware.Handle(answerOK)), fastest: inWindows(limit)}, nil
}

func startHttprate(l *lab, limit quota.Limit) (upstream, error) {
	// Its windows are counted from when it is made.
	made := time.Now()
	middleware := httprate.LimitBy(int(limit.Count), limit.Per, func(r *http.Request) (string, error) { return keyOf(r), nil })
	return upstream{url: l.serve(middleware(answerOK)), fastest: httprateSchedule(limit, made)}, nil
}

func startThrottled(l *lab, limit quota.Limit) (upstream, error) {
	store, err := memstore.NewCtx(0)
	if err != nil {
		return upstream{}, err
	}
	// MaxBurst is on top of the one request that is always allowed.
	count := int(limit.Count)
	gcra, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerDuration(count, limit.Per), MaxBurst: count - 1})
	if err != nil {
		return upstream{}, err
	}
	middleware := throttled.HTTPRateLimiterCtx{RateLimiter: gcra, VaryBy: &throttled.VaryBy{Custom: keyOf}}
	return upstream{url: l.serve(middleware.RateLimit(answerOK)), fastest: inDrips(limit.Count, step(limit))}, nil
}
