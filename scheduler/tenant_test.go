package scheduler_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

func as(name string, weight float64) []scheduler.JobOption {
	return []scheduler.JobOption{scheduler.Tenant(name), scheduler.Weight(weight)}
}

// targetKinds makes each kind of target, with a quota in two halves.
var targetKinds = map[string]func(r *rig, limit func(halves int64) policy.Policy) scheduler.Target{
	"endpoint": func(r *rig, limit func(int64) policy.Policy) scheduler.Target { return r.Endpoint("api", limit(2)) },
	"key": func(r *rig, limit func(int64) policy.Policy) scheduler.Target {
		return r.PerKey("host", eachKey(func() policy.Policy { return limit(2) })).For("a")
	},
	"limit above": func(r *rig, limit func(int64) policy.Policy) scheduler.Target {
		return r.Endpoint("api", limit(2)).PerKey("host", noPolicy).For("a")
	},
	"pool": func(r *rig, limit func(int64) policy.Policy) scheduler.Target {
		pool := scheduler.NewPool[int](r.Scheduler, "pool")
		for i := range 2 {
			pool.Add(strconv.Itoa(i), i, limit(1))
		}
		return pool
	},
}

// onEachTarget runs test in a bubble for each kind of target.
func onEachTarget(t *testing.T, limit func(halves int64) policy.Policy, test func(t *testing.T, r *rig, to scheduler.Target)) {
	for name, newTarget := range targetKinds {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) { test(t, r, newTarget(r, limit)) })
		})
	}
}

func tenASecond(halves int64) policy.Policy        { return perSecond(5*halves, 1) }
func sixHundredAMinute(halves int64) policy.Policy { return startWindow(300*halves, time.Minute) }

func TestTenantsShareATargetByWeight(t *testing.T) {
	for name, limit := range map[string]func(int64) policy.Policy{
		"rate":   tenASecond,
		"window": sixHundredAMinute,
		"gate":   func(halves int64) policy.Policy { return policy.NewGate(5*halves, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachTarget(t, limit, func(t *testing.T, r *rig, to scheduler.Target) {
				unnamed := &tenant{to: to, takes: time.Second, opts: as("", 2)}
				free := &tenant{to: to, takes: time.Second, opts: as("free", 1)}
				paid := &tenant{to: to, takes: time.Second, opts: as("paid", 6)}
				none := &tenant{to: to, takes: time.Second}
				r.join(unnamed, free, paid, none)
				had := r.measure(3*time.Minute-time.Millisecond, unnamed, free, paid, none)
				had.sharesStarts(t, 0.2, 0.1, 0.6, 0.1)
				assert.InDelta(t, 1800, had.total.starts, 2)
			})
		})
	}
}

func TestTenantsShareTokens(t *testing.T) {
	for name, limit := range map[string]func(int64) policy.Policy{
		"rate":   func(halves int64) policy.Policy { return ofTokens(perSecond(1000*halves, 10_000)) },
		"window": func(halves int64) policy.Policy { return tokenWindow(60_000 * halves) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachTarget(t, limit, func(t *testing.T, r *rig, to scheduler.Target) {
				small := &tenant{to: to, tokens: 100, takes: time.Second, opts: as("small", 3)}
				big := &tenant{to: to, tokens: 5000, takes: time.Second, opts: as("big", 1)}
				r.join(small, big)
				had := r.measure(5*time.Minute-time.Millisecond, small, big)
				had.sharesTokens(t, 0.75, 0.25)
				assert.Greater(t, had.total.tokens, 0.95*600_000)
			})
		})
	}
}

func TestTenantsAtDifferentTargetsShareALimitAbove(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api", tenASecond(2))
		routes := api.PerKey("route", noPolicy)
		all := []*tenant{
			{to: routes.For("x"), opts: as("a", 1)},
			{to: routes.For("x"), opts: as("b", 3)},
			{to: routes.For("y"), opts: as("c", 2)},
			{to: api, opts: as("d", 2)},
			{to: api.Endpoint("search"), opts: as("e", 1)},
			{to: api.Endpoint("no tenants")},
		}
		r.join(all...)
		r.measure(time.Minute, all...).sharesStarts(t, 0.1, 0.3, 0.2, 0.2, 0.1, 0.1)
	})
}

