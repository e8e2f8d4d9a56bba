package scheduler_test

import (
	"context"
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// answering submits a job that passes on report after d.
func (r *rig) answering(to scheduler.Target, d time.Duration, report quota.Report, opts ...scheduler.JobOption) *stamp {
	return scheduler.Submit(r.ctx, to, func(ctx context.Context) (time.Duration, error) {
		defer scheduler.Observe(ctx, report)
		return r.job("answering", d)(ctx)
	}, opts...)
}

// https://github.com/octokit/plugin-throttling.js/issues/629
func TestRefusalPausesItsWholeScopeAndNoOther(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		const gap = 100 * time.Millisecond
		api := r.Endpoint("api", oneEvery(gap))
		r.answering(api, 1200*time.Millisecond, quota.Report{})
		r.answering(api, 950*time.Millisecond, retryAfter(time.Minute))
		r.submitN(98, api, "api", 0)
		r.submitN(100, r.Endpoint("other", oneEvery(gap)), "other", 0)
		r.drain()
		assert.Equal(t, append(spaced(9, 2*gap, gap), spaced(89, 61050*time.Millisecond, gap)...), r.started("api"))
		assert.Equal(t, spaced(100, 0, gap), r.started("other"))
	})
}

func TestHowFarUpARefusalReaches(t *testing.T) {
	for name, tc := range map[string]struct {
		tracked, global bool
		want            []time.Duration // at the key, its sibling, its endpoint's sibling and the root
	}{
		"own key":                    {want: seconds(60, 0, 0, 0)},
		"nearest tracker's endpoint": {tracked: true, want: seconds(60, 60, 0, 0)},
		"global":                     {global: true, want: seconds(60, 60, 60, 60)},
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				var outer, inner []policy.Policy
				if tc.tracked {
					outer, inner = append(outer, policy.NewTracker()), append(inner, policy.NewTracker())
				}
				vendor := r.Endpoint("vendor", outer...)
				keys := vendor.Endpoint("api", inner...).PerKey("key", noPolicy)
				report := retryAfter(time.Minute)
				report.Global = tc.global
				r.observe(keys.For("x"), report)
				for i, to := range []scheduler.Target{keys.For("x"), keys.For("y"), vendor.Endpoint("other"), r} {
					r.submit(to, strconv.Itoa(i), 0)
				}
				r.drain()
				for i, want := range tc.want {
					start := r.started(strconv.Itoa(i))[0]
					assert.GreaterOrEqual(t, start, want, "target %d", i)
					if tc.tracked {
						want += want / 50 // a tracker adds jitter
					}
					assert.LessOrEqual(t, start, want, "target %d", i)
				}
			})
		})
	}
}

func TestPauseIsNeitherShortenedByALaterRefusalNorLiftedByResume(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api")
		r.answering(api, time.Second, retryAfter(time.Minute))
		r.answering(api, 2*time.Second, retryAfter(time.Second))
		r.drain()
		api.Resume()
		assert.Equal(t, 61*time.Second, r.startOf(r.submit(api, "", 0)))
	})
}

// https://github.com/openclaw/gitcrawl/pull/155
func TestRetryAfterIsCappedAndNeverBecomesAnInstantRetry(t *testing.T) {
	now := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	for header, want := range map[string]time.Duration{
		"999999999":                     5 * time.Minute,
		"99999999999999999999999999":    5 * time.Minute,
		"-1":                            time.Second,
		"NaN":                           time.Second,
		"1e30":                          0,
		"0.5":                           500 * time.Millisecond,
		"Sat, 01 Jan 2000 00:00:30 GMT": 30 * time.Second,
	} {
		t.Run(header, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, scheduler.WithMaxPause(5*time.Minute))
				r.observe(r, hdr.Parse(429, map[string][]string{"Retry-After": {header}}, now))
				got := r.startOf(r.submit(r, "", 0))
				if want == 0 { // it may be read as huge or as junk
					assert.Contains(t, []time.Duration{time.Second, 5 * time.Minute}, got)
				} else {
					assert.Equal(t, want, got)
				}
			})
		})
	}
}

func TestPauseIsCappedAtADayByDefault(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.observe(r, retryAfter(math.MaxInt64))
		assert.Equal(t, 24*time.Hour, r.startOf(r.submit(r, "", 0)))
	})
}

func TestRefusalThatNamesNoTimeBacksOffByRounds(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		bare := quota.Report{Throttled: true}
		for range 10 {
			r.answering(r, time.Second, bare)
		}
		r.drain()
		var resumed []time.Duration
		for _, report := range []quota.Report{bare, bare, {}, bare, {}} {
			r.observe(r, report)
			resumed = append(resumed, r.now())
		}
		assert.Equal(t, seconds(2, 4, 8, 8, 9), resumed, "ten at once are one round, and a success ends the run")
	})
}

func TestRefusalWaitsForTheResetOfASpentQuota(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		r.observe(r, quota.Report{Throttled: true, Readings: []quota.Reading{
			{Name: "minute", HasRemaining: true, HasReset: true, ResetAt: r.epoch.Add(time.Minute)},
			{Name: "day", Remaining: 5, HasRemaining: true, HasReset: true, ResetAt: r.epoch.Add(time.Hour)},
		}})
		assert.Equal(t, time.Minute, r.startOf(r.submit(r, "", 0)))
	})
}

func TestReadingsGoOnlyToTheNearestTracker(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		outer, inner := policy.NewTracker(), policy.NewTracker()
		vendor := r.Endpoint("vendor", outer)
		api := vendor.Endpoint("api", inner)
		r.observe(api.Endpoint("route"), quota.Report{Readings: []quota.Reading{
			{Limit: 5, HasLimit: true, HasRemaining: true, HasReset: true, ResetAt: r.epoch.Add(time.Minute)},
		}})
		assert.Len(t, inner.State().Readings, 1)
		assert.Empty(t, outer.State().Readings)
		held := r.submit(api, "", 0)
		assert.Zero(t, r.startOf(r.submit(vendor, "", 0)))
		assert.InDelta(t, 60.5, r.startOf(held).Seconds(), 0.5)
	})
}
