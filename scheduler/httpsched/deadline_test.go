package httpsched_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// secondly is a server that allows 20 requests in each second of the clock.
type secondly struct {
	answer func() time.Duration // how long an accepted request takes
	tells  func(left int, reset time.Time) []string

	mu                      sync.Mutex
	end                     time.Time
	used                    int
	acted, refused, dropped atomic.Int64 // dropped requests were acted on, but their callers had gone
}

func (s *secondly) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(10 * time.Millisecond)
	s.mu.Lock()
	if now := time.Now(); !now.Before(s.end) {
		s.end, s.used = now.Truncate(time.Second).Add(time.Second), 0
	}
	s.used++
	left, takes := 20-s.used, s.answer()
	header := s.tells(max(left, 0), s.end)
	s.mu.Unlock()
	if left < 0 {
		s.refused.Add(1)
		return reply(429, "", header...), nil
	}
	s.acted.Add(1)
	select {
	case <-time.After(takes):
		return reply(200, "ok", header...), nil
	case <-req.Context().Done():
		s.dropped.Add(1)
		return nil, req.Context().Err()
	}
}

func withCounts(left int, reset time.Time) []string {
	return []string{"X-RateLimit-Limit", "20", "X-RateLimit-Remaining", fmt.Sprint(left), "X-RateLimit-Reset", fmt.Sprint(reset.Unix())}
}

func TestOverloadWithDeadlinesStillUsesTheQuota(t *testing.T) {
	for name, tells := range map[string]func(int, time.Time) []string{
		"counts":  withCounts,
		"nothing": func(int, time.Time) []string { return nil },
	} {
		bubble(t, name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			server := &secondly{tells: tells, answer: func() time.Duration { return time.Duration(300+random.IntN(400)) * time.Millisecond }}
			r := newRig(t, server)
			var callers sync.WaitGroup
			for range 25 * 60 {
				time.Sleep(time.Second / 25)
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
					defer cancel()
					_, _, _ = call(r.Client, newRequest(ctx, http.MethodPost, api+"/orders", nil))
				})
			}
			callers.Wait()
			assert.Greater(t, server.acted.Load(), int64(20*60*8/10))
			assert.Less(t, server.dropped.Load(), int64(10), "a request is not sent too late for its answer")
		})
	}
}

func TestColdBurstWithLittleTimeToSpareIsServed(t *testing.T) {
	bubble(t, "1.5 s of 2 s", func(t *testing.T) {
		r := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			time.Sleep(1500 * time.Millisecond)
			return reply(200, "ok"), nil
		}))
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		for i := range 200 {
			r.start(ctx, fmt.Sprint(api, "/items/", i))
		}
		assert.Less(t, r.finish(), 2*time.Second)
	})
}

func TestBurstAcrossTheEdgeOfAWindowIsNotRefused(t *testing.T) {
	for phase := time.Duration(0); phase < time.Second; phase += 100 * time.Millisecond {
		bubble(t, phase.String(), func(t *testing.T) {
			time.Sleep(phase)
			server := &secondly{tells: withCounts, answer: func() time.Duration { return 80 * time.Millisecond }}
			r := newRig(t, server)
			r.batch(250, api+"/items/%d")
			r.finish()
			assert.Zero(t, server.refused.Load())
		})
	}
}
