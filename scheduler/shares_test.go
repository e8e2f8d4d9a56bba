package scheduler_test

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func TestSharesFollowWeights(t *testing.T) {
	for _, scale := range []float64{1, 1e-12, 1e12} {
		onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
			small, big := smallAndBig(keys, 0)
			medium := &tenant{to: keys.For("medium"), tokens: 700, opts: weighing(2.5 * scale)}
			small.opts, big.opts = weighing(0.5*scale), weighing(7*scale)
			r.join(small, medium, big)
			r.measure(time.Minute, small, medium, big).sharesTokens(t, 0.05, 0.25, 0.7)
		})
	}
}

func TestWeightsNeedNoCosts(t *testing.T) {
	onTenants(t, func() policy.Policy { return policy.NewGate(1, 0) }, func(t *testing.T, r *rig, _ *scheduler.Keyed) {
		r.Pause()
		r.submitN(6, r.Endpoint("a"), "a", time.Second, scheduler.Weight(2))
		r.submitN(3, r.Endpoint("b"), "b", time.Second)
		r.Resume()
		r.drain()
		assert.Equal(t, []string{"a", "b", "a", "a", "b", "a", "a", "b", "a"}, r.order())
	})
}

func TestParentsOwnJobsAreOneSibling(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		small, big := smallAndBig(keys, 0)
		own := &tenant{to: r.Scheduler, tokens: 300, opts: weighing(3)}
		small.opts, big.opts = weighing(10), weighing(10) // which gives their set no more
		r.join(small, big, own)
		r.measure(2*time.Minute, small, big, own).sharesTokens(t, 0.125, 0.125, 0.75)
	})
}

func TestWeightIsThatOfEachNestedKey(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		routes := keys.PerKey("route", func([]string) (policy.Policy, error) { return nil, nil })
		chat := &tenant{to: routes.For("paid", "chat"), tokens: 100, opts: weighing(3)}
		export := &tenant{to: routes.For("paid", "export"), tokens: 5000, opts: weighing(3)}
		free := &tenant{to: routes.For("free", "chat"), tokens: 1000}
		r.join(chat, export, free)
		r.measure(time.Minute, chat, export, free).sharesTokens(t, 0.375, 0.375, 0.25)

		search := &tenant{to: routes.For("paid", "search"), tokens: 1000}
		r.join(search)
		r.measure(time.Minute, search, chat, export).sharesTokens(t, 1.0/7, 3.0/7, 3.0/7)
	})
}

func TestEachJobOfAKeyCountsByItsOwnWeight(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		light := &tenant{to: keys.For("mixed"), tokens: 1000, jobs: 1, opts: weighing(0.5)}
		heavy := &tenant{to: keys.For("mixed"), tokens: 1000, jobs: 1, opts: weighing(2)}
		plain := &tenant{to: keys.For("plain"), tokens: 100}
		r.join(light, heavy, plain)
		r.measure(time.Minute, light, heavy, plain).sharesTokens(t, 1/4.5, 1/4.5, 2.5/4.5)
	})
}

func TestInvalidWeightFailsTheJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		for _, w := range []float64{0, -1, math.NaN(), math.Inf(1), math.Inf(-1)} {
			_, err := r.submit(r.Scheduler, "job", 0, scheduler.Weight(w)).Await(r.ctx)
			assert.ErrorContains(t, err, "Weight of "+strconv.FormatFloat(w, 'g', -1, 64))
			_, err = scheduler.Reserve(r.ctx, r.Scheduler, scheduler.Weight(w))
			assert.ErrorContains(t, err, "must be positive and finite")
		}
		assert.Empty(t, r.order())
	})
}

func TestEqualCostsAndWeightsKeepTheOrderOfTurns(t *testing.T) {
	play := func(seed uint64, opts ...scheduler.JobOption) (order []string) {
		onTenants(t, func() policy.Policy { return oneEvery(time.Second) }, func(_ *testing.T, r *rig, _ *scheduler.Keyed) {
			random := rand.New(rand.NewPCG(seed, 0))
			keys := r.PerKey("slow", eachKey(func() *policy.Rate { return oneEvery(2700 * time.Millisecond) }))
			for i := range 200 {
				priority := scheduler.Priority(max(random.IntN(6)-3, 0))
				r.submit(keys.For(strconv.Itoa(random.IntN(6))), strconv.Itoa(i), 0, append(opts, priority)...)
				r.at(r.now() + time.Duration(random.IntN(1500))*time.Millisecond)
			}
			r.drain()
			order = r.order()
		})
		return order
	}
	for seed := range uint64(10) {
		assert.Equal(t, play(seed), play(seed, scheduler.Weight(3), scheduler.CostIn("tokens", 70)))
	}
}

