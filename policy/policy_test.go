package policy_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
)

func TestChainChargesAllOrNoneAndEachOnce(t *testing.T) {
	roomy, tight := policy.NewDrip(10, time.Hour, 1), policy.NewWindows(limitOf(2, time.Second))
	metering(t, policy.Chain(roomy, policy.Chain(tight, roomy), policy.Chain()), func(t *testing.T, m meter) {
		m.spend(2)
		m.opensAt(time.Second, 2)
		assert.EqualValues(t, 4, roomy.State().Usage[0].Used)
		assert.Len(t, m.State(), 2)
	})
}

func TestChainIsRefusedByWhicheverHoldsLongest(t *testing.T) {
	for _, reverse := range []bool{false, true} {
		members := []policy.Policy{policy.NewRate(limitOf(1, time.Second), 1), policy.NewDrip(1, time.Minute, 1)}
		if reverse {
			slices.Reverse(members)
		}
		metering(t, policy.Chain(members...), func(t *testing.T, m meter) {
			m.spend(1)
			assert.Equal(t, "drip", m.refused(1).Policy)
			m.opensAt(time.Minute, 1)
		})
	}
}

func TestInUnitMetersOnlyItsUnit(t *testing.T) {
	window := func() policy.Policy { return policy.NewWindows(limitOf(100, time.Minute)) }
	metering(t, policy.Chain(window(), policy.InUnit(" Tokens", policy.Chain(window(), policy.InUnit("bytes", window())))), func(t *testing.T, m meter) {
		costs := []quota.Cost{{Unit: "TOKENS", N: 60}, {Unit: "bytes", N: 7}}
		_, err := m.TryReserve(costs[0])
		assert.ErrorIs(t, err, policy.ErrNoCost)
		assert.ErrorIs(t, m.Consume(1), policy.ErrNoCost)
		assert.Panics(t, func() { m.Allow() })

		r, err := m.TryReserve(costs...)
		require.NoError(t, err)
		r.Release()
		used := map[string]int64{}
		for _, state := range m.State() {
			used[state.Unit] = state.Usage[0].Used
		}
		assert.Equal(t, map[string]int64{"requests": 1, "tokens": 60, "bytes": 7}, used)

		_, err = m.TryReserve(costs...)
		assert.ErrorContains(t, err, "100/min, in tokens")
	})
}

func TestImpossibleSettingsAreNamedAndChangeNothing(t *testing.T) {
	ok := limitOf(1, time.Second)
	drip, rate, windows, gate := policy.NewDrip(1, time.Second, 1), policy.NewRate(ok, 1), policy.NewWindows(ok), policy.NewGate(1, 0)
	states := func() []quota.State { return []quota.State{drip.State(), rate.State(), windows.State(), gate.State()} }
	before := states()
	check := func(want string, err error, construct func()) {
		t.Helper()
		assert.ErrorContains(t, err, want)
		defer func() { assert.Contains(t, recover(), want) }()
		construct()
	}

	check("capacity is 0", drip.Set(0, 1, 1), func() { policy.NewDrip(0, 1, 1) })
	check("interval is -1s", drip.Set(1, -time.Second, 1), func() { policy.NewDrip(1, -time.Second, 1) })
	check("perDrip is 0", drip.Set(1, 1, 0), func() { policy.NewDrip(1, 1, 0) })
	check("burst is 0", rate.Set(ok, 0), func() { policy.NewRate(ok, 0) })
	check("only Windows", rate.Set(fixedOf(1, 1), 1), func() { policy.NewRate(fixedOf(1, 1), 1) })
	check("Count is 0", rate.Set(quota.Limit{}, 1), func() { policy.NewRate(quota.Limit{}, 1) })
	check("slots is 0", gate.Set(0, 0), func() { policy.NewGate(0, 0) })
	check("cooldown is -1ns", gate.Set(1, -1), func() { policy.NewGate(1, -1) })
	check("limits is empty", windows.Set(), func() { policy.NewWindows() })
	for want, bad := range map[string]quota.Limit{
		"Count is 0":              {Per: time.Second},
		"Count is -1":             {Count: -1, Per: time.Second},
		"Per is 0s":               {Count: 1},
		"both Fixed and Calendar": {Count: 1, Per: time.Hour, Fixed: true, Calendar: time.UTC},
		"must divide a day":       {Count: 1, Per: 7 * time.Hour, Calendar: time.UTC},
	} {
		check(want, windows.Set(limitOf(9, time.Hour), bad), func() { policy.NewWindows(ok, bad) })
	}
	assert.ErrorContains(t, windows.SetMargin(-1), "margin")
	assert.Equal(t, before, states())
}

