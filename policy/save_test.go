package policy_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

func saveOf(t require.TestingT, l *policy.Limiter) *bytes.Reader {
	var data bytes.Buffer
	require.NoError(t, l.Save(&data))
	return bytes.NewReader(data.Bytes())
}

func saveWindows(text string) policy.Policy {
	limits, err := quota.ParseLimits(text)
	if err != nil {
		panic(err)
	}
	return policy.NewWindows(limits...)
}

// saveUsed returns what every limit has used, in order.
func saveUsed(l *policy.Limiter) (used []int64) {
	for _, state := range l.State() {
		for _, u := range state.Usage {
			used = append(used, u.Used)
		}
	}
	return used
}

// saveAdmitsAfter checks that l refuses until exactly d from now.
func saveAdmitsAfter(t *testing.T, l *policy.Limiter, d time.Duration) {
	t.Helper()
	time.Sleep(d - 1)
	_, err := l.TryReserve()
	require.ErrorAs(t, err, new(*policy.LimitedError))
	time.Sleep(time.Nanosecond)
	_, err = l.TryReserve()
	require.NoError(t, err)
}

var saveKinds = map[string]func() policy.Policy{
	"rolling":  func() policy.Policy { return saveWindows("3/s, 10/min") },
	"fixed":    func() policy.Policy { return saveWindows("10/min fixed") },
	"calendar": func() policy.Policy { return saveWindows("10/min calendar UTC") },
	"rate":     func() policy.Policy { return policy.NewRate(quota.Limit{Count: 10, Per: time.Minute}, 5) },
	"drip":     func() policy.Policy { return policy.NewDrip(10, 7*time.Second, 2) },
}

func TestRestartChangesNoAnswer(t *testing.T) {
	for name, build := range saveKinds {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			mock := saveClock{Mock: clock.NewMock(), now: new(time.Unix(1e9, 0))}
			steady, restarted := policy.NewLimiterWithClock(mock, build()), policy.NewLimiterWithClock(mock, build())
			for range 12 {
				data := saveOf(t, restarted)
				*mock.now = mock.now.Add(time.Duration(rapid.Int64Range(0, 20_000).Draw(t, "ms")) * time.Millisecond)
				if rapid.Bool().Draw(t, "restart") {
					restarted = policy.NewLimiterWithClock(mock, build())
					require.NoError(t, restarted.Restore(data))
				}
				n := rapid.Int64Range(1, 3).Draw(t, "cost")
				require.Equal(t, steady.Consume(n), restarted.Consume(n))
			}
		}))
	}
}

// saveClock can be set to any time, and at no cost.
type saveClock struct {
	*clock.Mock
	now *time.Time
}

func (c saveClock) Now() time.Time                  { return *c.now }
func (c saveClock) Since(t time.Time) time.Duration { return c.now.Sub(t) }

func TestRestoreAddsToWhatWasSpentMeanwhileAndOnlyOnce(t *testing.T) {
	for name, build := range saveKinds {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				old, l := policy.NewLimiter(build()), policy.NewLimiter(build())
				require.NoError(t, old.Consume(2))
				require.NoError(t, l.Consume(1))
				_ = saveOf(t, l) // a periodic save that came first
				for _, from := range []*policy.Limiter{old, old, l} {
					require.NoError(t, l.Restore(saveOf(t, from)))
					assert.Equal(t, int64(3), saveUsed(l)[0])
				}
			})
		})
	}
}

