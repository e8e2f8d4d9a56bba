package scheduler_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// plans is a set of keys whose builder a test can change.
type plans struct {
	*scheduler.Keyed
	t *testing.T

	mu    sync.Mutex
	build func(key string) (policy.Policy, error)
}

func (r *rig) plans(first policy.Policy) *plans {
	p := &plans{t: r.t}
	p.give(first)
	p.Keyed = r.PerKey("tenant", func(key string) (policy.Policy, error) {
		p.mu.Lock()
		build := p.build
		p.mu.Unlock()
		return build(key)
	})
	return p
}

func (p *plans) buildWith(build func(key string) (policy.Policy, error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.build = build
}

// give has the builder return one value from now on.
func (p *plans) give(next policy.Policy) {
	p.buildWith(func(string) (policy.Policy, error) { return next, nil })
}

// change rebuilds some keys with one value.
func (p *plans) change(next policy.Policy, keys ...string) {
	p.t.Helper()
	p.give(next)
	require.NoError(p.t, p.Rebuild(keys...))
	synctest.Wait()
}

type stateful interface {
	policy.Policy
	State() quota.State
}

func usedOf(p stateful) int64 { return p.State().Usage[0].Used }

func anHour(count int64) quota.Limit { return quota.Limit{Count: count, Per: time.Hour} }

// costCounters makes each kind of policy that counts costs. None gives any back within a minute.
var costCounters = map[string]func(count int64) stateful{
	"rate":    func(n int64) stateful { return policy.NewRate(anHour(1), n) },
	"drip":    func(n int64) stateful { return policy.NewDrip(n, time.Hour, 1) },
	"rolling": func(n int64) stateful { return policy.NewWindows(anHour(n)) },
	"fixed":   func(n int64) stateful { return policy.NewWindows(quota.Limit{Count: n, Per: time.Hour, Fixed: true}) },
	"tracker": func(n int64) stateful { return policy.NewTracker(anHour(n)) },
}

func TestRebuildKeepsSpendsBetweenAnyTwoKinds(t *testing.T) {
	for from, newOld := range costCounters {
		for to, newNext := range costCounters {
			for _, age := range []time.Duration{0, 300 * time.Millisecond, 5 * time.Second} {
				t.Run(from+" to "+to+" after "+age.String(), func(t *testing.T) {
					onRig(t, func(t *testing.T, r *rig) {
						old, next := newOld(1000), newNext(2000)
						p := r.plans(policy.InUnit("tokens", old))
						r.startOf(r.submit(p.For("a"), "done", 0, scheduler.CostIn("tokens", 100)))
						r.at(2 * time.Second)
						held, err := scheduler.Reserve(r.ctx, p.For("a"), scheduler.CostIn("tokens", 500))
						require.NoError(t, err)
						if age > 0 {
							held.Sent()
						}
						r.at(2*time.Second + age)

						p.change(policy.InUnit("tokens", next))
						assert.EqualValues(t, 600, usedOf(next))
						assert.EqualValues(t, 600, usedOf(old), "the old value still knows what it admitted")
						require.NoError(t, held.Settle("tokens", 50))
						assert.EqualValues(t, 150, usedOf(next), "after a refund")
						require.NoError(t, held.Settle("tokens", 70))
						held.Release()
						assert.EqualValues(t, 170, usedOf(next), "after the end")
						r.at(200 * time.Hour)
						assert.Zero(t, usedOf(next))
					})
				})
			}
		}
	}
}

func TestRebuildAppliesToWaitingJobsInOrder(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(startWindow(10, time.Minute))
		a := p.For("a")
		r.submit(a, "first", 0, scheduler.Cost(10))
		r.submit(a, "second", 0)
		costly := r.submit(a, "costly", 0, scheduler.Cost(9))
		r.submit(a, "third", 0)
		r.submit(a, "fourth", 0)
		r.at(time.Second)

		p.change(policy.Chain(startWindow(12, time.Minute), policy.NewRate(quota.Limit{Count: 100, Per: time.Second}, 8)))
		r.failsAt(time.Second, costly, policy.ErrCostTooHigh)
		r.drain()
		assert.Equal(t, seconds(1), r.started("second"))
		assert.Equal(t, seconds(1), r.started("third"))
		assert.Equal(t, seconds(60), r.started("fourth"))
	})
}

