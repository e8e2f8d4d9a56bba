package httpsched_test

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

const spentFor = 50 * time.Minute

// withOneSpent runs a test on two keys. The client knows that a is spent until spentFor, and that b has plenty.
func withOneSpent(t *testing.T, name string, test func(*testing.T, *rig, *keyServer), opts ...httpsched.Option) {
	bubble(t, name, func(t *testing.T) {
		s := newKeyServer(each(1000))
		s.used["a"], s.ends["a"] = 999, time.Now().Add(spentFor)
		r := newRig(t, s, append(opts, httpsched.WithCredentials("api.test", "X-Api-Key", "a", "b"))...)
		r.getEach(2, api+"/items/0")
		require.Equal(t, "ab", s.took())
		test(t, r, s)
	})
}

func (s *keyServer) rejectURL(path string) {
	s.answerIf(func(_ string, req *http.Request) bool { return req.URL.Path == path }, 401, "")
}

func TestPoolAppealsToACredentialWhoseRestIsOver(t *testing.T) {
	for _, maxWait := range []time.Duration{time.Hour, 10 * time.Second} {
		for fault, servedAt := range map[time.Duration]float64{time.Millisecond: 1, 3 * time.Second: 4} {
			withOneSpent(t, fault.String(), func(t *testing.T, r *rig, s *keyServer) {
				s.answer("b", 401, "")
				time.AfterFunc(fault, func() { s.answer("", 0, "") })
				r.batch(5, api+"/items/%d")
				assert.InDelta(t, servedAt, r.finish().Seconds(), 0.2)
			}, httpsched.WithMaxWait(maxWait))
		}
	}
}

func TestPoolLosesNothingToARevokedCredential(t *testing.T) {
	const requests = 50
	for name, opts := range map[string][]httpsched.Option{"by default": nil, "with few attempts": {httpsched.WithAttempts(3)}} {
		withOneSpent(t, name, func(t *testing.T, r *rig, s *keyServer) {
			s.answer("b", 401, "")
			r.batch(requests, api+"/items/%d")
			time.Sleep(500 * time.Millisecond)
			s.took() // these left before the first answer
			assert.InDelta(t, spentFor.Seconds(), r.finish().Seconds(), 60)
			assert.Less(t, strings.Count(s.took(), "b"), 25)
		}, opts...)
	}
	withOneSpent(t, "that had a passing fault just before", func(t *testing.T, r *rig, s *keyServer) {
		s.rejectURL("/items/1")
		r.start(t.Context(), api+"/items/1")
		time.Sleep(100 * time.Millisecond)
		r.get(t.Context(), api+"/items/2")
		s.answer("b", 401, "")
		assert.Greater(t, r.finish(), spentFor)
	})
}

func TestPoolAnswersAURLThatIsAlwaysRejected(t *testing.T) {
	withOneSpent(t, "once the credential has twice served others", func(t *testing.T, r *rig, s *keyServer) {
		s.rejectURL("/items/1")
		r.group.Go(func() { assert.Equal(t, 401, r.status(api+"/items/1")) })
		time.Sleep(100 * time.Millisecond)
		r.getEach(5, api+"/items/2")
		assert.Less(t, r.finish(), 1200*time.Millisecond)
		assert.Len(t, r.sent("/items/1"), 3)
	})
	withOneSpent(t, "and its appeals keep nobody else from the credential", func(t *testing.T, r *rig, s *keyServer) {
		s.rejectURL("/items/1")
		r.group.Go(func() { assert.Equal(t, 401, r.status(api+"/items/1")) })
		time.Sleep(10 * time.Minute)
		r.getEach(5, api+"/items/2")
		assert.Less(t, r.finish(), 10*time.Minute+time.Second)
	})
	for _, timeout := range []time.Duration{500 * time.Millisecond, 10 * time.Second, 10 * time.Minute} {
		withOneSpent(t, "if it cannot start again within "+timeout.String(), func(t *testing.T, r *rig, s *keyServer) {
			s.rejectURL("/items/1")
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			status, err := r.try(ctx, api+"/items/1")
			require.NoError(t, err)
			assert.Equal(t, 401, status)
			assert.Less(t, r.now(), min(timeout+time.Second, time.Minute))
		})
	}
}

func TestPoolWaitsBrieflyForACredentialThatHasAccess(t *testing.T) {
	onKeys(t, "", map[string]int{"a": 10, "b": 1000, "c": 1000}, func(t *testing.T, r *rig, s *keyServer) {
		s.answerIf(func(key string, req *http.Request) bool { return key != "a" && req.URL.Path == "/items/1" }, 401, "")
		s.used["a"], s.ends["a"] = 10, time.Now().Add(time.Minute)
		r.start(t.Context(), api+"/items/1")
		for range 20 {
			time.Sleep(time.Second)
			r.getEach(2, api+"/items/2")
		}
		assert.InDelta(t, 60, r.finish().Seconds(), 2)
	})
}

func TestPoolCountsOnlyRejectionsAgainstARoute(t *testing.T) {
	onKeys(t, "", each(1000), func(t *testing.T, r *rig, s *keyServer) {
		s.answer("abc", 401, "")
		for _, id := range []string{"1", "2", "3"} {
			require.Equal(t, 401, r.status(api+"/items/"+id)) // after these, two rejections end a request on the route
		}
		s.took()
		s.override = func(string, *http.Request) *http.Response {
			return []*http.Response{reply(429, `{"error": {"message": "Request too large for gpt"}}`), reply(401, ""), nil}[len(s.keys)-1]
		}
		r.get(t.Context(), api+"/items/4")
	})
}

func TestPoolShowsARejectedCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		s := scheduler.New(scheduler.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		server := newKeyServer(map[string]int{"secret-a": 2, "secret-b": 9})
		r := newRig(t, server, httpsched.WithScheduler(s), httpsched.WithMaxWait(10*time.Second),
			httpsched.WithCredentials("api.test", "X-Api-Key", "secret-a", "", "secret-b"))
		assert.NotContains(t, s.Stats().String(), "fault:")

		server.answer("secret-b", 401, "")
		r.getEach(2, api)
		assert.Contains(t, s.Stats().String(), "fault: credential 3 is set aside after a 401")
		_, err := r.try(t.Context(), api)
		require.ErrorContains(t, err, "credential 3 is set aside after a 401")
		require.ErrorAs(t, err, new(*policy.LimitedError))
		assert.True(t, os.IsTimeout(err))

		time.Sleep(24 * time.Hour)
		assert.Contains(t, s.Stats().String(), "fault: credential 3 is on trial after a 401", "though its key has been dropped")
		assert.NotContains(t, s.Stats().String(), "secret")
		server.answer("", 0, "")
		r.getEach(2, api)
		assert.NotContains(t, s.Stats().String(), "fault:")

		server.answer("secret-a secret-b", 402, "")
		assert.Equal(t, 402, r.status(api))
		require.NoError(t, s.Shutdown(t.Context()))
		synctest.Wait()
		assert.Regexp(t, `WARN.*credential [13] was rejected: the server answered 402`, log.String())
		assert.NotContains(t, log.String(), "secret")
	})
}
