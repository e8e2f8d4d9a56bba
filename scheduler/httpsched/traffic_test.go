package httpsched_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// This file has the servers and the loads that tests of several subjects share.

// latency is how long the servers in this file take to answer.
const latency = 40 * time.Millisecond

// handler answers after latency. handle sees one request at a time, and is told how
// long ago the server was made.
func handler(handle func(req *http.Request, now time.Duration) (*http.Response, error)) baseFunc {
	var mu sync.Mutex
	start := time.Now()
	return func(req *http.Request) (*http.Response, error) {
		time.Sleep(latency / 2)
		defer time.Sleep(latency / 2)
		mu.Lock()
		defer mu.Unlock()
		return handle(req, time.Since(start))
	}
}

// failures is the ways in which a host can be down.
var failures = map[string]baseFunc{
	"503": always(503),
	"502": always(502),
	"connection refused": func(*http.Request) (*http.Response, error) {
		return nil, &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	},
}

func always(status int, header ...string) baseFunc {
	return func(*http.Request) (*http.Response, error) { return reply(status, "said the server", header...), nil }
}

// downBetween serves, except that failure answers from one time until another.
func downBetween(from, until time.Duration, failure baseFunc) baseFunc {
	return handler(func(req *http.Request, now time.Duration) (*http.Response, error) {
		if from <= now && now < until {
			return failure(req)
		}
		return reply(200, "ok"), nil
	})
}

// window is a server's quota, whose period begins with the first request.
type window struct {
	limit int
	per   time.Duration

	used, refused int
	end           time.Duration
}

// take spends cost, if the window has that much left.
func (w *window) take(now time.Duration, cost int) bool {
	if now >= w.end {
		w.used, w.end = 0, now+w.per
	}
	if w.used+cost > w.limit {
		w.refused++
		return false
	}
	w.used += cost
	return true
}

// silently answers a request without a word about the quota.
func (w *window) silently(_ *http.Request, now time.Duration) (*http.Response, error) {
	if !w.take(now, 1) {
		return reply(429, ""), nil
	}
	return reply(200, "ok"), nil
}

// counted answers a request with the quota's counts, but gives the quota no name.
func (w *window) counted(now time.Duration, cost int) (*http.Response, error) {
	status := 429
	if w.take(now, cost) {
		status = 200
	}
	seconds := (w.end - now + time.Second - 1) / time.Second
	return reply(status, "", "RateLimit-Limit", strconv.Itoa(w.limit), "RateLimit-Remaining", strconv.Itoa(w.limit-w.used),
		"RateLimit-Reset", strconv.Itoa(int(seconds))), nil
}

// every calls f in the background at each gap for span, as the users of a service
// would, and returns when all the calls have.
func (r *rig) every(gap, span time.Duration, f func(i int)) {
	for i := range int(span / gap) {
		r.group.Go(func() { f(i) })
		time.Sleep(gap)
	}
	r.finish()
}

// servedWithin reports whether a request with that timeout gets a 200.
func (r *rig) servedWithin(timeout time.Duration, url string) bool {
	ctx, cancel := context.WithTimeout(r.t.Context(), timeout)
	defer cancel()
	status, err := r.try(ctx, url)
	return err == nil && status == http.StatusOK
}

// timed makes a request that must succeed, and returns how long it took.
func (r *rig) timed(url string, header ...string) time.Duration {
	start := time.Now()
	r.get(r.t.Context(), url, header...)
	return time.Since(start)
}
