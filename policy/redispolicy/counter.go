package redispolicy

import (
	"cmp"

	"github.com/sluice/sluice/quota"
)

// counter is a member's side of one of the key's counters. An amount passes through these fields:
//
//	granted    the server has granted it, and no job has used it
//	inFlight   a job has started, and its request may not have reached the API yet
//	unsent     it is spent, and the next call will say so
//	sent       a call has said so, and awaits its reply
//
// The server counts all of it in the member's hold until that call arrives. A bucket skips
// inFlight, since it counts a job from its start.
type counter struct {
	counterSpec

	jobCost   int64 // of the job that was checked last
	askedCost int64 // of the job that the server was asked about last

	granted  int64
	inFlight int64 // for a gate, the slots of running jobs
	unsent   spend
	sent     spend

	// arrivals tracks when each request in flight has surely arrived. It is a rolling window of no
	// length, so it counts a request only until then.
	arrivals quota.Rolling

	// These fields are from the latest reply.
	held         int64 // what the server holds for this member
	fleetUse     int64 // everything else that the server counts
	fleetCap     int64 // the capacity that binds the fleet, which another member may have lowered
	nextRefillAt quota.Instant
	recoveredAt  quota.Instant // when all of the use has come back

	// These are from the latest reply too, for a credit counter. See script/credit.lua.
	credit     int64
	totalSpent int64

	refusal    refusal     // the latest in which this counter held the job
	localShare *localShare // nil except during an outage
}

// spend is what one call reports of a counter.
type spend struct {
	n       int64
	at      quota.Instant // when the last of n was spent
	refunds []refund
	credit  *creditUpdate

	// mayBeEarlier means that some of n had a margin, and so may have reached the API before at.
	mayBeEarlier bool
}

func (s *spend) empty() bool { return s.n == 0 && len(s.refunds) == 0 && s.credit == nil }

// refund gives back part of an earlier spend.
type refund struct {
	n         int64
	report    *reportStatus // of the call that reported the job
	arrivedAt quota.Instant // of the job's request, if the counter counts from arrival
}

// countsFromArrival reports whether the counter counts a request from when it reaches the API,
// and not from when its job starts.
func (k *counter) countsFromArrival() bool {
	return k.Kind == kindRolling || k.Kind == kindFixed || k.Kind == kindCredit
}

// take charges the job that was just checked.
func (k *counter) take(now quota.Instant, c *quota.Claim) {
	k.granted = max(k.granted-k.jobCost, 0) // A job that runs on a local share has no grant.
	switch {
	case k.Kind == kindGate:
		k.inFlight += k.jobCost
	case k.countsFromArrival() && c.Seen > now:
		k.inFlight += k.jobCost
		k.arrivals.Take(now, &quota.Claim{Cost: k.jobCost, Sent: c.Sent, Seen: c.Seen})
		k.countArrivals(now)
	default:
		k.spend(now, k.jobCost)
	}
}

// spend adds n to the next report.
func (k *counter) spend(now quota.Instant, n int64) {
	if n <= 0 {
		return
	}
	k.unsent.n = min(k.unsent.n+n, maxAmount)
	k.unsent.at = now
	if k.localShare != nil {
		k.localShare.take(now, n)
	}
}

// countArrivals spends the requests in flight that have surely arrived by now. It returns when
// the next one will have, or Forever.
func (k *counter) countArrivals(now quota.Instant) (next quota.Instant) {
	if !k.countsFromArrival() || k.inFlight == 0 {
		return quota.Forever
	}
	still := k.arrivals.Usage(now)
	arrived := k.inFlight - still.Used
	k.spend(now, arrived)
	if arrived > 0 && k.margin > 0 {
		k.unsent.mayBeEarlier = true
	}
	k.inFlight = still.Used
	if still.Left == 0 {
		return quota.Forever
	}
	return now.Add(still.Left)
}

// update applies an event of a job that the counter has charged cost. sealedAt is when the
// member's latest report was sealed. It reports whether the fleet has more room than it expects.
func (k *counter) update(now quota.Instant, c *quota.Claim, e *quota.Event, r *receipt, cost int64, sealedAt quota.Instant) (freedRoom bool) {
	change := k.costChange(e, cost)
	switch {
	case k.Kind == kindGate:
		if e.Kind != quota.Ended || cost == 0 {
			return false
		}
		// The server counts a freed slot as spent for the gate's cooldown, which may be zero.
		k.inFlight--
		k.spend(now, 1)
		return true
	case !k.countsFromArrival():
		return k.settle(now, change, refund{report: r.report}, r.report.sent)
	}

	k.countArrivals(now)
	arrivedAt := min(c.Seen, c.Sent.Add(k.margin))
	wholeCost := refund{n: cost, report: r.report, arrivedAt: arrivedAt}
	reported := r.report.sent && arrivedAt <= sealedAt
	switch {
	case arrivedAt > now: // The request is still in flight.
		k.inFlight += change
	case e.Kind == quota.Unsent, e.Kind == quota.Sent: // It was taken to have arrived, but leaves later.
		k.giveBack(wholeCost, reported)
		k.inFlight += cost
	case k.Kind == kindCredit:
		// Only the API's next answer can show that a request cost less, so this adds but never refunds.
		k.spend(now, change)
		return false
	default:
		return k.settle(now, change, wholeCost, reported)
	}
	k.arrivals.Update(now, &quota.Claim{Cost: cost, Sent: c.Sent, Seen: c.Seen}, &quota.Event{Kind: e.Kind, Change: change})
	k.countArrivals(now)
	return change < 0
}

