//nolint:bodyclose // these responses are made up, and some are left open on purpose
package httpsched_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func spent() *http.Response {
	return reply(200, "", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60")
}

func auth(value string) []string { return []string{"Authorization", value} }

func jwt(subject string, expiry int) []string {
	return jwtOf(fmt.Sprintf(`{"iss": "id.test", "sub": %q, "exp": %d}`, subject, expiry))
}

func jwtOf(claims string) []string {
	return auth("Bearer eyJhbGciOiJub25lIn0." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".signature")
}

func TestWhoSharesAQuota(t *testing.T) {
	type caller struct {
		url    string
		header []string
	}
	aws := func(id, date, signature string) []string {
		return auth("AWS4-HMAC-SHA256 Credential=" + id + "/" + date + "/s3, SignedHeaders=host, Signature=" + signature)
	}
	for name, c := range map[string]struct {
		first, second caller
		shared        bool
	}{
		"ids and queries":  {caller{api + "/a/1", nil}, caller{api + "/a/2?page=2", nil}, true},
		"host's spelling":  {caller{api, nil}, caller{"https://API.Test.:443", nil}, true},
		"default port":     {caller{"http://[::1]", nil}, caller{"http://[::1]:80", nil}, true},
		"cookies":          {caller{api, []string{"Cookie", "t=1"}}, caller{api, []string{"Cookie", "t=2"}}, true},
		"scheme's case":    {caller{api, auth("Bearer a")}, caller{api, auth("bearer  a")}, true},
		"one subject":      {caller{api, jwt("a", 1)}, caller{api, jwt("a", 2)}, true},
		"AWS signatures":   {caller{api, aws("A", "1", "1")}, caller{api, aws("A", "2", "2")}, true},
		"OAuth 1 nonces":   {caller{api, auth(`OAuth oauth_nonce="1", oauth_token="a"`)}, caller{api, auth(`OAuth oauth_nonce="2", oauth_token="a"`)}, true},
		"other signatures": {caller{api, auth("SharedKey a:MQ==")}, caller{api, auth("SharedKey a:Mg==")}, true},
		"hosts":            {caller{api, nil}, caller{"https://other.test", nil}, false},
		"ports":            {caller{api, nil}, caller{api + ":8443", nil}, false},
		"tokens":           {caller{api, auth("Bearer a")}, caller{api, auth("Bearer b")}, false},
		"anonymous":        {caller{api, nil}, caller{api, auth("token b")}, false},
		"subjects":         {caller{api, jwt("a", 1)}, caller{api, jwt("b", 1)}, false},
		"issuers":          {caller{api, jwtOf(`{"iss": "x", "sub": "a"}`)}, caller{api, jwtOf(`{"iss": "y", "sub": "a"}`)}, false},
		"no subject":       {caller{api, jwtOf(`{"iss": "x", "uid": 1}`)}, caller{api, jwtOf(`{"iss": "x", "uid": 2}`)}, false},
		"empty subject":    {caller{api, jwtOf(`{"sub": "", "uid": 1}`)}, caller{api, jwtOf(`{"sub": "", "uid": 2}`)}, false},
		"damaged JWTs":     {caller{api, auth("Bearer eyJ.a.a")}, caller{api, auth("Bearer eyJ.b.b")}, false},
		"unknown scheme":   {caller{api, auth("Acme secret=a")}, caller{api, auth("Acme secret=b")}, false},
		"key with a colon": {caller{api, auth("Key team:a")}, caller{api, auth("Key team:b")}, false},
		"AWS keys":         {caller{api, aws("A", "1", "1")}, caller{api, aws("B", "1", "1")}, false},
		"API keys":         {caller{api, []string{"X-API-Key", "a"}}, caller{api, []string{"X-API-Key", "b"}}, false},
		"query keys":       {caller{api + "?q=1&api_key=a", nil}, caller{api + "?q=1&api_key=b", nil}, false},
		"userinfo":         {caller{"https://a:1@api.test", nil}, caller{"https://b:1@api.test", nil}, false},
	} {
		bubble(t, name, func(t *testing.T) {
			r := newRig(t, script(spent()))
			r.get(t.Context(), c.first.url, c.first.header...)
			r.get(t.Context(), c.second.url, c.second.header...)
			assert.Equal(t, c.shared, r.now() > 0)
		})
	}
}

func TestRenewedJWTKeepsThePause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, script(reply(429, "", "Retry-After", "60")))
		r.start(t.Context(), api+"/", jwt("ann", 1)...)
		time.Sleep(10 * time.Second)
		r.start(t.Context(), api+"/", jwt("ann", 2)...)
		r.finish()
		r.requireSentAfterWait("/", 0, 60, 60)
	})
}

