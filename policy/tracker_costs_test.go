package policy_test

import (
	"math"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/hdr"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

func TestTrackerKeepsEveryQuotaAndUnit(t *testing.T) {
	withTracker(t, func(t tracked) {
		finish(t.start(inTokens(100)), says(left(9, 10, time.Minute), tokensLeft(900, 1000, time.Hour)))
		require.Len(t, t.startAll(inTokens(400)), 2)
		require.Len(t, t.startAll(inTokens(25)), 4)
		require.Len(t, t.startAll(inTokens(0)), 3)
	})
}

func TestTrackerChargesAnUnstatedUnitTheLatestConsumed(t *testing.T) {
	for consumed, fit := range map[int64]int{30: 3, 0: 100} {
		withTracker(t, func(t tracked) {
			report := says(tokensLeft(100, 100+consumed, time.Hour))
			report.Consumed, report.HasConsumed = consumed, true
			finish(t.start(), report)
			require.Len(t, t.startAll(), fit)
		})
	}
}

func TestTrackerSettles(t *testing.T) {
	for name, c := range map[string]struct {
		answered bool
		actual   int64
		fit      int
	}{
		"a refund in flight":        {false, 100, 9},
		"a charge in flight":        {false, 700, 3},
		"a refund after the answer": {true, 100, 5},
		"a charge after the answer": {true, 700, 3},
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				finish(t.start(inTokens(0)), says(tokensLeft(1000, 1000, time.Hour)))
				r := t.start(inTokens(500))
				if c.answered {
					r.Observe(says(tokensLeft(500, 1000, time.Hour)))
				}
				require.NoError(t, r.Settle("tokens", c.actual))
				r.Release()
				require.Len(t, t.startAll(inTokens(100)), c.fit)
			})
		})
	}
}

func TestTrackerFailsACostAboveTheReportedLimit(t *testing.T) {
	withTracker(t, func(t tracked) {
		finish(t.start(), says(tokensLeft(10, 1000, time.Minute)))
		_, err := t.limiter.Reserve(t.Context(), inTokens(math.MaxInt64))
		require.ErrorIs(t, err, policy.ErrCostTooHigh)
		require.ErrorContains(t, err, "limit of 1000")

		t.startAfter(time.Minute, inTokens(1000)).Release()
		time.Sleep(time.Hour)
		t.start(inTokens(1001)) // the limit may have been raised since
	})
}

func TestTrackerReadsPartialReadings(t *testing.T) {
	perMinute := quota.Limit{Count: 10, Per: time.Minute}
	for name, c := range map[string]struct {
		reading    quota.Reading
		documented []quota.Limit
		fit        int
	}{
		"used and limit":       {quota.Reading{Limit: 10, Used: 7, HasLimit: true, HasUsed: true}, nil, 3},
		"used and documented":  {quota.Reading{Used: 7, Window: time.Minute, HasUsed: true}, []quota.Limit{perMinute}, 3},
		"limit and window":     {quota.Reading{Limit: 10, Window: time.Minute, HasLimit: true}, nil, 8},
		"more left than limit": {left(12, 10, time.Minute), nil, 12},
		"concurrency":          {quota.Reading{Unit: "concurrent-requests", Limit: 25, Remaining: 24, HasLimit: true, HasRemaining: true}, nil, 25},

		// These tell nothing, so only the ramp holds jobs back.
		"used alone":  {quota.Reading{Used: 7, HasUsed: true}, nil, 1000},
		"limit alone": {quota.Reading{Limit: 5, HasLimit: true}, nil, 1000},
		"limit of 0":  {left(0, 0, time.Hour), nil, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			withTracker(t, func(t tracked) {
				t.countDownTo(c.reading)
				require.Len(t, t.startAll(), c.fit)
				require.Len(t, t.tracker.State().Readings, 1)
			}, c.documented...)
		})
	}
}

func TestTrackerCountsForAServerThatStatesOnlyItsPolicy(t *testing.T) {
	withTracker(t, func(t tracked) {
		report := says(quota.Reading{Limit: 3, Window: time.Minute, HasLimit: true})
		r := t.start()
		for range 3 {
			finish(r, report)
			finish(t.start(), report)
			finish(t.start(), report)
			r = t.startAfter(time.Minute)
		}
	})
}

func TestTrackerFreesAConcurrentSlotAtTheAnswer(t *testing.T) {
	withTracker(t, func(t tracked) {
		report := says(quota.Reading{Unit: "concurrent-requests", Limit: 2, HasLimit: true, HasRemaining: true})
		finish(t.start(), report)
		flying := t.startAll()
		require.Len(t, flying, 2)
		finish(flying[0], report)
		require.Len(t, t.startAll(), 1)
	})
}