func TestTenantsWithFewJobsShareAWindow(t *testing.T) {
	onEachTarget(t, sixHundredAMinute, func(t *testing.T, r *rig, to scheduler.Target) {
		free := &tenant{to: to, jobs: 50, takes: 200 * time.Millisecond, opts: as("free", 1)}
		paid := &tenant{to: to, jobs: 10, takes: 200 * time.Millisecond, opts: as("paid", 4)}
		r.join(free, paid)
		r.measure(time.Minute-time.Millisecond, free, paid)
		had := r.measure(10*time.Minute, free, paid)
		had.sharesStarts(t, 0.2, 0.8)
		assert.Greater(t, had.total.starts, 0.97*6000)
	})
}

func TestRationThatIsNotUsedIsNotLost(t *testing.T) {
	fixed := func(halves int64) policy.Policy {
		return policy.NewWindows(quota.Limit{Count: 300 * halves, Per: time.Minute, Fixed: true})
	}
	for name, window := range map[string]func(int64) policy.Policy{"rolling": sixHundredAMinute, "fixed": fixed} {
		t.Run(name, func(t *testing.T) {
			onEachTarget(t, window, func(t *testing.T, r *rig, to scheduler.Target) {
				busy := &tenant{to: to, takes: 100 * time.Millisecond, opts: as("busy", 1)}
				slow := &tenant{to: to, jobs: 1, takes: 5 * time.Second, opts: as("slow", 9)}
				r.join(busy, slow)
				had := r.measure(20*time.Minute-time.Millisecond, busy, slow)
				assert.Greater(t, had.total.starts, 0.97*12_000)
				assert.Greater(t, had.each[1].starts, 0.8*240, "room is kept for the slow tenant")

				slow.stop()
				assert.Greater(t, r.measure(10*time.Minute, busy, slow).total.starts, 0.99*6000)
			})
		})
	}
}

func TestWindowIsRationedOnlyWhileItRunsOut(t *testing.T) {
	onEachTarget(t, sixHundredAMinute, func(t *testing.T, r *rig, to scheduler.Target) {
		r.submit(to, "long", time.Hour, as("paid", 9)...)
		r.submitN(599, to, "first", 0, as("free", 1)...)
		r.at(0)
		assert.Equal(t, together(599, 0), r.started("first"))

		r.submit(to, "refused", time.Hour, as("paid", 9)...)
		r.at(70 * time.Second)
		r.submitN(100, to, "rationed", 0, as("free", 1)...)
		r.at(70 * time.Second)
		assert.InDelta(t, 60, len(r.started("rationed")), 1)

		r.at(5 * time.Minute)
		r.submitN(600, to, "later", 0, as("free", 1)...)
		r.at(5 * time.Minute)
		assert.Equal(t, together(600, 5*time.Minute), r.started("later"))
	})
}

func TestTenantsShareWhatTheirJobsSettleAt(t *testing.T) {
	onEachTarget(t, func(halves int64) policy.Policy { return tokenWindow(60_000 * halves) }, func(t *testing.T, r *rig, to scheduler.Target) {
		exact := &tenant{to: to, jobs: 50, tokens: 100, takes: 100 * time.Millisecond, opts: as("exact", 1)}
		wary := &tenant{to: to, jobs: 10, tokens: 1000, settles: 200, takes: 100 * time.Millisecond, opts: as("wary", 3)}
		r.join(exact, wary)
		r.measure(time.Minute-time.Millisecond, exact, wary)
		had := r.measure(10*time.Minute, exact, wary)
		had.sharesTokens(t, 0.25, 0.75)
		assert.Greater(t, had.total.tokens, 0.95*1_200_000)
	})
}