func TestRebuildFailsJobsThatCanNoLongerStart(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(startWindow(1, time.Minute))
		r.submit(p.For("a"), "first", 0)
		r.submit(p.For("a"), "patient", 0)
		hasty := r.submit(p.For("a"), "hasty", 0, scheduler.QueueTimeout(10*time.Minute))
		r.at(time.Second)
		p.change(startWindow(1, time.Hour))
		r.failsAt(time.Second, hasty, scheduler.ErrQueueTimeout)
		r.drain()
		assert.Equal(t, seconds(3600), r.started("patient"))
	})
}

func TestRebuildToAndFromNoPolicy(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		r.submitN(3, p.For("a"), "running", 10*time.Second)
		r.at(time.Second)
		gate, window := policy.NewGate(2, 0), startWindow(4, time.Minute)
		p.change(policy.Chain(gate, window))
		assert.EqualValues(t, 3, usedOf(gate))
		r.submitN(3, p.For("a"), "later", 0)
		r.at(30 * time.Second)
		assert.Equal(t, seconds(10), r.started("later"))
		p.change(nil)
		assert.Equal(t, seconds(10, 30, 30), r.started("later"))
	})
}

func TestRebuildAddsALimitThatStartsFromTheOthersHistory(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		kept := startWindow(100, time.Hour)
		p := r.plans(kept)
		r.submit(p.For("a"), "done", 0)
		r.at(20 * time.Second)
		r.submit(p.For("a"), "running", time.Hour)
		r.at(30 * time.Second)
		p.change(policy.Chain(startWindow(2, time.Minute), kept))
		assert.EqualValues(t, 2, usedOf(kept))
		r.submitN(2, p.For("a"), "later", 0)
		r.drain()
		assert.Equal(t, seconds(60, 80), r.started("later"))
	})
}

func TestRebuildToAnotherUnit(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(startWindow(1, time.Hour))
		routes := p.PerKey("route", func([]string) (policy.Policy, error) { return nil, nil })
		r.submit(routes.For("a", "x"), "running", time.Minute, scheduler.CostIn("tokens", 30))
		r.at(time.Second)
		unpriced := r.submit(routes.For("a", "x"), "unpriced", 0)
		r.submit(routes.For("a", "x"), "priced", 0, scheduler.CostIn("tokens", 5))
		tokens := startWindow(100, time.Hour)
		p.change(policy.InUnit("tokens", tokens))
		r.failsAt(time.Second, unpriced, policy.ErrNoCost)
		assert.EqualValues(t, 35, usedOf(tokens))
		r.failsAt(time.Second, r.submit(routes.For("a", "x"), "unpriced", 0), policy.ErrNoCost)
		p.change(nil)
		r.startOf(r.submit(routes.For("a", "x"), "unpriced", 0))
	})
}

func TestRebuildKeepsAPauseAndWhatATrackerHasLearned(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(policy.NewTracker())
		left := func(n int64) quota.Report {
			return quota.Report{Readings: []quota.Reading{{
				Unit: quota.Requests, Limit: 100, HasLimit: true, Remaining: n, HasRemaining: true,
				ResetAt: r.epoch.Add(time.Hour), HasReset: true,
			}}}
		}
		r.observe(p.For("a"), left(3))
		held, err := scheduler.Reserve(r.ctx, p.For("a"))
		require.NoError(t, err)
		next := policy.NewTracker(anHour(50))
		p.change(next)
		require.Len(t, next.State().Readings, 1)
		held.Observe(left(2))
		held.Release()
		assert.EqualValues(t, 2, next.State().Readings[0].Remaining)
		r.submitN(5, p.For("a"), "a", time.Hour)
		r.at(time.Minute)
		assert.Len(t, r.started("a"), 2)

		p.give(nil)
		r.observe(p.For("b"), retryAfter(time.Minute))
		p.change(policy.NewGate(1, 0), "b")
		assert.Equal(t, 2*time.Minute, r.startOf(r.submit(p.For("b"), "b", 0)))
	})
}