func TestLateJoinerBanksNothing(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		small, big := smallAndBig(keys, 0)
		late := &tenant{to: r.Endpoint("late"), tokens: 200}
		lateKey := &tenant{to: keys.For("late"), tokens: 200}
		r.join(small, big)
		r.startOf(r.submit(late.to, "early", 0, scheduler.CostIn("tokens", 200)))
		r.measure(5*time.Minute, small, big)
		r.join(late, lateKey)
		r.measure(30*time.Second, late, lateKey, small, big).sharesTokens(t, 0.5, 1.0/6, 1.0/6, 1.0/6)
	})
}

func TestBlockedKeyYieldsItsShareAndBanksNothing(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, _ *scheduler.Keyed) {
		own := perSecond(2000, 10_000)
		small := &tenant{to: r.Endpoint("small"), tokens: 100}
		big := &tenant{to: r.Endpoint("big", ofTokens(own)), tokens: 5000}
		r.join(small, big)
		had := r.measure(3*time.Minute, small, big)
		had.sharesTokens(t, 0.8)
		assert.Greater(t, had.total.tokens, 0.99*1.8e6)

		require.NoError(t, own.Set(quota.Limit{Count: 1e6, Per: time.Second}, 1e6))
		r.measure(30*time.Second, small, big).sharesTokens(t, 0.5)
	})
}

func TestKeyWithAGateOfItsOwnGetsItsShare(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, _ *scheduler.Keyed) {
		small, big := smallAndBig(r.PerKey("gated", eachKey(func() *policy.Gate { return policy.NewGate(1, 0) })), 0)
		small.takes, big.takes = 5*time.Millisecond, 400*time.Millisecond
		r.join(small, big)
		r.measure(3*time.Minute, small, big).sharesTokens(t, 0.5)
	})
}

func TestTenantsWithOneJobAtATimeGetTheirShares(t *testing.T) {
	for name, jobs := range map[string][2]int{"small": {1, 0}, "big": {0, 1}, "both": {1, 1}} {
		t.Run(name, func(t *testing.T) {
			onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
				small, big := smallAndBig(keys, 5*time.Millisecond)
				small.jobs, big.jobs = jobs[0], jobs[1]
				big.takes = 400 * time.Millisecond
				r.join(small, big)
				r.measure(2*time.Minute, small, big).sharesTokens(t, 0.5)
			})
		})
	}
}

func TestSettleCorrectsShares(t *testing.T) {
	for name, wrong := range map[string]*tenant{
		"up":                  {tokens: 100, settles: 5000, takes: 10 * time.Millisecond, jobs: 100},
		"down":                {tokens: 5000, settles: 100, takes: 10 * time.Millisecond},
		"up late":             {tokens: 100, settles: 1000, takes: 5 * time.Second},
		"down late":           {tokens: 5000, settles: 2000, takes: 5 * time.Second},
		"up, one at a time":   {tokens: 100, settles: 5000, takes: 5 * time.Millisecond, jobs: 1},
		"down, one at a time": {tokens: 5000, settles: 200, takes: 5 * time.Millisecond, jobs: 1},
	} {
		t.Run(name, func(t *testing.T) {
			above := func() policy.Policy { return ofTokens(perSecond(10_000, 60_000)) }
			onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
				right := &tenant{to: keys.For("right"), tokens: 100}
				tn := &tenant{to: keys.For("wrong"), tokens: wrong.tokens, settles: wrong.settles, takes: wrong.takes, jobs: wrong.jobs}
				r.join(tn, right)
				had := r.measure(10*time.Minute, tn, right)
				had.sharesTokens(t, 0.5)
				assert.Greater(t, had.total.tokens, 0.97*6e6)
			})
		})
	}
}