func TestLateTenantIsServedAtOnceAndOneThatLeavesCostsNothing(t *testing.T) {
	onEachTarget(t, tenASecond, func(t *testing.T, r *rig, to scheduler.Target) {
		r.submitN(1000, to, "early", 0, scheduler.Tenant("early"))
		r.at(10*time.Second + time.Millisecond)
		ctx, leave := context.WithCancel(r.ctx)
		for range 1000 {
			scheduler.Submit(ctx, to, r.job("late", 0), scheduler.Tenant("late"))
		}
		r.at(20*time.Second + time.Millisecond)
		leave()
		r.at(30*time.Second + time.Millisecond)
		assert.LessOrEqual(t, r.started("late")[0], 10*time.Second+200*time.Millisecond)
		assert.InDelta(t, 50, len(r.started("late")), 1)
		assert.InDelta(t, 301, len(r.started()), 1)
	})
}

func TestTenantsRefusalPausesItsTarget(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		api := r.Endpoint("api")
		refused := scheduler.Submit(r.ctx, api, func(ctx context.Context) (time.Duration, error) {
			if r.record("refused") == 0 {
				scheduler.Observe(ctx, retryAfter(5*time.Second))
			}
			return r.now(), nil
		}, scheduler.Tenant("a"), scheduler.Retry(scheduler.RetryPolicy{}))
		r.at(time.Second)
		newer := r.submit(api, "newer", 0, scheduler.Tenant("a"))
		other := r.submit(api, "other", 0, scheduler.Tenant("b"))
		outside := r.submit(r.Endpoint("outside"), "outside", 0, scheduler.Tenant("a"))
		hurried := r.submit(api, "hurried", 0, scheduler.Tenant("c"), scheduler.QueueTimeout(2*time.Second))

		r.failsAt(time.Second, hurried, scheduler.ErrQueueTimeout)
		assert.Equal(t, time.Second, r.startOf(outside))
		for _, f := range []*stamp{refused, newer, other} {
			assert.Equal(t, 5*time.Second, r.startOf(f))
		}
	})
}

func TestPoolsFallbackCountsTheJobsOfAllTenants(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[string](r.Scheduler, "pool")
		pool.Add("own", "own", oneEvery(time.Second))
		pool.AddFallback("metered", "metered", 10*time.Second)
		for i := range 40 {
			r.submit(pool, "job", 0, scheduler.Tenant(strconv.Itoa(i%8)))
		}
		r.at(0)
		assert.InDelta(t, 30, len(r.started()), 1)
		r.drain()
		assert.LessOrEqual(t, r.now(), 10*time.Second)
	})
}

func TestIdleMemberTakesAnotherTenantsJob(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[string](r.Scheduler, "pool")
		pool.Add("large", "large", tokenWindow(1000))
		pool.Add("small", "small", tokenWindow(10))
		big := r.submitN(2, pool, "big", 0, scheduler.Tenant("big"), scheduler.CostIn("tokens", 1000), scheduler.Priority(1))
		r.at(time.Second)
		small := r.submit(pool, "small", 0, scheduler.Tenant("small"), scheduler.CostIn("tokens", 10))
		assert.Equal(t, time.Second, r.startOf(small))
		assert.Equal(t, time.Minute, r.startOf(big[1]))
	})
}

func TestMovedRequestsKeepTheirTenants(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		from, to := r.Endpoint("from"), r.Endpoint("to", oneEvery(time.Second))
		underWay := scheduler.NewMovable(from)
		first, err := scheduler.Reserve(r.ctx, underWay, scheduler.Tenant("a"))
		require.NoError(t, err)
		from.Pause()
		movables := []*scheduler.Movable{underWay}
		for _, name := range []string{"a", "a", "a", "b", "b"} {
			m := scheduler.NewMovable(from)
			movables = append(movables, m)
			go func() {
				held, err := scheduler.Reserve(r.ctx, m, scheduler.Tenant(name))
				if assert.NoError(t, err) {
					r.record(name)
					held.Release()
				}
			}()
			r.at(0)
		}
		scheduler.Move(to, movables...)
		a, _ := r.Stats().Find("to", "(tenants)", "a")
		assert.Equal(t, [2]int{3, 1}, [2]int{a.Queued, a.Running})
		left, _ := r.Stats().Find("from", "(tenants)")
		assert.Equal(t, [2]int{0, 0}, [2]int{left.Queued, left.Running})

		first.Release()
		r.drain()
		assert.Equal(t, []string{"a", "b", "a", "b", "a"}, r.order())
		assert.Equal(t, spaced(5, time.Second, time.Second), r.started())
	})
}