func TestRebuildWithValuesThatComeBack(t *testing.T) {
	for name, newOther := range costCounters {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				free, paid, gate := startWindow(10, time.Hour), newOther(100), policy.NewGate(5, 0)
				p := r.plans(policy.Chain(free, gate))
				r.submit(p.For("a"), "done", 0)
				r.submit(p.For("a"), "running", time.Minute)
				r.at(2 * time.Second)
				p.change(policy.Chain(gate, free))
				assert.EqualValues(t, 2, usedOf(free))
				p.change(policy.Chain(paid, gate))
				r.startOf(r.submit(p.For("a"), "paid", 0))
				p.change(policy.Chain(free, gate))
				assert.EqualValues(t, 3, usedOf(free))
				assert.EqualValues(t, 1, usedOf(gate))
				r.drain()
				assert.Zero(t, usedOf(gate))
			})
		})
	}
}

func TestRebuildCarriesNothingIntoOrOutOfASharedValue(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		p.buildWith(eachKey(func() *policy.Windows { return startWindow(10, time.Hour) }))
		r.submitN(3, p.For("a"), "a", 0)
		r.submitN(4, p.For("b"), "b", 0)
		r.at(time.Second)

		shared := startWindow(100, time.Hour)
		p.change(shared)
		assert.Zero(t, usedOf(shared), "even though no key had it before")
		r.submitN(2, p.For("b"), "b", 0)
		r.submit(p.For("a"), "running", time.Minute)
		r.at(2 * time.Second)

		own := startWindow(10, time.Hour)
		p.change(own, "a")
		assert.EqualValues(t, 1, usedOf(own), "only its running job")
		assert.EqualValues(t, 3, usedOf(shared))
		p.change(shared, "a")
		assert.EqualValues(t, 3, usedOf(shared), "the running job has paid there")
	})
}

func TestRebuildMovesAValueBetweenAKeyAndTheKeysBelow(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		gate := policy.NewGate(2, 0)
		p := r.plans(gate)
		routes := p.PerKey("route", func([]string) (policy.Policy, error) { return gate, nil })
		r.submitN(4, routes.For("a", "x"), "x", 10*time.Second)
		r.at(time.Second)
		p.change(nil)
		assert.EqualValues(t, 2, usedOf(gate), "the route has it still")
		r.at(11 * time.Second)
		p.change(gate)
		assert.EqualValues(t, 2, usedOf(gate), "a job pays once")

		p.give(policy.InUnit("tokens", gate))
		require.ErrorContains(t, p.Rebuild(), "cannot meter both")
		r.drain()
		assert.Equal(t, seconds(0, 0, 10, 10), r.started())
		assert.Zero(t, usedOf(gate))
	})
}

// tally is a user's rule that counts costs for ever.
type tally struct{ n int64 }

func (*tally) Check(quota.Instant, *quota.Claim) quota.Verdict { return quota.Verdict{} }
func (c *tally) Take(_ quota.Instant, claim *quota.Claim)      { c.n += claim.Cost }
func (c *tally) Save(now quota.Instant) []quota.Spend          { return []quota.Spend{{At: now, N: c.n}} }
func (c *tally) Restore(_ quota.Instant, s []quota.Spend)      { c.n += s[0].N }

func (c *tally) Update(_ quota.Instant, _ *quota.Claim, e *quota.Event) bool {
	c.n += e.Change
	return false
}

func (c *tally) State(quota.Instant) quota.State {
	return quota.State{Usage: []quota.Usage{{Capacity: 100, Used: c.n}}, Recovery: time.Hour}
}

func TestRebuildCarriesAUsersRuleThatSaves(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(policy.New(new(tally), policy.Traits{Name: "tally"}))
		r.submit(p.For("a"), "done", 0, scheduler.Cost(3))
		r.submit(p.For("a"), "running", time.Minute, scheduler.Cost(4))
		r.at(time.Second)
		for range 3 {
			next := policy.New(new(tally), policy.Traits{Name: "tally"})
			p.change(next)
			assert.EqualValues(t, 7, usedOf(next))
		}
	})
}

func TestRebuildAndSavedState(t *testing.T) {
	onRig(t, func(t *testing.T, before *rig) {
		p := before.plans(nil)
		p.buildWith(eachKey(func() *policy.Windows { return startWindow(10, time.Hour) }))
		before.submitN(3, p.For("a"), "a", 0)
		before.submitN(4, p.For("b"), "b", 0)
		before.drain()
		var file bytes.Buffer
		require.NoError(t, before.Save(&file))

		r := newRig(t)
		require.NoError(t, r.Restore(bytes.NewReader(file.Bytes())))
		p = r.plans(startWindow(10, time.Hour))
		r.startOf(r.submit(p.For("a"), "a", 0))
		a, b := startWindow(20, time.Hour), startWindow(20, time.Hour)
		p.change(a, "a", "b")
		assert.EqualValues(t, 4, usedOf(a))
		p.give(b)
		r.startOf(r.submit(p.For("b"), "b", 0))
		assert.EqualValues(t, 5, usedOf(b), "its part was still unclaimed")

		require.NoError(t, r.Restore(&file))
		assert.EqualValues(t, 4, usedOf(a), "the file is not counted twice")
	})
}

