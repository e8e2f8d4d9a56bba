package proxy

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/fakeapi"
)

func TestTwentyClientsGetACountedQuota(t *testing.T) {
	const clients, each, limit = 20, 50, 100
	for _, model := range []fakeapi.Model{fakeapi.GitHub, fakeapi.ExpressDraft8, fakeapi.Flask} {
		t.Run(model.Name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := model.Start(fakeapi.Config{Limit: limit, Window: time.Minute, Latency: fakeapi.Jitter(5*time.Millisecond, 40*time.Millisecond)})
				r := newRig(t, oneUpstream, api.ServeHTTP)
				var all sync.WaitGroup
				for client := range clients {
					all.Go(func() {
						for i := range each {
							assert.Equal(t, http.StatusOK, r.get(fmt.Sprintf("/items/%d", client*each+i)).status)
						}
					})
				}
				all.Wait()
				ideal := (clients*each/limit - 1) * time.Minute
				assert.Greater(t, ideal.Seconds()/r.now().Seconds(), 0.93)
				assert.LessOrEqual(t, api.Refused(), 1)
			})
		})
	}
}

func TestAWaitPastTheCeilingGetsTheProxysOwn429(t *testing.T) {
	assertOwn := func(t *testing.T, got reply, at time.Duration, retryAfter ...string) {
		assert.Equal(t, http.StatusTooManyRequests, got.status)
		assert.Equal(t, "wait-too-long", got.own())
		assert.Contains(t, retryAfter, got.header.Get("Retry-After"))
		assert.InDelta(t, at.Seconds(), got.at.Seconds(), 0.1)
	}
	t.Run("a limit", func(t *testing.T) {
		withProxy(t, "max_wait: 10s\n"+oneUpstream+"    limits: 1/h\n", nil, func(t *testing.T, r *rig) {
			r.get("/")
			got := r.get("/")
			assertOwn(t, got, 0, "3600", "3601")
			assert.Contains(t, got.body, "1/h")
		})
	})
	t.Run("the upstream's wait", func(t *testing.T) {
		withProxy(t, "max_wait: 10s\n"+oneUpstream, refusing(1, "600"), func(t *testing.T, r *rig) {
			assertOwn(t, r.post("/", "text"), 0, "600", "601")
			assert.Len(t, r.seen(), 1)
		})
	})
	t.Run("other requests", func(t *testing.T) {
		withProxy(t, "max_wait: 10s\n"+oneUpstream+"    parallel: 1\n", taking(time.Minute), func(t *testing.T, r *rig) {
			first := r.startGet("/")
			assertOwn(t, r.get("/"), 10*time.Second, "10")
			assert.Equal(t, http.StatusOK, first().status, "the ceiling is not on the response")
		})
	})
}

func TestTooManyRequestsAtOneUpstreamSpareTheOthers(t *testing.T) {
	const file = "max_requests: 3\nupstreams:\n  a: {url: 'http://a.test', limits: 1/min}\n  b: http://b.test\n"
	withProxy(t, file, nil, func(t *testing.T, r *rig) {
		for range 4 {
			r.startGet("/a")
		}
		got := r.get("/a")
		assert.Equal(t, http.StatusTooManyRequests, got.status)
		assert.Equal(t, "queue-full", got.own())
		assert.NotEmpty(t, got.header.Get("Retry-After"))
		assert.Equal(t, http.StatusOK, r.get("/b").status)

		time.Sleep(62 * time.Second)
		assert.Equal(t, http.StatusOK, r.get("/a").status)
	})
}

func TestPriority(t *testing.T) {
	withProxy(t, oneUpstream+"    limits: 1/s\n", nil, func(t *testing.T, r *rig) {
		r.get("/?first")
		r.startGet("/?low", "Sluice-Priority", "-1")
		r.startGet("/?plain", "Sluice-Token", "unneeded")
		r.startGet("/?high", "x-sluice-priority", "+5", "Sluice-Tenant", "a", "Sluice-Cost", "1")
		r.calls.Wait()
		var order []string
		for _, a := range r.seen() {
			order = append(order, a.URL.RawQuery)
			assert.Equal(t, http.Header{"User-Agent": {"Go-http-client/1.1"}}, a.Header, "the proxy's headers are not passed on")
		}
		assert.Equal(t, []string{"first", "high", "plain", "low"}, order)
	})
}

