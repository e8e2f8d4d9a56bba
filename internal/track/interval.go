package track

// This file tunes how long an empty gradual quota is left to refill between requests. It goes by
// the counts, and by the waits that refusals name. Those may also correct the quota's kind.

import (
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/quota"
)

// intervalRequests is how many requests' worth of quota should come back in one interval. One is
// spent by the probe. The other shows in the probe's answer, and so proves credit for more.
const intervalRequests = 2

// intervalFor returns the interval for requests of that need, if a quota gains so much in so long.
func intervalFor(need, gained int64, in time.Duration) time.Duration {
	return max(scaleWait(in, intervalRequests*float64(need)/float64(max(gained, 1))), 1)
}

// adjustInterval corrects a gradual quota's interval by an observation. An interval that is too
// short draws refusals. One that is too long lets the quota fill up, and its refill go to waste.
func (q *quotaModel) adjustInterval(o *observation) {
	r := &q.refill
	if !r.isGradual() || o.sentAfter < q.credit.supersededUpTo {
		return
	}
	need := q.depletion.need(o.price)
	hasRival := q.depletion.hasRival
	switch {
	case o.refused:
		// Requests that were sent on the same interval may all be refused. It is doubled only once for them.
		if o.sentAt >= r.doubledAt {
			r.interval = scaleWait(r.interval, 2)
			r.doubledAt = o.heardAt
		}
	case !hasRival && !o.withoutCredit:
		// The request did not wait for the interval, so it says nothing about it.
	case !hasRival && o.alone && o.lowestBefore < need:
		// The count shows exactly how much came back during the wait.
		gained := max(o.left+need-o.lowestBefore, need)
		measured := intervalFor(need, gained, o.sincePrevious)
		r.interval = min(geometricMean(r.interval, measured), scaleWait(r.interval, stepFactor))
	case o.left < need:
		r.interval = scaleWait(r.interval, stepFactor) // the request only just fitted
	case o.left+o.cost >= q.capacity, hasRival && o.left+o.concurrentCost >= q.capacity:
		r.interval = scaleWait(r.interval, 1/stepFactor) // the quota was full
	case o.left >= intervalRequests*need && o.left >= o.lowestBefore:
		r.interval = scaleWait(r.interval, decay) // the quota is gaining on us
	}

	r.interval = max(r.interval, r.minInterval, 1)
	if o.roundTrip() < refusalTime {
		r.interval = max(r.interval, o.roundTrip()) // a quick answer is worth waiting for
	}
}

// learnFromNamedWait takes in a refusal, for lack of this quota, that says when to come back.
func (q *quotaModel) learnFromNamedWait(now, until quota.Instant) {
	r, w := &q.refill, &q.window
	q.retryAt = until
	r.jitter = 0.5 + rand.Float64()/2
	endsAtReset := w.hasReset && until.Sub(w.reset).Abs() <= w.earlyBy
	switch {
	case r.isGradual():
		q.compareWithInterval(until.Sub(now)-headerRounding, endsAtReset) // the wait was rounded up
	case w.hasReset && until < w.earliestReset().Add(-headerRounding):
		// Only a gradual quota has something to give before its reset.
		r.interval = intervalRequests * max(until.Sub(now), q.timeToRefill(1))
	case endsAtReset && w.resetIsCoarse():
		// The wait only repeats a timestamp that may be rounded down. The window times the refill better.
		q.retryAt = quota.Forever
	}
}

const (
	// A sliding window that names a wait for the refill of more than punitiveRequests is not saying
	// when the next request fits. It is punishing a request that came too soon.
	punitiveRequests = 4

	// A quota that names a wait of more than windowIntervals of its intervals is not gradual.
	windowIntervals = 8
)

// compareWithInterval learns from the wait that a gradual quota has named, which should be short.
func (q *quotaModel) compareWithInterval(wait time.Duration, endsAtReset bool) {
	r, w := &q.refill, &q.window
	// Some sliding windows, such as httprate's, name a whole window whenever they refuse. That can
	// end at the reset by chance, which counts only if the server is already known to punish.
	slidesAlone := r.sliding && w.hasReset && !q.depletion.hasRival
	isPunitive := wait > q.timeToRefill(punitiveRequests) && (!endsAtReset || r.minInterval > 0)
	switch {
	case slidesAlone && isPunitive:
		r.minInterval = min(refusalTime, w.likelyLength()/4)
	case endsAtReset && wait > r.interval,
		!w.hasReset && r.hadNamedWait && wait > windowIntervals*r.interval:
		*r = refill{provenWindows: true} // it only looked gradual
	case !w.hasReset && !r.hadNamedWait:
		// This is the first evidence of the rate. The wait brings one request back, and half as
		// much again is a step towards intervalRequests.
		r.interval = max(r.interval, wait*3/2)
		r.hadNamedWait = true
	}
}