func TestRebuildGoesOnPastBuildersThatFail(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		p.buildWith(eachKey(func() *policy.Rate { return oneEvery(time.Minute) }))
		for _, key := range []string{"secret-fails", "secret-panics", "secret-zero", "works"} {
			r.submitN(2, p.For(key), key, 0)
		}
		r.at(time.Second)
		errNoPlan := errors.New("no plan")
		p.buildWith(func(key string) (policy.Policy, error) {
			switch key {
			case "secret-fails":
				return nil, errNoPlan
			case "secret-panics":
				panic("boom")
			case "secret-zero":
				return new(policy.Gate), nil
			}
			assert.Equal(t, "works", key, "a key that is not live is not built")
			return nil, nil
		})
		require.NoError(t, p.Rebuild("unknown"))
		err := p.Rebuild()
		require.ErrorIs(t, err, errNoPlan)
		var panicked *scheduler.PanicError
		require.ErrorAs(t, err, &panicked)
		require.ErrorContains(t, err, "zero value")
		assert.NotContains(t, err.Error(), "secret")
		r.drain()
		assert.Equal(t, seconds(0, 1), r.started("works"))
		assert.Equal(t, seconds(0, 0, 0, 60, 60, 60), r.started("secret-fails", "secret-panics", "secret-zero"))
	})
}

func TestRebuildAppliesWhatWasBuiltBeforeABuilderExits(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		r.submit(p.For("a"), "a", time.Minute)
		r.submit(p.For("b"), "b", time.Minute)
		gate := policy.NewGate(1, 0)
		p.buildWith(func(key string) (policy.Policy, error) {
			if key == "b" {
				runtime.Goexit()
			}
			return gate, nil
		})
		go func() { _ = p.Rebuild() }()
		r.at(time.Second)
		assert.EqualValues(t, 1, usedOf(gate))
	})
}

// slowly is a builder that takes a while to return a value.
func slowly(d time.Duration, p policy.Policy) func(string) (policy.Policy, error) {
	return func(string) (policy.Policy, error) {
		time.Sleep(d)
		return p, nil
	}
}

func TestTheLaterBuildWins(t *testing.T) {
	// Each race begins a slow build of a gate, and then a later one. It returns with that key running a job.
	races := map[string]func(r *rig, p *plans, later func()){
		"over a first build": func(r *rig, p *plans, later func()) {
			go r.submit(p.For("a"), "a", time.Hour)
			later()
			assert.NoError(r.t, p.Rebuild())
		},
		"over another Rebuild": func(r *rig, p *plans, later func()) {
			r.submit(p.For("a"), "a", time.Hour)
			go func() { assert.NoError(r.t, p.Rebuild("a")) }()
			later()
			assert.NoError(r.t, p.Rebuild("a"))
		},
		"when the key is dropped and made again": func(r *rig, p *plans, later func()) {
			r.startOf(r.submit(p.For("a"), "a", 0))
			go func() { assert.NoError(r.t, p.Rebuild("a")) }()
			later()
			assert.Zero(r.t, r.Stats().Children[0].KeyCount)
			r.submit(p.For("a"), "a", time.Hour)
		},
	}
	for name, race := range races {
		for _, took := range []time.Duration{0, time.Minute} {
			t.Run(name+" in "+took.String(), func(t *testing.T) {
				onRig(t, func(t *testing.T, r *rig) {
					p := r.plans(nil)
					var calls atomic.Int32
					earlier, later := policy.NewGate(1, 0), policy.NewGate(1, 0)
					p.buildWith(func(key string) (policy.Policy, error) {
						if calls.Add(1) == 1 && name != "over a first build" {
							return nil, nil
						}
						return slowly(30*time.Second, earlier)(key)
					})
					race(r, p, func() {
						r.at(10 * time.Second)
						p.buildWith(slowly(took, later))
					})
					r.at(10 * time.Minute)
					assert.Zero(t, usedOf(earlier))
					assert.EqualValues(t, 1, usedOf(later))
				})
			})
		}
	}
}

