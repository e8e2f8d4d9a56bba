package httpsched_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/heaptest"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// abc is a pool of three keys.
var abc = httpsched.WithCredentials("api.test", "X-Api-Key", "a", "b", "c")

// keyServer has a window of a minute for each key and each first word of a path that is in limits, and reports its counts.
// The word "" stands for all others. It takes 10 ms to answer.
type keyServer struct {
	limits map[string]int // by key, or by key and word, as "a/search"

	mu       sync.Mutex
	override func(key string, req *http.Request) *http.Response // nil, or may return nil
	used     map[string]int
	ends     map[string]time.Time
	keys     []string // of every request
	refused  int
}

func newKeyServer(limits map[string]int) *keyServer {
	return &keyServer{limits: limits, used: map[string]int{}, ends: map[string]time.Time{}}
}

func each(limit int) map[string]int { return map[string]int{"a": limit, "b": limit, "c": limit} }

func (s *keyServer) RoundTrip(req *http.Request) (*http.Response, error) {
	defer time.Sleep(10 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	key := req.Header.Get("X-Api-Key")
	s.keys = append(s.keys, key)
	if s.override != nil {
		if resp := s.override(key, req); resp != nil {
			return resp, nil
		}
	}
	word, _, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/"), "/")
	if s.limits[key+"/"+word] > 0 {
		key += "/" + word
	}
	if !time.Now().Before(s.ends[key]) {
		s.used[key], s.ends[key] = 0, time.Now().Add(time.Minute)
	}
	status := 200
	if s.used[key] < s.limits[key] {
		s.used[key]++
	} else {
		status = 429
		s.refused++
	}
	return reply(status, "", "X-RateLimit-Limit", fmt.Sprint(s.limits[key]), "X-RateLimit-Remaining", fmt.Sprint(s.limits[key]-s.used[key]),
		"X-RateLimit-Reset", fmt.Sprintf("%.3f", time.Until(s.ends[key]).Seconds())), nil
}

// answer has the given keys, or all, answered as given. A status of 0 ends that.
func (s *keyServer) answer(keys string, status int, body string, header ...string) {
	s.answerIf(func(key string, _ *http.Request) bool { return status != 0 && strings.Contains(keys, key) }, status, body, header...)
}

func (s *keyServer) answerIf(applies func(string, *http.Request) bool, status int, body string, header ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.override = func(key string, req *http.Request) *http.Response {
		if !applies(key, req) {
			return nil
		}
		return reply(status, body, header...)
	}
}

// took returns the keys of the requests since it was last called.
func (s *keyServer) took() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := strings.Join(s.keys, "")
	s.keys = nil
	return keys
}

func onKeys(t *testing.T, name string, limits map[string]int, test func(*testing.T, *rig, *keyServer), opts ...httpsched.Option) {
	bubble(t, name, func(t *testing.T) {
		server := newKeyServer(limits)
		test(t, newRig(t, server, append(opts, abc)...), server)
	})
}

func (r *rig) post(body io.Reader) int {
	status, _, err := call(r.Client, newRequest(r.t.Context(), http.MethodPost, api+"/orders", body))
	require.NoError(r.t, err)
	return status
}

func (r *rig) status(url string) int {
	status, err := r.try(r.t.Context(), url)
	assert.NoError(r.t, err)
	return status
}

