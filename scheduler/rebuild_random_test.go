package scheduler_test

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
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

var rebuildSeeds = flag.Uint64("rebuild.seeds", 100, "how many scripts each random test of Rebuild plays")

func forEachRebuildSeed(t *testing.T, play func(t *testing.T, r *rig, random *rand.Rand)) {
	for seed := range *rebuildSeeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			onRig(t, func(t *testing.T, r *rig) { play(t, r, rand.New(rand.NewPCG(seed, 13))) })
		})
	}
}

// Every plan has a long window, so that no spend is forgotten while a later plan could count it.
const longWindow, shortWindow = 20 * time.Second, 5 * time.Second

// modelPlan is a plan as the model sees it. 0 means no such limit.
type modelPlan struct{ long, short, slots int64 }

// modelJob is a job as the model sees it, and the means to steer the real one.
type modelJob struct {
	cost      int64
	startedAt time.Duration
	state     string // "waiting", "running", "done" or "failed"

	future  *scheduler.Future[int]
	started atomic.Bool
	settle  chan int64 // closed to end the job
}

// keyModel works out which jobs of one key must have started, from the whole list of jobs and the present plan alone.
type keyModel struct {
	plan modelPlan
	jobs []*modelJob
}

func (m *keyModel) in(state string) []*modelJob {
	return slices.DeleteFunc(slices.Clone(m.jobs), func(j *modelJob) bool { return j.state != state })
}

func (m *keyModel) fits(now time.Duration, cost, limit int64, per time.Duration) bool {
	for _, j := range slices.Concat(m.in("running"), m.in("done")) {
		if now < j.startedAt+per {
			cost += j.cost
		}
	}
	return limit == 0 || cost <= limit
}

func (m *keyModel) admit(now time.Duration) {
	plan := m.plan
	for _, j := range m.in("waiting") {
		if j.cost > plan.long || plan.short > 0 && j.cost > plan.short {
			j.state = "failed"
		}
	}
	for _, j := range m.in("waiting") {
		hasSlot := plan.slots == 0 || int64(len(m.in("running"))) < plan.slots
		if !hasSlot || !m.fits(now, j.cost, plan.long, longWindow) || !m.fits(now, j.cost, plan.short, shortWindow) {
			return
		}
		j.state = "running"
		j.startedAt = now
	}
}

// planMaker makes real policies for random plans, grouped in various ways, and sometimes from the values of the last.
type planMaker struct {
	random *rand.Rand
	plan   modelPlan
	long   policy.Policy // nil unless the last plan had the long window as a value of its own
	gate   policy.Policy
}

func (pm *planMaker) next() policy.Policy {
	random := pm.random
	keepsLong := pm.long != nil && random.IntN(3) == 0
	if !keepsLong {
		pm.plan.long = 3 + random.Int64N(20)
		pm.long = startWindow(pm.plan.long, longWindow)
	}
	parts := []policy.Policy{pm.long}
	pm.plan.short = random.Int64N(2) * (2 + random.Int64N(8))
	switch {
	case pm.plan.short == 0:
	case keepsLong || random.IntN(2) == 0:
		parts = append(parts, startWindow(pm.plan.short, shortWindow))
	default:
		both := policy.NewWindows(quota.Limit{Count: pm.plan.short, Per: shortWindow}, quota.Limit{Count: pm.plan.long, Per: longWindow})
		_ = both.SetMargin(0) // which is valid
		parts[0] = both
		pm.long = nil
	}
	if random.IntN(3) > 0 {
		pm.plan.slots = random.Int64N(5)
		pm.gate = policy.NewGate(max(pm.plan.slots, 1), 0)
	}
	if pm.plan.slots > 0 {
		parts = append(parts, pm.gate)
	}
	random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	return policy.Chain(parts...)
}

func TestRandomRebuildsMatchAModel(t *testing.T) {
	forEachRebuildSeed(t, func(t *testing.T, r *rig, random *rand.Rand) {
		keys := []string{"a", "b"}
		models := map[string]*keyModel{"a": {}, "b": {}}
		makers := map[string]*planMaker{"a": {random: random}, "b": {random: random}}
		tenants := r.PerKey("tenant", func(key string) (policy.Policy, error) {
			p := makers[key].next()
			models[key].plan = makers[key].plan
			return p, nil
		})
		routes := tenants.PerKey("route", func([]string) (policy.Policy, error) { return nil, nil })
		targets := map[string]scheduler.Target{"a": tenants.For("a"), "b": routes.For("b", "x")}

		for step := range 150 {
			key := keys[random.IntN(len(keys))]
			running := models[key].in("running")
			switch action := random.IntN(10); {
			case action < 3:
				models[key].jobs = append(models[key].jobs, submitSteered(r, targets[key], 1+random.Int64N(4)))
			case action < 5 && len(running) > 0:
				j := running[random.IntN(len(running))]
				j.state = "done"
				close(j.settle)
			case action < 6 && len(running) > 0:
				j := running[random.IntN(len(running))]
				j.cost = random.Int64N(j.cost + 1)
				j.settle <- j.cost
			case action < 7:
				require.NoError(t, tenants.Rebuild(keys[:random.IntN(3)]...))
			default:
				time.Sleep(time.Second)
			}
			synctest.Wait()
			for name, m := range models {
				m.admit(r.now())
				for i, j := range m.jobs {
					failed := hasResolved(j.future) && !j.started.Load()
					agrees := failed == (j.state == "failed") && j.started.Load() == (j.state == "running" || j.state == "done")
					if !agrees {
						t.Fatalf("step %d: job %d of key %s should be %s under %+v", step, i, name, j.state, m.plan)
					}
				}
			}
		}
	})
}

