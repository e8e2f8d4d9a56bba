package policytest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/policy"
	"github.com/sluice/sluice/policy/policytest"
	"github.com/sluice/sluice/quota"
)

func TestBuiltInPoliciesConform(t *testing.T) {
	minute := quota.Limit{Count: 7, Per: time.Minute}
	for name, newPolicy := range map[string]func() policy.Policy{
		"drip":    func() policy.Policy { return policy.NewDrip(5, time.Second, 2) },
		"rate":    func() policy.Policy { return policy.NewRate(minute, 3) },
		"rolling": func() policy.Policy { return policy.NewWindows(quota.Limit{Count: 3, Per: time.Second}, minute) },
		"fixed":   func() policy.Policy { return policy.NewWindows(quota.Limit{Count: 7, Per: time.Minute, Fixed: true}) },
		"calendar": func() policy.Policy {
			return policy.NewWindows(quota.Limit{Count: 50, Per: 24 * time.Hour, Calendar: time.UTC})
		},
		"unlimited":          func() policy.Policy { return policy.NewWindows(quota.Unlimited) },
		"gate":               func() policy.Policy { return policy.NewGate(3, 0) },
		"cooldown":           func() policy.Policy { return policy.NewGate(3, time.Second) },
		"tracker":            func() policy.Policy { return policy.NewTracker() },
		"documented tracker": func() policy.Policy { return policy.NewTracker(minute) },
		"chain in a unit": func() policy.Policy {
			return policy.InUnit("tokens", policy.Chain(policy.NewWindows(quota.Limit{Count: 1e6, Per: time.Minute}), policy.NewTracker()))
		},
	} {
		t.Run(name, func(t *testing.T) { policytest.Run(t, newPolicy) })
	}
}

// allowance is 4 a minute from the first hit, with refunds. It has the one bug named.
type allowance struct {
	bug  string
	used int64
	end  quota.Instant
	last *quota.Claim
}

func (a *allowance) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	if a.bug == "reads the clock" {
		now = quota.Instant(time.Now().UnixNano())
	}
	if now >= a.end {
		a.used = 0
	}
	fits := c.Cost <= 4-a.used
	switch {
	case a.bug == "unknown answer" && !fits:
		return quota.Verdict{Answer: 99}
	case a.bug == "overflows" && a.used+c.Cost <= 4:
		return quota.Verdict{}
	case c.Cost > 4 && a.bug == "no error":
		return quota.Verdict{Answer: quota.Never}
	case c.Cost > 4 && a.bug == "never says never":
		return quota.Verdict{Answer: quota.NotBefore, At: max(a.end, now.Add(time.Second))}
	case c.Cost > 4 || a.bug == "admits nothing":
		return quota.Verdict{Answer: quota.Never, Err: policy.ErrCostTooHigh}
	case fits && a.bug == "charges in Check":
		a.Take(now, c)
	case fits:
	case a.bug == "gives a duration":
		return quota.Verdict{Answer: quota.NotBefore, At: a.end - now}
	case a.bug == "names a late time":
		return quota.Verdict{Answer: quota.NotBefore, At: a.end.Add(time.Second)}
	case a.bug == "names no time":
		return quota.Verdict{Answer: quota.NotYet, At: quota.Forever}
	default:
		return quota.Verdict{Answer: quota.NotBefore, At: a.end}
	}
	return quota.Verdict{}
}

func (a *allowance) Take(now quota.Instant, c *quota.Claim) {
	if now >= a.end {
		a.end = now.Add(time.Minute)
	}
	a.used, a.last, c.Mark = a.used+c.Cost, c, int64(a.end)
	if a.bug == "writes the claim" {
		c.Costs[0].N++
	}
}

func (a *allowance) Update(_ quota.Instant, c *quota.Claim, e *quota.Event) bool {
	if a.bug == "panics" {
		_ = e.Report.Readings[0]
	}
	if mark := c.Mark; mark == int64(a.end) && (a.bug != "keeps the claim" || a.last.Mark == mark) {
		a.used += e.Change
	}
	return e.Change != 0 && a.bug != "refunds silently"
}

func (a *allowance) State(now quota.Instant) quota.State {
	recovery := max(a.end.Sub(now), 0)
	switch a.bug {
	case "resets in State":
		a.used = 0
	case "negative recovery":
		recovery = a.end.Sub(now)
	case "short recovery":
		recovery = max(recovery-time.Second, 0)
	case "constant recovery":
		recovery = time.Minute
	}
	return quota.State{Recovery: recovery}
}

// pair lets two jobs run at once. It has the one bug named.
type pair struct {
	bug     string
	running int
}

func (p *pair) Slots() int64 {
	if p.bug == "wrong Slots" {
		return 1
	}
	return 2
}

func (p *pair) Check(_ quota.Instant, c *quota.Claim) quota.Verdict {
	if p.running < 2 || c.Slotless && p.bug != "holds Slotless" {
		return quota.Verdict{}
	}
	return quota.Verdict{Answer: quota.NotYet, At: quota.Forever}
}

func (p *pair) Take(_ quota.Instant, c *quota.Claim) {
	if !c.Slotless || p.bug == "takes for Slotless" {
		p.running++
	}
}

