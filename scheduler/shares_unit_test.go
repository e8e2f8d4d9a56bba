package scheduler_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// These tests are about which unit siblings share.

func TestSiblingsShareTokensWhenThoseBind(t *testing.T) {
	const aMinute = 600_000
	with := func(tokens func() policy.Policy, others ...func() policy.Policy) func() policy.Policy {
		return func() policy.Policy {
			all := tokens()
			for _, other := range others {
				all = policy.Chain(other(), all)
			}
			return all
		}
	}
	rolling := func() policy.Policy { return tokenWindow(aMinute) }
	fixed := func() policy.Policy {
		return ofTokens(policy.NewWindows(quota.Limit{Count: aMinute, Per: time.Minute, Fixed: true}))
	}
	drip := func() policy.Policy { return ofTokens(policy.NewDrip(10_000, time.Second, 20_000)) }
	gate := func(n int64) func() policy.Policy { return func() policy.Policy { return policy.NewGate(n, 0) } }
	requestRate := func() policy.Policy { return perSecond(80, 10) }
	requestWindow := func() policy.Policy { return startWindow(5000, time.Minute) }
	for name, above := range map[string]func() policy.Policy{
		"rate":                       tenThousandTokens,
		"rate with a minute's burst": func() policy.Policy { return ofTokens(perSecond(10_000, aMinute)) },
		"drip":                       drip,
		"rolling":                    rolling,
		"fixed":                      fixed,
		"documented to a tracker": func() policy.Policy {
			return ofTokens(policy.NewTracker(quota.Limit{Count: aMinute, Per: time.Minute}))
		},
		"rate and gate":               with(tenThousandTokens, gate(10)),
		"drip and gate":               with(drip, gate(10)),
		"rolling and wide gate":       with(rolling, gate(200)),
		"rolling and narrow gate":     with(rolling, gate(8)),
		"fixed and gate":              with(fixed, gate(16)),
		"rate and requests":           with(tenThousandTokens, requestRate),
		"rolling and rate of starts":  with(rolling, requestRate),
		"rolling, requests, and gate": with(rolling, requestWindow, gate(32)),
	} {
		t.Run(name, func(t *testing.T) {
			onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
				small, big := smallAndBig(keys, 100*time.Millisecond)
				small.jobs = 3500 // enough for its half of a burst
				r.join(big, small)
				r.measure(59*time.Second, small, big).sharesTokens(t, 0.5)
				had := r.measure(time.Minute, small, big)
				had.sharesTokens(t, 0.5)
				assert.Greater(t, had.total.tokens, 0.97*aMinute)
			})
		})
	}
}

func TestFirstBurstOfAWindowIsShared(t *testing.T) {
	for _, bigFirst := range []bool{true, false} {
		above := func() policy.Policy { return policy.Chain(startWindow(3000, time.Minute), tokenWindow(200_000)) }
		onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
			small, big := smallAndBig(keys, time.Second)
			if bigFirst {
				r.join(big, small)
			} else {
				r.join(small, big)
			}
			r.measure(0, small, big).sharesTokens(t, 0.5)
		})
	}
}

func TestFirstWindowIsSharedWhenQueuesAreShort(t *testing.T) {
	for _, takes := range []time.Duration{0, 10 * time.Millisecond} {
		above := func() policy.Policy { return policy.Chain(policy.NewGate(8, 0), tokenWindow(3e6)) }
		onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
			small, big := smallAndBig(keys, takes)
			small.jobs, big.jobs = 20, 20
			r.join(big, small)
			r.measure(59*time.Second, small, big).sharesTokens(t, 0.5)
		})
	}
}

func TestPauseSaysNothingOfWhatIsScarce(t *testing.T) {
	above := func() policy.Policy { return policy.Chain(policy.NewGate(8, 0), tokenWindow(600_000)) }
	onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		small, big := smallAndBig(keys, 100*time.Millisecond)
		r.join(big, small)
		r.at(5 * time.Second) // the gate is what holds them now
		r.Pause()
		r.measure(time.Hour, small, big)
		r.Resume()
		r.measure(59*time.Second, small, big).sharesTokens(t, 0.5)
	})
}

