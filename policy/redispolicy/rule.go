package redispolicy

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// remoteRule stands on a job's path in place of one source, and admits jobs from its member's grant.
//
// A member has a rule for each source, and not one for them all, so that each can have its
// source's name and unit. Errors and statistics then read as they would for the local policy.
// A job passes through all of a member's rules, and one grant covers them all.
type remoteRule struct {
	admit.Single
	meter    *admit.Meter
	member   *member
	follower admit.Follower // hears of a Set on the source

	// ownsCredit is set on the rule of the member's Tracker, whose counters include the credit.
	ownsCredit bool

	// inheritedAt is when the rule was last given a member that had counted its resource already. See trade.go.
	inheritedAt quota.Instant

	// counters has those of the member's counters that come from this rule's source. Receipts
	// keep the slice, so it is replaced and never changed in place.
	counters []*counter

	currentReceipt *receipt           // of the latest job to start, or nil
	receipts       map[int64]*receipt // of the running jobs, by number
	receiptCount   int64              // of all that it has issued, to number them
}

var _ admit.Remote = (*remoteRule)(nil)

func newRemoteRule(m *member, src source) *remoteRule {
	local := src.meter.Kind
	r := &remoteRule{member: m, inheritedAt: quota.Always, receipts: map[int64]*receipt{}}
	r.meter = admit.MeterOf(&r.Single)
	r.meter.Kind = &admit.Kind{Name: local.Name, Holds: local.Holds, Tracks: local.Tracks, Flat: local.Flat, Remote: true}
	r.meter.Rule = r
	// A second Tracker in the chain would get the same answers, so only the first has credit.
	if local.Tracks && m.tracker == nil {
		r.ownsCredit = true
		m.tracker = newSharedTracker(src.meter)
	}
	return r
}

// isFirst reports whether this is the member's first rule. That one does whatever the member
// must do only once for each job.
func (r *remoteRule) isFirst() bool { return r == r.member.rules[0] }

// Check implements [admit.Rule]. It leaves the job's cost in each counter's jobCost, where Ask
// and Take find it.
func (r *remoteRule) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	m := r.member
	m.activeAt = now
	if r.ownsCredit {
		r.addCreditCountersFor(c.Costs)
	}
	for _, k := range r.counters {
		cost := r.cost(k, c)
		if cost > k.capacity {
			return admit.TooCostly(cost, k.capacity, k.limit)
		}
		k.jobCost = min(cost, maxAmount)
	}
	switch {
	case now < m.pausedUntil:
		return quota.Verdict{Answer: quota.NotBefore, At: m.pausedUntil}
	case m.grant.covers(now, r.counters):
		return quota.Verdict{}
	case m.inOutage():
		return m.checkInOutage(now, r.counters)
	}
	return checkRefusals(now, c, r.counters)
}

// cost returns what a claim costs one of the rule's counters.
func (r *remoteRule) cost(k *counter, c *quota.Claim) int64 {
	switch {
	case k.Kind == kindGate && c.Slotless:
		return 0
	case k.Kind == kindGate:
		return 1
	case k.Kind == kindCredit:
		return r.member.tracker.price(k.unit, c.Costs)
	}
	return c.Cost
}

// Ask implements [admit.Remote].
func (r *remoteRule) Ask(now quota.Instant, c *quota.Claim, d admit.Demand) {
	if r.isFirst() {
		r.member.askForGrant(now, c, d)
	}
}

// Take implements [admit.Rule].
func (r *remoteRule) Take(now quota.Instant, c *quota.Claim) {
	c.Mark = r.issueReceipt()
	if r.ownsCredit {
		r.journalDeparture(now, c)
	}
	for _, k := range r.counters {
		k.take(now, c)
	}
	if r.isFirst() {
		m := r.member
		m.grant.noteStart(now)
		m.noteJobStoppedWaiting(now)
		m.reportSoon(now)
	}
}

// Update implements [admit.Rule].
func (r *remoteRule) Update(now quota.Instant, c *quota.Claim, e *quota.Event) (changed bool) {
	m := r.member
	receipt := r.receipts[c.Mark]

	// An event is urgent if the fleet may now have more room, or less, than it expects.
	urgent := false
	for i, k := range receipt.counters {
		freedRoom := k.update(now, c, e, receipt, r.charged(receipt, i, c), m.calls.firstSentAt)
		urgent = urgent || freedRoom
	}
	if r.ownsCredit {
		journaled := r.updateCredit(now, c, e, receipt)
		urgent = urgent || journaled
	}
	if e.Kind == quota.Ended {
		r.returnReceipt(receipt)
	}
	if e.Paused && e.Resume > m.pausedUntil {
		m.pausedUntil = e.Resume
		m.calls.pauseUnreported = true
		m.dropGrant()
		urgent = true
	}

	m.activeAt = now
	if urgent {
		m.forgetRefusals()
		m.reportNow(now)
	} else {
		m.reportSoon(now)
	}
	// During an outage, any event may have made room in a local share.
	return urgent || m.inOutage()
}

// Stayed implements [admit.Remote].
func (r *remoteRule) Stayed(now quota.Instant) { r.member.joinWaitlist(now) }

// Deserted implements [admit.Remote].
func (r *remoteRule) Deserted() { r.member.noteJobStoppedWaiting(r.meter.Now()) }

// Withdraw implements [admit.Remote].
func (r *remoteRule) Withdraw(now quota.Instant) admit.Delivery { return r.member.withdraw(now) }

// PausedUntil implements [admit.Remote].
func (r *remoteRule) PausedUntil() quota.Instant { return r.member.pausedUntil }

// Slots returns how many jobs the rule lets run at once if its source is a gate, and otherwise 0.
func (r *remoteRule) Slots() int64 {
	if len(r.counters) == 0 || r.counters[0].Kind != kindGate {
		return 0
	}
	return r.counters[0].capacity
}

// State implements [admit.Rule].
func (r *remoteRule) State(now quota.Instant) quota.State {
	m := r.member
	state := quota.State{Recovery: max(m.pausedUntil.Sub(now), 0)}
	if m.inOutage() {
		state.Fault = m.outage.fault.Error()
	}
	for _, k := range r.counters {
		state.Recovery = max(state.Recovery, k.recoveredAt.Sub(now))

		// What the server has yet to count as spent needs the whole refill time to come back.
		willReport := k.hasUnreportedSpend() && !m.outage.clientClosed
		if k.inFlight > 0 || willReport {
			state.Recovery = max(state.Recovery, k.fullRefillTime(), grantLife)
		}
		if k.Kind != kindCredit {
			state.Usage = append(state.Usage, k.usage(now))
		}
	}
	return state
}
