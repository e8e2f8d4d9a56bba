package track

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/quota"
)

// quotaModel is what the learner knows about one quota that the server reports. charge.go tells
// it of requests, and this file of their answers. hold.go and due.go use it to decide how long a
// job waits.
type quotaModel struct {
	reading      quota.Reading // the one whose count the model goes by or, if it has no counts, the latest
	shown        quota.Reading // the one that State shows: reading, or a later one that is only shown
	lastReported uint64        // the latest arrival whose answer had a reading of this quota

	// hasCounts means that some reading has told how much is left. Until then the model holds no job.
	hasCounts bool

	limit       int64 // the limit that the server states or, failing that, capacity
	capacity    int64 // the most that has been seen to be available at once
	defaultCost int64 // what a job is charged if it states no cost

	// These describe the latest answer.
	heardAt      quota.Instant
	roundTrip    time.Duration
	wasSlow      bool // it accepted the request, and took longer than a refusal would
	isNamed      bool // it said which of the server's quotas was charged, as GitHub's do
	isDocumented bool // its limit is one that the user has stated
	isAllOurs    bool // our own requests account for all that it says is used

	charges []charge // of the running jobs, by the request's id
	spent   history  // when our requests were counted, and their costs

	credit    credit
	window    window
	refill    refill
	depletion depletion
	forecast  forecast

	lastSent   quota.Instant
	rivalUntil quota.Instant // until when a rival that has been seen is assumed to be there

	// probeSentAt is when the first of the unanswered requests without credit left, or Forever.
	probeSentAt quota.Instant

	// retryAt is when a refusal for lack of this quota said to come back. It is Forever once a
	// request sent after that has been accepted.
	retryAt quota.Instant

	// reserveWait is how long the next probe waits if the count is below the reserve. It is twice
	// the gap before the latest request, and at most doubles from one request to the next.
	reserveWait time.Duration

	// keptUntil is the end of the longest hold, since the latest answer, that the model must outlast.
	keptUntil quota.Instant
}

func newQuotaModel(name, unit string) *quotaModel {
	return &quotaModel{
		reading: quota.Reading{Name: name, Unit: unit}, defaultCost: 1, forecast: newForecast(),
		heardAt: quota.Always, lastSent: quota.Always, rivalUntil: quota.Always, keptUntil: quota.Always,
		probeSentAt: quota.Forever, retryAt: quota.Forever,
	}
}

// learn takes in an observation, and reports whether its count is now the one to go by. The order
// of the steps matters: the early ones compare the observation with the window and the credit as
// they were before it.
func (q *quotaModel) learn(o *observation) (isCurrent bool) {
	q.hasCounts = true
	q.isDocumented = o.documented
	q.learnLimit(o)
	o.showsRefill = q.showsRefill(o)
	position := q.window.locate(o)
	if position == earlierWindow {
		q.forecast.learn(o, q.isBucket())
		return false
	}

	q.depletion.learn(o, q.reading.Unit)
	q.watchForRivals(o, position)
	unexplained := q.compareWithOwnSpending(o)
	q.recogniseRefill(o, position, unexplained)
	q.forecast.learn(o, q.isBucket())

	// The first answer of a new window was counted after all earlier answers, so it replaces them.
	// That is in doubt only if one of them, which came while it was in flight, stated the same reset.
	resetIsNew := o.reset.Sub(q.window.lastStated).Abs() > o.rounding/2
	opensWindow := position == laterWindow && (resetIsNew || o.sentAfter >= q.window.lastArrival)
	q.window.add(o, position)
	q.adjustInterval(o)
	q.credit.add(o, opensWindow && o.lowestBefore != noCount && !q.refill.isGradual())

	q.heardAt = o.heardAt
	q.roundTrip = o.roundTrip()
	q.wasSlow = !o.refused && q.roundTrip >= refusalTime
	q.keptUntil = quota.Always
	if o.sentAt >= q.probeSentAt {
		q.probeSentAt = quota.Forever
	}
	if !o.refused && o.sentAt >= q.retryAt {
		q.retryAt = quota.Forever
	}
	return o.left == q.credit.lowest()
}

// learnLimit updates the capacity and the limit, and gives the observation that limit.
func (q *quotaModel) learnLimit(o *observation) {
	q.capacity = max(q.capacity, o.left+o.cost)
	if o.limit > 0 {
		q.capacity = min(q.capacity, max(o.limit, o.left)) // the limit may have been lowered
	}
	q.limit = max(o.limit, q.capacity)
	o.limit = q.limit
}