func TestRestoreKeepsWhatWasSpentUnderOtherLimits(t *testing.T) {
	type chain = []policy.Policy
	w := saveWindows
	hourly := func(n int64) policy.Policy { return policy.NewRate(quota.Limit{Count: n, Per: time.Hour}, 50) }
	// 30 are spent, and 10 more two minutes later. The restart takes a second.
	cases := map[string]struct {
		before, after chain
		used          []int64
	}{
		"raised":          {chain{w("50/day")}, chain{w("500/day")}, []int64{40}},
		"lowered":         {chain{w("50/day")}, chain{w("5/day")}, []int64{40}},
		"reordered":       {chain{w("30/min, 50/day")}, chain{w("50/day, 30/min")}, []int64{40, 10}},
		"chain reordered": {chain{w("30/min"), w("50/day")}, chain{w("60/day"), w("40/min")}, []int64{40, 10}},
		"added":           {chain{w("50/day")}, chain{w("5/s, 20/min, 50/day, 99/7days")}, []int64{0, 10, 40, 40}},
		"policy added":    {chain{w("50/day")}, chain{w("20/min"), w("50/day")}, []int64{10, 40}},
		"removed":         {chain{w("30/min, 50/day")}, chain{w("50/day")}, []int64{40}},
		"merged":          {chain{w("30/min"), w("50/day")}, chain{w("30/min, 50/day")}, []int64{10, 40}},
		"to calendar":     {chain{w("50/day")}, chain{w("50/day calendar UTC")}, []int64{40}},
		"from calendar":   {chain{w("50/day calendar UTC")}, chain{w("50/day")}, []int64{40}},
		"to tracker":      {chain{w("50/day")}, chain{policy.NewTracker(quota.Limit{Count: 50, Per: 24 * time.Hour})}, []int64{40}},
		"to rate":         {chain{w("50/day")}, chain{hourly(60)}, []int64{38}},
		"from rate":       {chain{hourly(60)}, chain{w("50/day")}, []int64{38}},
		"rate changed":    {chain{hourly(60)}, chain{hourly(1)}, []int64{38}},
		"rate to drip":    {chain{hourly(60)}, chain{policy.NewDrip(50, time.Hour, 1)}, []int64{38}},
		"another unit":    {chain{w("50/day")}, chain{policy.InUnit("tokens", w("50/day"))}, []int64{0}},
		"to a gate":       {chain{w("50/day")}, chain{policy.NewGate(5, time.Hour)}, []int64{0}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				old := policy.NewLimiter(c.before...)
				require.NoError(t, old.Consume(30))
				time.Sleep(2 * time.Minute)
				require.NoError(t, old.Consume(10))
				data := saveOf(t, old)
				time.Sleep(time.Second)

				l := policy.NewLimiter(c.after...)
				require.NoError(t, l.Restore(data))
				assert.Equal(t, c.used, saveUsed(l))
			})
		})
	}
}

func TestRestoreAfterTheClockWasSetBackCountsNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := policy.NewLimiterWithClock(saveClock{clock.NewMock(), new(time.Now().AddDate(1, 0, 0))}, saveWindows("1/h"))
		require.True(t, old.Allow())
		l := policy.NewLimiter(saveWindows("1/h"))
		require.NoError(t, l.Restore(saveOf(t, old)))
		saveAdmitsAfter(t, l, time.Hour)
	})
}

func TestRestoreHoldsWorkBack(t *testing.T) {
	answer := func(report func() quota.Report) func(*policy.Reservation) {
		return func(r *policy.Reservation) {
			r.Observe(report())
			r.Release()
		}
	}
	refusal := answer(func() quota.Report { return quota.Report{Throttled: true, RetryAfter: time.Hour, HasRetryAfter: true} })
	cases := map[string]struct {
		build func() policy.Policy
		use   func(*policy.Reservation)
		until time.Duration
	}{
		"cooling slot":     {func() policy.Policy { return policy.NewGate(1, time.Hour) }, (*policy.Reservation).Release, time.Hour},
		"running slot":     {func() policy.Policy { return policy.NewGate(1, time.Hour) }, func(*policy.Reservation) {}, time.Hour},
		"request on a way": {func() policy.Policy { return saveWindows("1/h") }, func(*policy.Reservation) {}, time.Hour + time.Second},
		"pause":            {func() policy.Policy { return policy.NewGate(1, 0) }, refusal, time.Hour},
		"tracker's pause":  {func() policy.Policy { return policy.NewTracker() }, refusal, time.Hour},
		"documented limit": {func() policy.Policy { return policy.NewTracker(quota.Limit{Count: 1, Per: time.Hour}) }, (*policy.Reservation).Release, time.Hour},
		"exhausted quota": {func() policy.Policy { return policy.NewTracker() }, answer(func() quota.Report {
			return quota.Report{Readings: []quota.Reading{{
				Limit: 10, HasLimit: true, HasRemaining: true, ResetAt: time.Now().Add(time.Hour), HasReset: true,
			}}}
		}), time.Hour},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := policy.NewLimiter(c.build())
				r, err := l.Reserve(t.Context())
				require.NoError(t, err)
				c.use(r)
				for range 2 {
					data := saveOf(t, l)
					time.Sleep(time.Minute)
					l = policy.NewLimiter(c.build())
					require.NoError(t, l.Restore(data))
				}
				saveAdmitsAfter(t, l, c.until-2*time.Minute)
			})
		})
	}
}

