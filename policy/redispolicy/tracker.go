package redispolicy

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/track"
	"github.com/sluice/sluice/quota"
)

// This file prices the jobs of a shared Tracker, and passes their events to the credit (credit.go)
// and to the journal (journal.go).

// sharedTracker is a member's state for the Tracker that it shares.
type sharedTracker struct {
	// meter and local are the Tracker's own. The Tracker is on every path that the member is on,
	// so the member's lock guards them.
	meter *admit.Meter
	local *track.Learner

	journal    journal
	askedClaim quota.Claim // of the job that the server was asked about last
}

func newSharedTracker(tracker *admit.Meter) *sharedTracker {
	local := tracker.Rule.(interface{ Learner() *track.Learner }).Learner()
	return &sharedTracker{
		meter:      tracker,
		local:      local,
		journal:    journal{local: local},
		askedClaim: quota.Claim{Cost: 1, LastCall: quota.Forever},
	}
}

// price returns what a job with these costs is charged in one unit.
//
// An estimated cost is first corrected by the journal, because it takes the whole fleet's answers
// to show how far off estimates are. It is then charged double. The credit thus runs out early,
// and the rest of the quota is spent by probes, which are timed with a margin for error.
func (t *sharedTracker) price(unit string, costs []quota.Cost) int64 {
	n, _ := t.local.Price(unit, costs)
	estimated := slices.ContainsFunc(costs, func(cost quota.Cost) bool { return cost.Estimated && quota.SameUnit(cost.Unit, unit) })
	if !estimated {
		return n
	}
	if t.journal.replay != nil {
		if likely, known := t.journal.replay.Price(unit, costs); known {
			n = likely
		}
	}
	return 2 * n
}

// applyReply applies the part of a reply that is for a Tracker.
func (t *sharedTracker) applyReply(r *reply, newKey bool) {
	t.journal.applyReply(r, newKey)
	t.setFleetDecides(r.metered)
	t.local.Peers = r.members - 1
}

// setFleetDecides says whether the fleet's credit decides what may be spent. If not, the member's
// own Tracker does, as it must before any answer has had counts, and during an outage.
func (t *sharedTracker) setFleetDecides(fleetDecides bool) {
	if fleetDecides != t.local.InFleet {
		t.local.InFleet = fleetDecides
		t.meter.Wake()
	}
}

// journalDeparture adds the request of a job that is starting to the journal, if the job starts
// on the fleet's credit. Nobody may probe until the server has that entry, so it is reported at once.
func (r *remoteRule) journalDeparture(now quota.Instant, c *quota.Claim) {
	m := r.member
	leftEarlier := c.Start < now // The job began under another policy, and is being moved to this one.
	if !m.tracker.local.InFleet || leftEarlier || !m.grant.covers(now, r.counters) {
		return
	}
	e := newEntry(now, r.currentReceipt.number, c.Costs)
	e.Left = microsDown(time.Duration(m.calls.serverTime(now)))
	m.tracker.journal.add(e)
	r.currentReceipt.awaitsAnswer = true
	m.reportNow(now)
}

// updateCredit applies a job's event to its credit charges and to the journal. It reports whether
// it added to the journal, which the fleet should hear of at once.
func (r *remoteRule) updateCredit(now quota.Instant, c *quota.Claim, e *quota.Event, receipt *receipt) (journaled bool) {
	switch {
	case e.Kind == quota.Settled:
		for i, k := range receipt.counters {
			if k.Kind == kindCredit {
				receipt.credit[i].cost += k.costChange(e, receipt.credit[i].cost)
			}
		}
	case e.Kind == quota.Observed && e.Nearest: // Other readings are for a Tracker below this one.
		return r.applyAnswer(now, c, e, receipt)
	case e.Kind == quota.Sent, e.Kind == quota.Unsent: // The request is not over yet.
	case receipt.awaitsAnswer: // It is over, and has no answer for this Tracker.
		receipt.awaitsAnswer = false
		r.member.tracker.journal.add(newEntry(now, receipt.number, nil))
		return true
	}
	return false
}

// applyAnswer is updateCredit for an answer from the API.
func (r *remoteRule) applyAnswer(now quota.Instant, c *quota.Claim, e *quota.Event, receipt *receipt) (journaled bool) {
	t := r.member.tracker
	readings := slices.DeleteFunc(slices.Clone(e.Report.Readings), func(q quota.Reading) bool {
		return !q.HasRemaining || !t.local.Follows(&q)
	})
	for _, q := range readings {
		r.addCreditCounter(track.UnitName(q.Unit))
	}
	unmetered := e.Report.Unmetered && !e.Report.Throttled
	for _, k := range r.counters {
		switch {
		case k.Kind != kindCredit:
		case unmetered:
			k.unsent.credit = &creditUpdate{Unmetered: true}
		default:
			charge := receipt.creditChargeOf(k, r.member.calls.keyID)
			k.addCreditUpdate(t.tightestReading(now, e.Time, readings, k.unit, charge))
		}
	}

	if len(readings) == 0 && !t.local.InFleet && !receipt.awaitsAnswer {
		return false // An API that gives no counts needs no journal.
	}
	receipt.awaitsAnswer = false
	answered := newEntry(now, receipt.number, c.Costs)
	answered.Answer = newAnswer(now, c, e, readings)
	t.journal.add(answered)
	return true
}