func TestRebuiltKeyIsDroppedWhenItsNewPolicyHasRecovered(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(startWindow(1, time.Hour))
		r.submit(p.For("a"), "a", 0)
		r.at(10 * time.Second)
		p.change(startWindow(1, time.Minute))
		r.at(59 * time.Second)
		assert.Equal(t, 1, r.Stats().Children[0].KeyCount)
		r.at(time.Minute)
		assert.Zero(t, r.Stats().Children[0].KeyCount)
	})
}

func TestRebuildAndClose(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		r.startOf(r.submit(p.For("a"), "a", 0))
		p.buildWith(func(string) (policy.Policy, error) { return nil, r.Close() })
		require.ErrorIs(t, p.Rebuild(), scheduler.ErrClosed)
		p.buildWith(func(string) (policy.Policy, error) { panic("built after Close") })
		assert.EqualError(t, p.Rebuild(), scheduler.ErrClosed.Error())
	})
}

func TestRebuildFromInsideAJobOrABuilder(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		var latest *policy.Gate
		var builds int
		p.buildWith(func(key string) (policy.Policy, error) {
			gate := policy.NewGate(1, 0)
			latest = gate
			builds++
			if builds%2 == 0 {
				return gate, nil
			}
			return gate, p.Rebuild(key)
		})
		used, err := scheduler.Do(r.ctx, p.For("a"), func(context.Context) (int64, error) {
			err := p.Rebuild()
			return usedOf(latest), err
		})
		require.NoError(t, err)
		assert.EqualValues(t, 1, used)
		assert.Zero(t, usedOf(latest))
	})
}

func TestANestedRebuildWinsOverAnotherGoroutinesBuild(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		r.submit(p.For("a"), "a", time.Hour)
		r.submit(p.For("b"), "b", time.Hour)
		earlier, later := policy.NewGate(1, 0), policy.NewGate(1, 0)
		p.buildWith(slowly(time.Minute, earlier))
		go func() { assert.NoError(t, p.Rebuild("b")) }()
		r.at(time.Second)
		p.buildWith(func(key string) (policy.Policy, error) {
			if key == "a" {
				return nil, p.Rebuild("b")
			}
			return later, nil
		})
		require.NoError(t, p.Rebuild("a"))
		r.at(10 * time.Minute)
		assert.Zero(t, usedOf(earlier))
		assert.EqualValues(t, 1, usedOf(later))
	})
}

func TestABuilderThatAlwaysRebuildsGetsAnError(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(nil)
		for _, key := range []string{"a", "b", "c"} {
			r.submit(p.For(key), key, time.Hour)
		}
		p.buildWith(func(string) (policy.Policy, error) {
			_ = p.Rebuild() // the loop must end even if the builder ignores the error
			return nil, nil
		})
		require.ErrorContains(t, p.Rebuild(), "does its builder always call Rebuild?")

		gate := policy.NewGate(1, 0)
		p.change(gate, "a")
		assert.EqualValues(t, 1, usedOf(gate))
	})
}

func TestRebuildKeepsARequestPartOfItsJob(t *testing.T) {
	for name, at := range map[string]func(*rig, *plans, policy.Policy) scheduler.Target{
		"at the key": func(_ *rig, p *plans, _ policy.Policy) scheduler.Target { return p.For("a") },
		"elsewhere":  func(r *rig, _ *plans, gate policy.Policy) scheduler.Target { return r.Endpoint("other", gate) },
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				gate := policy.NewGate(1, 0)
				p := r.plans(nil)
				to := at(r, p, gate)
				r.observe(to, quota.Report{})
				job := scheduler.Submit(r.ctx, p.For("a"), func(ctx context.Context) (time.Duration, error) {
					r.observe(to, retryAfter(10*time.Second))
					held, err := scheduler.Reserve(ctx, to)
					if err == nil {
						defer held.Release()
						time.Sleep(10 * time.Second)
					}
					return r.now(), err
				})
				r.at(time.Second)
				p.change(gate)
				r.at(15 * time.Second)
				assert.EqualValues(t, 1, usedOf(gate))
				next, window := policy.NewGate(1, 0), startWindow(5, time.Hour)
				p.change(policy.Chain(next, window))
				assert.EqualValues(t, 1, usedOf(next))
				assert.EqualValues(t, 1, usedOf(window))
				assert.Equal(t, 20*time.Second, r.startOf(job))
				assert.Zero(t, usedOf(next)+usedOf(gate))
			})
		})
	}
}