func TestSettleCorrectsAWindowsFirstBurst(t *testing.T) {
	onTenants(t, func() policy.Policy { return tokenWindow(100_000) }, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		wrong := &tenant{to: keys.For("wrong"), tokens: 1000, settles: 3000, takes: time.Second}
		right := &tenant{to: keys.For("right"), tokens: 1000}
		r.join(wrong, right)
		r.measure(61*time.Second, wrong, right).sharesTokens(t, 0.5)
	})
}

func TestDebtOutlastsAPauseBetweenJobs(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		r.join(&tenant{to: keys.For("right"), tokens: 100})
		run := func() time.Duration {
			began := r.now()
			_, err := scheduler.Do(r.ctx, keys.For("wrong"), func(ctx context.Context) (int, error) {
				return 0, scheduler.Settle(ctx, "tokens", 50_000)
			}, scheduler.CostIn("tokens", 200))
			require.NoError(t, err)
			return r.now() - began
		}
		r.at(time.Second)
		run()
		r.at(r.now() + 3*time.Second)
		assert.InDelta(t, 7, run().Seconds(), 0.1, "5 s for its own tokens, and 5 s for as many of its sibling's")
		r.at(r.now() + 11*time.Second)
		assert.Less(t, run(), 100*time.Millisecond)
	})
}

func TestPrioritiesComeFirstAndTheRestIsShared(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		small, big := smallAndBig(keys, 0)
		urgent := []scheduler.JobOption{scheduler.Priority(1), scheduler.Weight(0.001)}
		other := &tenant{to: keys.For("other"), tokens: 3000, takes: time.Second, jobs: 1, opts: urgent}
		ofBig := &tenant{to: big.to, tokens: 100, takes: 100 * time.Millisecond, jobs: 1, opts: urgent}
		r.join(small, big, other, ofBig)
		urgentHad := r.measure(3*time.Minute, other, ofBig)
		assert.Greater(t, urgentHad.each[0].starts, 180/1.4, "it waits only for its own tokens")
		r.measure(0, small, big).sharesTokens(t, 0.5)
	})
}

func TestCostlyJobIsNotStarvedByNewKeys(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		r.submit(keys.For("first"), "first", 0, scheduler.CostIn("tokens", 10_000))
		r.at(0)
		costly := r.submit(keys.For("costly"), "costly", 0, scheduler.CostIn("tokens", 5000))
		for i := range 1000 { // as fast as the limit allows
			r.submit(keys.For(strconv.Itoa(i)), "cheap", 0, scheduler.CostIn("tokens", 100))
			r.at(r.now() + 10*time.Millisecond)
		}
		assert.Less(t, r.startOf(costly), 3*time.Second)
	})
}

func TestFreeJobsStarveNobody(t *testing.T) {
	above := func() policy.Policy { return policy.Chain(tenThousandTokens(), policy.NewGate(4, 0)) }
	onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		free, big := smallAndBig(keys, 100*time.Millisecond)
		free.tokens = 0
		r.join(free, big)
		had := r.measure(5*time.Minute, free, big)
		assert.Greater(t, had.each[1].tokens, 0.9*3e6)
		assert.Greater(t, had.total.starts, 0.9*40*300)
	})
}

func TestSharesSurviveExtremes(t *testing.T) {
	const huge = 1 << 52
	above := func() policy.Policy { return ofTokens(policy.NewDrip(100*huge, 24*time.Hour, 100*huge)) }
	onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		// Each of these moves the clock by far more than a float64 could count the others' jobs on top of.
		slight := &tenant{to: keys.For("slight"), tokens: huge, opts: weighing(math.SmallestNonzeroFloat64)}
		slighter := &tenant{to: keys.For("slighter"), tokens: 2 * huge, opts: weighing(1e-300)}
		r.join(slight, slighter)
		r.measure(30*24*time.Hour, slight, slighter).sharesTokens(t, 0.5)

		small := &tenant{to: keys.For("small"), tokens: huge}
		big := &tenant{to: keys.For("big"), tokens: 50 * huge}
		r.join(small, big)
		r.measure(3*365*24*time.Hour, small, big, slight).sharesTokens(t, 0.5, 0.5, 0)

		heavy := &tenant{to: keys.For("heavy"), tokens: huge, opts: weighing(math.MaxFloat64)}
		r.join(heavy)
		r.measure(10*24*time.Hour, heavy, small, big).sharesTokens(t, 1)
	})
}