func TestSiblingsShareStartsWhenTokensArePlentiful(t *testing.T) {
	for name, binding := range map[string]struct {
		policy func() policy.Policy
		limit  int
	}{
		"rate":          {policy: func() policy.Policy { return perSecond(10, 1) }},
		"window":        {policy: func() policy.Policy { return startWindow(600, time.Minute) }},
		"gate":          {policy: func() policy.Policy { return policy.NewGate(10, 0) }},
		"running limit": {policy: func() policy.Policy { return policy.Chain() }, limit: 10},
	} {
		// Equal starts use 25,500 tokens a second.
		for supply, tokens := range map[string]func() policy.Policy{
			"no limit":    func() policy.Policy { return policy.Chain() },
			"wide rate":   func() policy.Policy { return ofTokens(perSecond(1e6, 1e6)) },
			"near rate":   func() policy.Policy { return ofTokens(perSecond(32_000, 50_000)) },
			"near window": func() policy.Policy { return tokenWindow(2e6) },
			"daily":       func() policy.Policy { return ofTokens(startWindow(1e8, 24*time.Hour)) },
		} {
			t.Run(name+"/"+supply, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					opts := []scheduler.Option{scheduler.WithPolicies(binding.policy(), tokens())}
					if binding.limit > 0 {
						opts = append(opts, scheduler.WithRunningLimit(binding.limit))
					}
					r := newRig(t, opts...)
					small, big := smallAndBig(r.PerKey("tenant", noPolicy), time.Second)
					r.join(big, small)
					had := r.measure(119*time.Second, small, big)
					had.sharesStarts(t, 0.5)
					assert.Greater(t, had.total.starts, 0.97*1200)
				})
			})
		}
	}
}

// Equal starts use 70% of the tokens, which now and then refuse a run of big jobs. Equal tokens use 70% of the gate.
func TestUnevenJobsDoNotHideWhatBinds(t *testing.T) {
	for slots, bindsTokens := range map[int64]bool{3: false, 75: true} {
		above := func() policy.Policy { return policy.Chain(policy.NewGate(slots, 0), tenThousandTokens()) }
		onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
			small, big := smallAndBig(keys, 0)
			for seed, tn := range []*tenant{small, big} {
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				tn.work = func(ctx context.Context, _ int64) {
					tn.mu.Lock()
					takes := time.Duration(random.ExpFloat64() * float64(time.Second))
					tn.mu.Unlock()
					_ = sleepIn(ctx, takes)
				}
			}
			r.join(big, small)
			had := r.measure(5*time.Minute, small, big)
			if bindsTokens {
				had.sharesTokens(t, 0.5)
			} else {
				had.sharesStarts(t, 0.5)
			}
		})
	}
}

func TestWideGateThatBindsIsShared(t *testing.T) {
	above := func() policy.Policy { return policy.Chain(policy.NewGate(500, 0), tokenWindow(150e6)) }
	onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		small, big := smallAndBig(keys, time.Second)
		r.join(big, small)
		r.measure(30*time.Second, small, big).sharesStarts(t, 0.5)
	})
}

func TestCostInRequestsIsSharedUnlessAGateBinds(t *testing.T) {
	for want, slots := range map[float64]int64{50.0 / 51: 1000, 0.5: 2} {
		above := func() policy.Policy { return policy.Chain(perSecond(100, 100), policy.NewGate(slots, 0)) }
		onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
			small, big := smallAndBig(keys, time.Second)
			big.opts = []scheduler.JobOption{scheduler.Cost(50)}
			r.join(big, small)
			had := r.measure(3*time.Minute, small, big)
			had.sharesStarts(t, want)
			if slots > 2 {
				assert.InDelta(t, 1, had.each[0].starts/(50*had.each[1].starts), twoPoints)
			}
		})
	}
}