func TestImpossibleCompositionsPanicByName(t *testing.T) {
	gate := policy.NewGate(1, 0)
	for want, f := range map[string]func(){
		"policy 2 of 2 is nil": func() { policy.Chain(gate, nil) },
		"policy 1 of 1 is nil": func() { policy.NewLimiter((*policy.Rate)(nil)) },
		"is a zero value":      func() { policy.NewLimiter(new(policy.Rate)) },
		"unit is empty":        func() { policy.InUnit(" ", gate) },
		"clock is nil":         func() { policy.NewLimiterWithClock(nil) },
		"cannot meter both":    func() { policy.NewLimiter(gate, policy.InUnit("tokens", gate)) },
		"rule is nil":          func() { policy.New(nil, policy.Traits{Name: "mine"}) },
		"Name is empty":        func() { policy.New(answering{}, policy.Traits{}) },
	} {
		func() {
			defer func() { assert.Contains(t, recover(), want) }()
			f()
		}()
	}
}

func TestHugeValuesNeverWrapIntoAdmission(t *testing.T) {
	const most = math.MaxInt64
	for name, p := range map[string]func(count int64, per time.Duration) policy.Policy{
		"drip":    func(n int64, per time.Duration) policy.Policy { return policy.NewDrip(n, per, n) },
		"rate":    func(n int64, per time.Duration) policy.Policy { return policy.NewRate(limitOf(n, per), n) },
		"rolling": func(n int64, per time.Duration) policy.Policy { return policy.NewWindows(limitOf(n, per)) },
		"fixed":   func(n int64, per time.Duration) policy.Policy { return policy.NewWindows(fixedOf(n, per)) },
	} {
		t.Run(name+"/count", func(t *testing.T) {
			metering(t, p(most, time.Hour), func(_ *testing.T, m meter) {
				m.spend(most - 1)
				m.spend(1)
				m.opensAt(time.Hour, most)
			})
		})
		t.Run(name+"/period", func(t *testing.T) {
			metering(t, p(2, most), func(_ *testing.T, m meter) {
				m.spend(2)
				m.refused(1)
				m.at(10 * 365 * 24 * time.Hour)
				m.refused(1)
			})
		})
		t.Run(name+"/overdraft", func(t *testing.T) {
			metering(t, p(10, time.Hour), func(t *testing.T, m meter) {
				a, b := m.hold(1), m.hold(1)
				m.settle(a, most)
				m.settle(b, most)
				m.at(time.Hour - 1)
				m.refused(1)
				assert.Greater(t, m.used(), int64(10))
			})
		})
	}
}

func TestUnlimitedNeverRefuses(t *testing.T) {
	metering(t, policy.Chain(policy.NewWindows(quota.Unlimited), policy.NewRate(quota.Unlimited, 1)), func(_ *testing.T, m meter) {
		for range 3 {
			m.spend(1 << 60)
		}
	})
}

// answering is a rule that always gives the same verdict.
type answering struct{ verdict *quota.Verdict }

func (a answering) Check(quota.Instant, *quota.Claim) quota.Verdict     { return *a.verdict }
func (answering) Take(quota.Instant, *quota.Claim)                      {}
func (answering) Update(quota.Instant, *quota.Claim, *quota.Event) bool { return false }
func (answering) State(quota.Instant) quota.State                       { return quota.State{} }

func TestChangeWakesThoseWhoWaitForACustomRule(t *testing.T) {
	verdict := quota.Verdict{Answer: quota.NotYet, At: quota.Forever, Err: assert.AnError}
	custom := policy.New(answering{&verdict}, policy.Traits{Name: "switch"})
	metering(t, custom, func(t *testing.T, m meter) {
		assert.EqualError(t, m.Consume(1), "limited by switch: "+assert.AnError.Error())
		time.AfterFunc(time.Hour, func() { custom.Change(func(quota.Instant) { verdict = quota.Verdict{} }) })
		require.NoError(t, m.Wait(t.Context()))
		assert.Equal(t, time.Hour, m.now())
	})
}

func TestSenselessVerdictFailsTheWorkInsteadOfSpinning(t *testing.T) {
	for _, verdict := range []quota.Verdict{{Answer: quota.NotBefore}, {Answer: quota.NotYet, At: 1}, {Answer: quota.Never}, {Answer: 99}} {
		metering(t, policy.New(answering{&verdict}, policy.Traits{Name: "mine"}), func(t *testing.T, m meter) {
			assert.ErrorContains(t, m.Wait(t.Context()), `"mine"`)
		})
	}
}

func TestSettingAZeroValueIsAnError(t *testing.T) {
	assert.ErrorContains(t, new(policy.Windows).Set(limitOf(1, time.Second)), "constructor")
	assert.ErrorContains(t, new(policy.Rate).Set(limitOf(1, time.Second), 0), "constructor")
}