func TestRefusedTokenHoldsNoOther(t *testing.T) {
	for _, prefix := range []string{"Bearer ", "Bearer sk-", "token ghp_"} {
		bubble(t, prefix, func(t *testing.T) {
			r := newRig(t, script(reply(429, "", "Retry-After", "600")))
			r.start(t.Context(), api+"/", auth(prefix+"refused")...)
			for i := range 100 {
				r.get(t.Context(), api+"/", auth(prefix+word(i))...)
			}
			assert.Zero(t, r.now())
			assertWaited(t, 10*time.Minute, r.finish())
		})
	}
}

func TestOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var names []string
		r := newRig(t, script(spent()),
			httpsched.WithKey(func(req *http.Request) httpsched.Key {
				return httpsched.Key{Name: "acme #1", Secret: req.Header.Get("Tenant")}
			}),
			httpsched.WithPolicyPerKey(func(name string) (policy.Policy, error) {
				names = append(names, name)
				return nil, nil
			}))
		r.get(t.Context(), api+"/", "Tenant", "a")
		r.get(t.Context(), api+"/")
		r.get(t.Context(), "https://mirror.test/", "Tenant", "a")
		r.requireSent("/", 0, 0, 60)
		assert.Equal(t, []string{"acme #1", "acme #1"}, names)
	})
}

func TestCredentialsAppearNowhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const secret = "s3cr3t"
		var seen bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&seen, &slog.HandlerOptions{Level: slog.LevelDebug}))
		s := scheduler.New(scheduler.WithLogger(logger))
		transport := newRig(t, baseFunc(func(*http.Request) (*http.Response, error) {
			return reply(429, "", "Retry-After", "10000", "X-RateLimit-Bucket", "x"), nil
		}), httpsched.WithScheduler(s)).Transport

		var errs string
		for _, req := range []*http.Request{
			newRequest(t.Context(), "GET", api, nil, "Authorization", "Bearer "+secret),
			newRequest(t.Context(), "GET", api, nil, "X-Api-Key", secret, "Cookie", "id="+secret),
			newRequest(t.Context(), "GET", "https://"+secret+":"+secret+"@api.test/bot"+secret, nil),
			newRequest(t.Context(), "GET", api+"/webhooks/1/"+secret+"?access_token="+secret, nil),
		} {
			_, err := transport.RoundTrip(req)
			require.Error(t, err)
			errs += err.Error()
		}
		stats, err := json.Marshal(s.Stats())
		require.NoError(t, err)
		var saved bytes.Buffer
		require.NoError(t, s.Save(&saved))
		require.NoError(t, s.Shutdown(t.Context()))
		assert.Contains(t, string(stats), "api.test")
		assert.Contains(t, saved.String(), "paused_until")
		assert.NotEmpty(t, seen.String())
		assert.NotContains(t, string(stats)+seen.String()+saved.String()+errs, secret)
	})
}

func TestRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		every := func(d time.Duration) policy.Policy { return policy.NewRate(quota.Limit{Count: 1, Per: d}, 1) }
		r := newRig(t, script(),
			httpsched.WithRoute("/search/", every(10*time.Second)),
			httpsched.WithRoute(" get  API.test/search/{kind}/deep ", every(time.Minute)))
		for range 2 {
			for _, path := range []string{"/search/a", "/search/b/deep", "/other"} {
				r.start(t.Context(), api+":443"+path)
			}
		}
		r.start(t.Context(), "https://other.test/search/c/deep")
		r.finish()
		r.requireSent("/other", 0, 0)
		r.requireSent("/search/b/deep", 0, 60)
		assert.ElementsMatch(t, []time.Duration{0, 10 * time.Second, 20 * time.Second}, append(r.sent("/search/a"), r.sent("/search/c")...))
	})
}

func TestRouteWithATrackerKeepsItsOwnReadings(t *testing.T) {
	for _, tracks := range []bool{true, false} {
		bubble(t, fmt.Sprint(tracks), func(t *testing.T) {
			var p policy.Policy = policy.NewGate(5, 0)
			if tracks {
				p = policy.NewTracker()
			}
			// The two paths differ only in an id, so the client alone would take them for one route.
			r := newRig(t, script(spent()), httpsched.WithRoute("/reports/1", p))
			r.get(t.Context(), api+"/reports/1")
			r.start(t.Context(), api+"/reports/1")
			r.start(t.Context(), api+"/reports/2")
			r.finish()
			r.requireSent("/reports/1", 0, 60)
			r.requireSent("/reports/2", map[bool]float64{true: 0, false: 60}[tracks])
		})
	}
}

func TestTargetFromTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		models := scheduler.New().PerKey("model", func(string) (policy.Policy, error) { return policy.NewTracker(), nil })
		big, small := httpsched.ContextWithTarget(t.Context(), models.For("big")), httpsched.ContextWithTarget(t.Context(), models.For("small"))
		moved := spent()
		moved.StatusCode = http.StatusFound
		moved.Header.Set("Location", "https://files.test/file")

		r := newRig(t, script(moved))
		r.get(big, api+"/big")
		r.start(httpsched.ContextWith(big, scheduler.Priority(1)), api+"/big")
		r.start(small, api+"/small")
		r.finish()
		r.requireSent("/file", 0)
		r.requireSent("/small", 0)
		r.requireSent("/big", 0, 60)
	})
}

func TestPriorityAndCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, script(), httpsched.WithLimits(quota.Limit{Count: 3, Per: time.Second}))
		heavy := httpsched.ContextWith(t.Context(), scheduler.Cost(3))
		r.get(heavy, api+"/first")
		r.start(t.Context(), api+"/plain")
		r.start(httpsched.ContextWith(heavy, scheduler.Priority(1)), api+"/urgent")
		_, err := r.try(httpsched.ContextWith(heavy, scheduler.Cost(4)), api)
		require.ErrorIs(t, err, policy.ErrCostTooHigh)
		_, err = r.try(httpsched.ContextWith(heavy, scheduler.Cost(-1)), api)
		require.ErrorContains(t, err, "negative")
		r.finish()
		r.requireSent("/urgent", 1)
		r.requireSent("/plain", 2)
	})
}

func TestImpossibleOptionsPanic(t *testing.T) {
	for want, build := range map[string]func() httpsched.Option{
		"WithLimits":         func() httpsched.Option { return httpsched.WithLimits(quota.Limit{Per: time.Second}) },
		"WithShare":          func() httpsched.Option { return httpsched.WithShare(2) },
		"WithReserve":        func() httpsched.Option { return httpsched.WithReserve("", 1) },
		"WithAttempts":       func() httpsched.Option { return httpsched.WithAttempts(0) },
		"WithAttemptTimeout": func() httpsched.Option { return httpsched.WithAttemptTimeout(0) },
		"WithMaxWait":        func() httpsched.Option { return httpsched.WithMaxWait(-1) },
		"WithBase":           func() httpsched.Option { return httpsched.WithBase(nil) },
		"no scheme or port":  func() httpsched.Option { return httpsched.WithRoute(api + "/search") },
		"{kind":              func() httpsched.Option { return httpsched.WithRoute("/search/{kind") },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() { assert.Contains(t, fmt.Sprint(recover()), want) }()
			httpsched.NewTransport(build())
		})
	}
}