// costChange returns by how much an event changes the cost that a job was charged.
func (k *counter) costChange(e *quota.Event, cost int64) int64 {
	switch {
	case e.Kind != quota.Settled:
		return 0
	case k.Kind != kindCredit:
		return min(cost+e.Change, maxAmount) - cost
	case quota.SameUnit(k.unit, e.Actual.Unit):
		return min(e.Actual.N, maxAmount) - cost
	}
	return 0
}

// settle corrects a spend by change, and reports whether that gave something back. r identifies
// the spend, and reported says whether a call has had it.
func (k *counter) settle(now quota.Instant, change int64, r refund, reported bool) (refunded bool) {
	if change >= 0 {
		k.spend(now, change)
		return false
	}
	r.n = -change
	k.giveBack(r, reported)
	return true
}

// giveBack undoes part of a spend. If no call has had the spend yet, the server need never know.
// Credit that a call has had is not refunded, because only the API's answers may raise it.
func (k *counter) giveBack(r refund, reported bool) {
	switch {
	case !reported:
		k.unsent.n = max(k.unsent.n-r.n, 0)
	case k.Kind != kindCredit:
		k.unsent.refunds = append(k.unsent.refunds, r)
	}
}

// applyStatus applies a reply. held is what the server now holds for the member.
func (k *counter) applyStatus(now quota.Instant, status *counterStatus, held int64) {
	k.sent = spend{}
	k.held = held
	k.fleetUse = max(status.used-held, 0)
	k.fleetCap = status.capacity
	k.nextRefillAt = now.Add(status.nextRefill)
	k.recoveredAt = now.Add(status.recovery)
	if k.Kind == kindCredit {
		k.credit = -status.used
		k.totalSpent = status.totalSpent
	}
}

// metered reports whether this is a credit counter that limits the fleet. One that limits nothing
// starts with a credit of maxAmount.
func (k *counter) metered() bool { return k.Kind == kindCredit && k.credit < maxAmount/2 }

// toHold returns what the server must go on holding for the member. That includes unsent, which
// only a repeated call leaves out of its report.
func (k *counter) toHold() int64 { return k.granted + k.inFlight + k.unsent.n }

// hasUnreportedSpend reports whether the server has yet to confirm a spend, a refund or an answer.
func (k *counter) hasUnreportedSpend() bool { return !k.unsent.empty() || !k.sent.empty() }

// needsReport reports whether a call would change the server's counter.
func (k *counter) needsReport() bool { return k.hasUnreportedSpend() || k.toHold() != k.held }

// spentExactlyItsHold reports whether all that there is to report is that the whole hold was spent.
func (k *counter) spentExactlyItsHold() bool {
	nothingElse := k.toHold() == k.held && len(k.unsent.refunds) == 0
	return k.held > 0 && k.unsent.n == k.held && nothingElse
}

// unreportedSpendStillCounts reports whether a spend that the server has not confirmed may still
// count against the limit. It assumes the worst: that the limit was used up before the spend.
func (k *counter) unreportedSpendStillCounts(now quota.Instant) bool {
	refillTime := k.refillTime(k.Cap + k.unsent.n + k.sent.n)
	counts := func(s spend) bool {
		backAt := s.at.Add(refillTime)
		if k.limit.Calendar != nil { // A month may be longer than its Per.
			_, end := k.limit.WindowAt(s.at)
			backAt = max(backAt, end)
		}
		return s.n > 0 && now < backAt
	}
	return counts(k.unsent) || counts(k.sent)
}

// usage returns the fleet's use as of the latest reply, plus what the member has used since.
func (k *counter) usage(now quota.Instant) quota.Usage {
	u := quota.Usage{Limit: k.limit, Capacity: k.capacity, Used: k.inFlight, Margin: k.margin}
	switch k.Kind {
	case kindGate:
		u.Cooldown = k.per
	case kindRate:
		u.Refill = quota.RefillEvenly
	case kindRolling:
		u.Refill = quota.RefillAsSpent
		u.UntilEmpty = max(k.recoveredAt.Sub(now), 0)
	}
	if k.per > 0 { // Under a gate with no cooldown, a slot is free as soon as it is spent.
		u.Used += k.unsent.n + k.sent.n
	}
	if now < k.recoveredAt {
		u.Used += k.fleetUse
		u.Left = max(k.nextRefillAt.Sub(now), 0)
		if k.fleetCap < k.Cap {
			u.Capacity = k.fleetCap
		}
	}
	if k.limit.Calendar != nil { // Its window is known even while nothing is used.
		start, end := k.limit.WindowAt(now)
		u.Start = start.Time()
		u.Left = cmp.Or(u.Left, end.Sub(now))
	}
	return u
}