func TestBadHeadersAreNamed(t *testing.T) {
	withProxy(t, oneUpstream+"    limits: 10/s\n", nil, func(t *testing.T, r *rig) {
		for _, c := range [][3]string{
			{"Sluice-Priority", "high", "Sluice-Priority must be a whole number"},
			{"Sluice-Cost", "-1", "Sluice-Cost must be like"},
			{"Sluice-Cost", "tokens=1,200", "Sluice-Cost must be like"},
			{"Sluice-Cost", "11", "10/s"},
			{"Sluice-Tenant", strings.Repeat("x", 200), "at most 128 bytes"},
			{"Sluice-Priorty", "1", "Sluice-Priorty is unknown"},
		} {
			got := r.get("/", c[0], c[1])
			assert.Equal(t, http.StatusBadRequest, got.status)
			assert.Contains(t, got.body, c[2])
		}
		assert.Empty(t, r.seen())
	})
}

func TestCostsAndRoutes(t *testing.T) {
	const file = `
upstreams:
  api:
    url: http://api.test/v1
    limits: {requests: 10/min, tokens: 1000/min}
    routes:
      get /depth/{pair}: {cost: 5}
      POST /embed: {cost: tokens=600}
      /search/: {limits: 1/min}
`
	for name, c := range map[string]struct {
		call func(*rig) reply
		want []float64
	}{
		"a header":             {func(r *rig) reply { return r.get("/api/a", "Sluice-Cost", "4") }, []float64{0, 0, 60}},
		"tokens":               {func(r *rig) reply { return r.post("/api/a", "{}", "Sluice-Cost", "Tokens = 500") }, []float64{0, 0, 60}},
		"a route's cost":       {func(r *rig) reply { return r.get("/api/depth/btc") }, []float64{0, 0, 60}},
		"a route's tokens":     {func(r *rig) reply { return r.post("/api/embed", "{}") }, []float64{0, 60, 120}},
		"a header, a route":    {func(r *rig) reply { return r.post("/api/embed", "{}", "Sluice-Cost", "tokens=1") }, []float64{0, 0, 0}},
		"a route's limit":      {func(r *rig) reply { return r.get("/api/search/code") }, []float64{0, 60, 120}},
		"no body, no estimate": {func(r *rig) reply { return r.get("/api/models") }, []float64{0, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			withProxy(t, file, nil, func(t *testing.T, r *rig) {
				for range c.want {
					require.Equal(t, http.StatusOK, c.call(r).status)
				}
				assert.InDeltaSlice(t, c.want, r.seconds(), 2)
			})
		})
	}
	withProxy(t, file, nil, func(t *testing.T, r *rig) {
		got := r.post("/api/chat", "{}")
		assert.Equal(t, http.StatusBadRequest, got.status)
		assert.Contains(t, got.body, "Sluice-Cost")
	})
}

func TestALimitIsForEachCredentialThatReachesTheUpstream(t *testing.T) {
	for name, c := range map[string]struct {
		headers string
		want    []float64
	}{
		"the clients' own":                  {"{User-Agent: ours}", []float64{0, 0, 0}},
		"the proxy's, in the same header":   {"{Authorization: Bearer ours}", []float64{0, 60, 120}},
		"the proxy's, beside a placeholder": {"{X-Api-Key: ours}", []float64{0, 60, 120}},
	} {
		t.Run(name, func(t *testing.T) {
			withProxy(t, oneUpstream+"    limits: 1/min\n    headers: "+c.headers+"\n", nil, func(t *testing.T, r *rig) {
				for i := range c.want {
					r.get("/", "Authorization", fmt.Sprint("Bearer client", i))
				}
				assert.InDeltaSlice(t, c.want, r.seconds(), 2)
			})
		})
	}
}