// Equal tokens would take 51 requests a second, and equal requests 51,000 tokens.
func TestTwoLimitsThatBothBindAreBothUsed(t *testing.T) {
	for name, above := range map[string]func() policy.Policy{
		"rates":   func() policy.Policy { return policy.Chain(perSecond(20, 40), ofTokens(perSecond(10_000, 20_000))) },
		"windows": func() policy.Policy { return policy.Chain(startWindow(1200, time.Minute), tokenWindow(600_000)) },
		"mixed":   func() policy.Policy { return policy.Chain(startWindow(1200, time.Minute), tenThousandTokens()) },
	} {
		t.Run(name, func(t *testing.T) {
			onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
				small, big := smallAndBig(keys, 100*time.Millisecond)
				r.join(big, small)
				had := r.measure(599*time.Second, small, big)
				assert.Greater(t, had.total.starts, 0.85*20*600)
				assert.Greater(t, had.total.tokens, 0.97*10_000*600)
			})
		})
	}
}

func TestSharesFollowTheScarceUnit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests, tokens := perSecond(100, 10), perSecond(10_000, 10_000)
		r := newRig(t, scheduler.WithPolicies(requests, ofTokens(tokens)))
		small, big := smallAndBig(r.PerKey("tenant", noPolicy), 100*time.Millisecond)
		r.join(big, small)
		for range 2 {
			r.measure(time.Minute, small, big).sharesTokens(t, 0.5)
			require.NoError(t, tokens.Set(quota.Limit{Count: 1e7, Per: time.Second}, 1e7))
			r.measure(5*time.Second, small, big)
			r.measure(time.Minute, small, big).sharesStarts(t, 0.5)
			require.NoError(t, tokens.Set(quota.Limit{Count: 10_000, Per: time.Second}, 10_000))
			r.measure(10*time.Second, small, big)
		}
	})
}

// tokenServer counts tokens in windows of a minute, and says what is left.
type tokenServer struct {
	limit        int64
	statesWindow bool

	mu      sync.Mutex
	resetAt time.Time
	used    int64
	calls   int64
}

func (s *tokenServer) answer(ctx context.Context, tokens int64) {
	const requestLimit = 100_000
	s.mu.Lock()
	if !time.Now().Before(s.resetAt) {
		s.resetAt = time.Now().Truncate(time.Minute).Add(time.Minute)
		s.used, s.calls = 0, 0
	}
	s.used += tokens
	s.calls++
	reading := func(unit string, limit, used int64) quota.Reading {
		r := quota.Reading{Name: unit, Unit: unit, Limit: limit, Remaining: max(limit-used, 0), ResetAt: s.resetAt}
		r.HasLimit, r.HasRemaining, r.HasReset = true, true, true
		if s.statesWindow {
			r.Window = time.Minute
		}
		return r
	}
	report := quota.Report{Readings: []quota.Reading{reading("requests", requestLimit, s.calls), reading("tokens", s.limit, s.used)}}
	s.mu.Unlock()
	if sleepIn(ctx, 50*time.Millisecond) == nil {
		scheduler.Observe(ctx, report)
	}
}

func TestSiblingsShareTheTokensThatATrackerReads(t *testing.T) {
	for _, statesWindow := range []bool{true, false} {
		for _, slots := range []int64{5, 1000} {
			above := func() policy.Policy { return policy.Chain(policy.NewTracker(), policy.NewGate(slots, 0)) }
			onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
				server := &tokenServer{limit: 600_000, statesWindow: statesWindow}
				small, big := smallAndBig(keys, 0)
				small.work, big.work = server.answer, server.answer
				r.join(big, small)
				r.measure(59*time.Second, small, big).sharesTokens(t, 0.5)
				had := r.measure(time.Minute, small, big)
				had.sharesTokens(t, 0.5)
				assert.Greater(t, had.total.tokens, 0.97*600_000)
			})
		}
	}
}

// Most of the tokens go to another endpoint, so by the tenants' own use their limit on requests looks the busier.
func TestSiblingsShareALimitFurtherUp(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, _ *scheduler.Keyed) {
		keys := r.Endpoint("api", perSecond(25, 25)).Endpoint("chat").PerKey("tenant", noPolicy)
		small, big := smallAndBig(keys, 0)
		other := &tenant{to: r.Endpoint("other"), tokens: 1000, opts: weighing(3)}
		r.join(big, small, other)
		r.measure(5*time.Minute, small, big, other).sharesTokens(t, 0.125, 0.125, 0.75)
	})
}
