package statuspage_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
	"github.com/sluice/sluice/scheduler/statuspage"
)

func silentServer(http.ResponseWriter, *http.Request) {}

// countingServer allows each credential size requests in a fixed window, and reports its counts if
// reports is set. It rejects the credential "revoked".
func countingServer(size int, window time.Duration, reports bool) memoryServer {
	var mu sync.Mutex
	used, ends := map[string]int{}, map[string]time.Time{}
	return func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		who := r.Header.Get("Authorization")
		if who == "Bearer revoked" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if !time.Now().Before(ends[who]) {
			used[who], ends[who] = 0, time.Now().Add(window)
		}
		used[who]++
		if reports {
			w.Header().Set("X-RateLimit-Limit", fmt.Sprint(size))
			w.Header().Set("X-RateLimit-Remaining", fmt.Sprint(max(size-used[who], 0)))
			w.Header().Set("X-RateLimit-Reset", fmt.Sprint(math.Ceil(time.Until(ends[who]).Seconds())))
		}
		if used[who] > size {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}
}

// sendInTurn makes n requests, each once the last has been answered or is waiting.
func sendInTurn(t *testing.T, client *http.Client, n int) {
	for range n {
		send(t, client, 1, "GET https://a.test/items", "")
		synctest.Wait()
	}
}

var tags = regexp.MustCompile(`\b[B-DF-HJ-NP-TV-XZ]{5}\b`)

// untagged replaces the tags in lines, since they differ in each process.
func untagged(lines []string) []string {
	for i := range lines {
		lines[i] = tags.ReplaceAllString(lines[i], "TAG")
	}
	return lines
}

// assertHidden checks that neither the page nor its JSON has a secret, or the start of its hash.
func assertHidden(t *testing.T, s *scheduler.Scheduler, secrets ...string) {
	t.Helper()
	for _, target := range []string{"/", "/?format=json"} {
		body := get(statuspage.Handler(s), target).Body.String()
		assert.NotRegexp(t, `[0-9a-f]{12}`, body)
		for _, secret := range secrets {
			assert.NotContains(t, body, secret)
			assert.NotContains(t, body, hashOf(secret)[:6])
		}
	}
}

func TestStatedLimitsAndRoutesShowOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		client := newClient(s.Endpoint("shop"), silentServer,
			httpsched.WithLimits(limits("10/min, 100/h")...), httpsched.WithRoute("POST /orders", windows("3/min")))
		send(t, client, 2, "GET https://a.test/items", "")
		send(t, client, 2, "POST https://a.test/orders", "")
		synctest.Wait()
		send(t, client, 2, "POST https://b.test/orders", "")
		time.Sleep(10 * time.Second)

		status := statuspage.Read(s)
		assert.Equal(t, []string{
			"shop › POST /orders | limit 3/min | 0 of 3 | 50s",
			"shop › a.test | limit 10/min | 6 of 10 | 50s",
			"shop › a.test | limit 100/h | 96 of 100 | 59m50s",
			"shop › b.test | limit 10/min | 9 of 10 | 50s",
			"shop › b.test | limit 100/h | 99 of 100 | 59m50s",
		}, bars(status))
		assert.Equal(t, "waiting for the limit of 3/min at shop › POST /orders, 50s more", status.Waiting)
		assert.Equal(t, []string{"shop › a.test", "shop › b.test"}, places(status.Parts))
	})
}

func TestWhatTheServerReports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		client := newClient(s, countingServer(5, time.Minute, true))
		sendInTurn(t, client, 12)
		time.Sleep(70 * time.Second) // in the first window, the client tests whether a count of 0 is true
		status := statuspage.Read(s)
		assert.Equal(t, []string{"a.test | server_quota requests | 0 of 5 | 50s"}, bars(status))
		assert.Regexp(t, `^waiting for the server's quota at a.test, \d+s more$`, status.Waiting)
		assert.Equal(t, "server_quota", status.Cause)

		time.Sleep(115 * time.Second) // the latest counts are now from a window that has ended
		assert.Equal(t, []string{"a.test | server_quota requests | 5 of 5"}, bars(statuspage.Read(s)))
	})
}

