package metrics_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/cmd/sluice/internal/metrics"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

func newScheduler(t *testing.T) (*scheduler.Scheduler, prometheus.Collector) {
	s := scheduler.New()
	t.Cleanup(func() { s.Close() })
	return s, metrics.NewCollector(func() *scheduler.Scheduler { return s })
}

func perMinute(n int64) policy.Policy {
	return policy.NewWindows(quota.Limit{Count: n, Per: time.Minute})
}

func limitedKeys(s *scheduler.Scheduler) *scheduler.Keyed {
	return s.Endpoint("api").PerKey("user", func(string) (policy.Policy, error) { return perMinute(5), nil })
}

func submit(to scheduler.Target, n int) {
	for range n {
		scheduler.Submit(context.Background(), to, func(context.Context) (int, error) { return 0, nil })
	}
}

// scrape returns the text that Prometheus would get, once the strictest checks have passed.
func scrape(t *testing.T, c prometheus.Collector) string {
	t.Helper()
	synctest.Wait()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	require.Empty(t, problems)
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusOK, w.Code)
	return w.Body.String()
}

func assertLines(t *testing.T, text string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		assert.Contains(t, text, "\n"+line+"\n")
	}
}

func TestQueueAndQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := newScheduler(t)
		submit(s.Endpoint("search", perMinute(30)), 100)
		s.Endpoint("idle")
		time.Sleep(18 * time.Second)
		const labels = `{endpoint="search",kind="limit",quota="30/min",unit="requests",where=""}`
		assertLines(t, scrape(t, c),
			`sluice_jobs_queued{endpoint="search"} 70`,
			`sluice_jobs_finished_total{endpoint="search"} 30`,
			`sluice_backlog_seconds{endpoint="search"} 162`,
			`sluice_waiting{cause="limit",endpoint="search"} 1`,
			`sluice_waiting{cause="pause",endpoint="search"} 0`,
			`sluice_quota_remaining`+labels+` 0`,
			`sluice_quota_size`+labels+` 30`,
			`sluice_quota_reset_seconds`+labels+` 42`,
			`sluice_jobs_queued{endpoint="idle"} 0`,
			`sluice_backlog_seconds{endpoint="idle"} 0`,
		)
	})
}

// memoryServer is a transport that calls a handler, and opens no connection.
type memoryServer http.HandlerFunc

func (m memoryServer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	m(w, r)
	return w.Result(), nil
}

func TestUpstreamWithCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := newScheduler(t)
		server := memoryServer(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") == "Bearer revoked" {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			w.Header().Set("X-RateLimit-Limit", "100")
			w.Header().Set("X-RateLimit-Remaining", "0")
			w.Header().Set("X-RateLimit-Reset", "30")
			w.Header().Set("Retry-After", "30")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		client := httpsched.NewClient(httpsched.WithBase(server), httpsched.WithScheduler(s.Endpoint("shop")),
			httpsched.WithCredentials("shop.test", "Authorization", "Bearer revoked", "Bearer hunter2"))
		for range 3 {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://shop.test/orders", nil)
			require.NoError(t, err)
			go func() {
				if response, err := client.Do(request); err == nil {
					response.Body.Close()
				}
			}()
		}
		time.Sleep(5 * time.Second)

		text := scrape(t, c)
		assertLines(t, text, `sluice_problems{endpoint="shop"} 1`, `sluice_jobs_refused_total{endpoint="shop"} 1`)
		assert.Regexp(t, `sluice_pause_seconds{endpoint="shop"} 2[56]`, text)
		assert.Regexp(t, `sluice_quota_remaining{endpoint="shop",kind="server_quota",quota="requests",unit="requests",where="shop.test › credential \w+"} 0`, text)
		for _, secret := range []string{"revoked", "hunter2"} {
			hash := sha256.Sum256([]byte(secret))
			assert.NotContains(t, text, secret)
			assert.NotContains(t, text, fmt.Sprintf("%x", hash[:3]))
		}
	})
}

func TestAnyKeyMakesAValidScrape(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := newScheduler(t)
		keys := limitedKeys(s)
		// The first two pairs read alike once they are escaped.
		odd := []string{"a\nb", `a\nb`, "\xff", `\xff`, `"},x="`, strings.Repeat("é", 5000), "sk-live-4eC39HqLyjWDarjtT1zdp7dc", "https://bob:hunter2@example.com"}
		for i, name := range odd {
			submit(keys.For(name), 1+i%2)
			submit(s.Endpoint(name), 1)
		}
		text := scrape(t, c)
		assertLines(t, text,
			`sluice_jobs_finished_total{endpoint="a\\nb"} 2`,
			`sluice_quota_remaining{endpoint="api",kind="limit",quota="5/min",unit="requests",where="user › a\\nb"} 3`)
		assert.NotContains(t, text, "4eC39")
		assert.NotContains(t, text, "hunter2")
	})
}

func TestLabelsStayBoundedAsKeysComeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := newScheduler(t)
		keys := limitedKeys(s)
		series := map[string]bool{}
		for round := range 20 {
			for i := range 20 {
				submit(keys.For(fmt.Sprint("user-", round, "-", i)), 1)
			}
			for line := range strings.Lines(scrape(t, c)) {
				if strings.HasPrefix(line, "sluice_quota_remaining") {
					series[line] = true
				}
			}
			time.Sleep(2 * time.Minute)
		}
		assert.Len(t, series, 100+1)

		// Another endpoint has labels to spare, and those of keys that have gone are used again.
		submit(s.Endpoint("late", perMinute(7)), 1)
		assert.Contains(t, scrape(t, c), `endpoint="late",kind="limit",quota="7/min"`)
		time.Sleep(time.Hour)
		submit(keys.For("newcomer"), 1)
		assert.Contains(t, scrape(t, c), "newcomer")
	})
}

func TestFollowsTheCurrentScheduler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var current *scheduler.Scheduler
		c := metrics.NewCollector(func() *scheduler.Scheduler { return current })
		assert.Empty(t, scrape(t, c))
		for _, jobs := range []int{3, 1} {
			current, _ = newScheduler(t)
			submit(current.Endpoint("api"), jobs)
			assertLines(t, scrape(t, c), fmt.Sprint(`sluice_jobs_finished_total{endpoint="api"} `, jobs))
		}
	})
}