func TestRestoreLeavesRunningWorkItsRefund(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, l := policy.NewLimiter(saveWindows("10/h")), policy.NewLimiter(saveWindows("10/h"))
		require.NoError(t, old.Consume(4))
		r, err := l.Reserve(t.Context(), quota.Cost{Unit: quota.Requests, N: 5})
		require.NoError(t, err)
		require.NoError(t, l.Restore(saveOf(t, old)))
		require.NoError(t, r.Settle(quota.Requests, 2))
		r.Release()
		assert.Equal(t, []int64{6}, saveUsed(l))
	})
}

func TestRestoreCountsAValueOfTwoLimitersOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := saveWindows("10/h")
		a, b := policy.NewLimiter(shared), policy.NewLimiter(shared)
		require.NoError(t, a.Consume(3))
		first := saveOf(t, a)
		require.NoError(t, b.Consume(2))
		second := saveOf(t, b)

		shared = saveWindows("10/h")
		a, b = policy.NewLimiter(shared), policy.NewLimiter(shared)
		require.NoError(t, a.Restore(first))
		require.NoError(t, b.Restore(second))
		assert.Equal(t, []int64{5}, saveUsed(a))
	})
}

// saveOnce is a rule that admits one job an hour.
type saveOnce struct {
	spends []quota.Spend
	broken bool
}

func (r *saveOnce) Check(now quota.Instant, _ *quota.Claim) quota.Verdict {
	if wait := r.State(now).Recovery; wait > 0 {
		return quota.Verdict{Answer: quota.NotBefore, At: now.Add(wait)}
	}
	return quota.Verdict{}
}

func (r *saveOnce) State(now quota.Instant) (s quota.State) {
	for _, spend := range r.spends {
		s.Recovery = max(s.Recovery, spend.At.Add(time.Hour).Sub(now))
	}
	return s
}

func (r *saveOnce) Take(now quota.Instant, _ *quota.Claim)              { r.spends = []quota.Spend{{At: now, N: 1}} }
func (*saveOnce) Update(quota.Instant, *quota.Claim, *quota.Event) bool { return false }

func (r *saveOnce) Save(quota.Instant) []quota.Spend {
	if r.broken {
		panic("cannot save")
	}
	return r.spends
}

func (r *saveOnce) Restore(_ quota.Instant, spends []quota.Spend) {
	if r.broken {
		panic("cannot restore")
	}
	r.spends = slices.Concat(spends, r.spends)
}

func TestSaverTakesPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := func(r *saveOnce, name string) *policy.Limiter {
			return policy.NewLimiter(policy.New(r, policy.Traits{Name: name}))
		}
		old, rule := limiter(&saveOnce{}, "once"), &saveOnce{}
		require.NoError(t, old.Wait(context.Background()))
		time.Sleep(time.Minute)

		other := limiter(&saveOnce{}, "other")
		require.NoError(t, other.Restore(saveOf(t, old)))
		assert.True(t, other.Allow(), "a rule of another name gets nothing")

		broken := limiter(&saveOnce{broken: true}, "once")
		var out strings.Builder
		assert.ErrorContains(t, broken.Save(&out), "cannot save")
		assert.Empty(t, out.String())
		require.NoError(t, broken.Restore(saveOf(t, old)))
		assert.ErrorContains(t, broken.Consume(1), "cannot restore")

		l := limiter(rule, "once")
		require.NoError(t, l.Restore(saveOf(t, old)))
		require.NoError(t, l.Restore(saveOf(t, old)))
		assert.Len(t, rule.spends, 1)
		saveAdmitsAfter(t, l, 59*time.Minute)
	})
}