func TestAStatedLimitThatTheServerReportsIsOneBar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		server := countingServer(10, time.Minute, true)
		send(t, &http.Client{Transport: server}, 4, "GET https://a.test/items", "") // another program
		synctest.Wait()
		send(t, newClient(s, server, httpsched.WithLimits(limits("10/min")...)), 1, "GET https://a.test/items", "")
		synctest.Wait()
		assert.Equal(t, []string{"a.test | limit 10/min | 5 of 10 | 1m0s"}, bars(statuspage.Read(s)))
	})
}

func TestCredentialsAreToldApartAndHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		client := newClient(s, countingServer(2, time.Minute, true))
		send(t, client, 3, "GET https://a.test/items", "Bearer hunter2")
		send(t, client, 1, "GET https://a.test/items?api_key=swordfish", "")
		time.Sleep(time.Second)

		before := places(statuspage.Read(s).Parts)
		require.Len(t, before, 2)
		assert.NotEqual(t, before[0], before[1])
		assertHidden(t, s, "hunter2", "swordfish")
		time.Sleep(time.Second)
		assert.Equal(t, before, places(statuspage.Read(s).Parts))
		assert.Equal(t, []string{"a.test › credential TAG", "a.test › credential TAG"}, untagged(before))
	})
}

func TestAVendorsLimitsShowOnceAndOutliveTheirKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		send(t, newClient(s, silentServer), 2, "POST https://api.github.com/repos/a/b/issues", "Bearer hunter2")
		synctest.Wait()
		lines := strings.Join(untagged(bars(statuspage.Read(s))), "\n")
		assert.Equal(t, 1, strings.Count(lines, "500/h"), lines)
		assert.Contains(t, lines, "api.github.com › credential TAG › github content | limit 500/h | 498 of 500")
		assertHidden(t, s, "hunter2")

		time.Sleep(30 * time.Minute)
		assert.Contains(t, untagged(bars(statuspage.Read(s))), "github content › account TAG | limit 500/h | 498 of 500 | 30m0s")
		assertHidden(t, s, "hunter2")
	})
}

func TestAWebhooksTokenIsHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		counts := countingServer(2, time.Minute, true)
		client := newClient(s, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-RateLimit-Bucket", "hooks")
			counts(w, r)
		})
		send(t, client, 4, "POST https://discord.com/api/webhooks/123456789012345678/hunter2", "")
		time.Sleep(time.Second)
		assert.Regexp(t, `at discord.com.* › hooks › resource \w{5}, `, statuspage.Read(s).Waiting)
		assertHidden(t, s, "hunter2", "123456789012345678/hunter2")
	})
}

func TestAPoolOfCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		client := newClient(s.Endpoint("shop"), countingServer(3, time.Minute, true),
			httpsched.WithCredentials("a.test", "Authorization", "Bearer hunter2", "Bearer revoked", "Bearer swordfish"))
		sendInTurn(t, client, 4)
		time.Sleep(5 * time.Second)

		status := statuspage.Read(s)
		assert.Equal(t, []statuspage.Problem{{
			Place: statuspage.Place{Endpoint: "shop", Where: "shop › a.test"},
			Text:  "credential 2 is set aside after a 401",
		}}, status.Problems)
		assert.Equal(t, []string{
			"shop › a.test › credential TAG | server_quota requests | 1 of 3 | 55s",
			"shop › a.test › credential TAG | server_quota requests | 1 of 3 | 55s",
		}, untagged(bars(status)))

		sendInTurn(t, client, 5)
		assert.Contains(t, places(statuspage.Read(s).Parts), "shop › a.test › any credential")
		assertHidden(t, s, "hunter2", "revoked", "swordfish")
	})
}

func TestATenantIsOneRowAcrossHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t)
		client := newClient(s.Endpoint("shop", windows("1/min")), silentServer)
		ctx := httpsched.ContextWith(t.Context(), scheduler.Tenant("acme"))
		for _, url := range []string{"https://a.test", "https://a.test", "https://b.test", "https://b.test"} {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
			require.NoError(t, err)
			go fetch(client, request)
		}
		submit(s.Endpoint("plain", windows("1/min")), 2, scheduler.Tenant("globex"))
		synctest.Wait()

		parts := statuspage.Read(s).Parts
		require.Equal(t, []string{"plain › tenant globex", "shop › a.test", "shop › b.test", "shop › tenant acme"}, places(parts))
		assert.Equal(t, 3, parts[3].Queued)
	})
}

func TestAFleetsLimitsShowOnce(t *testing.T) {
	store := redis.NewClient(&redis.Options{Addr: miniredis.RunT(t).Addr()})
	t.Cleanup(func() { store.Close() })
	s := newScheduler(t)
	client := newClient(s, countingServer(50, time.Hour, true), httpsched.WithFleet(store, "fleet"), httpsched.WithLimits(limits("3/h")...))
	send(t, client, 4, "GET https://a.test/items", "Bearer hunter2")
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		status := statuspage.Read(s)
		lines := untagged(bars(status))
		require.Len(t, lines, 2)
		assert.Contains(t, lines[0], "a.test › credential TAG | limit 3/h | 0 of 3")
		assert.Contains(t, lines[1], "a.test › credential TAG › unnamed quota TAG | server_quota requests | 47 of 50")
		assert.Equal(t, "limit", status.Cause)
	}, 30*time.Second, 10*time.Millisecond)
	assertHidden(t, s, "hunter2")
}

func TestAnOutageOfRedisIsOneProblem(t *testing.T) {
	store := redis.NewClient(&redis.Options{MaxRetries: -1, Dialer: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("no route to redis://app:hunter2@cache.test:6379")
	}})
	t.Cleanup(func() { store.Close() })
	s := newScheduler(t)
	for _, name := range []string{"read", "write"} {
		shared, err := redispolicy.Share(store, name, windows("5/min"))
		require.NoError(t, err)
		submit(s.Endpoint("api").Endpoint(name, shared), 1)
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		status := statuspage.Read(s)
		require.Len(t, status.Problems, 1)
		assert.Contains(t, status.Problems[0].Text, "@cache.test:6379")
		assert.Equal(t, "fault", status.Cause)
	}, 30*time.Second, 10*time.Millisecond)
	assertHidden(t, s, "hunter2")
}

func TestAPaceLearnedFromRefusalsGivesAQuotaAndAnEstimate(t *testing.T) {
	for _, limit := range []quota.Limit{{Count: 60, Per: 30 * time.Second}, {Count: 7, Per: time.Second}} {
		synctest.Test(t, func(t *testing.T) {
			s := newScheduler(t)
			send(t, newClient(s, countingServer(int(limit.Count), limit.Per, false)), 40*int(limit.Count), "GET https://a.test/items", "")
			time.Sleep(10*limit.Per + limit.Per/2)

			status := statuspage.Read(s)
			require.Len(t, status.Quotas, 1)
			pace := status.Quotas[0]
			assert.Equal(t, "pace", pace.Kind)
			assert.Equal(t, limit.Count, *pace.Size)
			assert.InEpsilon(t, limit.Per.Seconds(), pace.WindowSeconds, 0.15)
			assert.Contains(t, s.Stats().String(), fmt.Sprintf("tracker learned %d/", limit.Count))

			require.NoError(t, s.Wait(t.Context()))
			assert.InEpsilon(t, time.Since(status.Time), status.QueueEnds.Sub(status.Time), 0.15)
		})
	}
}
