package redispolicy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/redistest"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/redispolicy"
	"github.com/sluice/sluice/quota"
)

const day = 24 * time.Hour

func monthOf(count int64, billingDay int) quota.Limit {
	return quota.Limit{Count: count, Per: quota.Month, Calendar: time.UTC, BillingDay: billingDay}
}

func monthly(count int64, billingDay int) *policy.Windows {
	return policy.NewWindows(monthOf(count, billingDay))
}

// A timeline begins on 1 January 2000, which is in a leap year. These tests let days pass only
// while no client is open, since a subscription pings the server every few seconds.

func TestAFleetSharesEachMonth(t *testing.T) {
	for name, build := range map[string]func() policy.Policy{
		"windows": func() policy.Policy { return monthly(6, 31) },
		"tracker": func() policy.Policy { return policy.NewTracker(monthOf(6, 31)) },
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				january31, february29, march31 := 30*day, 59*day, 90*day
				for _, end := range []time.Duration{january31, february29, march31} {
					first := w.process()
					spender := first.limiter(build())
					reserve(w.T, spender, 6).Release()
					require.NoError(w, spender.Flush(w.Context()))
					require.NoError(w, first.client.Close())

					w.until(end - time.Second)
					second := w.process()
					_, err := second.limiter(build()).TryReserve()
					var limited *policy.LimitedError
					require.ErrorAs(w, err, &limited)
					assert.Equal(w, time.Second, limited.Wait)
					assert.Equal(w, monthOf(6, 31), limited.Limit)
					w.until(end)
					require.NoError(w, second.client.Close())
				}
				w.until(march31 + time.Minute)
				assert.Empty(w, w.server.Keys(), "the key expires with its month")
			})
		})
	}
}

func TestASharedMonthEstimatesAsALocalOneDoes(t *testing.T) {
	timeline(t, func(w *world) {
		local, shared := policy.NewLimiter(monthly(10, 15)), w.process().limiter(monthly(10, 15))
		for range 2 { // unused, and then used
			want, got := local.State()[0].Usage[0], shared.State()[0].Usage[0]
			assert.Equal(w, want, got)
			assert.Equal(w, 74*day-w.now(), got.TimeToAdmit(35, 1, 0), "15 March")
			require.NoError(w, local.Consume(4))
			require.NoError(w, shared.Consume(4))
			w.until(w.now() + time.Minute)
		}
	})
}

func TestANewBillingDayKeepsTheFleetsCount(t *testing.T) {
	timeline(t, func(w *world) {
		windows := monthly(10, 0)
		p := w.process()
		l := p.limiter(windows)
		w.until(19 * day)
		require.NoError(w, l.Consume(7))
		w.until(19*day + time.Minute)
		require.NoError(w, windows.Set(monthOf(10, 15)))
		assert.Equal(w, 3, drain(l))
		require.NoError(w, l.Flush(w.Context()))
		require.NoError(w, p.client.Close())

		w.until(45*day - time.Second)
		l = w.process().limiter(monthly(10, 15))
		assert.Zero(w, drain(l), "1 February has passed")
		w.until(45 * day)
		assert.Equal(w, 10, drain(l))
	})
}

func TestALocalShareOfAMonthEndsOnTheBillingDay(t *testing.T) {
	timeline(t, func(w *world) {
		p := w.process()
		l := p.limiter(monthly(40, 15), redispolicy.WithLocalShare(4))
		w.until(14*day - time.Minute)
		require.NoError(w, l.Consume(8))
		w.until(14*day - 30*time.Second)
		p.cut.Store(true)
		assert.Equal(w, 8, drain(l), "a quarter of what the fleet has left")
		w.until(14*day - time.Second)
		assert.Zero(w, drain(l))
		w.until(14 * day)
		assert.Equal(w, 10, drain(l))

		p.cut.Store(false)
		w.until(14*day + time.Minute)
		assert.Equal(w, 30, drain(l), "the new month is charged only with its own spends")
	})
}

func TestServerKeepsAMonthUntilItsEnd(t *testing.T) {
	redistest.SkipUnlessInstalled(t)
	t.Parallel()
	// The month began yesterday. It thus cannot end during the test, and what is left of it
	// is more milliseconds than 31 bits hold.
	limit := monthOf(5, time.Now().UTC().AddDate(0, 0, -1).Day())
	_, end := limit.WindowAt(quota.Instant(time.Now().UnixNano()))
	addr := redispolicy.StartServer(t)
	p := connect(t, addr)
	a, b := p.limiter(policy.NewWindows(limit)), connect(t, addr).limiter(policy.NewWindows(limit))
	exhaust(t, 5, a, b)
	require.NoError(t, a.Flush(t.Context()))
	require.NoError(t, b.Flush(t.Context()))

	life, err := p.client.PTTL(t.Context(), "sluice:v1:quota:api").Result()
	require.NoError(t, err)
	assert.WithinRange(t, time.Now().Add(life), end.Time(), end.Time().Add(patience))
}

func TestALimitAddedToASharedMonthIsChargedItsShare(t *testing.T) {
	for name, c := range map[string]struct {
		added           policy.Policy
		used, after6Hrs float64
	}{
		"a rate":          {policy.NewRate(per(60, time.Minute), 10), 3, 0},
		"a day":           {window(100_000, day), 24_000, 18_000},
		"a calendar day":  {policy.NewWindows(quota.Limit{Count: 100_000, Per: day, Calendar: time.UTC}), 12_000, 12_000},
		"a longer window": {window(2_000_000, 60*day), 492_000, 492_000},
	} {
		t.Run(name, func(t *testing.T) {
			timeline(t, func(w *world) {
				// spend is a process's whole life. It returns what each limit had used before it.
				spend := func(p policy.Policy, n int64) (used []int64) {
					process := w.process()
					l := process.limiter(p)
					require.NoError(w, l.Consume(n))
					require.NoError(w, l.Flush(w.Context()))
					for _, state := range l.State() {
						for _, u := range state.Usage {
							used = append(used, u.Used-n)
						}
					}
					require.NoError(w, process.client.Close())
					return used
				}
				spend(monthly(1_000_000, 0), 492_000) // 1,000 for each hour until the change
				both := policy.Chain(monthly(1_000_000, 0), c.added)
				w.until(20*day + 12*time.Hour)
				used := spend(both, 1)
				assert.EqualValues(w, 492_000, used[0])
				assert.InDelta(w, c.used, used[1], 1)
				w.until(20*day + 18*time.Hour)
				assert.InDelta(w, c.after6Hrs, spend(both, 1)[1], 2)
			})
		})
	}
}