func submitSteered(r *rig, to scheduler.Target, cost int64) *modelJob {
	j := &modelJob{cost: cost, state: "waiting", settle: make(chan int64)}
	j.future = scheduler.Submit(r.ctx, to, func(ctx context.Context) (int, error) {
		j.started.Store(true)
		for {
			select {
			case n, open := <-j.settle:
				if !open {
					return 0, nil
				}
				assert.NoError(r.t, scheduler.Settle(ctx, quota.Requests, n))
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		}
	}, scheduler.Cost(cost))
	return j
}

// family plays jobs that work, await children and make requests, and keeps the most that were ever at work at one key.
type family struct {
	target func(key int, random *rand.Rand) scheduler.Target
	atWork [2]atomic.Int64
	most   atomic.Int64
}

func (f *family) work(key int, random *rand.Rand) {
	n := f.atWork[key].Add(1)
	if n > f.most.Load() {
		f.most.Store(n)
	}
	time.Sleep(time.Duration(1+random.IntN(1000)) * time.Millisecond)
	f.atWork[key].Add(-1)
}

func (f *family) submit(ctx context.Context, key, depth int, seed uint64) *scheduler.Future[int] {
	random := rand.New(rand.NewPCG(seed, 0))
	return scheduler.Submit(ctx, f.target(key, random), func(ctx context.Context) (int, error) {
		f.work(key, random)
		for range random.IntN(3) {
			held, err := scheduler.Reserve(ctx, f.target(key, random))
			if err != nil {
				return 0, err
			}
			f.work(key, random)
			held.Release()
		}
		var children []*scheduler.Future[int]
		for range random.IntN(4) * min(depth, 1) {
			children = append(children, f.submit(ctx, random.IntN(2), depth-1, random.Uint64()))
		}
		for _, child := range children[:random.IntN(len(children)+1)] {
			if _, err := child.Await(ctx); err != nil {
				return 0, err
			}
		}
		err := failureOf(ctx, children)
		f.work(key, random)
		return 0, err
	})
}

func failureOf(ctx context.Context, futures []*scheduler.Future[int]) (err error) {
	for _, result := range scheduler.AwaitAll(ctx, futures) {
		err = errors.Join(err, result.Err)
	}
	return err
}

// playFamilies rebuilds two keys again and again while families run at them. Every job must succeed, and give back every
// slot. It returns the most jobs that were at work at one key.
func playFamilies(r *rig, random *rand.Rand, build func(gate func(slots int64, cooldown time.Duration) policy.Policy) policy.Policy) int64 {
	var mu sync.Mutex // guards random and gates
	var gates []*policy.Gate
	tenants := r.PerKey("tenant", func(string) (policy.Policy, error) {
		mu.Lock()
		defer mu.Unlock()
		return build(func(slots int64, cooldown time.Duration) policy.Policy {
			gate := policy.NewGate(slots, cooldown)
			gates = append(gates, gate)
			return gate
		}), nil
	})
	routes := tenants.PerKey("route", func([]string) (policy.Policy, error) { return nil, nil })
	f := &family{target: func(key int, random *rand.Rand) scheduler.Target {
		if random.IntN(2) == 0 {
			return routes.For(strconv.Itoa(key), "x")
		}
		return tenants.For(strconv.Itoa(key))
	}}
	script := rand.New(rand.NewPCG(random.Uint64(), 0))
	var roots []*scheduler.Future[int]
	for range 5 {
		roots = append(roots, f.submit(r.ctx, script.IntN(2), 2, script.Uint64()))
	}
	for range 40 {
		time.Sleep(time.Duration(script.IntN(1500)) * time.Millisecond)
		require.NoError(r.t, tenants.Rebuild([]string{"0", "1"}[script.IntN(2):]...))
	}
	require.NoError(r.t, failureOf(r.timeout(100*time.Hour), roots))
	time.Sleep(time.Minute)
	for _, gate := range gates {
		require.Zero(r.t, usedOf(gate))
	}
	return f.most.Load()
}

func TestRandomRebuildsKeepLendersWithinTheGate(t *testing.T) {
	forEachRebuildSeed(t, func(t *testing.T, r *rig, random *rand.Rand) {
		slots := 1 + random.Int64N(3)
		most := playFamilies(r, random, func(gate func(int64, time.Duration) policy.Policy) policy.Policy {
			g := gate(slots, time.Duration(random.IntN(2))*100*time.Millisecond)
			if random.IntN(3) == 0 {
				policy.NewLimiter(g) // this makes it a shared value, which takes over no slots
			}
			return g
		})
		assert.LessOrEqual(t, most, slots)
	})
}

func TestRandomRebuildsNeverHangLenders(t *testing.T) {
	forEachRebuildSeed(t, func(t *testing.T, r *rig, random *rand.Rand) {
		shared := policy.NewGate(2, 0)
		most := playFamilies(r, random, func(gate func(int64, time.Duration) policy.Policy) policy.Policy {
			parts := []policy.Policy{
				gate(1+random.Int64N(3), time.Duration(random.IntN(2))*100*time.Millisecond), gate(1+random.Int64N(2), 0),
				shared, policy.NewTracker(), oneEvery(300 * time.Millisecond), startWindow(5, time.Second),
			}
			return policy.Chain(slices.DeleteFunc(parts, func(policy.Policy) bool { return random.IntN(3) > 0 })...)
		})
		assert.Positive(t, most)
		assert.Zero(t, usedOf(shared))
	})
}
