package policy_test

import (
	"fmt"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/heaptest"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

func TestRollingWindowFreesEachHitAPeriodLater(t *testing.T) {
	metering(t, policy.NewWindows(limitOf(5, time.Minute)), func(_ *testing.T, m meter) {
		m.spend(1)
		m.at(10 * time.Second)
		m.spend(2)
		m.at(50 * time.Second)
		m.spend(2)
		m.opensAt(70*time.Second, 2)
		m.spend(1)
		m.opensAt(110*time.Second, 1)
	})
}

func TestFixedWindowOpensWithItsFirstHit(t *testing.T) {
	metering(t, policy.NewWindows(fixedOf(5, time.Minute)), func(_ *testing.T, m meter) {
		m.spend(0)
		m.at(10 * time.Second)
		m.spend(1)
		m.at(69 * time.Second)
		m.spend(4)
		m.opensAt(70*time.Second, 5)
		m.at(200 * time.Second)
		m.spend(5)
		m.opensAt(260*time.Second, 1)
	})
}

func TestCalendarWindowEndsAtLocalMidnight(t *testing.T) {
	const day = 24 * time.Hour
	for name, tc := range map[string]struct {
		zone     string
		per      time.Duration
		hit      string
		openings []string
	}{
		"23-hour day":     {"America/Los_Angeles", day, "2027-03-13T15:00:00-08:00", []string{"2027-03-14T00:00:00-08:00", "2027-03-15T00:00:00-07:00"}},
		"25-hour day":     {"America/Los_Angeles", day, "2027-11-06T15:00:00-07:00", []string{"2027-11-07T00:00:00-07:00", "2027-11-08T00:00:00-08:00"}},
		"no midnight":     {"America/Sao_Paulo", day, "2018-11-03T23:30:00-03:00", []string{"2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"}},
		"two midnights":   {"America/Havana", day, "2018-11-03T12:00:00-04:00", []string{"2018-11-04T00:00:00-04:00", "2018-11-05T00:00:00-05:00"}},
		"skipped date":    {"Pacific/Apia", day, "2011-12-29T12:00:00-10:00", []string{"2011-12-31T00:00:00+14:00", "2012-01-01T00:00:00+14:00"}},
		"half-hour zone":  {"Asia/Kolkata", time.Hour, "2027-01-01T09:40:00+05:30", []string{"2027-01-01T10:00:00+05:30", "2027-01-01T11:00:00+05:30"}},
		"repeated hour":   {"Europe/London", time.Hour, "2027-10-31T01:30:00+01:00", []string{"2027-10-31T01:00:00Z", "2027-10-31T02:00:00Z"}},
		"week, on Monday": {"Europe/Berlin", 7 * day, "2027-03-21T23:00:00+01:00", []string{"2027-03-22T00:00:00+01:00", "2027-03-29T00:00:00+02:00"}},
	} {
		t.Run(name, func(t *testing.T) {
			zone, err := time.LoadLocation(tc.zone)
			require.NoError(t, err)
			metering(t, policy.NewWindows(quota.Limit{Count: 2, Per: tc.per, Calendar: zone}), func(t *testing.T, m meter) {
				offset := func(text string) time.Duration {
					when, err := time.Parse(time.RFC3339, text)
					require.NoError(t, err)
					return when.Sub(m.epoch)
				}
				m.at(offset(tc.hit))
				m.spend(2)
				for _, opening := range tc.openings {
					m.opensAt(offset(opening), 2)
				}
			})
		})
	}
}

func TestRefusalNamesTheLimitThatHoldsLongest(t *testing.T) {
	short, long := limitOf(2, time.Second), limitOf(4, time.Minute)
	metering(t, policy.NewWindows(short, quota.Unlimited, long), func(t *testing.T, m meter) {
		m.spend(2)
		assert.Equal(t, short, m.refused(1).Limit)
		m.opensAt(time.Second, 2)
		assert.Equal(t, long, m.refused(1).Limit)
		m.opensAt(time.Minute, 2)
		assert.ErrorIs(t, m.Consume(3), policy.ErrCostTooHigh)
	})
}

func TestWindowsState(t *testing.T) {
	limits := []quota.Limit{limitOf(5, time.Minute), fixedOf(6, time.Hour), {Count: 7, Per: 24 * time.Hour, Calendar: time.UTC}, quota.Unlimited}
	metering(t, policy.NewWindows(limits...), func(t *testing.T, m meter) {
		m.at(10 * time.Second)
		m.spend(2)
		m.at(30 * time.Second)
		m.spend(1)
		state := m.State()[0]
		require.Len(t, state.Usage, 4)
		for i, want := range []struct{ start, left time.Duration }{
			{10 * time.Second, 40 * time.Second},
			{10 * time.Second, time.Hour - 20*time.Second},
			{0, 24*time.Hour - 30*time.Second},
		} {
			u := state.Usage[i]
			assert.Equal(t, limits[i], u.Limit)
			assert.Equal(t, limits[i].Count, u.Capacity)
			assert.EqualValues(t, 3, u.Used)
			assert.Equal(t, want.start, u.Start.Sub(m.epoch))
			assert.Equal(t, want.left, u.Left)
		}
		assert.Equal(t, 24*time.Hour-30*time.Second, state.Recovery)
	})
}

func TestMarginIsASecondOrThePeriodUnlessSet(t *testing.T) {
	for _, tc := range []struct{ per, margin, want time.Duration }{
		{time.Minute, -1, 61 * time.Second},
		{100 * time.Millisecond, -1, 200 * time.Millisecond},
		{time.Minute, 0, time.Minute},
		{time.Second, 5 * time.Second, 6 * time.Second},
	} {
		window := policy.NewWindows(limitOf(1, tc.per))
		if tc.margin >= 0 {
			require.NoError(t, window.SetMargin(tc.margin))
		}
		metering(t, window, func(_ *testing.T, m meter) {
			defer m.hold(1).Release()
			m.opensAt(tc.want, 1)
		})
	}
}

func TestOnlyTheFirstAnswerStartsTheCount(t *testing.T) {
	metering(t, policy.NewWindows(limitOf(1, time.Minute)), func(_ *testing.T, m meter) {
		r := m.hold(1)
		for _, at := range []time.Duration{200 * time.Millisecond, 400 * time.Millisecond} {
			m.at(at)
			r.Observe(quota.Report{})
		}
		r.Release()
		m.opensAt(60200*time.Millisecond, 1)
	})
}

func TestLateRefundLeavesNewerHitsAlone(t *testing.T) {
	for _, limit := range []quota.Limit{limitOf(10, time.Minute), fixedOf(10, time.Minute)} {
		metering(t, policy.NewWindows(limit), func(_ *testing.T, m meter) {
			old := m.hold(10)
			m.at(90 * time.Second)
			m.settle(m.hold(10), 6)
			m.spend(4)
			m.settle(old, 0)
			m.opensAt(150*time.Second, 1)
		})
	}
}

func TestChangedWindowsKeepTheirHistory(t *testing.T) {
	for name, tc := range map[string]struct {
		from, to []quota.Limit
		want     time.Duration
	}{
		"same":             {[]quota.Limit{limitOf(4, time.Minute)}, []quota.Limit{limitOf(4, time.Minute)}, time.Minute},
		"lower":            {[]quota.Limit{limitOf(4, time.Minute)}, []quota.Limit{limitOf(2, time.Minute)}, 70 * time.Second},
		"longer":           {[]quota.Limit{limitOf(4, time.Minute)}, []quota.Limit{limitOf(4, time.Hour)}, time.Hour},
		"shorter":          {[]quota.Limit{limitOf(4, time.Minute)}, []quota.Limit{limitOf(2, 5*time.Second)}, 15 * time.Second},
		"added":            {[]quota.Limit{limitOf(9, time.Second), limitOf(9, time.Minute)}, []quota.Limit{limitOf(9, time.Second), limitOf(4, time.Hour)}, time.Hour},
		"rolling to fixed": {[]quota.Limit{limitOf(4, time.Minute)}, []quota.Limit{fixedOf(4, time.Minute)}, time.Minute},
		"fixed, longer":    {[]quota.Limit{fixedOf(4, time.Minute)}, []quota.Limit{fixedOf(4, time.Hour)}, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			window := policy.NewWindows(tc.from...)
			metering(t, window, func(t *testing.T, m meter) {
				m.spend(2)
				m.at(10 * time.Second)
				m.spend(2)
				require.NoError(t, window.Set(tc.to...))
				m.opensAt(tc.want, 1)
			})
		})
	}
}

