package policy_test

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

func TestTrackerWaitsForResetOnTheServersClock(t *testing.T) {
	for _, skew := range []time.Duration{-30 * time.Second, 0, 30 * time.Second} {
		for _, reset := range []time.Duration{time.Minute, 0} {
			withTracker(t, func(t tracked) {
				time.Sleep(time.Second / 2)
				date := time.Now().Add(skew)
				finish(t.start(), hdr.Parse(http.StatusOK, http.Header{
					"Date":                  {date.UTC().Format(http.TimeFormat)},
					"X-Ratelimit-Remaining": {"0"},
					"X-Ratelimit-Reset":     {strconv.FormatInt(date.Add(reset).Unix(), 10)},
				}, time.Now()))
				_, waited := t.await()
				require.GreaterOrEqual(t, waited, max(reset, time.Second))
				require.LessOrEqual(t, waited, reset+2*time.Second)
			})
		}
	}
}

func TestTrackerResumesSoonAfterALongWindow(t *testing.T) {
	for name, c := range map[string]struct {
		resource     string
		limit, found int64
		latest       time.Duration
	}{
		"a named quota":        {"core", 60, 60, 2 * time.Second},
		"a named, smaller one": {"core", 40, 40, 2 * time.Second},
		"used up by others":    {"", 60, 5, 2 * time.Second},
		"a small limit":        {"", 3, 3, 2 * time.Second},
		"a large limit":        {"", 5000, 5000, 4 * time.Second},
		"one that could slide": {"", 60, 60, time.Hour/25 + 2*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				for n := range c.found {
					finish(t.start(), hdr.Parse(http.StatusOK, http.Header{
						"X-Ratelimit-Resource":  {c.resource},
						"X-Ratelimit-Limit":     {strconv.FormatInt(c.limit, 10)},
						"X-Ratelimit-Remaining": {strconv.FormatInt(c.found-n-1, 10)},
						"X-Ratelimit-Reset":     {strconv.FormatInt(present.Add(time.Hour).Unix(), 10)},
					}, time.Now()))
				}
				_, waited := t.await()
				require.GreaterOrEqual(t, waited, time.Hour)
				require.LessOrEqual(t, waited, time.Hour+c.latest)
			})
		})
	}
}

func TestTrackerOpensEachWindowWithOneProbe(t *testing.T) {
	for _, window := range []time.Duration{5 * time.Second, time.Minute} {
		withTracker(t, func(t tracked) {
			probe := t.start()
			for i := range 3 {
				end := time.Duration(i+1) * window
				t.requireHeld("a refill was assumed")
				finish(probe, says(left(19, 20, end)))
				flying := t.startAll()
				require.Len(t, flying, 19, "window %d of %v", i, window)
				for n, r := range flying {
					finish(r, says(left(int64(18-n), 20, end)))
				}
				probe = t.startAtReset(end)
			}
		})
	}
}

func TestTrackerHoldsEverySharerAfterARefusal(t *testing.T) {
	empty := []quota.Reading{left(0, 10, time.Hour)}
	for name, c := range map[string]struct {
		report quota.Report
		wait   time.Duration
	}{
		"half a second":             {quota.Report{RetryAfter: time.Second / 2, HasRetryAfter: true}, time.Second / 2},
		"absurd":                    {quota.Report{RetryAfter: math.MaxInt64, HasRetryAfter: true}, 24 * time.Hour},
		"reset":                     {quota.Report{Readings: empty}, time.Hour},
		"Retry-After before reset":  {quota.Report{Readings: empty, RetryAfter: time.Minute, HasRetryAfter: true}, time.Minute},
		"Retry-After beyond reset":  {quota.Report{Readings: empty, RetryAfter: 2 * time.Hour, HasRetryAfter: true}, 2 * time.Hour},
		"limit of 0 with the reset": {says(left(0, 0, time.Minute)), time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				c.report.Throttled = true
				finish(t.start(), c.report)
				t.limiter = policy.NewLimiter(t.tracker)
				t.startAfterNamed(c.wait)
				t.requireHeld("one probe follows a pause")
			})
		})
	}
}

func TestTrackerHoldsEverySharerBrieflyIfAFirstRefusalNamesNoTime(t *testing.T) {
	for name, report := range map[string]quota.Report{
		"bare":       {},
		"negative":   {RetryAfter: -time.Second, HasRetryAfter: true},
		"quota left": says(left(9, 10, time.Hour)),
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				report.Throttled = true
				finish(t.start(), report)
				t.limiter = policy.NewLimiter(t.tracker)
				t.startBetween(400*time.Millisecond, time.Second)
				t.requireHeld("one probe follows a pause")
			})
		})
	}
}

