package track

// This file gives the readings of an answer to the quota models, and creates and drops the models.

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// readReport records a request's arrival, and takes in the readings of its answer. If the request
// was refused because a quota had too little left, it returns that quota's model. Of several such
// quotas it returns the last to refill.
func (l *Learner) readReport(now quota.Instant, req *request, e *quota.Event) (emptyQuota *quotaModel) {
	report := &e.Report
	// New models are made first, so that they see the request arrive as the others do.
	for i := range report.Readings {
		l.modelOf(&report.Readings[i], req)
	}
	if report.HasConsumed {
		l.readConsumed(now, req, report)
	}
	wasInFlight := req.inFlight
	l.requests.arrive(req)
	arrival := l.requests.arrivals
	for _, q := range l.models {
		if wasInFlight {
			q.arrive(now, req, report.Throttled)
		}
		if report.Throttled {
			q.forecast.removeRefused(q.charges[req.id].number)
		}
	}

	for i := range report.Readings {
		reading := &report.Readings[i]
		q := l.modelOf(reading, req)
		q.lastReported = arrival
		explainsRefusal := l.readQuota(now, req, q, reading, e)
		if explainsRefusal && (emptyQuota == nil || q.refilledAt() > emptyQuota.refilledAt()) {
			emptyQuota = q
		}
	}

	// The answer's silence about a quota says something too.
	kept := l.models[:0]
	for _, q := range l.models {
		owed := &q.charges[req.id]
		switch {
		case q.lastReported == arrival:
			// The answer was not silent about this one.
		case report.Throttled:
			// Some servers leave the counts out of a refusal. It is put down to a quota that had no credit.
			if len(report.Readings) == 0 && !report.Global && owed.withoutCredit {
				q.learnFromBareRefusal(now, req)
				emptyQuota = q
			}
		case !report.Unavailable && req.sentAt >= q.refilledAt():
			continue // the quota has had time to refill and is no longer reported, so it is dropped
		case wasInFlight:
			q.credit.addUnreported(owed.cost, arrival)
			q.forecast.markLost(owed.number)
		}
		kept = append(kept, q)
	}
	clear(l.models[len(kept):])
	l.models = kept
	return emptyQuota
}

// readQuota gives one reading to its model. It reports whether the reading explains a refusal,
// by showing that too little was left.
func (l *Learner) readQuota(now quota.Instant, req *request, q *quotaModel, r *quota.Reading, e *quota.Event) (explainsRefusal bool) {
	o := observation{
		charge:    q.charges[req.id],
		sentAt:    req.sentAt,
		heardAt:   now,
		sentAfter: req.sentAfter,
		arrival:   l.requests.arrivals,
		refused:   e.Report.Throttled,
		unordered: req.adopted || req.hadReport,
	}
	o.concurrentCost = q.credit.sent - o.arrivedBefore
	if req.adopted {
		o.sentAfter = 0
	}
	hasCount := o.readCounts(r, l.Documented, e.Time)
	o.readReset(r, e.Time)

	unit := q.reading.Unit
	limitDiffers := r.HasLimit && q.reading.HasLimit && r.Limit != q.reading.Limit
	isOnlyShown := e.Report.Unmetered || r.HasLimit && r.Limit <= 0
	usable := hasCount
	switch {
	case isOnlyShown:
		usable = false
	case o.refused && q.hasCounts && limitDiffers && q.credit.lowest() > 0:
		// The reading is of a second limit, which shows only when it refuses. The pacer learns that one.
		usable = false
	case strings.HasPrefix(unit, "priority"):
		// Anthropic does not refuse work beyond its priority allowance, but serves it at the standard tier.
		usable = false
	case strings.HasPrefix(unit, "concurrent"):
		usable = false
		if r.HasLimit {
			l.statedConcurrency = r.Limit
		} else if hasCount {
			l.statedConcurrency = max(l.statedConcurrency, o.left+1)
		}
	case !hasCount && o.limit > 0 && o.windowLength > 0:
		// The server states only a limit and a window, so the learner counts its own requests.
		usable = true
		o.hasReset = false
		o.left = clampAmount(o.limit - q.spent.since(o.windowStart()))
	}

	isCurrent := !q.hasCounts
	if usable {
		q.isNamed = e.Report.Bucket != ""
		isCurrent = q.learn(&o)
	}
	if isCurrent || isOnlyShown {
		q.shown = *r
		q.shown.Unit = unit
	}
	if isCurrent {
		q.reading = q.shown
	}
	return usable && hasCount && o.refused && o.left < q.depletion.need(o.price)
}

// readConsumed replaces what a request was charged with the cost that the server states.
func (l *Learner) readConsumed(now quota.Instant, req *request, report *quota.Report) {
	l.consumed, l.hasConsumed = report.Consumed, true
	for _, q := range l.models {
		if report.ConsumedUnit == "" || quota.SameUnit(report.ConsumedUnit, q.reading.Unit) {
			// One free request is no reason to think that the next will be free.
			q.defaultCost = max(clampAmount(report.Consumed), 1)
			q.reprice(now, req, report.Consumed)
		}
	}
}

// findModel returns the model of a reading's quota, or nil.
func (l *Learner) findModel(r *quota.Reading) *quotaModel {
	unit := UnitName(r.Unit)
	for _, q := range l.models {
		if q.reading.Name == r.Name && quota.SameUnit(q.reading.Unit, unit) {
			return q
		}
	}
	return nil
}

// modelOf returns the model of a reading's quota, which it creates if there is none. answered
// is the request that brought the reading.
func (l *Learner) modelOf(r *quota.Reading, answered *request) *quotaModel {
	if q := l.findModel(r); q != nil {
		return q
	}
	if len(l.models) == maxQuotas {
		stalest := slices.MinFunc(l.models, func(a, b *quotaModel) int { return cmp.Compare(a.lastReported, b.lastReported) })
		l.models = slices.DeleteFunc(l.models, func(q *quotaModel) bool { return q == stalest })
	}

	// The requests that are already under way draw on the new quota too.
	q := newQuotaModel(r.Name, UnitName(r.Unit))
	q.lastReported = l.requests.arrivals
	q.charges = make([]charge, len(l.requests.all))
	for _, req := range l.requests.all {
		if req.unanswered || req == answered {
			q.send(req)
			if !req.inFlight {
				q.arrive(req.sentAt, req, false)
			}
		}
	}
	l.models = append(l.models, q)
	return q
}

// UnitName returns the standard spelling of a reading's unit. No unit means requests.
func UnitName(unit string) string { return cmp.Or(admit.UnitName(unit), quota.Requests) }