func TestPoolPicks(t *testing.T) {
	for _, scale := range []int{10, 10_000} {
		onKeys(t, fmt.Sprint("the most to spare of ", scale), map[string]int{"a": scale, "b": 10 * scale, "c": 3 * scale}, func(t *testing.T, r *rig, s *keyServer) {
			r.getEach(8, api)
			assert.Equal(t, "abcbbbbb", s.took())
		})
	}
	onKeys(t, "the first to have room, by priority and then in order", each(1), func(t *testing.T, r *rig, s *keyServer) {
		for range 3 {
			r.get(t.Context(), api+"/items/0")
			time.Sleep(10 * time.Second)
		}
		for i := 1; i <= 5; i++ {
			r.start(t.Context(), fmt.Sprint(api, "/items/", i))
		}
		r.start(httpsched.ContextWith(t.Context(), scheduler.Priority(1)), api+"/items/9")
		assert.InDelta(t, 140, r.finish().Seconds(), 1)
		assert.Equal(t, "abcabcabc", s.took())
		assert.Equal(t, []string{"/items/9", "/items/1", "/items/2", "/items/3", "/items/4", "/items/5"}, r.paths[3:])
	})
	onKeys(t, "in order over routes that share a quota", each(1000), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("abc", 200, "")
		var want []string
		for i := range 20 {
			want = append(want, "/"+word(i*i%7))
			r.start(t.Context(), api+want[i])
			time.Sleep(20 * time.Millisecond)
		}
		r.finish()
		assert.Equal(t, want, r.paths)
		assert.Len(t, r.sent("/")[3:], 17)
		assert.GreaterOrEqual(t, r.now(), 6*time.Minute, "the limit holds for each credential")
		assert.Less(t, r.now(), 7*time.Minute)
	}, httpsched.WithLimits(quota.Limit{Count: 1, Per: time.Minute}))
	onKeys(t, "again after a refusal, which pauses only its credential", each(1000), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("a", 429, "", "Retry-After", "600")
		r.getEach(5, api)
		assert.Equal(t, 1, strings.Count(s.took(), "a"))
		assert.Less(t, r.now(), time.Second)
	})
	onKeys(t, "another when one request is told to wait", each(1000), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("ab", 429, "", "Retry-After", "600", "X-RateLimit-Limit", "9000", "X-RateLimit-Remaining", "8000")
		r.get(t.Context(), api)
		assert.Equal(t, "abc", s.took())
		assert.Less(t, r.now(), time.Second)
	})
	onKeys(t, "another for a request that is too large for one", each(1000), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("ab", 429, `{"error": {"message": "Request too large for gpt"}}`)
		assert.Equal(t, 200, r.post(strings.NewReader("x")))
		assert.Equal(t, "abc", s.took())
	})
}

func TestPoolFailsEarlyOnlyIfAllAreHopeless(t *testing.T) {
	onKeys(t, "", each(1), func(t *testing.T, r *rig, _ *keyServer) {
		r.get(t.Context(), api)
		time.Sleep(40 * time.Second)
		r.getEach(2, api)
		within := func(d time.Duration) error {
			ctx, cancel := context.WithTimeout(t.Context(), d)
			defer cancel()
			_, err := r.try(ctx, api)
			return err
		}
		limited, ok := errors.AsType[*policy.LimitedError](within(10 * time.Second))
		require.True(t, ok)
		assert.InDelta(t, 20, limited.Wait.Seconds(), 1)
		assert.InDelta(t, 40, r.now().Seconds(), 1)
		require.NoError(t, within(30*time.Second))
	})
}

func TestPoolHasOneBudget(t *testing.T) {
	for _, status := range []int{429, 401, 502} {
		onKeys(t, fmt.Sprint("of attempts at a ", status), each(9), func(t *testing.T, r *rig, s *keyServer) {
			s.answer("abc", status, "")
			assert.Equal(t, status, r.status(api))
			assert.Len(t, s.took(), 2)
		}, httpsched.WithAttempts(2))
	}
	onKeys(t, "of failures", each(9), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("abc", 502, "")
		assert.Equal(t, 502, r.status(api))
		assert.Len(t, s.took(), 4)
	})
}

func TestPoolKeepsRoutesApart(t *testing.T) {
	limits := map[string]int{"a": 100, "b": 100, "c": 100, "a/search": 2, "b/search": 4, "c/search": 6}
	onKeys(t, "on each credential", limits, func(t *testing.T, r *rig, s *keyServer) {
		r.batch(60, api+"/search/%d")
		time.Sleep(time.Second)
		r.batch(280, api+"/items/%d")
		assert.InDelta(t, 240, r.finish().Seconds(), 5)
		assert.Less(t, r.sent("/items")[279], 5*time.Second)
		assert.Zero(t, s.refused)
	})
	onKeys(t, "when there are more routes than lanes", limits, func(t *testing.T, r *rig, s *keyServer) {
		for i := range 1500 {
			r.group.Go(func() { r.get(t.Context(), api+"/"+word(i)) })
		}
		assert.InDelta(t, 240, r.finish().Seconds(), 5)
		assert.LessOrEqual(t, s.refused, 9)
	})
}