func (p *pair) Update(_ quota.Instant, c *quota.Claim, e *quota.Event) bool {
	if e.Kind != quota.Ended || c.Slotless && p.bug != "frees for Slotless" || c.Cost == 0 && p.bug == "leaks slots" {
		return false
	}
	p.running--
	return p.bug != "frees silently"
}

func (*pair) State(quota.Instant) quota.State { return quota.State{} }

// ticket admits a job each second, with a grant from elsewhere.
type ticket struct {
	rest
	granted bool
}

func (k *ticket) Check(now quota.Instant, _ *quota.Claim) quota.Verdict {
	if now < k.until {
		return quota.Verdict{Answer: quota.NotBefore, At: k.until}
	}
	if k.granted {
		return quota.Verdict{}
	}
	return quota.Verdict{Answer: quota.Pending}
}

func (k *ticket) Take(now quota.Instant, _ *quota.Claim) {
	k.granted, k.until = false, now.Add(time.Second)
}

type fetchedTicket struct {
	ticket
	bug   string
	owner *policy.Custom
}

func (k *fetchedTicket) Prepare(quota.Instant, *quota.Claim) {
	if k.bug != "never answers" {
		go k.owner.Change(func(quota.Instant) { k.granted = k.bug != "stays pending" })
	}
}

func newAllowance(bug string) policy.Policy {
	return policy.New(&allowance{bug: bug}, policy.Traits{Name: "mine"})
}

func newPair(bug string) policy.Policy {
	return policy.New(&pair{bug: bug}, policy.Traits{Name: "mine", Holds: bug != "lacks Holds"})
}

func newTicket(bug string) policy.Policy {
	if bug == "lacks Prepare" {
		return policy.New(new(ticket), policy.Traits{Name: "mine"})
	}
	k := &fetchedTicket{bug: bug}
	k.owner = policy.New(k, policy.Traits{Name: "mine"})
	return k.owner
}

func TestSoundRulesPassAndEachBugIsNamed(t *testing.T) {
	for name, family := range map[string]struct {
		build  func(bug string) policy.Policy
		faults map[string]string
	}{
		"allowance": {newAllowance, map[string]string{
			"unknown answer":    "unknown answer 99",
			"no error":          "Never with no Err",
			"gives a duration":  "not in the future",
			"panics":            "index out of range",
			"writes the claim":  "Take wrote to the claim",
			"keeps the claim":   "claim was used after",
			"charges in Check":  "extra Check",
			"resets in State":   "call to State",
			"names a late time": "before the time",
			"names no time":     "waits for ever",
			"refunds silently":  "did not report a change",
			"never says never":  "say Never",
			"admits nothing":    "does not admit",
			"reads the clock":   "not in the future",
			"overflows":         "overflows",
			"negative recovery": "negative Recovery",
			"short recovery":    "still remembers",
			"constant recovery": "never reaches 0",
		}},
		"pair": {newPair, map[string]string{
			"frees silently":     "did not report a change",
			"leaks slots":        "waits for ever",
			"wrong Slots":        "Slots is 1",
			"lacks Holds":        "must set Holds",
			"holds Slotless":     "Slotless claim waits",
			"frees for Slotless": "never took",
			"takes for Slotless": "only 1 after",
		}},
		"ticket": {newTicket, map[string]string{
			"lacks Prepare": "no Prepare method",
			"never answers": "no Change followed",
			"stays pending": "still Pending",
		}},
	} {
		check := func(t *testing.T, bug string) (err error) {
			synctest.Test(t, func(*testing.T) { err = policytest.Check(func() policy.Policy { return family.build(bug) }) })
			return err
		}
		t.Run(name, func(t *testing.T) { assert.NoError(t, check(t, "")) })
		for bug, want := range family.faults {
			t.Run(name+" "+bug, func(t *testing.T) { assert.ErrorContains(t, check(t, bug), want) })
		}
	}
}

func TestEveryMemberOfAChainIsChecked(t *testing.T) {
	err := policytest.Check(func() policy.Policy { return policy.Chain(policy.NewGate(1, 0), newAllowance("no error")) })
	assert.ErrorContains(t, err, `policy "mine"`)
}

func TestABoundaryIsPassedOver(t *testing.T) {
	behindBoundary := func(bug string) func() policy.Policy {
		return func() policy.Policy { return policy.Chain(policy.Boundary(), newAllowance(bug)) }
	}
	assert.NoError(t, policytest.Check(behindBoundary("")))
	assert.ErrorContains(t, policytest.Check(behindBoundary("no error")), "Never with no Err")
	assert.ErrorContains(t, policytest.Check(policy.Boundary), "no rule")
	assert.ErrorContains(t, policytest.Check(func() policy.Policy { return new(policy.Gate) }), "no rule")
}

func TestFactoryMustReturnANewPolicy(t *testing.T) {
	gate := policy.NewGate(1, 0)
	assert.ErrorContains(t, policytest.Check(func() policy.Policy { return gate }), "used before")
	assert.ErrorContains(t, policytest.Check(func() policy.Policy { return nil }), "nil")
}
