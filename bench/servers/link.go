package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"
)

// link is the network between one run's client and its server: a proxy that delays
// each request both ways, and keeps count.
type link struct {
	lab   *lab
	to    upstream
	front *httptest.Server

	mu   sync.Mutex
	seen traffic
}

type traffic struct {
	first   time.Time // when the first request reached the server
	refused int
	trips   int
	lag     time.Duration // what the trips took beyond their delays and the server's work, in all
	fault   error         // the server's, which spoils the run
}

func refusal(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
}

func (l *lab) newLink(to upstream, key string) (*link, error) {
	target, err := url.Parse(to.url)
	if err != nil {
		return nil, err
	}
	k := &link{lab: l, to: to}
	k.front = httptest.NewServer(&httputil.ReverseProxy{
		Transport: k,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Set(keyHeader, key)
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				k.note(func(t *traffic) { t.fault = err })
			}
			w.WriteHeader(http.StatusBadGateway)
		},
	})
	return k, nil
}

func (k *link) RoundTrip(r *http.Request) (*http.Response, error) {
	began, there, back := time.Now(), k.delay(), k.delay()
	time.Sleep(there)
	k.note(func(t *traffic) {
		if t.first.IsZero() {
			t.first = time.Now()
		}
	})
	resp, err := k.to.transport.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	expected := there + back
	switch {
	case resp.StatusCode == http.StatusOK:
		expected += k.to.work
	case refusal(resp.StatusCode):
		k.note(func(t *traffic) { t.refused++ })
	default:
		resp.Body.Close()
		return nil, fmt.Errorf("the server answered %s", resp.Status)
	}
	time.Sleep(back)
	k.note(func(t *traffic) {
		t.trips++
		t.lag += time.Since(began) - expected
	})
	return resp, nil
}

func (k *link) delay() time.Duration {
	return k.lab.minDelay + rand.N(k.lab.maxDelay-k.lab.minDelay+1)
}

func (k *link) note(change func(*traffic)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change(&k.seen)
}

// close ends the client's connections from the server's side, so that thousands of
// them do not each hold a port afterwards.
func (k *link) close() (seen traffic) {
	k.front.CloseClientConnections()
	k.front.Close()
	k.note(func(t *traffic) { seen = *t })
	return seen
}
