package redispolicy

import (
	"slices"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/replan"
	"github.com/sluice/sluice/quota"
)

// When a key is rebuilt, its builder shares a new policy under the old name. If that were one more member of the fleet,
// the running jobs would be counted twice, and the old member's limits would bind for another lease. So the two policies
// trade members. To the server it is as if a Set had changed the old one.

var (
	_ replan.Fleet    = (*remoteRule)(nil)
	_ admit.Trader    = (*remoteRule)(nil)
	_ admit.Backdater = (*remoteRule)(nil)
)

// canTrade reports whether two members could stand in for each other.
func (m *member) canTrade(other *member) bool {
	return m.client == other.client && m.key == other.key
}

// CanTrade implements [admit.Trader].
func (r *remoteRule) CanTrade(other admit.Rule) bool {
	o, ok := other.(*remoteRule)
	return ok && r.member.canTrade(o.member) && r.ownsCredit == o.ownsCredit
}

// Trade implements [admit.Trader]. What the rules have counted is in their members, so only receipts are left to swap.
func (r *remoteRule) Trade(_ quota.Instant, other admit.Rule) {
	o := other.(*remoteRule)
	r.receipts, o.receipts = o.receipts, r.receipts
	r.receiptCount, o.receiptCount = o.receiptCount, r.receiptCount
}

// SwapMembership implements [replan.Fleet]. The first rules of the two policies act for the rest.
func (r *remoteRule) SwapMembership(now quota.Instant, old admit.Rule) {
	o, ok := old.(*remoteRule)
	if !ok || !r.isFirst() || !o.isFirst() || !r.member.canTrade(o.member) {
		return
	}
	// established is the member that the server knows, and spare the one that came with the new policy. From here on
	// established serves the new policy's rules, and spare the old one's.
	established, spare := o.member, r.member
	oldSpecs, newSpecs := established.specs(), spare.specs()
	wasCounted := func(k *counter) bool {
		return slices.ContainsFunc(oldSpecs, func(s counterSpec) bool { return s.sameResource(k.counterDef) })
	}
	for _, rule := range spare.rules {
		if slices.ContainsFunc(rule.counters, wasCounted) {
			rule.inheritedAt = now
		}
	}
	established.settings, spare.settings = spare.settings, established.settings
	established.rules, spare.rules = spare.rules, established.rules
	established.tradeTrackers(spare)
	established.serveRules(now, newSpecs)
	spare.serveRules(now, oldSpecs)
}

// specs returns what the member was last configured with.
func (m *member) specs() (specs []counterSpec) {
	for _, k := range m.counters {
		if k.Kind != kindCredit {
			specs = append(specs, k.counterSpec)
		}
	}
	return specs
}

// tradeTrackers gives each of two members the other's local Tracker, if any. If both have one, each member keeps its
// journal, and its values of InFleet and Peers. Those two are fields of the Tracker, so they are swapped in advance.
func (m *member) tradeTrackers(other *member) {
	mine, theirs := m.tracker, other.tracker
	if mine == nil || theirs == nil {
		m.tracker, other.tracker = theirs, mine
		return
	}
	mine.local.InFleet, theirs.local.InFleet = theirs.local.InFleet, mine.local.InFleet
	mine.local.Peers, theirs.local.Peers = theirs.local.Peers, mine.local.Peers
	mine.meter, theirs.meter = theirs.meter, mine.meter
	mine.local, theirs.local = theirs.local, mine.local
	mine.followLocal()
	theirs.followLocal()
}

func (t *sharedTracker) followLocal() {
	t.journal.local = t.local
	if t.journal.replay != nil {
		t.journal.replay.Follow(t.local)
	}
}

// serveRules fits the member to the rules that it has just been given.
func (m *member) serveRules(now quota.Instant, specs []counterSpec) {
	for _, r := range m.rules {
		r.member = m
	}
	creditOwner := slices.IndexFunc(m.rules, func(r *remoteRule) bool { return r.ownsCredit })
	m.counters = slices.DeleteFunc(slices.Clone(m.counters), func(k *counter) bool { return k.Kind == kindCredit && creditOwner < 0 })
	for _, k := range m.counters {
		if k.Kind == kindCredit {
			k.source = creditOwner
		}
	}
	m.reconfigure(now, specs)
}

// Backdate implements [admit.Backdater]. On the server, a new counter starts from the use of the member's old ones, which
// includes the running jobs. So those jobs are not charged again. They get a receipt, as every job must, but it names no
// spend, so the server gives them no refund.
func (r *remoteRule) Backdate(now quota.Instant, claims []*quota.Claim) bool {
	inheritedInThisRebuild := r.inheritedAt == now // all the steps of one change are given the same now
	if !inheritedInThisRebuild || r.meter.Kind.Holds {
		return false
	}
	counted := r.newReceipt()
	counted.report = &reportStatus{sent: true}
	counted.runningJobs = len(claims)
	r.receipts[counted.number] = counted
	for _, c := range claims {
		c.Mark = counted.number
	}
	return true
}