func TestTrackerKeepsDocumentedLimits(t *testing.T) {
	perSecond, perMinute := quota.Limit{Count: 3, Per: time.Second}, quota.Limit{Count: 100, Per: time.Minute}
	withTracker(t, func(t tracked) {
		for range 3 {
			finish(t.start(), quota.Report{Unmetered: true})
		}
		usage := t.tracker.State().Usage
		require.Equal(t, []quota.Limit{perSecond, perMinute}, []quota.Limit{usage[0].Limit, usage[1].Limit})
		t.startAfter(time.Second)

		require.NoError(t, t.tracker.Set(quota.Limit{Count: 10, Per: time.Minute}))
		require.Len(t, t.startAll(), 6)
		require.NoError(t, t.tracker.Set())
		require.Len(t, t.startAll(), 1000)
	}, perSecond, perMinute)
}

func TestTrackersMarginBoundsHowLongARequestMayTakeToArrive(t *testing.T) {
	for _, margin := range []time.Duration{0, 5 * time.Second} {
		withTracker(t, func(t tracked) {
			require.NoError(t, t.tracker.SetMargin(margin))
			t.start()
			t.startAfter(time.Minute + margin)
		}, quota.Limit{Count: 1, Per: time.Minute})
	}
}

func TestTrackersMarginOutlastsItsLimits(t *testing.T) {
	withTracker(t, func(t tracked) {
		require.NoError(t, t.tracker.SetMargin(5*time.Second))
		require.NoError(t, t.tracker.Set(quota.Limit{Count: 1, Per: time.Minute}))
		t.start()
		t.startAfter(65 * time.Second)
	})
}

func TestTrackerLeavesAReserve(t *testing.T) {
	withTracker(t, func(t tracked) {
		require.NoError(t, t.tracker.SetReserve(" Requests ", 20))
		require.Equal(t, map[string]int64{quota.Requests: 20}, t.tracker.Reserves())
		t.countDownTo(left(30, 100, time.Hour))
		require.Len(t, t.startAll(), 10)
		require.NoError(t, t.tracker.SetReserve(quota.Requests, 0))
		require.Len(t, t.startAll(), 20)
	})
}

func TestTrackerSpendsOnlyItsShare(t *testing.T) {
	withTracker(t, func(t tracked) {
		require.NoError(t, t.tracker.SetShare(0.29))
		require.InDelta(t, 0.29, t.tracker.Share(), 0)
		t.countDownTo(left(60, 100, time.Hour))
		require.Len(t, t.startAll(), 27, "what others spent is not part of our share")
		finish(t.startAtReset(time.Hour), says(left(99, 100, 2*time.Hour)))
		time.Sleep(time.Minute)
		require.Len(t, t.startAll(), 28)
	})
}

func TestTrackerRejectsBadSettings(t *testing.T) {
	tracker := policy.NewTracker()
	for _, share := range []float64{0, -1, 1.01, math.NaN()} {
		require.ErrorContains(t, tracker.SetShare(share), "share is")
	}
	require.ErrorContains(t, tracker.SetReserve("tokens", -1), "reserve is -1")
	require.ErrorContains(t, tracker.SetReserve(" ", 1), "no unit")
	require.ErrorContains(t, tracker.Set(quota.Limit{}), "Count is 0")
	require.ErrorContains(t, tracker.SetMargin(-1), "margin is")
	require.Panics(t, func() { policy.NewTracker(quota.Limit{Count: 1}) })
	require.InDelta(t, 1, tracker.Share(), 0)
	require.Empty(t, tracker.Reserves())
}

func TestTrackerOnlyShowsAPriorityAllowance(t *testing.T) {
	withTracker(t, func(t tracked) {
		h := http.Header{}
		for name, remaining := range map[string]string{"RateLimit-Requests": "7", "Priority-Input-Tokens": "0", "Priority-Output-Tokens": "0"} {
			h.Set("Anthropic-"+name+"-Limit", "8")
			h.Set("Anthropic-"+name+"-Remaining", remaining)
			h.Set("Anthropic-"+name+"-Reset", present.Add(time.Minute).Format(time.RFC3339))
		}
		finish(t.start(), hdr.Parse(http.StatusOK, h, time.Now()))
		require.Len(t, t.tracker.State().Readings, 3)
		require.Len(t, t.startAll(), 7)
	})
}