func TestRebuildUnderALendingParent(t *testing.T) {
	for name, first := range map[string]func() policy.Policy{
		"from a gate":    func() policy.Policy { return policy.NewGate(1, 0) },
		"from no policy": func() policy.Policy { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) {
				p := r.plans(first())
				a := p.For("a")
				gate := policy.NewGate(1, 0)
				// Two children are submitted after the change, while the first is at work.
				parent := scheduler.Submit(r.ctx, a, func(ctx context.Context) (time.Duration, error) {
					var wg sync.WaitGroup
					for _, delay := range seconds(0, 2, 3) {
						wg.Go(func() {
							time.Sleep(delay)
							_, err := scheduler.Do(ctx, a, r.job("child", 10*time.Second))
							assert.NoError(t, err)
						})
					}
					wg.Wait()
					return r.now(), nil
				})
				r.at(time.Second)
				p.change(gate)
				r.submit(a, "stranger", 0)
				assert.Equal(t, 30*time.Second, r.startOf(parent))
				r.drain()
				assert.Equal(t, seconds(0, 10, 20), r.started("child"))
				assert.Equal(t, seconds(30), r.started("stranger"))
				assert.Zero(t, usedOf(gate))
			})
		})
	}
}

func TestRebuildOfManyKeysWithRunningWork(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		gates := make([]*policy.Gate, 2000)
		tenants := r.PerKey("tenant", func(key string) (policy.Policy, error) {
			i, err := strconv.Atoi(key)
			gates[i] = policy.NewGate(5, 0)
			return gates[i], err
		})
		for i := range gates {
			r.submitN(i%3, tenants.For(strconv.Itoa(i)), "running", time.Minute)
			r.submit(tenants.For(strconv.Itoa(i)), "done", 0)
		}
		synctest.Wait()
		before := slices.Clone(gates)
		require.NoError(t, tenants.Rebuild())
		for i, gate := range gates {
			require.NotSame(t, before[i], gate)
			require.EqualValues(t, i%3, usedOf(gate))
		}
	})
}

func TestRebuildUnderABatcher(t *testing.T) {
	onRig(t, func(t *testing.T, r *rig) {
		p := r.plans(policy.NewGate(1, 0))
		b := scheduler.NewBatcher(p.For("a"), 1, func(ctx context.Context, in []int) ([]scheduler.Result[int], error) {
			r.record("batch")
			return make([]scheduler.Result[int], len(in)), sleepIn(ctx, 10*time.Second)
		})
		for i := range 3 {
			b.Submit(r.ctx, i)
		}
		r.at(time.Second)
		gate := policy.NewGate(2, 0)
		p.change(gate)
		r.drain()
		assert.Equal(t, seconds(0, 1, 10), r.started())
		assert.Zero(t, usedOf(gate))
	})
}

// This test is for the race detector too: keys below are built while the key above them changes.
func TestRebuildWhileEverythingElseGoesOn(t *testing.T) {
	s := scheduler.New()
	defer s.Close()
	shared := policy.NewGate(3, 0)
	var builds atomic.Int64
	tenants := s.PerKey("tenant", func(string) (policy.Policy, error) {
		return []policy.Policy{nil, shared, policy.NewGate(2, 0), policy.Chain(policy.NewTracker(), shared)}[builds.Add(1)%4], nil
	})
	routes := tenants.PerKey("route", func([]string) (policy.Policy, error) { return shared, nil })
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			for i := range 300 {
				_, err := scheduler.Do(t.Context(), routes.For(strconv.Itoa(i%3), strconv.Itoa(i/3)), func(context.Context) (int, error) {
					assert.LessOrEqual(t, usedOf(shared), int64(3))
					return 0, tenants.Rebuild([]string{"0", "1", "2", "3"}[worker+1:]...)
				})
				assert.NoError(t, err)
			}
			assert.NoError(t, s.Save(io.Discard))
		})
	}
	wg.Wait()
	assert.Zero(t, usedOf(shared))
}
