package track

// This file works out when an empty quota is due to have room again.

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// knowsRefill reports whether the model can tell when the quota comes back once it is empty. If
// it cannot, the pacer has to find out.
func (q *quotaModel) knowsRefill() bool {
	canCountFromOwnRequests := q.isAllOurs && q.window.length > 0
	return q.refill.isGradual() || q.window.hasReset || canCountFromOwnRequests
}

// holdForRefill holds a job until need has probably come back to an empty quota. Each step can only lengthen the hold.
func (q *quotaModel) holdForRefill(h *hold, d *demand, need int64) {
	refillIsTimed := q.knowsRefill() && !q.refill.isGradual()
	if q.credit.lowest() < d.reserve && !refillIsTimed {
		q.holdForReserve(h)
	}

	isLargeNeed := q.isBucket() && need > 1
	if isLargeNeed {
		h.firmUntil(q.bucketDue(need + d.reserve))
	}

	hasRetryTime := q.retryAt != quota.Forever && q.lastSent < q.retryAt
	// Rivals for a gradual quota would all come back at the named time, when there is room for one.
	wouldRace := q.refill.isGradual() && q.depletion.hasRival
	switch {
	case hasRetryTime && !wouldRace:
		h.certainUntil(q.retryAt, q)
	case isLargeNeed && !q.depletion.hasRival:
		// The usual interval applies as well, but not past the reset. The bucket is full by then, and waiting adds nothing.
		h.firmUntil(min(q.gradualDue(need, d.reserve), q.window.latestReset()))
	case q.refill.isGradual():
		h.firmUntil(q.gradualDue(need, d.reserve))
	case q.knowsRefill():
		due := q.windowDue(need, d.reserve)
		if d.claim.LastCall != quota.Forever && isWorthARefusal(q.roundTrip, q.window.likelyLength()) {
			// due is counted from our answers, but the server may have counted the requests a round
			// trip sooner. That last round trip is only a guess, so a job that is short of time skips it.
			h.guessUntil(due)
			due = due.Add(-min(q.roundTrip, refusalTime))
		}
		h.certainUntil(due, q)
	}
}

// holdForReserve spaces out the probes of a quota whose count is below the reserve. Elsewhere it is
// a refusal that corrects a wait which is too short. But the server does not know of the reserve,
// and accepts every probe until that is gone. So the wait doubles until the count has recovered.
func (q *quotaModel) holdForReserve(h *hold) {
	wait := q.reserveWait
	if q.window.hasReset {
		wait = min(wait, q.window.likelyLength()) // by then all of the quota can have come back
	}
	due := q.lastSent.Add(wait)
	q.keptUntil = max(q.keptUntil, due)
	h.firmUntil(due)
}

// gradualDue returns when to ask an empty gradual quota for need. That is one interval after the
// last request, unless the reset gives a better time.
func (q *quotaModel) gradualDue(need, reserve int64) quota.Instant {
	r, w := &q.refill, &q.window
	hasRival := q.depletion.hasRival
	wait := r.interval
	if hasRival {
		wait *= minRivalRatio // the rival takes its part of the refill
	}
	if !w.hasReset {
		return q.lastSent.Add(wait)
	}

	// A sliding window has nothing to give at the reset itself, so the longest wait goes a little
	// past it. However much a job needs, no more can come back than the quota holds.
	toReset := clampWait(w.latestReset().Sub(q.lastSent))
	wanted := intervalRequests * min(need, max(q.capacity, 1))
	pastReset := toReset + max(q.timeToRefill(wanted), r.minInterval)
	wait = min(wait, pastReset)
	if hasRival && q.retryAt != quota.Forever {
		wait = scaleWait(wait, r.jitter)
	}
	if hasRival || !r.sliding {
		return q.lastSent.Add(wait)
	}

	// Before its reset, a sliding window gives back only what the previous window had used.
	carriedOver := q.limit - reserve - q.credit.lowest() - q.spent.since(w.firstSentAt)
	if carriedOver <= need {
		return q.lastSent.Add(pastReset)
	}
	if q.isDocumented && wait > toReset {
		return q.lastSent.Add(pastReset) // a user who documents a limit wants no refusal at the reset
	}
	return q.lastSent.Add(max(wait, divideWait(toReset, carriedOver/need)))
}