func TestTrackerBacksOffWhileSetbacksGoOn(t *testing.T) {
	for name, c := range map[string]struct {
		served       bool
		report       quota.Report
		most         int // probes in an hour
		longestPause time.Duration
	}{
		"a bare refusal":            {true, quota.Report{Throttled: true}, 30, 10 * time.Minute},
		"no reset":                  {true, quota.Report{Throttled: true, Readings: []quota.Reading{{HasRemaining: true}}}, 30, 10 * time.Minute},
		"an outage":                 {true, quota.Report{Unavailable: true}, 450, 10 * time.Second},
		"an outage or a limit":      {true, quota.Report{Throttled: true, Unavailable: true}, 450, 10 * time.Second},
		"a host that never answers": {false, quota.Report{Throttled: true}, 450, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				if c.served {
					finish(t.start(), quota.Report{})
				}
				for probes := 0; time.Since(present) < time.Hour; probes++ {
					require.Less(t, probes, c.most)
					r := t.startBetween(0, c.longestPause)
					time.Sleep(10 * time.Millisecond)
					finish(r, c.report)
				}
			})
		})
	}
}

func TestTrackerLeavesAGapWhilePromisesProveFalse(t *testing.T) {
	const briefGap = 50 * time.Millisecond
	emptyFor := func(reset time.Duration) quota.Report {
		return quota.Report{Throttled: true, Readings: []quota.Reading{left(0, 10, time.Since(present)+reset)}}
	}
	for name, c := range map[string]struct {
		refusal func() quota.Report
		first   time.Duration // the gap after the first refusal
	}{
		"a reset of 0": {func() quota.Report { return emptyFor(0) }, briefGap},
		"a wait of 5 ms": {func() quota.Report {
			return quota.Report{Throttled: true, RetryAfter: 5 * time.Millisecond, HasRetryAfter: true}
		}, 5 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				finish(t.start(), quota.Report{})
				finish(t.start(), c.refusal())
				r := t.startBetween(c.first, time.Second)
				for range time.Second / briefGap {
					finish(r, c.refusal())
					r = t.startBetween(briefGap, time.Second)
				}
				require.Less(t, time.Since(present), 3*time.Second)
				for range 10 {
					finish(r, c.refusal())
					r = t.startAfter(time.Second)
				}

				finish(r, quota.Report{})
				for range 2 {
					r, _ = t.await()
					finish(r, c.refusal())
				}
				_, waited := t.await()
				require.Less(t, waited, time.Second, "an acceptance restores trust")
			})
		})
	}
}

func TestTrackerNeverWaitsForEver(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		reading     quota.Reading
		least, most time.Duration
	}{
		// With no time to go by, it takes a refusal to show that the quota is still empty.
		"no reset":  {quota.Reading{HasRemaining: true}, 0, time.Second},
		"overdrawn": {quota.Reading{Remaining: math.MinInt64, HasRemaining: true}, 0, time.Second},
		"all used":  {quota.Reading{Limit: 40, Used: 40, HasLimit: true, HasUsed: true}, 0, time.Second},

		"past reset":   {left(0, 10, -time.Hour), time.Second, time.Second},
		"weeks away":   {left(0, 10, 20*day), 20 * day, 20 * day},
		"absurd reset": {left(0, math.MaxInt64, math.MaxInt64), day, 401 * day},
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				finish(t.start(), says(c.reading))
				t.startBetween(c.least, c.most)
			})
		})
	}
}

func TestTrackerNeverFailsAJobEarlyOnAGuess(t *testing.T) {
	withTracker(t, func(t tracked) {
		finish(t.start(), quota.Report{Throttled: true})
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, err := t.limiter.Reserve(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Error(t, ctx.Err())
	})
}

func TestTrackerFailsEarlyOnlyOnARealBound(t *testing.T) {
	withTracker(t, func(t tracked) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		probe := t.start()
		time.AfterFunc(time.Second/4, func() { finish(probe, says(left(1, 2, time.Hour))) })
		r, err := t.limiter.Reserve(ctx)
		require.NoError(t, err)

		finish(r, says(left(0, 2, time.Hour)))
		_, err = t.limiter.Reserve(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, ctx.Err())
	})
}
