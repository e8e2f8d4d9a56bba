package track

// This file learns how a quota refills: in windows, as a bucket, or as a sliding window. A quota is
// treated as having windows until it shows itself to be gradual. interval.go then tunes its pace,
// and due.go uses what both have learned.

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// refill is what is known about how a quota comes back.
type refill struct {
	// provenWindows means that the quota has been seen to come back all at once.
	provenWindows bool

	// interval is how long an empty gradual quota is left to refill between requests. Each answer
	// adjusts it towards the time in which intervalRequests come back. It is 0 unless the quota is
	// gradual, and the remaining fields matter only then.
	interval time.Duration

	// minInterval is a floor for a server that punishes a request that comes too soon.
	minInterval time.Duration

	sliding      bool          // the quota is a sliding window, and not a bucket
	hadNamedWait bool          // a quota with no reset has named a wait, which shows its rate
	doubledAt    quota.Instant // when a refusal last doubled the interval

	// jitter is a factor from 0.5 to 1 that keeps rivals from waiting in step. It is drawn at a
	// refusal and kept, because Check must give the same time whenever it is asked.
	jitter float64
}

func (r *refill) isGradual() bool { return r.interval > 0 }

func (r *refill) becomeSliding(interval time.Duration) {
	r.interval = interval
	r.sliding = true
}

// isBucket reports whether the quota refills evenly, and has a reset that says when it will be full.
func (q *quotaModel) isBucket() bool {
	return q.refill.isGradual() && !q.refill.sliding && q.window.hasReset
}

// recogniseRefill looks in an observation for evidence of the quota's kind. It must be called
// before the window and the credit take the observation in. unexplained is the use that our own
// requests of the last window do not account for.
func (q *quotaModel) recogniseRefill(o *observation, position windowPosition, unexplained int64) {
	r, w := &q.refill, &q.window
	toReset := o.reset.Sub(o.heardAt)
	need := q.depletion.need(o.price)
	switch {
	case r.sliding && q.cameBackAtOnce(o):
		*r = refill{provenWindows: true}

	case r.isGradual():
		// The kind is known.

	case o.lowestBefore == noCount && !w.hasReset:
		// There is nothing to compare with yet.

	case o.refused:
		probedAfterReset := o.withoutCredit && w.hasReset && o.sentAt >= w.latestReset()
		othersMayHaveTakenIt := o.estimate > 0 && !o.alone
		if probedAfterReset && !othersMayHaveTakenIt {
			q.learnFromEmptyReset()
		}

	case !o.hasReset:
		q.recogniseWithoutReset(o, need)

	case q.showsSliding(o, position, unexplained):
		r.becomeSliding(intervalFor(need, q.capacity, max(w.likelyLength(), toReset, o.rounding)))

	case o.withoutCredit:
		// A probe found the quota whole. That proves windows only if it came in the first quarter
		// of the new window, since after a long wait any kind of quota is whole.
		skippedAWindow := o.documented && o.reset.Sub(w.reset) > scaleWait(o.windowLength, stepFactor)
		soonAfterReset := o.sentAt < w.latestReset().Add(w.likelyLength()/4) && !skippedAWindow
		if soonAfterReset && unexplained <= 0 {
			r.provenWindows = true
		}

	case !r.provenWindows && o.heardAt < w.earliestReset() && toReset > refusalTime:
		// The reset has not come yet, so a window would show neither of these. A bucket's reset is
		// when it will be full, so it moves away as the bucket is used.
		firstToReset := w.reset.Sub(w.firstHeardAt)
		movedAway := toReset > firstToReset+max(o.rounding, headerRounding)
		resetReceded := position == laterWindow && o.left < q.credit.lowest() && movedAway
		refilledEarly := o.showsRefill && o.sentAt >= w.firstHeardAt
		if resetReceded || refilledEarly {
			r.interval = intervalFor(need, min(o.limit-o.left, q.capacity), toReset)
		}
	}
}

// smallQuota is the most requests that a quota can hold and still be filled by almost any wait.
const smallQuota = 8

// recogniseWithoutReset goes by the size of the first refill that is seen. A window gives back
// most of the quota at once, and a bucket only a little. A small bucket can be full by chance,
// though, so for a small quota a later refill may still overturn the verdict.
func (q *quotaModel) recogniseWithoutReset(o *observation, need int64) {
	if !o.showsRefill {
		return
	}
	r := &q.refill
	undecided := !r.provenWindows || q.capacity <= smallQuota*need
	gainedLittle := o.left+o.concurrentCost <= q.capacity/2
	if undecided && gainedLittle && q.window.length == 0 {
		// This is a first guess, which adjustInterval corrects.
		r.interval = max(divideWait(o.heardAt.Sub(q.heardAt), q.capacity/need), 1)
	}
	if o.lowestBefore < need {
		r.provenWindows = true
	}
}

// showsSliding reports whether an observation shows the previous window's use still being counted
// in this one. unexplained is as for recogniseRefill.
func (q *quotaModel) showsSliding(o *observation, position windowPosition, unexplained int64) bool {
	if o.estimate > 0 {
		return false // unexplained use is more likely to be an error in the estimates
	}
	// A documented limit has waited a whole window for this request, so everything should be back.
	firstOfWindow := position == laterWindow && o.alone && o.lowestBefore != noCount
	if o.documented && firstOfWindow && !q.refill.provenWindows && o.usedBefore() > 0 {
		return true
	}
	if !isOverAQuarter(unexplained, q.limit) {
		return false
	}
	if o.withoutCredit {
		return true // a probe after the reset found much of the quota still used
	}

	// The window opened with room, but may have run out early. The cause is not a rival if we
	// spent the missing amount ourselves, before the window opened.
	ranOut := position == sameWindow && o.left < o.cost
	spentInWindow := q.spent.since(q.window.firstSentAt)
	carriedOver := o.limit - o.left - spentInWindow - q.credit.inFlight()
	wasOurs := q.spent.total()-spentInWindow >= carriedOver && !q.depletion.hasRival
	return ranOut && wasOurs && isOverAQuarter(carriedOver, q.limit) && !q.refill.provenWindows
}

// cameBackAtOnce reports whether much of the quota has returned at over twice the speed of a
// sliding window. That happens on a server that keeps a log of requests, one length after a burst.
func (q *quotaModel) cameBackAtOnce(o *observation) bool {
	if o.withoutCredit || o.lowestBefore == noCount {
		return false
	}
	gained := o.left - o.lowestBefore
	return isOverAQuarter(gained, q.limit) && o.heardAt.Sub(q.window.firstSentAt) < q.timeToRefill(gained)/2
}

// learnFromEmptyReset records that nothing had come back after the reset. Unless a rival explains
// that, it is the mark of a sliding window.
func (q *quotaModel) learnFromEmptyReset() {
	r := &q.refill
	if !r.isGradual() && !r.provenWindows && !q.depletion.hasRival {
		r.becomeSliding(intervalFor(1, q.capacity, q.window.likelyLength()))
	}
}

// learnFromBareRefusal takes in a refusal with no readings, of a request that went without credit.
func (q *quotaModel) learnFromBareRefusal(now quota.Instant, req *request) {
	q.probeSentAt = quota.Forever
	q.heardAt = now
	q.refill.interval = scaleWait(q.refill.interval, 2)
	if q.window.hasReset && req.sentAt >= q.window.latestReset() {
		q.learnFromEmptyReset()
	}
}