func TestTenantsShareByWeight(t *testing.T) {
	t.Setenv("KEY_1", "one")
	t.Setenv("KEY_2", "two")
	for name, upstream := range map[string]string{
		"one credential": "    limits: 20/s\n",
		"a pool":         "    limits: 10/s\n    credentials: {prefix: Bearer, env: [KEY_1, KEY_2]}\n",
	} {
		t.Run(name, func(t *testing.T) {
			withProxy(t, "tenants: {Gold: 3}\n"+oneUpstream+upstream, taking(10*time.Millisecond), func(t *testing.T, r *rig) {
				const lasts = time.Minute
				for _, tenant := range []string{"GOLD", "free", ""} {
					for range 30 {
						r.calls.Go(func() {
							for r.now() < lasts {
								assert.Equal(t, http.StatusOK, r.get("/?"+tenant, "Sluice-Tenant", tenant).status)
							}
						})
					}
				}
				time.Sleep(lasts)
				seen := r.seen()
				shares := map[string]float64{}
				for _, a := range seen {
					shares[a.URL.RawQuery] += 1 / float64(len(seen))
				}
				assert.InDeltaMapValues(t, map[string]float64{"GOLD": 0.6, "free": 0.2, "": 0.2}, shares, 0.02)
				assert.InEpsilon(t, 20*lasts.Seconds(), len(seen), 0.03)
				r.calls.Wait()
			})
		})
	}
}

func TestAPoolOutlivesARevokedCredential(t *testing.T) {
	t.Setenv("KEY_1", "hunter-revoked")
	t.Setenv("KEY_2", "Bearer hunter-good")
	upstream := func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer hunter-good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
	withProxy(t, oneUpstream+"    credentials: {prefix: Bearer, env: [KEY_1, KEY_2]}\n", upstream, func(t *testing.T, r *rig) {
		for range 10 {
			assert.Equal(t, http.StatusOK, r.post("/", "text", "Authorization", "Bearer placeholder").status)
		}
		for _, page := range []string{"/_sluice/", "/_sluice/?format=json", "/_sluice/metrics"} {
			got := r.get(page)
			assert.Equal(t, http.StatusOK, got.status)
			assert.NotContains(t, got.body+r.logged(), "hunter")
		}
	})
}

func TestOwnPages(t *testing.T) {
	withProxy(t, oneUpstream+"    limits: 2/min\n", nil, func(t *testing.T, r *rig) {
		for range 3 {
			r.startGet("/")
		}
		assert.Equal(t, "ok\n", r.get("/_sluice/health").body)
		assert.Contains(t, r.get("/_sluice/").header.Get("Content-Type"), "text/html")
		assert.Contains(t, r.get("/_sluice/?format=json").body, "2/min")
		assert.Equal(t, "no-upstream", r.get("/_sluice/other").own())
		metrics := r.get("/_sluice/metrics").body
		assert.Regexp(t, `sluice_quota_remaining\{.*2/min.*\} 0`, metrics)
		assert.Contains(t, metrics, `sluice_proxy_errors_total{error="no-upstream"} 1`)
		assert.Len(t, r.seen(), 2)
	})
}

func TestARouteIsNotNamedAfterACredentialInItsUpstreamsPath(t *testing.T) {
	const secret = "bot123456:hunter2hunter2"
	state := filepath.Join(t.TempDir(), "state.json")
	file := fmt.Sprintf("state_file: %q\nupstreams:\n  api:\n    url: http://api.test/%s\n    routes: {/send: {limits: 1/min}}\n", state, secret)
	withProxy(t, file, nil, func(t *testing.T, r *rig) {
		r.get("/api/send")
		assert.InDelta(t, 60, r.get("/api/send").at.Seconds(), 1)
		r.stop()
		saved, err := os.ReadFile(state)
		require.NoError(t, err)
		assert.Contains(t, string(saved), "send")
		assert.NotContains(t, string(saved), "hunter2")
	})
}

func TestAGetNeedsACostInAnyUnitButTokens(t *testing.T) {
	withProxy(t, oneUpstream+"    limits: {weight: 10/min, input_tokens: 10/min}\n", nil, func(t *testing.T, r *rig) {
		got := r.get("/")
		assert.Equal(t, "bad-request", got.own())
		assert.Contains(t, got.body, "weight")
		assert.Equal(t, http.StatusOK, r.get("/", "Sluice-Cost", "weight=10").status)
	})
}

func TestAKeyInTheUpstreamsURLHasOneQuota(t *testing.T) {
	withProxy(t, "upstreams:\n  api: {url: 'http://api.test?key=real', limits: 1/min}\n", nil, func(t *testing.T, r *rig) {
		r.get("/api", "Authorization", "Bearer one placeholder")
		r.get("/api", "Authorization", "Bearer another")
		assert.InDeltaSlice(t, []float64{0, 60}, r.seconds(), 1)
	})
}
