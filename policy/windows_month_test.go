package policy_test

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func monthOf(count int64, billingDay int) quota.Limit {
	return quota.Limit{Count: count, Per: quota.Month, Calendar: time.UTC, BillingDay: billingDay}
}

// on returns when a date of the leap year 2000 begins, measured from the start of a bubble.
func on(month time.Month, date int) time.Duration {
	return time.Date(2000, month, date, 0, 0, 0, 0, time.UTC).Sub(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC))
}

func TestAMonthlyQuotaComesBackOnEachBillingDay(t *testing.T) {
	for name, p := range map[string]policy.Policy{
		"windows": policy.NewWindows(monthOf(5, 31)),
		"tracker": policy.NewTracker(monthOf(5, 31)),
	} {
		t.Run(name, func(t *testing.T) {
			metering(t, p, func(t *testing.T, m meter) {
				m.spend(5)
				assert.Equal(t, monthOf(5, 31), m.refused(1).Limit)
				for _, opening := range []time.Duration{on(time.January, 31), on(time.February, 29), on(time.March, 31), on(time.April, 30)} {
					assert.Equal(t, opening-m.now(), m.State()[0].Recovery)
					m.opensAt(opening, 5)
				}
			})
		})
	}
}

func TestARequestInFlightAtTheEndOfAMonthCountsInBoth(t *testing.T) {
	metering(t, policy.NewWindows(monthOf(5, 15)), func(_ *testing.T, m meter) {
		m.at(on(time.January, 15) - 100*time.Millisecond)
		m.spend(3)
		inFlight := m.hold(2)
		m.at(on(time.January, 15) + 100*time.Millisecond)
		inFlight.Release()
		m.spend(3)
		m.opensAt(on(time.February, 15), 1)
	})
}

// 30 are spent on 5 January, and 10 on the 20th. The limit changes on the 25th.
func TestAChangeToOrFromAMonthKeepsWhatIsSpent(t *testing.T) {
	for _, c := range []struct {
		before, after string
		used          int64
		opens         time.Duration // when the whole count fits again
	}{
		{"50/month calendar UTC", "50/month calendar UTC from 1", 40, on(time.February, 1)},
		{"50/month calendar UTC from 15", "9/month calendar UTC from 15", 10, on(time.February, 15)},
		{"50/month calendar UTC", "50/month calendar UTC from 28", 40, on(time.January, 28)},
		{"50/month calendar UTC", "50/month calendar UTC from 15", 40, on(time.February, 15)}, // all are dated by the latest
		{"50/month calendar UTC", "50/month calendar UTC from 22", 0, 0},
		{"50/month calendar UTC from 15", "50/month calendar UTC", 10, on(time.February, 1)}, // the 30 are forgotten
		{"50/month calendar UTC", "50/month calendar UTC-08:00", 40, on(time.February, 1) + 8*time.Hour},
		{"50/31 days", "50/month calendar UTC from 15", 10, on(time.February, 15)},
		{"50/30 days calendar UTC, 50/31 days", "50/month calendar UTC", 40, on(time.February, 1)},
		{"50/month calendar UTC", "50/31 days", 40, on(time.February, 20)},
		{"50/month calendar UTC, 50/month calendar UTC from 15", "60/month calendar UTC from 15", 10, on(time.February, 15)},
	} {
		for _, how := range []string{"set", "restart"} {
			t.Run(c.before+" to "+c.after+" by "+how, func(t *testing.T) {
				windows := saveWindows(c.before).(*policy.Windows)
				var after quota.Limit
				require.NoError(t, after.UnmarshalText([]byte(c.after)))
				metering(t, windows, func(t *testing.T, m meter) {
					m.at(on(time.January, 5))
					m.spend(30)
					m.at(on(time.January, 20))
					m.spend(10)
					data := saveOf(t, m.Limiter)
					m.at(on(time.January, 25))
					if how == "set" {
						require.NoError(t, windows.Set(after))
					} else {
						m.Limiter = policy.NewLimiter(policy.NewWindows(after))
						require.NoError(t, m.Restore(data))
					}
					require.Equal(t, c.used, m.used())
					if c.used > 0 {
						m.opensAt(c.opens, after.Count)
					}
				})
			})
		}
	}
}

func TestASavedMonthLastsUntilItsEnd(t *testing.T) {
	metering(t, policy.NewWindows(monthOf(5, 0)), func(t *testing.T, m meter) {
		m.spend(5)
		var data bytes.Buffer
		require.NoError(t, m.Save(&data))
		usedAt := func(at time.Duration) int64 {
			m.at(at)
			restarted := policy.NewLimiter(policy.NewWindows(monthOf(5, 1)))
			require.NoError(t, restarted.Restore(bytes.NewReader(data.Bytes())))
			return saveUsed(restarted)[0]
		}
		assert.EqualValues(t, 5, usedAt(on(time.February, 1)-1))
		assert.Zero(t, usedAt(on(time.February, 1)))
	})
}

// A month uses only the kinds and the fields that every reader of version 1 knows.
func TestAMonthIsSavedInVersion1(t *testing.T) {
	metering(t, policy.NewWindows(monthOf(5, 15)), func(t *testing.T, m meter) {
		m.spend(2)
		var data bytes.Buffer
		require.NoError(t, m.Save(&data))
		assert.Contains(t, data.String(), `"version":1,`)
		assert.Contains(t, data.String(),
			`{"kind":"calendar","count":5,"per_ns":2629746000000001,"zone":"UTC from 15","spends":[[-1468800000000000,0],[0,2]]}`)
	})
}

func TestAnIdleKeyKeepsItsMonth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		defer s.Close()
		var built int
		tenant := s.PerKey("tenants", func(string) (policy.Policy, error) {
			built++
			return policy.NewWindows(monthOf(1, 0)), nil
		}).For("a")
		began := time.Now()
		run := func() time.Duration {
			startedAt, err := scheduler.Do(t.Context(), tenant, func(context.Context) (time.Duration, error) { return time.Since(began), nil })
			require.NoError(t, err)
			return startedAt
		}

		require.Zero(t, run())
		time.Sleep(on(time.February, 1) - time.Minute) // longer than quota.Month
		require.Equal(t, on(time.February, 1), run())
		require.Equal(t, 1, built)

		time.Sleep(on(time.March, 2) - time.Since(began))
		require.Equal(t, on(time.March, 2), run())
		require.Equal(t, 2, built, "the key was dropped once its month was over")
	})
}

func TestOnlyWindowsKeepAMonth(t *testing.T) {
	rate := policy.NewRate(limitOf(1, time.Second), 1)
	for _, limit := range []quota.Limit{monthOf(5, 15), {Count: 5, Per: quota.Month}} {
		assert.ErrorContains(t, rate.Set(limit, 1), "only Windows can keep")
	}
	assert.ErrorContains(t, policy.NewDrip(5, time.Hour, 5).Set(5, quota.Month, 5), "only Windows can keep")
	assert.ErrorContains(t, policy.NewWindows(monthOf(5, 0)).Set(quota.Limit{Count: 5, Per: quota.Month}), "set a Calendar")
}
