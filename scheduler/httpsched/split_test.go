package httpsched_test

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// Where a server gives no counts, luck can put routes that share a quota in separate buckets. One
// bucket may then take each refill ahead of the others. That happens only in some plays, so these
// tests have many.

// namingWaits is a server that refuses with nothing but Retry-After. admit returns 0 to serve a
// request, or else the wait.
func namingWaits(admit func(now time.Duration) time.Duration) baseFunc {
	return handler(func(_ *http.Request, now time.Duration) (*http.Response, error) {
		if wait := admit(now); wait > 0 {
			return reply(429, "", "Retry-After", wholeSeconds(wait+time.Second-1)), nil
		}
		return reply(200, ""), nil
	})
}

// workOnRoutes makes n requests, and returns how many were not served. Each of the workers keeps
// to one of the routes.
func (r *rig) workOnRoutes(routes, workers int, n int64) int64 {
	var next, lost atomic.Int64
	for worker := range workers {
		r.group.Go(func() {
			for i := next.Add(1); i <= n; i = next.Add(1) {
				status, _ := r.try(r.t.Context(), fmt.Sprint(api, "/", word(worker%routes), "/", i))
				if status != http.StatusOK {
					lost.Add(1)
				}
			}
		})
	}
	r.finish()
	return lost.Load()
}

func TestRoutesThatWereWronglySplitShareABucketAgain(t *testing.T) {
	const plays, limit, per, requests = 20, 5, 30 * time.Second, 180
	var total time.Duration
	for range plays {
		synctest.Test(t, func(t *testing.T) {
			w := &window{limit: limit, per: per}
			r := newRig(t, namingWaits(func(now time.Duration) time.Duration {
				served := w.take(now, 1)
				if served {
					return 0
				}
				return w.end - now
			}))
			r.workOnRoutes(5, 30, requests)
			total += r.now()
		})
	}
	const ideal = requests / limit * per
	assert.Less(t, total/plays, ideal*13/10)
}

// Once the client has learned the pace, it goes unrefused for minutes. It must still know of the
// limit when the next refusal puts a URL in a bucket of its own.
func TestRequestIsNotStarvedByAnotherBucketOfItsQuota(t *testing.T) {
	const plays, gap = 60, 1500 * time.Millisecond
	var lost int64
	for play := range plays {
		burst := [...]time.Duration{5, 20}[play%2]
		synctest.Test(t, func(t *testing.T) {
			var fullAt time.Duration // when the token bucket is full again
			r := newRig(t, namingWaits(func(now time.Duration) time.Duration {
				next := max(fullAt, now) + gap
				wait := max(next-now-burst*gap, 0)
				if wait == 0 {
					fullAt = next
				}
				return wait
			}))
			lost += r.workOnRoutes(5, 12, 600)
		})
	}
	assert.Zero(t, lost)
}
