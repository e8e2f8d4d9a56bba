package track

// This file decides how long one quota holds a job.

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

// hold is how long a job must wait. Each part of the learner may extend it. There are three
// degrees of confidence, because they treat a job's deadline differently.
type hold struct {
	// certain is a wait that the server named, or that its counts prove. A job whose deadline
	// is sooner may fail at once.
	certain quota.Instant

	// firm is well founded, so a job never cuts it short. But an answer may, so no job fails early.
	firm quota.Instant

	// guess is a precaution. A job stops waiting for it at its last call.
	guess quota.Instant

	// limit describes the quota that set certain, for the job's error.
	limit quota.Limit
}

// certainUntil extends the certain wait on behalf of a quota, whose model then lasts until t at least.
func (h *hold) certainUntil(t quota.Instant, q *quotaModel) {
	q.keptUntil = max(q.keptUntil, t)
	if t > h.certain {
		h.certain = t
		h.limit = q.asLimit()
	}
}

func (h *hold) firmUntil(t quota.Instant) { h.firm = max(h.firm, t) }

func (h *hold) guessUntil(t quota.Instant) { h.guess = max(h.guess, t) }

// demand is what one job asks of one quota.
type demand struct {
	price
	claim   *quota.Claim
	reserve int64 // how much of the quota the job must leave for others
}

// holdForShare holds a job whose cost would take our spending in one window above share. If the
// window's length is unknown that cannot be done, and it returns how much to leave unspent instead.
func (q *quotaModel) holdForShare(h *hold, share, cost int64) (reserve int64) {
	length := q.window.likelyLength()
	if length == 0 {
		return q.limit - share
	}
	if q.refill.isGradual() && !q.refill.sliding {
		// A bucket's window is the time that it takes to fill from empty. Its reset gives only the
		// time for the part that is used.
		used := max(q.limit-q.credit.lowest(), 1)
		length = max(length, scaleWait(q.window.reset.Sub(q.heardAt), float64(q.limit)/float64(used)))
	}
	if inFlight := q.credit.inFlight(); inFlight > 0 && inFlight+cost > share {
		h.firmUntil(q.lastSent.Add(maxTransit))
	} else if spentAt := q.blockingSpend(share, cost); spentAt != quota.Always {
		h.certainUntil(spentAt.Add(length), q)
	}
	return 0
}

// holdJob holds a job until the quota probably has room for it. unanswered is how many requests
// have had no answer.
func (q *quotaModel) holdJob(h *hold, d *demand, unanswered int64) {
	switch {
	case !q.usesForecast(d.price):
		q.holdByCredit(h, d, unanswered)
	case q.forecast.isBucket():
		q.forecast.holdForBucket(h, d)
	default:
		q.holdByForecast(h, d, unanswered)
	}
}

// holdByCredit holds a job until the credit covers it, or the quota should have refilled.
func (q *quotaModel) holdByCredit(h *hold, d *demand, unanswered int64) {
	need := q.depletion.need(d.price)
	if d.estimate > 0 {
		// A ratio that was measured on a small request is far too high for a large one, so it may
		// add no more than a quarter of the limit.
		need = min(need, d.cost+q.limit/4)
	}
	inFlight := q.credit.inFlight()
	credit := q.credit.left() - d.reserve
	// The credit counts the requests in flight at their charge. safeCredit counts them at the worst.
	safeCredit := credit + inFlight - q.depletion.worstFall(inFlight)
	// Requests that ended with no count may have cost nothing. Only another answer can show that.
	worthAsking := unanswered == 0 && q.credit.lowest()-d.reserve >= need

	switch {
	case safeCredit >= need:
		if jobs := safeCredit / need; q.depletion.hasRival && jobs < int64(d.claim.Waiting) {
			h.guessUntil(q.nextSpreadRequest(jobs))
		}
	case q.refill.isGradual() && q.wasSlow && inFlight > 0:
		q.holdForRefill(h, d, need) // answers come too late to prove credit, so go by time
	case credit >= need || worthAsking:
		q.holdForAnswer(h, d)
	default:
		q.holdForRefill(h, d, need)
		q.holdBehindProbe(h, d, -credit, need)
	}
}

// holdByForecast is holdByCredit for a job with an estimated cost, if the quota is not a bucket.
func (q *quotaModel) holdByForecast(h *hold, d *demand, unanswered int64) {
	// A job that seems to lack only a sliver may well fit, and would otherwise wait a whole window.
	need := max(d.cost-scaleAmount(d.cost, refusalWorth), 1)
	left := q.forecast.present.left - d.reserve
	margin := q.forecast.margin()
	worthAsking := unanswered == 0 && q.forecast.baseline.left-d.reserve >= need

	switch {
	case left-margin >= need:
		// There is room.
	case left >= need || worthAsking:
		q.holdForAnswer(h, d)
	default:
		q.holdForRefill(h, d, need)
		q.holdBehindProbe(h, d, margin-left, need)
		if !q.window.hasReset {
			// With no reset to go by, the job waits at least as long as it would for a bucket.
			lacking := min(intervalRequests*d.cost-left, q.limit)
			h.guessUntil(q.forecast.baseline.at.Add(q.timeToRefill(lacking)))
		}
	}
}

// hasCreditFor reports whether the counts prove that there is room for a job.
func (q *quotaModel) hasCreditFor(d *demand) bool {
	return !q.depletion.hasRival && q.credit.left()-d.reserve >= q.depletion.need(d.price)
}

// nextSpreadRequest returns when the next request goes, if there is credit for only so many jobs
// and rivals want it too. Spacing out the last requests gives each client time to see what the
// others have taken.
func (q *quotaModel) nextSpreadRequest(jobs int64) quota.Instant {
	over := cmp.Or(q.refill.interval, scaleWait(q.window.likelyLength(), refusalWorth/2))
	if q.window.hasReset {
		over = min(over, clampWait(q.window.latestReset().Sub(q.lastSent))) // credit is lost at the reset
	}
	return q.lastSent.Add(divideWait(over, jobs))
}

// canAwaitAnswer reports whether a request is in flight whose answer the job could wait for. Work
// that is part of a running job must not wait, since that job's own answer may depend on it.
func (q *quotaModel) canAwaitAnswer(d *demand) bool {
	return q.credit.inFlight() > 0 && !d.claim.Slotless
}

// holdForAnswer makes jobs go one at a time while it is in doubt whether enough is left.
func (q *quotaModel) holdForAnswer(h *hold, d *demand) {
	if q.canAwaitAnswer(d) {
		h.guessUntil(q.lastSent.Add(refusalTime))
	}
}

// holdBehindProbe holds a job behind the requests that have gone without credit, whose cost is
// overdraft. The first of them is the probe. If the probe is not refused in time, others follow it
// at the pace of the ramp, but never more than a window holds.
func (q *quotaModel) holdBehindProbe(h *hold, d *demand, overdraft, need int64) {
	if !q.canAwaitAnswer(d) {
		return
	}
	switch {
	case !q.refill.isGradual() && overdraft+need > q.capacity-d.reserve:
		h.firmUntil(q.lastSent.Add(maxTransit))
	case q.probeSentAt == quota.Forever:
		h.guessUntil(q.lastSent.Add(refusalTime)) // the requests in flight had credit, and will bring a count
	default:
		followers := float64(max(overdraft/need-1, 0))
		rampTime := scaleWait(time.Second, math.Sqrt(followers/rampRate))
		h.guessUntil(q.probeSentAt.Add(refusalTime + rampTime))
	}
}