// showsRefill reports whether an accepted request found more than was known to be left when it was sent.
func (q *quotaModel) showsRefill(o *observation) bool {
	if o.lowestBefore == noCount || o.refused || o.sentAfter < q.credit.supersededUpTo {
		return false
	}
	found := o.left + o.cost
	if o.estimate > 0 {
		found = o.left // it may have cost next to nothing
	}
	return found > o.lowestBefore
}

// compareWithOwnSpending returns how much of the quota's use our own requests of the last window
// do not explain, and sets isAllOurs.
func (q *quotaModel) compareWithOwnSpending(o *observation) (unexplained int64) {
	// A window should not be empty when our own history says that it has refilled. Either its
	// length was guessed too short, which is then corrected, or someone else is spending it.
	foundEmpty := o.refused && o.left < o.cost && !q.refill.isGradual()
	spentByOthers := false
	if foundEmpty && q.window.hasReset {
		spentByOthers = !q.window.correctGuess(o, q.spent.timeOfLast(max(q.limit, 1)))
	}

	windowStart := o.sentAt.Add(-cmp.Or(q.window.length, q.window.longestReset))
	ours := q.spent.since(windowStart) + q.credit.inFlight()
	unexplained = o.limit - o.left - max(ours, o.concurrentCost)
	// Estimates never add up exactly, so they get the benefit of the doubt. That is safe, because
	// windowDue also goes by when the forecast saw the window open.
	q.isAllOurs = (unexplained <= 0 || o.estimate > 0) && !spentByOthers
	return unexplained
}

// rivalWindows is for how many windows a rival is assumed to stay after it was last seen.
const rivalWindows = 4

// watchForRivals looks for a count that is lower than our own requests could have made it.
func (q *quotaModel) watchForRivals(o *observation, position windowPosition) {
	// A low count proves nothing if it is from before a refill that another answer has shown.
	sentAfterBound := o.sentAfter >= q.credit.boundArrival
	beforeAnyRefill := position == sameWindow && !q.refill.isGradual() && o.heardAt < q.window.earliestReset()
	creditTaken := q.credit.isContradictedBy(o) && (sentAfterBound || beforeAnyRefill)

	// A gradual quota should not be empty after it has had time to refill several requests.
	refillTime := q.timeToRefill(o.cost)
	waitedLong := refillTime > 0 && o.sincePrevious > enoughEvidence*refillTime
	refillTaken := q.refill.isGradual() && o.withoutCredit && o.left < o.cost && waitedLong

	// An estimate that was too low has the same effects as a rival, so a forecast proves none.
	if (creditTaken || refillTaken) && !q.usesForecast(o.price) {
		q.rivalUntil = o.heardAt.Add(max(rivalWindows*q.window.likelyLength(), lapseTime))
	}
	q.depletion.hasRival = o.heardAt < q.rivalUntil
}

// timeToRefill returns how long n takes to come back if the refill is even, or 0 if that is unknown.
func (q *quotaModel) timeToRefill(n int64) time.Duration {
	return scaleWait(q.window.likelyLength(), float64(n)/float64(max(q.capacity, 1)))
}

// refilledAt returns when the quota is sure to be whole again, if nothing more is spent.
func (q *quotaModel) refilledAt() quota.Instant {
	end := q.heardAt.Add(q.window.length)
	if q.window.hasReset {
		end = max(q.heardAt, q.window.latestReset())
	}
	if q.retryAt != quota.Forever {
		end = max(end, q.retryAt)
	}
	return end
}

// lapsesAt returns when the counts become too old to go by. That is never before the end of a
// certain hold. Jobs may have failed early because of that hold, so no job may start within it.
// Nor is it before the end of a wait that guards the reserve.
func (q *quotaModel) lapsesAt() quota.Instant {
	return max(q.refilledAt().Add(lapseTime), q.keptUntil)
}

func (q *quotaModel) hasLapsed(now quota.Instant) bool { return now >= q.lapsesAt() }

// asLimit describes the quota for an error message. It returns the zero Limit if too little is known.
func (q *quotaModel) asLimit() quota.Limit {
	if !q.reading.HasLimit || q.window.length <= 0 {
		return quota.Limit{}
	}
	const shownPrecision = 10 * time.Millisecond // the length is measured, so further digits are noise
	return quota.Limit{Count: q.limit, Per: max(q.window.length.Round(shownPrecision), 1)}
}