func TestPoolSetsAside(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
	}{
		{401, ""},
		{402, ""},
		{429, `{"error": {"code": "insufficient_quota"}}`},
		{400, `{"error": {"type": "invalid_request_error", "message": "Your credit balance is too low to access the Anthropic API."}}`},
	} {
		onKeys(t, fmt.Sprint("after a ", c.status, ", and tries again later"), each(1000), func(t *testing.T, r *rig, s *keyServer) {
			s.answer("a", c.status, c.body, "X-Should-Retry", "false")
			for range 10 {
				assert.Equal(t, 200, r.post(strings.NewReader("x")))
				time.Sleep(2 * time.Second)
			}
			assert.Equal(t, 1, strings.Count(s.took(), "a"))
			s.answer("", 0, "")
			time.Sleep(time.Minute)
			r.getEach(9, api)
			assert.GreaterOrEqual(t, strings.Count(s.took(), "a"), 3)
		})
	}
	onKeys(t, "and tries one request at a time, ever more seldom", map[string]int{"a": 1000, "b": 5, "c": 5}, func(t *testing.T, r *rig, s *keyServer) {
		r.batch(100, api+"/items/%d")
		r.finish()
		s.answer("a", 401, "")
		r.get(t.Context(), api+"/items/0")
		s.took()
		r.batch(200, api+"/items/%d")
		r.finish()
		assert.InDelta(t, 7, strings.Count(s.took(), "a"), 3)
	})
	onKeys(t, "and gives a backlog to one that works again", map[string]int{"a": 1000, "b": 1, "c": 1}, func(t *testing.T, r *rig, s *keyServer) {
		s.answer("a", 401, "")
		r.batch(100, api+"/items/%d")
		time.Sleep(10 * time.Second)
		s.answer("", 0, "")
		time.Sleep(10 * time.Second)
		assert.Greater(t, strings.Count(s.took(), "a"), 90)
		r.finish()
	})
	onKeys(t, "and repeats a short body that has no GetBody", each(9), func(t *testing.T, r *rig, s *keyServer) {
		s.answerIf(func(key string, req *http.Request) bool {
			body, _ := io.ReadAll(req.Body)
			return key == "a" || string(body) != "order"
		}, 401, "")
		req := newRequest(t.Context(), http.MethodPost, api, strings.NewReader("order"))
		req.GetBody = nil
		status, _, err := call(r.Client, req)
		require.NoError(t, err)
		assert.Equal(t, 200, status)
	})
	onKeys(t, "all, and callers get the answer", each(1000), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("abc", 401, "revoked")
		for i := range 40 {
			status, body, err := call(r.Client, newRequest(t.Context(), http.MethodGet, api+"/users/"+word(i), nil))
			require.NoError(t, err)
			assert.Equal(t, "401 revoked", fmt.Sprint(status, " ", body))
		}
		assert.Less(t, len(s.took()), 90, "most do not try every credential")
		assert.Less(t, r.now(), time.Second)

		s.answer("ab", 401, "")
		time.Sleep(time.Minute)
		r.getEach(5, api)
	})
	onKeys(t, "all, and no caller is told to wait for their quotas", map[string]int{"a": 9, "b": 9, "c": 9}, func(t *testing.T, r *rig, s *keyServer) {
		s.answer("ab", 401, "", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3600")
		r.get(t.Context(), api)
		s.answer("abc", 401, "")
		assert.Equal(t, 401, r.status(api))
	}, httpsched.WithMaxWait(time.Minute))
	onKeys(t, "all under a backlog, which does not hang", each(5), func(t *testing.T, r *rig, s *keyServer) {
		for i := range 200 {
			r.group.Go(func() { assert.Contains(t, []int{200, 401}, r.status(fmt.Sprint(api, "/items/", i))) })
		}
		time.Sleep(time.Second)
		s.answer("abc", 401, "")
		assert.Less(t, r.finish(), 2*time.Minute)
	})
}