func TestANewLimitCountsWhatAFixedWindowHasJustForgotten(t *testing.T) {
	window := policy.NewWindows(calendarOf(100, time.Minute), limitOf(100, time.Hour))
	metering(t, window, func(t *testing.T, m meter) {
		m.at(55 * time.Second)
		m.spend(4)
		m.at(65 * time.Second)
		require.NoError(t, window.Set(limitOf(4, 30*time.Second)))
		m.opensAt(85*time.Second, 1)
	})
}

func TestWorkInFlightSurvivesAChangeOfLimitOrMargin(t *testing.T) {
	for name, change := range map[string]func(*policy.Windows) error{
		"limit":          func(w *policy.Windows) error { return w.Set(limitOf(10, time.Hour)) },
		"longer margin":  func(w *policy.Windows) error { return w.SetMargin(time.Minute) },
		"shorter margin": func(w *policy.Windows) error { return w.SetMargin(0) },
	} {
		for _, at := range []time.Duration{500 * time.Millisecond, 2 * time.Second} {
			t.Run(fmt.Sprint(name, " at ", at), func(t *testing.T) {
				window := policy.NewWindows(limitOf(10, time.Minute))
				metering(t, window, func(t *testing.T, m meter) {
					r := m.hold(10)
					m.at(at)
					require.NoError(t, change(window))
					assert.EqualValues(t, 10, m.used())
					m.settle(r, 4)
					assert.GreaterOrEqual(t, m.used(), int64(4), "a refund may be lost, but never doubled")
					assert.LessOrEqual(t, m.used(), int64(10))
					m.at(2 * time.Hour)
					assert.Zero(t, m.used())
				})
			})
		}
	}
}

func TestWindowsMemoryFollowsUseNotCount(t *testing.T) {
	before := heaptest.Live()
	metering(t, policy.NewWindows(limitOf(1e9, time.Hour)), func(t *testing.T, m meter) {
		for range 50_000 {
			time.Sleep(time.Millisecond)
			m.Allow()
		}
		busy := heaptest.Live() - before
		assert.Less(t, busy, int64(50_000*64))
		m.at(2 * time.Hour)
		m.spend(1)
		assert.Less(t, heaptest.Live()-before, busy/4)
		assert.EqualValues(t, 1, m.used())
	})
}
