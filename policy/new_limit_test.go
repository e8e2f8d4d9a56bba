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

const oneDay = 24 * time.Hour

type statefulPolicy interface {
	policy.Policy
	State() quota.State
}

type makePolicy func() statefulPolicy

func windowsOf(text string) makePolicy {
	return func() statefulPolicy { return saveWindows(text).(*policy.Windows) }
}

func rateOf(count int64, per time.Duration, burst int64) makePolicy {
	return func() statefulPolicy { return policy.NewRate(limitOf(count, per), burst) }
}

func dripOf(capacity int64, interval time.Duration, perDrip int64) makePolicy {
	return func() statefulPolicy { return policy.NewDrip(capacity, interval, perDrip) }
}

// addLimit has a key spend under one policy, and then gives it another beside that one, in each way that applies.
func addLimit(t *testing.T, old, added makePolicy, use func(spend func(int64)), check func(t *testing.T, added statefulPolicy)) {
	_, oldIsWindows := old().(*policy.Windows)
	_, addedIsWindows := added().(*policy.Windows)
	for _, how := range []string{"rebuild", "restart", "set"} {
		if how == "set" && (!oldIsWindows || !addedIsWindows) {
			continue
		}
		t.Run(how, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				first, kept, next := old(), old(), added()
				var current policy.Policy = first
				build := func(string) (policy.Policy, error) { return current, nil }
				s := scheduler.New()
				defer s.Close()
				keys := s.PerKey("tenant", build)
				spendAt := func(keys *scheduler.Keyed, n int64) {
					_, err := scheduler.Do(t.Context(), keys.For("a"), func(context.Context) (int, error) { return 0, nil }, scheduler.Cost(n))
					require.NoError(t, err)
				}
				use(func(n int64) { spendAt(keys, n) })
				spent := first.State().Usage[0].Used

				current = policy.Chain(kept, next)
				switch how {
				case "set":
					require.NoError(t, first.(*policy.Windows).Set(next.State().Usage[0].Limit))
					check(t, first)
					return
				case "rebuild":
					require.NoError(t, keys.Rebuild())
					kept, next = old(), added() // a second Rebuild adds nothing
					current = policy.Chain(kept, next)
					require.NoError(t, keys.Rebuild())
				case "restart":
					var data bytes.Buffer
					require.NoError(t, s.Save(&data))
					restarted := scheduler.New()
					defer restarted.Close()
					require.NoError(t, restarted.Restore(&data))
					spendAt(restarted.PerKey("tenant", build), 0)
				}
				assert.Equal(t, spent, kept.State().Usage[0].Used, "the old limit keeps all that was spent")
				check(t, next)
			})
		})
	}
}

// steadily spends 1,000 an hour for 20 days and a half. The last spend is an hour before the end.
func steadily(spend func(int64)) {
	for range 20*24 + 12 {
		spend(1000)
		time.Sleep(time.Hour)
	}
}

func TestANewLimitIsChargedWhatFallsInItsSpan(t *testing.T) {
	olds := map[string]makePolicy{
		"calendar": windowsOf("1M/month calendar UTC"),
		"fixed":    windowsOf("1M/30 days fixed"),
		"rolling":  windowsOf("1M/30 days"),
		"drip":     dripOf(1e6, 30*oneDay, 1e6),
	}
	for name, c := range map[string]struct {
		added        makePolicy
		used, within float64
	}{
		"a rate":          {rateOf(60, time.Minute, 10), 0, 1},
		"a drip":          {dripOf(100, time.Minute, 60), 0, 17},
		"a minute":        {windowsOf("100/min"), 0, 17},
		"a day":           {windowsOf("100k/day"), 24_000, 1000},
		"a calendar day":  {windowsOf("100k/day calendar UTC"), 12_000, 1000},
		"a week":          {windowsOf("300k/week"), 168_000, 1000},
		"a longer window": {windowsOf("2M/60 days"), 492_000, 0},
		"a longer drip":   {dripOf(2e6, 60*oneDay, 2e6), 492_000, 0},
	} {
		for from, old := range olds {
			t.Run(name+" beside a "+from, func(t *testing.T) {
				addLimit(t, old, c.added, steadily, func(t *testing.T, added statefulPolicy) {
					assert.InDelta(t, c.used, added.State().Usage[0].Used, c.within)
				})
			})
		}
	}
}

func TestAnEstimatedShareComesBackGradually(t *testing.T) {
	addLimit(t, windowsOf("1M/month calendar UTC"), windowsOf("25k/day"), steadily, func(t *testing.T, added statefulPolicy) {
		time.Sleep(12 * time.Hour)
		assert.InDelta(t, 11_000, added.State().Usage[0].Used, 1000)
	})
}

func TestARatesDebtIsSpreadAtItsRefillRate(t *testing.T) {
	burst := func(spend func(int64)) { spend(100_000) }
	addLimit(t, rateOf(720_000, 30*oneDay, 720_000), windowsOf("100k/day"), burst, func(t *testing.T, added statefulPolicy) {
		assert.InDelta(t, 24_000, added.State().Usage[0].Used, 1)
	})
}

func TestANewLimitIsWholeAfterOneRefill(t *testing.T) {
	olds := map[string]makePolicy{
		"calendar": windowsOf("1M/month calendar UTC"),
		"fixed":    windowsOf("1M/s fixed"),
		"rolling":  windowsOf("1M/30 days"),
		"rate":     rateOf(1, time.Second, 1e6),
		"drip":     dripOf(1e6, time.Hour, 1),
	}
	// Each holds 10, and refills in 10 minutes.
	for name, added := range map[string]makePolicy{
		"rate":     rateOf(1, time.Minute, 10),
		"drip":     dripOf(10, 5*time.Minute, 5),
		"rolling":  windowsOf("10/10min"),
		"fixed":    windowsOf("10/10min fixed"),
		"calendar": windowsOf("10/10min calendar UTC"),
	} {
		for from, old := range olds {
			t.Run(name+" beside a "+from, func(t *testing.T) {
				addLimit(t, old, added, func(spend func(int64)) { spend(900_000) }, func(t *testing.T, added statefulPolicy) {
					assert.GreaterOrEqual(t, added.State().Usage[0].Used, int64(10))
					time.Sleep(10 * time.Minute)
					assert.Zero(t, added.State().Usage[0].Used)
				})
			})
		}
	}
}

func TestRunningJobsAtMostEmptyANewBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scheduler.New()
		defer s.Close()
		var current policy.Policy
		keys := s.PerKey("tenant", func(string) (policy.Policy, error) { return current, nil })
		for range 50 {
			running, err := scheduler.Reserve(t.Context(), keys.For("a"), scheduler.Cost(3))
			require.NoError(t, err)
			defer running.Release()
		}
		rate := policy.NewRate(limitOf(1, time.Minute), 10)
		current = rate
		require.NoError(t, keys.Rebuild())
		assert.Equal(t, 10*time.Minute, rate.State().Recovery)
	})
}