func TestPoolOutlivesAURLThatRejectsAll(t *testing.T) {
	for _, revoked := range []string{"", "a"} {
		onKeys(t, "revoked: "+revoked, each(50), func(t *testing.T, r *rig, s *keyServer) {
			s.answerIf(func(key string, req *http.Request) bool {
				return key == revoked || strings.HasSuffix(req.URL.Path, "7")
			}, 401, "")
			for i := range 500 {
				r.group.Go(func() {
					want := 200
					if i%10 == 7 {
						want = 401
					}
					assert.Equal(t, want, r.status(fmt.Sprint(api, "/items/", i)), i)
				})
				synctest.Wait()
			}
			// The client cannot know that a 401 is free, so it may need one more window than 450 requests do.
			windows := map[string]time.Duration{"": 3, "a": 5}[revoked]
			assert.Less(t, r.finish(), windows*time.Minute+30*time.Second)
		})
	}
	onKeys(t, "on the only credential that has room", map[string]int{"a": 100, "b": 1, "c": 1}, func(t *testing.T, r *rig, s *keyServer) {
		s.answerIf(func(_ string, req *http.Request) bool { return req.URL.Path == "/items/7" }, 401, "")
		r.getEach(3, api+"/items/0")
		r.group.Go(func() { assert.Equal(t, 401, r.status(api+"/items/7"), "the others might serve it, but not in time") })
		time.Sleep(100 * time.Millisecond)
		r.getEach(5, api+"/items/0")
		assert.Less(t, r.finish(), 2*time.Second)
	}, httpsched.WithMaxWait(10*time.Second))
	onKeys(t, "and uses every credential at once afterwards", each(2), func(t *testing.T, r *rig, s *keyServer) {
		s.answerIf(func(_ string, req *http.Request) bool { return req.URL.Path == "/admin" }, 401, "")
		for range 5 {
			assert.Equal(t, 401, r.status(api+"/admin"))
		}
		assert.Len(t, s.took(), 3+4)
		r.getEach(6, api+"/items")
		assert.Less(t, r.now(), 500*time.Millisecond)
	})
}

func TestPoolDoesNotRepeatAPostThatMayHaveActed(t *testing.T) {
	for status, body := range map[int]string{500: "", 502: "", 503: "", 402: `{"error": {"type": "card_error"}}`} {
		onKeys(t, fmt.Sprint(status), each(9), func(t *testing.T, r *rig, s *keyServer) {
			s.answer("a", status, body)
			assert.Equal(t, status, r.post(strings.NewReader("x")))
			assert.Equal(t, "a", s.took())
		})
	}
}

func TestPoolWithACredentialThatNeverServes(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		header []string
	}{"refusals": {429, nil}, "named waits": {429, []string{"Retry-After", "20"}}, "failures": {502, nil}, "503s": {503, nil}} {
		onKeys(t, name, each(10), func(t *testing.T, r *rig, s *keyServer) {
			s.answer("a", c.status, "", c.header...)
			r.batch(200, api+"/items/%d")
			assert.InDelta(t, 9*60, r.finish().Seconds(), 61)
			assert.Less(t, strings.Count(s.took(), "a"), 100)
		})
	}
	onKeys(t, "nor any other", each(10), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("abc", 429, "")
		for i := range 50 {
			r.group.Go(func() { assert.Equal(t, 429, r.status(fmt.Sprint(api, "/items/", i))) })
		}
		assert.Less(t, r.finish(), 5*time.Minute)
		s.answer("", 0, "")
		r.getEach(20, api+"/items/1")
	})
}

