package track

// This file charges requests to a quota, as they leave and as they arrive.

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// price is what one request costs one quota.
type price struct {
	cost     int64
	stated   bool  // the job or the server stated the cost, so it is exact
	estimate int64 // the estimate that cost was worked out from, or 0 if there was none
}

// charge is a request's price, and how the quota stood when the request left.
type charge struct {
	price

	arrivedBefore int64         // the total cost of the requests that had arrived
	lowestBefore  int64         // the lowest recent count, or noCount
	withoutCredit bool          // there were counts, and the credit did not cover the request
	alone         bool          // no other request was in flight
	sincePrevious time.Duration // the time since the previous request left

	// These are for the forecast.
	number     uint64 // the request's number there
	open       int64  // its part of refunds.open, which is 0 once it has ended
	openBefore int64  // refunds.open when it left
}

// priceOf returns what a job with those costs is charged.
func (q *quotaModel) priceOf(costs []quota.Cost) price {
	for _, cost := range costs {
		if !quota.SameUnit(cost.Unit, q.reading.Unit) {
			continue
		}
		n := clampAmount(cost.N)
		if !cost.Estimated || n == 0 {
			return price{cost: n, stated: true}
		}
		likely := n
		if q.forecast.isCalibrated() {
			likely = q.forecast.calibration.correct(n)
		}
		if q.limit > 0 {
			likely = min(likely, q.limit) // an estimate must never be the reason that a job cannot run
		}
		return price{cost: likely, estimate: n}
	}
	return price{cost: q.defaultCost}
}

// usesForecast reports whether a job with that price is held by the forecast, and not by the credit.
func (q *quotaModel) usesForecast(p price) bool { return p.estimate > 0 && q.forecast.isCalibrated() }

// send charges a request that is leaving.
func (q *quotaModel) send(req *request) {
	for len(q.charges) <= req.id {
		q.charges = append(q.charges, charge{})
	}
	c := charge{
		price:         q.priceOf(req.costs),
		arrivedBefore: q.credit.arrived,
		lowestBefore:  q.credit.lowest(),
		alone:         q.credit.inFlight() == 0,
		sincePrevious: req.sentAt.Sub(q.lastSent),
	}
	if req.adopted {
		c.lowestBefore = noCount // it left before the counts that we have now
	}
	c.withoutCredit = c.lowestBefore != noCount && q.credit.left() < q.depletion.need(c.price)
	if c.withoutCredit {
		q.probeSentAt = min(q.probeSentAt, req.sentAt)
	}

	c.number = q.forecast.send(req.sentAt, c.price)
	q.forecast.closeRequest(req.sentAt, &q.charges[req.id]) // a job's next request ends its previous one
	q.forecast.openRequest(&c)

	q.charges[req.id] = c
	q.credit.sent += c.cost
	q.lastSent = max(q.lastSent, req.sentAt)
	gap := min(clampWait(c.sincePrevious), q.reserveWait)
	q.reserveWait = min(max(2*gap, firstProbeWait), maxProbeWait)
}

// arrive records that the server has dealt with a request. A refused request spends nothing.
func (q *quotaModel) arrive(now quota.Instant, req *request, refused bool) {
	cost := q.charges[req.id].cost
	q.credit.arrived += cost
	if !refused {
		q.recordSpent(now, req, cost)
	}
}

// recordSpent adds some of a request's cost to the history, if that cost is positive.
func (q *quotaModel) recordSpent(now quota.Instant, req *request, cost int64) {
	if cost > 0 {
		// The server had counted the request by the time that a refusal would have come back.
		countedBy := min(now, req.sentAt.Add(refusalTime))
		q.spent.add(countedBy, cost)
		q.spent.keepLast(q.limit)
	}
}

// reprice gives a request its exact cost, and returns by how much its charge has risen.
func (q *quotaModel) reprice(now quota.Instant, req *request, cost int64) (change int64) {
	c := &q.charges[req.id]
	change = clampAmount(cost) - c.cost
	c.price = price{cost: c.cost + change, stated: true}
	q.credit.sent += change
	if !req.inFlight {
		q.credit.arrived += change
		q.recordSpent(now, req, change)
	}
	return change
}