func TestReservationsShare(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		ctx := r.timeout(2 * time.Minute)
		spent := make(chan int64)
		reserve := func(key string, stated, actual int64, weight float64) {
			var total int64
			for {
				held, err := scheduler.Reserve(ctx, keys.For(key), scheduler.CostIn("tokens", stated), scheduler.Weight(weight))
				if err != nil {
					break
				}
				time.Sleep(time.Millisecond)
				assert.NoError(t, held.Settle("tokens", actual))
				held.Release()
				total += actual
			}
			spent <- total
		}
		go reserve("small", 100, 100, 3)
		go reserve("big", 100, 5000, 1)
		one, other := <-spent, <-spent
		assert.InDelta(t, 0.75, float64(max(one, other))/float64(one+other), twoPoints)
	})
}

func TestRequestsInsideAJobCountAgainstItsShare(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
		paging := &tenant{to: keys.For("paging"), tokens: 500, jobs: 5}
		paging.work = func(ctx context.Context, _ int64) {
			for range 4 {
				if held, err := scheduler.Reserve(ctx, paging.to); err == nil {
					held.Release()
				}
			}
		}
		plain := &tenant{to: keys.For("plain"), tokens: 250}
		r.join(paging, plain)
		r.measure(3*time.Minute, paging, plain).sharesStarts(t, 1.0/9)
	})
}

func TestPoolIsOneSibling(t *testing.T) {
	onTenants(t, tenThousandTokens, func(t *testing.T, r *rig, _ *scheduler.Keyed) {
		pool := scheduler.NewPool[int](r.Scheduler, "pool")
		pool.Add("a", 1, perSecond(1, 1))
		pool.Add("b", 2, perSecond(5, 5))
		pooled := &tenant{to: pool, tokens: 1000, settles: 5000, opts: weighing(3)}
		plain := &tenant{to: r.Endpoint("plain"), tokens: 100}
		r.join(pooled, plain)
		r.measure(2*time.Minute, pooled, plain).sharesTokens(t, 0.75)
	})
}

func TestBatchCountsAsAllItsItems(t *testing.T) {
	for unit, above := range map[string]func() policy.Policy{
		"tokens":   func() policy.Policy { return ofTokens(policy.NewDrip(100_000, 10*time.Second, 100_000)) },
		"requests": func() policy.Policy { return perSecond(10, 1) },
	} {
		t.Run(unit, func(t *testing.T) {
			onTenants(t, above, func(t *testing.T, r *rig, keys *scheduler.Keyed) {
				batched := new(tenant)
				batcher := scheduler.NewBatcher(keys.For("batched"), 10, func(_ context.Context, in []int) ([]scheduler.Result[int], error) {
					batched.mu.Lock()
					defer batched.mu.Unlock()
					batched.spent.starts++
					batched.spent.tokens += 100 * float64(len(in))
					return make([]scheduler.Result[int], len(in)), nil
				})
				r.Pause()
				for i := range 10_000 {
					batcher.Submit(r.ctx, i, scheduler.CostIn("tokens", 100), scheduler.Weight(3))
				}
				plain := &tenant{to: keys.For("plain"), tokens: 100}
				r.join(plain)
				had := r.measure(time.Minute, batched, plain)
				if unit == "tokens" {
					had.sharesTokens(t, 0.75)
				} else {
					had.sharesStarts(t, 0.75)
				}
			})
		})
	}
}

func TestManyKeysShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, scheduler.WithPolicies(ofTokens(perSecond(1e6, 1e6))))
		keys := r.PerKey("tenant", noPolicy)
		var small, big []*tenant
		for i := range 500 {
			small = append(small, &tenant{to: keys.For("small" + strconv.Itoa(i)), tokens: 1000, jobs: 2})
			big = append(big, &tenant{to: keys.For("big" + strconv.Itoa(i)), tokens: 10_000, jobs: 2})
		}
		r.join(append(big, small...)...)
		smallHad := r.measure(59*time.Second, small...)
		assert.InDelta(t, 30e6, smallHad.total.tokens, twoPoints*60e6)
	})
}
