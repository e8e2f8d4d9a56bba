package admit

import (
	"github.com/sluice/sluice/quota"
)

// Rule is a quota's arithmetic. policy.Rule documents its methods.
type Rule interface {
	Check(now quota.Instant, c *quota.Claim) quota.Verdict
	Take(now quota.Instant, c *quota.Claim)
	Update(now quota.Instant, c *quota.Claim, e *quota.Event) (changed bool)
	State(now quota.Instant) quota.State
}

// Kind is what is fixed about a rule.
type Kind struct {
	Name    string
	Holds   bool // it gives out slots, so it must see each job end
	Tracks  bool // it follows the server's readings
	Flat    bool // its answer does not depend on the cost
	Marks   bool // it keeps a note about each job, as any that is Foreign, Remote or Tracks may too
	Foreign bool // it is a user's code, inside a [Guard]
	Remote  bool // it implements [Remote]

	// Fits, if set, is a short cut for the commonest question. If it returns true, Check would
	// say yes to a cost of 1.
	//
	// Spend, if set, is a short cut for Limiter.Allow. It charges 1 for work that takes no time,
	// unless Check would refuse. A rule that has it must have a Fits that is exact.
	Fits, Spend func(r Rule, now quota.Instant) bool
}

// usesMarks reports whether the rule may keep a note about each job, in quota.Claim.Mark.
func (k *Kind) usesMarks() bool { return k.Marks || k.Foreign || k.Tracks || k.Remote }

// Meter is one quota: a rule, and those who wait for it. Its Lock guards it. There may be one for
// each of a million keys, so whatever few meters need is behind a pointer.
type Meter struct {
	Lock
	Rule Rule
	Kind *Kind

	running int32 // permits that were charged here and have not ended
	stages  int32 // how many stages have it

	costs costHistory // what recent attempts stated here, and what they settled at

	lineage   *lineage   // nil until it is saved, restored or shared
	waiters   *waiters   // nil until someone waits
	followers *followers // nil until something follows its settings
}

// Snapshot returns the rule's state.
func (m *Meter) Snapshot(now quota.Instant) quota.State {
	state := m.Rule.State(now)
	state.Policy = m.Kind.Name
	return state
}

// Running reports whether any work that was charged here may yet change the quota.
func (m *Meter) Running() bool { return m.running > 0 }

// endRunning counts one fewer running permit. After the last, no refund can shorten a wait, so a
// waiter may now be sure to miss its deadline. The waiters therefore ask again.
func (m *Meter) endRunning() {
	m.running--
	if m.running == 0 && m.waiters != nil {
		m.Wake()
	}
}
