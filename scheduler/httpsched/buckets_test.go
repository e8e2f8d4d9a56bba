//nolint:bodyclose // these responses are made up, and some are left open on purpose
package httpsched_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/fakeapi"
	"github.com/sluice/sluice/internal/heaptest"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

var steady = fakeapi.Jitter(50*time.Millisecond, 50*time.Millisecond)

func TestRoutesThatNameOneBucketShareIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakeapi.Discord.Start(fakeapi.Config{Limit: 5, Window: 5 * time.Second})
		r := newRig(t, server)
		r.get(t.Context(), api+"/channels/1/a")
		r.get(t.Context(), api+"/channels/1/b")
		r.batch(5, api+"/channels/1/a?n=%d")
		r.batch(5, api+"/channels/1/b?n=%d")
		r.batch(5, api+"/channels/2/a?n=%d")
		time.Sleep(5*time.Second - time.Millisecond)
		assert.Len(t, r.sent("/channels/1"), 5)
		assert.Len(t, r.sent("/channels/2"), 5)
		assert.InDelta(t, 10*time.Second, r.finish(), float64(50*time.Millisecond))
		assert.Zero(t, server.Refused())
	})
}

func TestExhaustedBucketHoldsOnlyItsOwnRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakeapi.GitHub.Start(fakeapi.Config{Limit: 3, Window: time.Hour})
		r := newRig(t, server)
		for range 3 {
			r.get(t.Context(), api+"/repos/a/b")
		}
		r.start(t.Context(), api+"/repos/c/d")
		r.get(t.Context(), api+"/search/issues")
		r.requireSent("/search", 0)
		r.finish()
		assert.InDelta(t, time.Hour, r.sent("/repos/c")[0], float64(time.Minute))
		assert.Zero(t, server.Refused())
	})
}

func TestUnseenRoutesOfASpentBucketCostFewRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := fakeapi.GitHub.Start(fakeapi.Config{Limit: 30, Window: time.Hour, Latency: steady})
		r := newRig(t, server)
		for range 30 {
			r.get(t.Context(), api+"/repos/a/b")
		}
		for i := range 30 {
			r.start(t.Context(), api+"/"+word(i))
			time.Sleep(2 * time.Second)
		}
		assert.InDelta(t, time.Hour, r.finish(), float64(3*time.Minute))
		assert.LessOrEqual(t, server.Refused(), 3, "probing stops once it has been refused")
	})
}

func TestColdBatchOverSeveralBuckets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := serve(fakeapi.GitHub, 50, time.Hour)
		r := newRig(t, server)
		for i := range 50 {
			for _, top := range []string{"repos", "users", "orgs", "search", "search", "search"} {
				r.batch(1, api+"/"+top+"/"+word(i)+"?n=%d")
			}
		}
		time.Sleep(5 * time.Second)
		assert.InDelta(t, 100, server.Accepted(), 2, "both quotas are spent at once")
		assert.InDelta(t, 2*time.Hour, r.finish(), float64(3*time.Minute))
		assert.LessOrEqual(t, server.Refused(), 3, "at most a probe for each group but the first")
	})
}

func TestQueueFollowsTheFirstAnswerInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, fakeapi.GitHub.Start(fakeapi.Config{Limit: 1, Window: time.Minute, Latency: steady}))
		for _, path := range []string{"/items/1", "/items/2", "/items/3", "/items/4"} {
			r.start(t.Context(), api+path)
		}
		r.start(httpsched.ContextWith(t.Context(), scheduler.Priority(1)), api+"/items/99")
		r.finish()
		assert.Equal(t, []string{"/items/1", "/items/99", "/items/2", "/items/3", "/items/4"}, r.paths)
	})
}

// naming answers in 100 ms with plenty left in the bucket that name gives.
func naming(name func(path string) string) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		time.Sleep(100 * time.Millisecond)
		resp := plenty()
		resp.Header.Set("X-RateLimit-Name", name(req.URL.Path))
		return resp, nil
	}
}

func TestDistinctURLsAreNotEachProbed(t *testing.T) {
	for prefix, most := range map[string]time.Duration{"/v1/things/": 200 * time.Millisecond, "/": 2 * time.Second} {
		bubble(t, prefix, func(t *testing.T) {
			r := newRig(t, naming(func(string) string { return "all" }))
			for i := range 500 {
				r.batch(1, api+prefix+word(i)+"?n=%d")
			}
			assert.LessOrEqual(t, r.finish(), most)
		})
	}
}

func TestWrongGuessDoesNotSpoilABucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			name, left := "reads", "99"
			if strings.HasSuffix(req.URL.Path, "/export") {
				name, left = "exports", "0"
			}
			return reply(200, "", "X-RateLimit-Name", name, "X-RateLimit-Remaining", left, "X-RateLimit-Reset", "60"), nil
		}))
		for _, path := range []string{"/things/1", "/things/1/export", "/things/2", "/things/3/export"} {
			r.get(t.Context(), api+path)
		}
		r.requireSent("/things", 0, 0, 0, 60)
	})
}

func TestRoutesWithNoBucketAreNotSentOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, naming(func(path string) string { return map[string]string{"/named": "all"}[path] }))
		r.get(t.Context(), api+"/named")
		r.batch(100, api+"/plain/%d")
		assert.LessOrEqual(t, r.finish(), 400*time.Millisecond)
	})
}

func TestNameGivenOnlyInARefusalSplitsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		left := func(n string) *http.Response {
			return reply(200, "", "RateLimit-Limit", "100", "RateLimit-Remaining", n, "RateLimit-Reset", "30")
		}
		r := newRig(t, script(left("50"), left("49"), reply(429, "", "RateLimit-Name", "throttle_api", "Retry-After", "30",
			"RateLimit-Limit", "100", "RateLimit-Remaining", "0", "RateLimit-Reset", "30")))
		r.get(t.Context(), api+"/users")
		r.get(t.Context(), api+"/projects")
		r.start(t.Context(), api+"/projects")
		r.get(t.Context(), api+"/users")
		r.finish()
		r.requireSentAfterWait("/users", 0, 30)
	})
}

func TestAnonymousRequestsHaveBucketsOfTheirOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guests, members := spent(), plenty()
		guests.Header.Set("RateLimit-Name", "guests")
		members.Header.Set("RateLimit-Name", "members")
		r := newRig(t, script(guests, members))
		r.get(t.Context(), api+"/")
		r.get(t.Context(), api+"/", auth("Bearer a")...)
		r.get(t.Context(), api+"/")
		r.requireSent("/", 0, 0, 60)
	})
}

func TestGlobalRefusalPausesEveryBucketOfOneCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, script(
			reply(200, "", "X-RateLimit-Bucket", "x", "X-RateLimit-Remaining", "9"),
			reply(429, "", "X-RateLimit-Global", "true", "Retry-After", "30")))
		r.get(t.Context(), api+"/channels/1")
		r.start(t.Context(), api+"/guilds/1")
		r.start(t.Context(), api+"/channels/2")
		r.start(t.Context(), api+"/theirs", "Authorization", "Bot other")
		r.start(t.Context(), "https://other.test/elsewhere")
		r.finish()
		r.requireSentAfterWait("/channels/2", 30)
		r.requireSent("/theirs", 0)
		r.requireSent("/elsewhere", 0)
	})
}

func TestManyChannelsUnderAGlobalLimit(t *testing.T) {
	for _, told := range []bool{false, true} {
		bubble(t, fmt.Sprint("told=", told), func(t *testing.T) {
			var opts []httpsched.Option
			if told {
				opts = append(opts, httpsched.WithLimits(quota.Limit{Count: 50, Per: time.Second}))
			}
			server := serve(fakeapi.Discord, 5, 5*time.Second)
			r := newRig(t, server, opts...)
			for range 2 {
				r.batch(500, api+"/channels/%d/messages")
			}
			took := r.finish()
			assert.Less(t, took, map[bool]time.Duration{true: 22 * time.Second, false: 40 * time.Second}[told])
			assert.LessOrEqual(t, server.Refused(), map[bool]int{true: 0, false: 100}[told])
		})
	}
}

func TestCrawlOfManyHostsIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := httpsched.NewClient(httpsched.WithBase(baseFunc(func(*http.Request) (*http.Response, error) {
			return reply(200, "", "X-RateLimit-Name", "pages"), nil
		})))
		crawl := func(from, to int) int64 {
			for host := from; host < to; host++ {
				_, _, err := call(client, newRequest(t.Context(), "GET", fmt.Sprintf("https://h%d.test/page", host), nil))
				require.NoError(t, err)
				time.Sleep(time.Second)
			}
			time.Sleep(time.Hour)
			return heaptest.Live()
		}
		full := crawl(0, 8192)
		assert.Less(t, crawl(8192, 2*8192), full+512<<10)
		runtime.KeepAlive(client)
	})
}
