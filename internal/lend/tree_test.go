package lend_test

import (
	"context"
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
	"github.com/sluice/sluice/scheduler"
)

var seeds = flag.Uint64("seeds", 1000, "how many random trees of jobs to run")

// bound is a gate or the running limit, and how many jobs are at work under it.
type bound struct {
	slots  int32
	policy *policy.Gate // nil for the running limit
	atWork atomic.Int32

	begun      atomic.Int32 // jobs that have not ended
	neverLends bool         // so begun must stay within slots too
}

// site is an endpoint or a key, and the bounds on its path.
type site struct {
	target scheduler.Target
	bounds []*bound
}

func drawGate(random *rand.Rand, most int32) *bound {
	slots := 1 + random.Int32N(most)
	cooldown := []time.Duration{0, 0, 0, 7 * time.Millisecond}[random.IntN(4)]
	return &bound{slots: slots, policy: policy.NewGate(int64(slots), cooldown)}
}

// drawSites returns a few endpoints and keys, some nested, that share a few small gates in any order.
func drawSites(random *rand.Rand) (s *scheduler.Scheduler, sites []site) {
	gates := make([]*bound, 1+random.IntN(3))
	for i := range gates {
		gates[i] = drawGate(random, 2)
	}
	limit := &bound{slots: []int32{1, 2, 4, 1000, 1000, 1000}[random.IntN(6)]}
	s = scheduler.New(scheduler.WithRunningLimit(int(limit.slots)))
	top := site{s.Endpoint("top"), []*bound{limit}}
	for i := range 2 + random.IntN(3) {
		parent := top
		if i > 0 && random.IntN(3) == 0 {
			parent = sites[random.IntN(i)]
		}
		under, isEndpoint := parent.target.(*scheduler.Endpoint)
		if !isEndpoint {
			parent, under = top, top.target.(*scheduler.Endpoint)
		}
		bounds := slices.Clone(parent.bounds)
		var policies []policy.Policy
		for _, g := range random.Perm(len(gates)) {
			if random.IntN(2) == 0 && !slices.Contains(bounds, gates[g]) {
				bounds = append(bounds, gates[g])
				policies = append(policies, gates[g].policy)
			}
		}
		var target scheduler.Target
		if random.IntN(3) == 0 {
			build := func(string) (policy.Policy, error) { return policy.Chain(policies...), nil }
			target = under.PerKey(strconv.Itoa(i), build).For("key")
		} else {
			target = under.Endpoint(strconv.Itoa(i), policies...)
		}
		sites = append(sites, site{target, bounds})
	}
	return s, sites
}

type awaitStyle int

const (
	doEach awaitStyle = iota
	awaitEach
	awaitAll
	loopOverAll
	takeFirst
	awaitStyles
)

// treeJob works, awaits its children, and works again.
type treeJob struct {
	t        *testing.T
	site     site
	priority int
	takes    time.Duration
	style    awaitStyle
	children []*treeJob

	submitOnce sync.Once // a job may be the child of several
	future     *scheduler.Future[int]
}

func drawJob(t *testing.T, random *rand.Rand, siteAt func(depth int) site, depth int) *treeJob {
	j := &treeJob{
		t: t, site: siteAt(depth), priority: random.IntN(4) / 3,
		takes: time.Duration(random.Int64N(int64(20 * time.Millisecond))), style: awaitStyle(random.IntN(int(awaitStyles))),
	}
	for range random.IntN(4) * min(depth, 1) {
		j.children = append(j.children, drawJob(t, random, siteAt, depth-1))
	}
	return j
}

// share makes a leaf one more child of some of the jobs in a tree.
func (j *treeJob) share(random *rand.Rand, leaf *treeJob) {
	for _, child := range j.children {
		child.share(random, leaf)
	}
	if len(j.children) > 0 && j.style != doEach && random.IntN(2) == 0 {
		j.children = append(j.children, leaf)
	}
}

func (j *treeJob) work() {
	for _, b := range j.site.bounds {
		assert.LessOrEqual(j.t, b.atWork.Add(1), b.slots, "too many jobs are at work")
		defer b.atWork.Add(-1)
	}
	time.Sleep(j.takes)
}

func submitAll(ctx context.Context, jobs []*treeJob) (futures []*scheduler.Future[int]) {
	for _, j := range jobs {
		j.submitOnce.Do(func() { j.future = scheduler.Submit(ctx, j.site.target, j.run, scheduler.Priority(j.priority)) })
		futures = append(futures, j.future)
	}
	return futures
}

func (j *treeJob) run(ctx context.Context) (int, error) {
	for _, b := range j.site.bounds {
		begun := b.begun.Add(1)
		defer b.begun.Add(-1)
		assert.False(j.t, b.neverLends && begun > b.slots, "too many jobs have begun")
	}
	j.work()
	defer j.work()
	switch j.style {
	case doEach:
		for _, child := range j.children {
			_, _ = scheduler.Do(ctx, child.site.target, child.run)
		}
	case awaitEach:
		for _, f := range submitAll(ctx, j.children) {
			_, _ = f.Await(ctx)
		}
	case awaitAll:
		scheduler.AwaitAll(ctx, submitAll(ctx, j.children))
	default:
		for range scheduler.AsCompleted(ctx, submitAll(ctx, j.children)) {
			j.work()
			if j.style == takeFirst {
				break
			}
		}
	}
	return 0, nil
}

const mostDepth = 3

func forEachSeed(t *testing.T, test func(*testing.T, *rand.Rand)) {
	for seed := range *seeds {
		synctest.Test(t, func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Log("seed", seed)
				}
			}()
			test(t, rand.New(rand.NewPCG(seed, 0)))
		})
	}
}

// runTrees submits a few trees of jobs, and checks that every job succeeds. shared, unless it is nil, is a leaf
// that several of them await.
func runTrees(t *testing.T, random *rand.Rand, s *scheduler.Scheduler, siteAt func(depth int) site, shared *treeJob) {
	defer s.Close()
	for range 1 + random.IntN(4) {
		root := drawJob(t, random, siteAt, 1+random.IntN(mostDepth))
		if shared != nil {
			root.share(random, shared)
		}
		submitAll(t.Context(), []*treeJob{root})
		synctest.Wait()
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	require.NoError(t, s.Wait(ctx), "jobs hang")
	assert.Zero(t, s.Stats().Failed)
}

// Small gates that overlap make cycles, and children that have only some of their slots, far more common than the
// random scripts in internal/promises do.
func TestRandomTreesOfJobsFinishWithinTheirGates(t *testing.T) {
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		s, sites := drawSites(random)
		anySite := func(int) site { return sites[random.IntN(len(sites))] }
		runTrees(t, random, s, anySite, drawJob(t, random, anySite, 0))

		time.Sleep(time.Second)
		for _, site := range sites {
			for _, gate := range site.bounds[1:] {
				assert.Zero(t, gate.policy.State().Usage[0].Used, "a slot was never given back")
			}
		}
	})
}

func TestRandomTreesNeverOpenGatesThatAreInLayers(t *testing.T) {
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		root := drawGate(random, 5)
		s := scheduler.New(scheduler.WithPolicies(root.policy))
		var layers []site
		for depth := range mostDepth + 1 {
			gate := drawGate(random, 2)
			gate.neverLends = true
			layers = append(layers, site{s.Endpoint(strconv.Itoa(depth), gate.policy), []*bound{root, gate}})
		}
		runTrees(t, random, s, func(depth int) site { return layers[depth] }, nil)
	})
}
