package promises_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

// This file checks the promise of fair shares. That takes thousands of jobs, which the checker's models
// could not follow, so these scripts have a player and a bound of their own.

// These themes give the checker both sides of the promise: costs so alike that siblings must take turns, and so
// unlike that they must not, while every other promise holds.
func init() {
	steps := slices.DeleteFunc(slices.Clone(commonSteps), func(kind stepKind) bool { return kind == settleStep })
	equal, skewed := smallScale, smallScale
	equal.costs = []int64{1}
	skewed.sizes, skewed.costs, skewed.actuals = []int64{50, 60, 100}, []int64{1, 50, 1, 25, 0}, []int64{0, 1, 50, 200}
	themes = append(themes, &theme{
		name: "equal costs", calls: jobCalls, steps: steps, policies: allPolicies, contexts: allContexts,
		scale: equal, places: anyTree, runningLimits: occasionalLimit, queueLimits: noLimit,
		situations: []string{"turns among siblings"},
	}, &theme{
		name: "skewed costs", calls: jobCalls, steps: commonSteps, policies: allPolicies, contexts: allContexts,
		scale: skewed, places: anyTree, runningLimits: occasionalLimit, queueLimits: noLimit,
		situations: []string{"order among siblings", "settled"},
	})
}

// A shareScript is some siblings under one limit, which always has more jobs than it can admit.
type shareScript struct {
	Limit    spec
	Depth    int  // how many endpoints lie between the limit and the siblings
	Keys     bool // whether the siblings are keys, and not endpoints
	Siblings []siblingSpec
}

type siblingSpec struct {
	Weight    float64
	Costs     []int64 // its jobs state these in rotation
	SettlesBy float64 // what they really cost, as a multiple of that
	Priority  int

	JoinsAt, LeavesAt int // in seconds
}

const (
	shareSeconds = 30
	shareSlots   = 2   // of a gate, which bounds the jobs that have yet to settle
	sharePerSec  = 200 // of the limit
)

func drawShareScript(t *rapid.T) shareScript {
	s := shareScript{Depth: oneOf(t, 0, 1, 2), Keys: oneOf(t, true, false)}
	s.Limit = spec{Kind: oneOf(t, rateKind, dripKind, windowsKind), Tokens: oneOf(t, true, false), Size: oneOf[int64](t, 200, 1000)}
	s.Limit.Spans = []span{{Kind: oneOf(t, rollingSpan, fixedSpan)}}
	for range oneOf(t, 2, 3, 5) {
		s.Siblings = append(s.Siblings, siblingSpec{
			Weight:    oneOf(t, 1, 1, 2, 0.25, 10),
			Costs:     oneOf(t, []int64{1}, []int64{50}, []int64{7}, []int64{1, 50}, []int64{0, 3, 20}),
			SettlesBy: oneOf(t, 1, 1, 1, 0.5, 3),
			Priority:  oneOf(t, 0, 0, 0, 0, 0, 1),
			JoinsAt:   oneOf(t, 0, 0, 3, 10),
			LeavesAt:  oneOf(t, shareSeconds, shareSeconds, 15),
		})
	}
	return s
}

func (s *shareScript) policy() policy.Policy {
	var limit policy.Policy
	switch size := s.Limit.Size; s.Limit.Kind {
	case rateKind:
		limit = policy.NewRate(quota.Limit{Count: sharePerSec, Per: time.Second}, size)
	case dripKind:
		limit = policy.NewDrip(sharePerSec, time.Second, size)
	default:
		per := time.Duration(size/sharePerSec) * time.Second
		limit = policy.NewWindows(quota.Limit{Count: size, Per: per, Fixed: s.Limit.Spans[0].Kind == fixedSpan})
	}
	return policy.Chain(policy.NewGate(shareSlots, 0), policy.InUnit(unit(s.Limit.Tokens), limit))
}

// play returns what each sibling has spent by the end of each second.
func (s *shareScript) play(t *testing.T) (spentBy [][]float64) {
	synctest.Test(t, func(t *testing.T) {
		sched := scheduler.New()
		defer sched.Close()
		parent := sched.Endpoint("limited", s.policy())
		for range s.Depth {
			parent = parent.Endpoint("below")
		}
		keys := parent.PerKey("keys", func(string) (policy.Policy, error) { return nil, nil })

		var mu sync.Mutex
		spent := make([]float64, len(s.Siblings))
		var submit func(ctx context.Context, i, number int)
		submit = func(ctx context.Context, i, number int) {
			sibling, in := s.Siblings[i], unit(s.Limit.Tokens)
			to := keys.For(fmt.Sprint(i))
			if !s.Keys {
				to = parent.Endpoint(fmt.Sprint(i))
			}
			stated := sibling.Costs[number%len(sibling.Costs)]
			actual := math.Ceil(float64(stated) * sibling.SettlesBy)
			scheduler.Submit(ctx, to, func(jobCtx context.Context) (int, error) {
				mu.Lock()
				spent[i] += actual
				mu.Unlock()
				submit(ctx, i, number+1)
				return 0, scheduler.Settle(jobCtx, in, int64(actual))
			}, scheduler.CostIn(in, stated), scheduler.Weight(sibling.Weight), scheduler.Priority(sibling.Priority))
		}

		leave := make([]context.CancelFunc, len(s.Siblings))
		for second := range shareSeconds {
			sched.Pause()
			for i, sibling := range s.Siblings {
				switch second {
				case sibling.JoinsAt:
					var ctx context.Context
					ctx, leave[i] = context.WithCancel(t.Context())
					for number := range shareSlots + 1 { // so that one always waits
						submit(ctx, i, number)
					}
				case sibling.LeavesAt:
					leave[i]()
				}
			}
			synctest.Wait()
			sched.Resume()
			time.Sleep(time.Second)
			synctest.Wait()
			mu.Lock()
			spentBy = append(spentBy, slices.Clone(spent))
			mu.Unlock()
		}
	})
	return spentBy
}

// slack returns how far the sibling's service, divided by its weight, may be from its share at any moment. That is one
// job for the order, and one for each slot in which a job may have yet to settle.
func (s siblingSpec) slack() float64 {
	largest := float64(slices.Max(s.Costs))
	unsettled := shareSlots * math.Ceil(largest*math.Abs(s.SettlesBy-1))
	return (largest + unsettled) / s.Weight
}

// untilScarce returns how much of a burst may be spent before the limit is known to be scarce.
func (s *shareScript) untilScarce() float64 { return float64(s.Limit.Size) / 30 }

// Over any time in which two siblings of one priority both wait, their service divided by their weights is the same,
// apart from each one's slack at the start and at the end.
func TestSharesStayWithinTheirBound(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := drawShareScript(rt)
		spentBy := s.play(t)
		for i, a := range s.Siblings {
			for k, b := range s.Siblings[:i] {
				var leads []float64
				for _, spent := range spentBy[max(a.JoinsAt, b.JoinsAt, 1)-1 : min(a.LeavesAt, b.LeavesAt)] {
					leads = append(leads, spent[i]/a.Weight-spent[k]/b.Weight)
				}
				if a.Priority == b.Priority {
					// The outer test fails too, since rapid prints nothing if a race does not recur.
					gap, bound := slices.Max(leads)-slices.Min(leads), 2*(a.slack()+b.slack())+s.untilScarce()/min(a.Weight, b.Weight)
					if !assert.LessOrEqual(t, gap, bound, "siblings %d and %d of %+v: %v", i, k, s, leads) {
						rt.FailNow()
					}
				}
			}
		}
	})
}
