package httpsched_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
	"github.com/sluice/sluice/scheduler/httpsched"
)

// The servers here serve nothing from falseFrom until falseUntil. A client with no gap between its
// attempts would make about 500 in that time.
const falseFrom, falseUntil = time.Second, 21 * time.Second

const pastDate = "Fri, 31 Dec 1999 23:59:00 GMT"

func emptyQuota(more ...string) []string {
	return append([]string{"X-RateLimit-Limit", "10", "X-RateLimit-Remaining", "0"}, more...)
}

// falsePromises is the headers with which a server can say that there is room now, or very soon.
var falsePromises = map[string][]string{
	"a reset of 0":                  emptyQuota("X-RateLimit-Reset", "0"),
	"a reset in the past":           emptyQuota("X-RateLimit-Reset", pastDate),
	"a reset of 5 ms":               emptyQuota("X-RateLimit-Reset", "5ms"),
	"no reset":                      emptyQuota(),
	"a wait of 0":                   {"Retry-After", "0"},
	"a wait of 0 with counts":       emptyQuota("X-RateLimit-Reset", "0", "Retry-After", "0"),
	"a wait that ended in the past": {"Retry-After", pastDate},
	"a wait of 5 ms":                {"Retry-After-Ms", "5"},
	"a wait of 5 ms with counts":    emptyQuota("X-RateLimit-Reset", "0", "Retry-After-Ms", "5"),
	"IETF":                          {"RateLimit", `"default";r=0;t=0`},
	"tokens":                        {"X-RateLimit-Remaining-Tokens", "0", "X-RateLimit-Reset-Tokens", "0s"},
}

// withFalsePromises runs a test against each false promise, with each of the statuses.
func withFalsePromises(t *testing.T, statuses []int, test func(*testing.T, baseFunc)) {
	for name, header := range falsePromises {
		for _, status := range statuses {
			bubble(t, fmt.Sprint(name, "/", status), func(t *testing.T) {
				test(t, downBetween(falseFrom, falseUntil, always(status, header...)))
			})
		}
	}
}

// attemptsInVain makes n requests at once, and returns how many attempts were not served.
func (r *rig) attemptsInVain(ctx context.Context, n int) int {
	r.get(ctx, api+"/items/0")
	time.Sleep(falseFrom)
	for i := range n {
		r.group.Go(func() { r.get(ctx, fmt.Sprint(api, "/items/", i)) })
	}
	assert.Less(r.t, r.finish(), time.Minute)
	return r.sentBetween("/", falseFrom, falseUntil)
}

// A reset that has already come holds nothing back, so it must not be believed for ever.
func TestResetThatNeverComesIsNotRetriedFlatOut(t *testing.T) {
	for _, n := range []int{1, 50} {
		t.Run(strconv.Itoa(n), func(t *testing.T) {
			withFalsePromises(t, []int{429, 502, 503}, func(t *testing.T, server baseFunc) {
				assert.LessOrEqual(t, newRig(t, server).attemptsInVain(t.Context(), n), 40)
			})
		})
	}
}

func TestTargetWithNoTrackerIsNotRetriedFlatOut(t *testing.T) {
	withFalsePromises(t, []int{429, 502, 503}, func(t *testing.T, server baseFunc) {
		ctx := httpsched.ContextWithTarget(t.Context(), scheduler.New().Endpoint("untracked"))
		assert.LessOrEqual(t, newRig(t, server).attemptsInVain(ctx, 1), 25)
	})
}

func TestIsolatedRefusalIsNotRetriedFlatOut(t *testing.T) {
	isolate := httpsched.WithInspector(func(_ *http.Response, report *quota.Report) { report.Isolated = true })
	withFalsePromises(t, []int{429}, func(t *testing.T, server baseFunc) {
		r := newRig(t, server, isolate)
		time.Sleep(falseFrom)
		r.get(t.Context(), api+"/items/0")
		assert.LessOrEqual(t, r.sentBetween("/", falseFrom, falseUntil), 30)
	})
}

func TestPlainJobIsNotRetriedFlatOut(t *testing.T) {
	withFalsePromises(t, []int{429}, func(t *testing.T, server baseFunc) {
		endpoint := scheduler.New().Endpoint("api", policy.NewTracker())
		eager := scheduler.Retry(scheduler.RetryPolicy{Attempts: 40, Backoff: 1, MaxBackoff: 1})
		time.Sleep(falseFrom)
		status, err := scheduler.Do(t.Context(), endpoint, func(ctx context.Context) (int, error) {
			resp, err := server(nil)
			if err != nil {
				return 0, err
			}
			defer resp.Body.Close()
			scheduler.Observe(ctx, hdr.Parse(resp.StatusCode, resp.Header, time.Now()))
			return resp.StatusCode, nil
		}, eager)
		require.NoError(t, err)
		assert.Equal(t, http.StatusOK, status)
	})
}

// Such a server truthfully says "Reset: 0" all through the last second of each window.
func TestResetThatIsRoundedDownCostsLittleAndLosesNothing(t *testing.T) {
	const windows, workers = 30, 30
	for _, per := range []time.Duration{time.Second, 2 * time.Second, 5 * time.Second} {
		for limit := 3; limit <= 14; limit++ {
			bubble(t, fmt.Sprint(limit, " in ", per), func(t *testing.T) {
				w := &window{limit: limit, per: per}
				r := newRig(t, handler(func(_ *http.Request, now time.Duration) (*http.Response, error) {
					if now >= w.end {
						w.used = 0
						w.end = now.Truncate(per) + per
					}
					status := http.StatusTooManyRequests
					if w.take(now, 1) {
						status = http.StatusOK
					}
					return reply(status, "", "X-RateLimit-Limit", strconv.Itoa(limit),
						"X-RateLimit-Remaining", strconv.Itoa(limit-w.used), "X-RateLimit-Reset", wholeSeconds(w.end-now)), nil
				}))
				time.Sleep(per * time.Duration(limit) / 15) // each limit begins at another point of its window
				assert.Zero(t, r.workOnRoutes(1, workers, int64(windows*limit)))
				assert.Less(t, r.now(), windows*per*11/10)
			})
		}
	}
}
