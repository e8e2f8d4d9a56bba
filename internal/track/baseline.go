package track

// This file moves a forecast's baseline with each count, and measures how far off the forecast was.

import (
	"math"
	"slices"
)

// learn takes in an observation. isBucket says whether the quota is one.
func (f *forecast) learn(o *observation, isBucket bool) {
	if !f.hasStarted() || o.limit == 0 {
		return
	}
	startsOver := o.limit != f.limit // this is the first count, or the limit has changed
	if startsOver {
		f.limit = o.limit
		f.forgetFillTime()
		f.refunds.seen = false
		f.baseline = level{at: o.sentAt, left: o.limit}
		f.windowEnd = o.sentAt
	}
	if isBucket {
		f.measureFillTime(o)
	} else {
		f.forgetFillTime()
	}
	next := f.nextBaseline(o)
	f.watchForRefunds(o, next)
	f.calibrate(o, next, startsOver)
	if startsOver || next.at > f.baseline.at {
		f.windowEnd = o.sentAt.Add(o.windowLeft())
	}
	f.baseline = next
	f.recompute()
}

func (f *forecast) forgetFillTime() {
	f.fillTime = 0
	f.fillMeasuredAt = 0
}

// measureFillTime learns how fast a bucket fills from its reset, which is when it will be full.
// For example, a bucket that is a quarter used and resets in 15 s fills in 60 s.
func (f *forecast) measureFillTime(o *observation) {
	used := o.limit - o.left
	// The emptier the bucket, the less the rounding of the reset matters. So a measurement replaces
	// the present one only if it is at least half as good as the best.
	preciseEnough := used > f.fillMeasuredAt/2
	// A count stops at 0, so it does not tell how much of an overdrawn bucket is used.
	mayBeOverdrawn := o.left == 0 && f.isBucket()
	if o.hasReset && preciseEnough && !mayBeOverdrawn {
		f.fillTime = scaleWait(o.untilReset(), float64(o.limit)/float64(used))
		f.fillMeasuredAt = max(used, f.fillMeasuredAt)
	}
}

// nextBaseline chooses between the present baseline and an observation's count.
func (f *forecast) nextBaseline(o *observation) level {
	seen := level{at: o.sentAt, left: o.left}
	if f.isBucket() && o.left == 0 {
		// A reset that is further away than the fill time shows an overdraft.
		seen.left = min(f.limit-f.refillIn(o.untilReset()-o.rounding), 0)
	}
	newerBy := seen.at.Sub(f.baseline.at)
	switch {
	case newerBy <= -refusalTime:
		return f.baseline
	case newerBy >= refusalTime, newerBy > 0 && seen.at >= f.windowEnd:
		return seen
	}
	// Requests that leave together reach the server in any order, so the lower count is the later one.
	at := max(seen.at, f.baseline.at)
	if left := f.leftAt(seen, at); left < f.leftAt(f.baseline, at) {
		return level{at: at, left: left}
	}
	return f.baseline
}

// implausibleCost is how many times their likely cost our requests must seem to have cost before
// the difference is put down to other spending.
const implausibleCost = 3

// calibrate learns what the requests between the baseline and the next one have really cost. If a
// new window has begun in between, it is taken to have begun whole.
func (f *forecast) calibrate(o *observation, next level, startsOver bool) {
	from := f.baseline
	elapsed := next.at.Sub(from.at)
	windowEnded := !f.isBucket() && elapsed > 0 && next.at >= f.windowEnd
	isNewWindow := startsOver || windowEnded
	if isNewWindow {
		from.left = f.limit
		f.windowOpenedBy = o.heardAt
		if len(f.pending) > 0 {
			f.windowOpenedBy = min(o.heardAt, f.pending[0].sentAt.Add(refusalTime))
		}
	}
	s, maybeCounted := f.takeCounted(o, from, next)

	// The fall in the count measures our costs only if the quota started where we think it did, and
	// has gained nothing that we do not know of.
	factor := f.calibration.factor
	inSameWindow := !isNewWindow && !f.isBucket()
	didNotBeginWhole := isNewWindow && s.observed > implausibleCost*max(factor, 1)*(s.estimated+float64(maybeCounted))
	partlyRefilled := inSameWindow && next.left > from.left
	switch {
	case didNotBeginWhole, partlyRefilled:
		// The sample is useless. And the requests that stay pending may be in this count already, in
		// which case the next sample will not show their cost.
		s = sample{hidden: factor * float64(maybeCounted)}
	case inSameWindow && !o.hasReset && o.windowLength > 0:
		// Nothing shows the quota's kind, so it may have been refilling as a bucket does.
		s.hidden += float64(f.limit) * float64(elapsed) / float64(o.windowLength)
	}

	// Cost that is missing from the count is still expected for a while, and fades over maxTransit.
	fading := math.Exp(-float64(elapsed) / float64(maxTransit))
	missing := f.notYetCharged*fading + factor*s.estimated - s.observed
	f.notYetCharged = max(missing, -factor*float64(maybeCounted))

	if !f.refunds.seen { // with refunds, the estimates are exactly what the server books
		f.calibration.add(s, maybeCounted, f.limit)
	}
}

// takeCounted removes the pending requests that next is sure to include, and returns them as a
// sample. Those are the request that was answered, and all that left well before it. It also returns
// the sum of the estimates of those that left at about the same time, which next may or may not include.
//
// The sample's observed cost is the requests' likely cost, plus the error of the prediction: the
// amount by which next is lower than from, once they have been charged to it.
func (f *forecast) takeCounted(o *observation, from, next level) (s sample, maybeCounted int64) {
	predicted := from
	f.pending = slices.DeleteFunc(f.pending, func(p pendingRequest) (isCounted bool) {
		laterBy := p.sentAt.Sub(next.at)
		switch {
		case p.number == o.number:
			p.price = o.price // the server may have stated this request's cost
		case laterBy >= refusalTime:
			return false
		case laterBy > -refusalTime:
			maybeCounted += p.estimate
			return false
		}
		if f.isBucket() && f.leftAt(predicted, p.sentAt) == f.limit {
			s = sample{} // the bucket was full again, so the count shows nothing of earlier costs
		}
		predicted = f.levelAfter(predicted, p)
		s.add(p, f.likelyCost(p))
		return true
	})
	s.observed += float64(f.leftAt(predicted, next.at) - f.leftAt(next, predicted.at))
	return s, maybeCounted
}