func TestPoolWithOtherOptions(t *testing.T) {
	perMinute := httpsched.WithLimits(quota.Limit{Count: 1, Per: time.Minute})
	byTenant := httpsched.WithKey(func(req *http.Request) httpsched.Key {
		return httpsched.Key{Name: req.Header.Get("Tenant") + req.Header.Get("X-Api-Key")}
	})
	onKeys(t, "WithKey divides each credential", each(1000), func(t *testing.T, r *rig, _ *keyServer) {
		r.getEach(3, api, "Tenant", "ann")
		r.start(t.Context(), api, "Tenant", "ann")
		r.getEach(3, api, "Tenant", "bob")
		assert.Less(t, r.now(), time.Second)
		assert.Greater(t, r.finish(), time.Minute)
	}, perMinute, byTenant)

	onKeys(t, "a builder's error fails the request", each(9), func(t *testing.T, r *rig, _ *keyServer) {
		_, err := r.try(t.Context(), api)
		require.ErrorIs(t, err, io.ErrClosedPipe)
	}, httpsched.WithPolicyPerKey(func(string) (policy.Policy, error) { return nil, io.ErrClosedPipe }))

	onKeys(t, "at a target of the user's, credentials take turns", each(1000), func(t *testing.T, r *rig, s *keyServer) {
		ctx := httpsched.ContextWithTarget(t.Context(), scheduler.New().Endpoint("mine"))
		s.answer("b", 401, "")
		for range 5 {
			r.get(ctx, api)
		}
		assert.Equal(t, "abcaca", s.took())
		assert.Less(t, r.now(), time.Second)
	}, perMinute)

	bubble(t, "inside jobs that fill a gate", func(t *testing.T) {
		s, server := scheduler.New(), newKeyServer(each(2))
		server.answer("a", 401, "")
		r := newRig(t, server, abc, httpsched.WithScheduler(s.Endpoint("gated", policy.NewGate(1, 0))))
		for range 4 {
			scheduler.Submit(t.Context(), s.Endpoint("gated"), func(ctx context.Context) (int, error) {
				r.get(ctx, api)
				r.get(ctx, api)
				return 0, nil
			})
		}
		require.NoError(t, s.Wait(t.Context()))
		assert.InDelta(t, 60, r.now().Seconds(), 1)
	})

	bubble(t, "saved state is that of the same credentials outside a pool", func(t *testing.T) {
		var state bytes.Buffer
		s := scheduler.New()
		r := newRig(t, script(), httpsched.WithScheduler(s), perMinute)
		r.get(t.Context(), api, "X-Api-Key", "a")
		r.get(t.Context(), api, "X-Api-Key", "c")
		for _, want := range []time.Duration{0, time.Minute} {
			require.NoError(t, s.Save(&state))
			s = scheduler.New()
			r = newRig(t, script(), httpsched.WithScheduler(s), perMinute, abc)
			require.NoError(t, s.Restore(&state))
			r.get(t.Context(), api)
			assert.Equal(t, want, r.now())
		}
	})

	inFleet(t, "a new member knows what the fleet has spent", func(t *testing.T, f *fleetRig) {
		server := newKeyServer(map[string]int{"a": 1, "b": 2, "c": 3})
		first := f.member(server, abc)
		first.getEach(6, api)
		require.NoError(t, first.flush())
		second := f.member(server, abc)
		second.get(t.Context(), api)
		assert.InDelta(t, 60, second.now().Seconds(), 2)
		assert.Zero(t, server.refused)
	})
}

// Whatever the server does, every request ends, is counted once, and leaves nothing behind.
func TestPoolUnderRandomAnswers(t *testing.T) {
	answers := []struct {
		status int
		header []string
	}{
		{401, nil}, {402, nil}, {429, nil}, {502, nil}, {503, nil}, {429, []string{"Retry-After", "30"}}, {429, []string{"Retry-After", "9000"}},
		{429, []string{"Retry-After", "5", "X-RateLimit-Remaining", "5"}},
		{200, []string{"X-RateLimit-Resource", "core", "X-RateLimit-Remaining", "3", "X-RateLimit-Reset", "9", "X-GitHub-Request-Id", "1"}},
		{200, []string{"X-RateLimit-Bucket", "abc", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset-After", "2"}},
	}
	for seed := range uint64(30) {
		bubble(t, fmt.Sprint(seed), func(t *testing.T) {
			const requests = 150
			random, serverRandom := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			s, server := scheduler.New(), newKeyServer(each(20))
			usual, odds := random.IntN(len(answers)), 1+random.IntN(5)
			server.override = func(key string, _ *http.Request) *http.Response {
				assert.Contains(t, []string{"a", "b", "c"}, key)
				switch {
				case serverRandom.IntN(odds) > 0:
					return nil
				case serverRandom.IntN(20) == 0:
					usual = serverRandom.IntN(len(answers))
				}
				return reply(answers[usual].status, "", answers[usual].header...)
			}
			r := newRig(t, server, abc, httpsched.WithScheduler(s))
			for range requests {
				url := fmt.Sprint(api, []string{"/channels/", "/items/", "/search/x"}[random.IntN(3)], random.IntN(4))
				timeout := []time.Duration{5 * time.Millisecond, 20 * time.Second, 1000 * time.Hour}[random.IntN(3)]
				r.group.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					defer cancel()
					_, _ = r.try(ctx, url)
				})
				time.Sleep(time.Duration(random.IntN(2)*random.IntN(2000)) * time.Millisecond)
			}
			assert.Less(t, r.finish(), 100*time.Hour)
			time.Sleep(1000 * time.Hour)
			stats := s.Stats()
			assert.EqualValues(t, requests, stats.Finished+stats.Failed)
			assert.NotContains(t, stats.String(), "#", "the keys are dropped")
		})
	}
}

func TestPoolEstimateLeavesOutARevokedCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scheduler.New(), newKeyServer(map[string]int{"b": 3, "c": 7})
		server.answer("a", 401, "")
		r := newRig(t, server, abc, httpsched.WithScheduler(s))
		r.batch(100, api+"/items/%d")
		time.Sleep(5 * time.Second)
		estimate := s.Stats().BacklogEnds
		r.finish()
		assert.WithinDuration(t, time.Now(), estimate, time.Minute)
	})
}

func TestPoolStats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		r := newRig(t, newKeyServer(map[string]int{"a": 1, "b": 3, "c": 10}), abc, httpsched.WithScheduler(s))
		r.batch(140, api+"/items/%d")
		time.Sleep(5 * time.Second)
		stats := s.Stats()
		assert.Equal(t, 126, stats.Queued)
		assert.EqualValues(t, 14, stats.Finished)
		require.NotNil(t, stats.Hold)
		r.finish()
		assert.WithinDuration(t, time.Now(), stats.BacklogEnds, time.Minute)

		stats = s.Stats()
		assert.EqualValues(t, 140, stats.Finished)
		assert.Zero(t, stats.Queued+stats.Running+int(stats.Failed+stats.Retried))
		time.Sleep(24 * time.Hour)
		assert.NotContains(t, s.Stats().String(), "#", "the keys are dropped")
	})
}

func manyKeys(n int) (keys []string, limits map[string]int) {
	limits = map[string]int{}
	for i := range n {
		keys = append(keys, fmt.Sprint("key", i))
		limits[keys[i]] = 1
	}
	return keys, limits
}

func TestPoolMemoryDoesNotGrowWithCredentials(t *testing.T) {
	const requests = 5000
	bytesEach := func(credentials int, path func(int) string) (each float64) {
		synctest.Test(t, func(t *testing.T) {
			keys, limits := manyKeys(credentials)
			r := newRig(t, newKeyServer(limits), httpsched.WithCredentials("api.test", "X-Api-Key", keys...),
				httpsched.WithLimits(quota.Limit{Count: 1, Per: time.Minute}))
			ctx, cancel := context.WithCancel(t.Context())
			before := heaptest.Live()
			for i := range requests {
				r.group.Go(func() { _, _ = r.try(ctx, api+path(i)) })
			}
			time.Sleep(time.Second)
			each = float64(heaptest.Live()-before) / requests
			cancel()
			r.finish()
		})
		return each
	}
	oneRoute := func(i int) string { return fmt.Sprint("/items/", i) }
	one := bytesEach(1, oneRoute)
	many, manyRoutes := bytesEach(50, oneRoute), bytesEach(50, func(i int) string { return "/" + word(i) })
	t.Logf("bytes for each waiting request: %.0f with 1 credential, %.0f with 50, %.0f if each has its own route", one, many, manyRoutes)
	assert.Less(t, many, 1.5*one)
	assert.Less(t, (manyRoutes-one)*requests, 30e6, "the lanes' memory is bounded")
}

// BenchmarkPool makes one request at a time, which is the costliest way, since each makes and ends a lane.
func BenchmarkPool(b *testing.B) {
	for _, n := range []int{3, 50} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			keys, _ := manyKeys(n)
			client := httpsched.NewClient(httpsched.WithBase(script()), httpsched.WithCredentials("api.test", "X-Api-Key", keys...))
			req := newRequest(b.Context(), http.MethodGet, api, nil)
			for b.Loop() {
				_, _, _ = call(client, req)
			}
		})
	}
}
