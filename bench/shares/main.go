// Command shares prints what two tenants get of one quota, with fair shares and with plain turns.
//
//	go run ./bench/shares
//
// It runs on virtual time. One tenant's jobs cost 100 tokens and the other's 5,000. Both always have jobs waiting, and
// each job takes 100 ms. For plain turns, each job's weight is its real cost in the unit that binds, which cancels that cost.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/bench/internal/report"
	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/quota"
	"github.com/sluice/sluice/scheduler"
)

const (
	smallCost, bigCost = 100, 5000
	jobTime            = 100 * time.Millisecond
	runTime            = 10*time.Minute - time.Second // it ends before an eleventh window opens
	tokensASecond      = 10_000
	startsASecond      = 10

	tolerance = 0.02 // of a share
	fullUse   = 0.97 // of a quota
)

// row is one comparison.
type row struct {
	name   string
	limit  func() policy.Policy
	starts bool // whether starts bind, and not tokens

	smallWeight float64 // 0 means 1
	bigStates   int64   // what the big jobs state before they settle; 0 means their real cost
}

func tokenRate(perSecond int64) policy.Policy {
	return policy.InUnit("tokens", policy.NewRate(quota.Limit{Count: perSecond, Per: time.Second}, 2*perSecond))
}

func tokenWindow(fixed bool) policy.Policy {
	return policy.InUnit("tokens", policy.NewWindows(quota.Limit{Count: 60 * tokensASecond, Per: time.Minute, Fixed: fixed}))
}

func scarceTokens() policy.Policy { return tokenRate(tokensASecond) }

func withPlentyOfTokens(p policy.Policy) policy.Policy {
	return policy.Chain(p, tokenRate(100*tokensASecond))
}

var rows = []row{
	{name: "Rate of tokens", limit: scarceTokens},
	{name: "Drip of tokens", limit: func() policy.Policy {
		return policy.InUnit("tokens", policy.NewDrip(tokensASecond, time.Second, 2*tokensASecond))
	}},
	{name: "Rolling window of tokens", limit: func() policy.Policy { return tokenWindow(false) }},
	{name: "Fixed window of tokens, and a gate of 16", limit: func() policy.Policy {
		return policy.Chain(tokenWindow(true), policy.NewGate(16, 0))
	}},
	{name: "Rate of tokens; the small jobs weigh 3", limit: scarceTokens, smallWeight: 3},
	{name: "Rate of tokens; the big jobs state 500", limit: scarceTokens, bigStates: 500},
	{name: "Rate of requests; tokens plentiful", starts: true, limit: func() policy.Policy {
		return withPlentyOfTokens(policy.NewRate(quota.Limit{Count: startsASecond, Per: time.Second}, 1))
	}},
	{name: "Gate of 1; tokens plentiful", starts: true, limit: func() policy.Policy { return withPlentyOfTokens(policy.NewGate(1, 0)) }},
}

// tenant always has jobs waiting, and counts those that start.
type tenant struct {
	to           scheduler.Target
	states, cost int64
	weight       float64
	starts       atomic.Int64
}

func (tn *tenant) submit() {
	scheduler.Submit(context.Background(), tn.to, func(ctx context.Context) (int, error) {
		tn.starts.Add(1)
		time.Sleep(jobTime)
		tn.submit()
		return 0, scheduler.Settle(ctx, "tokens", tn.cost)
	}, scheduler.CostIn("tokens", tn.states), scheduler.Weight(tn.weight))
}

// play returns the small tenant's share of the unit that binds, and how much of that unit's quota was used.
func (r row) play(t *testing.T, plainTurns bool) (share, used float64) {
	synctest.Test(t, func(*testing.T) {
		s := scheduler.New(scheduler.WithPolicies(r.limit()))
		keys := s.PerKey("tenant", func(string) (policy.Policy, error) { return nil, nil })
		small := &tenant{to: keys.For("small"), states: smallCost, cost: smallCost, weight: cmp.Or(r.smallWeight, 1)}
		big := &tenant{to: keys.For("big"), states: cmp.Or(r.bigStates, bigCost), cost: bigCost, weight: 1}
		if plainTurns && !r.starts {
			small.weight, big.weight = smallCost, bigCost
		}
		s.Pause()
		for range 60 * tokensASecond / smallCost { // enough to take a whole window
			small.submit()
			big.submit()
		}
		s.Resume()
		time.Sleep(runTime)
		s.Close()
		time.Sleep(jobTime)

		ofSmall, ofBig, supply := float64(small.starts.Load()), float64(big.starts.Load()), float64(startsASecond)
		if !r.starts {
			ofSmall, ofBig, supply = ofSmall*smallCost, ofBig*bigCost, tokensASecond
		}
		share, used = ofSmall/(ofSmall+ofBig), (ofSmall+ofBig)/(supply*runTime.Seconds())
	})
	return share, used
}

func percent(part float64) string { return fmt.Sprintf("%.1f%%", 100*part) }

// compare writes the table, and fails t for each row that misses its target.
func compare(t *testing.T, w io.Writer) {
	var lines [][]string
	for _, r := range rows {
		weight := cmp.Or(r.smallWeight, 1)
		due := weight / (weight + 1)
		inTurn, _ := r.play(t, true)
		share, used := r.play(t, false)
		var missed []string
		if math.Abs(share-due) > tolerance {
			missed = append(missed, "share")
		}
		if used < fullUse {
			missed = append(missed, "use")
		}
		if missed != nil {
			t.Errorf("%s: missed %v", r.name, missed)
		}
		lines = append(lines, []string{r.name, percent(due), percent(inTurn), percent(share), percent(used), report.Met(missed)})
	}
	report.Table(w, []string{"What binds", "Small tenant's due", "With plain turns", "With fair shares", "Quota used", "Met"}, lines)
}

// Virtual time is to be had only inside a test.
func main() {
	matchAll := func(string, string) (bool, error) { return true, nil }
	testing.Main(matchAll, []testing.InternalTest{{Name: "shares", F: func(t *testing.T) { compare(t, os.Stdout) }}}, nil, nil)
}
