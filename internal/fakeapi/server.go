// Package fakeapi has in-memory models of rate-limited HTTP servers. They use only
// package time, so under testing/synctest an hour's quota takes no time to test.
//
// Each model follows the algorithm and the headers of the server that it is named
// after. A model keeps one quota for all callers unless it says otherwise.
package fakeapi

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Config describes a server and the network in front of it.
type Config struct {
	// Limit is how many requests the server allows in each Window.
	Limit  int64
	Window time.Duration

	// Tokens is how many tokens [OpenAI] allows in each Window; 0 is no limit.
	Tokens int64

	// Latency is drawn once for the way there and once for the way back. Nil is none.
	Latency Latency
	Seed    uint64
}

// Latency draws the time that one leg of a trip takes.
type Latency func(*rand.Rand) time.Duration

// Jitter is spread evenly from least to most.
func Jitter(least, most time.Duration) Latency {
	return func(r *rand.Rand) time.Duration { return least + time.Duration(r.Int64N(int64(most-least)+1)) }
}

// Model is a kind of server.
type Model struct {
	Name string

	// Gradual means that the quota comes back a little at a time.
	Gradual bool

	start func(c Config, now time.Time) limiter
}

// limiter decides one request at the server's now, and writes the rate headers.
type limiter func(now time.Time, r *http.Request, h http.Header) (status int)

// Server is a running model. It is an [http.RoundTripper], safe for concurrent use.
type Server struct {
	config Config

	mu                sync.Mutex
	decide            limiter
	random            *rand.Rand
	accepted, refused int
}

// Start returns a server whose life begins now.
func (m Model) Start(c Config) *Server {
	if c.Limit <= 0 || c.Window <= 0 {
		panic(fmt.Sprintf("fakeapi: limit of %d per %v", c.Limit, c.Window))
	}
	return &Server{config: c, decide: m.start(c, time.Now()), random: rand.New(rand.NewPCG(c.Seed, 1))}
}

// Accepted returns how many round trips the server has let through.
func (s *Server) Accepted() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.accepted
}

// Refused returns how many round trips the server has refused for their rate.
func (s *Server) Refused() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.refused
}

// Rival spends one request at once, as another client of the same quota would, and
// reports whether it was let through. Accepted and Refused leave it out.
func (s *Server) Rival(r *http.Request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.decide(time.Now(), r, http.Header{}) == http.StatusOK
}

// RoundTrip implements [http.RoundTripper].
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		_, err := io.Copy(io.Discard, r.Body)
		r.Body.Close()
		if err != nil {
			return nil, err
		}
	}
	if err := s.travel(r.Context()); err != nil {
		return nil, err
	}
	status, h := s.answer(r)
	if err := s.travel(r.Context()); err != nil {
		return nil, err
	}
	body := http.StatusText(status)
	return &http.Response{
		Status: fmt.Sprintf("%d %s", status, body), StatusCode: status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: h, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body)),
		Request: r,
	}, nil
}

// ServeHTTP implements [http.Handler], for a test that needs a real server.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	resp, err := s.RoundTrip(r)
	if err != nil {
		return // the client has gone
	}
	defer resp.Body.Close()
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	_, _ = io.Copy(w, resp.Body)
}

func (s *Server) answer(r *http.Request) (int, http.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	h := http.Header{"Date": {now.UTC().Format(http.TimeFormat)}}
	status := s.decide(now, r, h)
	if status == http.StatusOK {
		s.accepted++
	} else {
		s.refused++
	}
	return status, h
}

func (s *Server) travel(ctx context.Context) error {
	if s.config.Latency == nil {
		return ctx.Err()
	}
	s.mu.Lock()
	d := s.config.Latency(s.random)
	s.mu.Unlock()
	return Sleep(ctx, d)
}

// Sleep waits for d, or returns the error of ctx if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
