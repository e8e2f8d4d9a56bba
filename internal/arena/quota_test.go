package arena

import (
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(request *http.Request) (*http.Response, error) {
	return f(request)
}

// allKnowing plans on its own copy of the server's limiters, and bypasses the wire's
// jitter, so that each request arrives exactly when it was meant to.
func allKnowing(w World) Client {
	return func(base http.RoundTripper) http.RoundTripper {
		var mu sync.Mutex // guards limiters and latest
		limiters := w.newServer().(*rateServer).limiters
		latest := make([]time.Time, len(limiters))
		oneWay := meanLegsOneWay * w.Leg
		plan := func(quota int) time.Time {
			mu.Lock()
			defer mu.Unlock()
			earliest := slices.MaxFunc([]time.Time{time.Now().Add(oneWay), latest[quota]}, time.Time.Compare)
			latest[quota] = limiters[quota].state(earliest).next
			limiters[quota].take(latest[quota])
			return latest[quota]
		}
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			time.Sleep(time.Until(plan(w.quotaOf(request.URL.Path))))
			reply := base.(*wire).deliver(request)
			for reply.status >= http.StatusInternalServerError {
				reply = base.(*wire).deliver(request)
			}
			time.Sleep(reply.work + oneWay)
			return &http.Response{StatusCode: reply.status, Body: http.NoBody}, nil
		})
	}
}

// atHalfSpeed holds back the batch's last answer until twice the time has passed. Shares
// stop at 100, so only a slower client can show that an ideal time is too long.
func atHalfSpeed(w World, client Client) Client {
	return func(base http.RoundTripper) http.RoundTripper {
		transport := client(base)
		start := time.Now()
		answers := make(chan struct{}, w.Batch-1)
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			response, err := transport.RoundTrip(request)
			select {
			case answers <- struct{}{}:
			default:
				time.Sleep(time.Since(start))
			}
			return response, err
		})
	}
}

func withWidth(width int) Client {
	return func(base http.RoundTripper) http.RoundTripper {
		slots := make(chan struct{}, width)
		return transportFunc(func(request *http.Request) (*http.Response, error) {
			slots <- struct{}{}
			defer func() { <-slots }()
			return base.RoundTrip(request)
		})
	}
}

func TestAllKnowingClientSetsTheScale(t *testing.T) {
	for i, kind := range slices.Concat(Algorithms, MoreAlgorithms, Conditions, RouteQuotas) {
		w := NewWorld(uint64(i), kind, Delay, 1)
		score := w.Play(t, allKnowing(w))
		assert.InDelta(t, 100, score.Share, 1, w)
		assert.InDelta(t, 100, score.QuickestShare, 1, w)
		assert.Zero(t, score.Refusals, w)
		assert.Zero(t, score.Lost, w)
		assert.InDelta(t, 50, w.Play(t, atHalfSpeed(w, allKnowing(w))).Share, 1, w)
	}
}

func TestConcurrencyCap(t *testing.T) {
	for seed := range uint64(4) {
		w := NewWorld(seed, KindNamed("concurrency"), Nothing, 1)
		score := w.Play(t, atHalfSpeed(w, withWidth(w.Limit)))
		assert.InDelta(t, 50, score.Share, 1, w)
		assert.Zero(t, score.Refusals, w)
		assert.Positive(t, w.Play(t, withWidth(w.Limit+1)).Refusals, w)
	}
}

func TestOnePaceForAllRoutesMakesTheQuickestLate(t *testing.T) {
	w := NewWorld(1, KindNamed("unequal routes"), Delay, 1)
	w.algorithm = newShallowBucket
	asIfEqual := w
	asIfEqual.routeLimits = slices.Repeat([]int{w.Limit}, len(w.routeLimits))
	score := w.Play(t, allKnowing(asIfEqual))
	assert.InDelta(t, 100, score.Share, 1)
	assert.InDelta(t, 100*w.Limit/slices.Max(w.routeLimits), score.QuickestShare, 5)
}

func TestPlainClientLosesWhatIsRefused(t *testing.T) {
	w := NewWorld(1, KindNamed("fixed"), Nothing, 1)
	w.Limit = 10
	w.Batch = 40
	score := w.Play(t, Plain)
	assert.Equal(t, 30, score.Lost)
	assert.InDelta(t, 75, score.Refusals, 0)
}

func TestRandomErrorsAreNotRefusals(t *testing.T) {
	w := NewWorld(1, KindNamed("random errors"), Only503, 1)
	w.Limit = 10_000
	w.Batch = 500
	score := w.Play(t, Plain)
	assert.Positive(t, score.Lost)
	assert.Zero(t, score.Refusals)
}

func TestSummary(t *testing.T) {
	var results []Result
	for share := 20; share > 0; share-- {
		results = append(results, Result{Score: Score{Share: float64(share), Refusals: 2, Lost: 1, QuickestShare: 4}})
	}
	summary := summarize(results)
	assert.Equal(t, Score{Share: 10.5, Refusals: 2, Lost: 20, QuickestShare: 4}, summary.Score)
	assert.InDelta(t, 3, summary.Tenth, 0)
	assert.InDelta(t, 1, summary.Worst.Share, 0)
}

func TestSeedsKeepTheirWorlds(t *testing.T) {
	report := Quota(t, Plain, Buckets, Stamp, 2, 10, 2)
	assert.Equal(t, "shallow", report.Kinds[1].Name)
	assert.Equal(t, `seed 14, "shallow", stamp, 2 clients: 195 per 1m0s, leg 8ms, skew 0s, 2253 requests, 2253 workers, timeout 0s`, report.Results[3].World.String())
}

func TestWordPathsAreDistinctAndHaveNoDigits(t *testing.T) {
	seen := map[string]bool{}
	for item := range 5000 {
		path := wordPath(item)
		assert.False(t, seen[path], path)
		assert.Regexp(t, `^/[a-z]+$`, path)
		seen[path] = true
	}
}