// bucketDue returns when a bucket will hold need, if it refills evenly from its lowest count to full at the reset. With a
// limit of 100, 20 left and 8 s to go, it holds 60 in 4 s.
//
// The interval and a named wait are no guide to that. They suit the cost of recent requests, and this job's may be many
// times as much.
func (q *quotaModel) bucketDue(need int64) quota.Instant {
	lacking := min(need, q.limit) - max(q.credit.left(), 0)
	refillsByReset := q.limit - q.credit.lowest()
	if lacking <= 0 || refillsByReset <= 0 {
		return quota.Always
	}
	toReset := clampWait(q.window.earliestReset().Sub(q.heardAt))
	from := q.heardAt
	if q.credit.inFlight() > 0 { // these have taken what had come back by the time they left
		from = q.lastSent
	}
	return from.Add(scaleWait(toReset, float64(lacking)/float64(refillsByReset)))
}

// windowDue returns when need has come back to an empty window.
func (q *quotaModel) windowDue(need, reserve int64) quota.Instant {
	w := &q.window
	spentAt := quota.Always
	if q.isAllOurs || !w.hasReset {
		spentAt = q.blockingSpend(q.limit-reserve, need)
	}
	// Estimates that are too low would make our history reach back into the previous window.
	spentAt = max(spentAt, q.forecast.windowOpenedBy)
	due := w.returnTime(spentAt).Add(q.slidingAllowance(need))
	resetIsAhead := w.hasReset && w.latestReset() > q.heardAt
	if due <= q.heardAt && !resetIsAhead {
		// The quota was still empty when it should have refilled, so nothing tells when it will.
		return q.heardAt.Add(refusalTime)
	}
	return due
}

// briefAllowance is the most that slidingAllowance gives where a sliding window is unlikely.
const briefAllowance = refusalTime / 2

// slidingAllowance returns how long after the reset to send the probe, in case the window slides.
//
// A sliding window looks like any other until its reset. It then has nothing to give, and may
// punish a request with a whole window's wait. So until the quota has proved to have plain windows,
// the probe leaves time for one request to come free, if that costs less than a refusal.
func (q *quotaModel) slidingAllowance(need int64) time.Duration {
	w := &q.window
	if !w.hasReset || q.refill.provenWindows || w.calendar != nil {
		return 0
	}
	oneRequest := divideWait(w.likelyLength(), q.limit/need)
	affordable := scaleWait(w.likelyLength(), refusalWorth)
	if q.isDocumented {
		affordable = max(affordable, oneRequest) // the user wants no refusals, whatever that costs
	}
	// Few quotas slide if the server names them, as GitHub does, or if others spent most of them.
	mostlySpentByOthers := !q.isDocumented && 2*q.spent.total() < q.limit
	if q.isNamed || mostlySpentByOthers {
		affordable = min(affordable, briefAllowance)
	}

	switch {
	case oneRequest > affordable:
		return 0
	case w.resetIsCoarse():
		// A timestamp may end a window of which we saw only a part, so oneRequest may be too short.
		return min(enoughEvidence*oneRequest, affordable)
	}
	return oneRequest
}

// blockingSpend returns when we spent the last of what must come back before need fits within
// allowed. It returns Always if our own requests do not add up to that much.
//
// Say 10 are allowed, 1 is needed and none is in flight. The 10th most recent unit must come back.
func (q *quotaModel) blockingSpend(allowed, need int64) quota.Instant {
	mayStay := allowed - need - q.credit.inFlight()
	return q.spent.timeOfLast(max(mayStay+1, 1))
}