func TestStatsListTenants(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		pool := scheduler.NewPool[int](r.Scheduler, "pool")
		pool.Add("only", 0, oneEvery(time.Second))
		r.Pause()
		r.submitN(10, pool, "free", 1500*time.Millisecond, as("free", 1)...)
		r.submitN(30, pool, "paid", 1500*time.Millisecond, as("paid", 3)...)
		r.Resume()
		r.at(7 * time.Second)

		stats := r.Stats()
		whole, _ := stats.Find("pool")
		set, _ := stats.Find("pool", "(tenants)")
		paid, _ := stats.Find("pool", "(tenants)", "paid")
		for _, row := range []scheduler.TargetStats{stats.TargetStats, whole, set} {
			assert.Equal(t, [3]int{32, 2, 6}, [3]int{row.Queued, row.Running, int(row.Finished)}, row.Name)
			assert.WithinDuration(t, r.epoch.Add(39*time.Second), row.BacklogEnds, time.Second, row.Name)
		}
		assert.Equal(t, 24, paid.Queued)
		assert.InDelta(t, 3, paid.Weight, 0)
		assert.Equal(t, []string{"pool", "only"}, paid.Hold.Path)

		r.drain()
		r.at(r.now() + 3*time.Second)
		_, found := r.Stats().Find("pool", "(tenants)")
		assert.False(t, found, "idle tenants are dropped")
	})
}

func TestItemWithATenantFails(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		b := scheduler.NewBatcher(r.Scheduler, 2, func(_ context.Context, in []int) ([]scheduler.Result[int], error) {
			return make([]scheduler.Result[int], len(in)), nil
		})
		_, err := b.Submit(r.ctx, 1, scheduler.Tenant("a")).Await(r.ctx)
		assert.ErrorContains(t, err, "cannot have a Tenant")
	})
}

func TestRationsDoNotLetALowerPriorityOvertake(t *testing.T) {
	onEachTarget(t, sixHundredAMinute, func(t *testing.T, r *rig, to scheduler.Target) {
		urgent := func(name string, weight float64) []scheduler.JobOption {
			return append(as(name, weight), scheduler.Priority(1))
		}
		r.submitN(600, to, "first", 0, urgent("free", 1)...)
		r.at(0)
		r.submit(to, "refused", time.Hour, urgent("paid", 9)...)
		r.at(0)
		r.submitN(300, to, "rationed", 0, urgent("free", 1)...)
		r.submit(to, "low", 0, scheduler.Tenant("bulk"))
		r.submit(to, "low", 0)
		r.at(3 * time.Minute)

		rationed, low := r.started("rationed"), r.started("low")
		require.Len(t, rationed, 300)
		require.Len(t, low, 2)
		assert.Greater(t, rationed[299], rationed[0], "the test must meet a ration")
		assert.Equal(t, together(2, rationed[299]), low)
	})
}

func TestLowerPriorityDoesNotWaitForARationedJobThatHasLeft(t *testing.T) {
	onEachTarget(t, sixHundredAMinute, func(t *testing.T, r *rig, to scheduler.Target) {
		urgent := func(name string, weight float64) []scheduler.JobOption {
			return append(as(name, weight), scheduler.Priority(1))
		}
		r.submitN(600, to, "first", 0, urgent("free", 1)...)
		r.at(0)
		r.submitN(300, to, "refused", time.Hour, urgent("paid", 9)...)
		r.at(0)
		ctx, leave := context.WithCancel(r.ctx)
		for range 200 {
			scheduler.Submit(ctx, to, func(context.Context) (int, error) { return 0, nil }, urgent("free", 1)...)
		}
		r.submit(to, "low", 0)

		const leavesAt = time.Minute + 100*time.Millisecond
		r.at(leavesAt)
		require.Empty(t, r.started("low"), "the test must meet a ration")
		leave()
		r.at(2 * time.Minute)
		assert.Equal(t, together(1, leavesAt), r.started("low"))
	})
}
