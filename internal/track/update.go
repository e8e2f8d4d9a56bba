package track

// This file takes in what becomes of a request, and passes it to the parts of the learner.

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// Update takes in an event of a running job, and reports whether Check may now answer differently.
func (l *Learner) Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool {
	l.advance(now)
	req := l.requests.all[c.Mark]
	switch e.Kind {
	case quota.Unsent, quota.Sent:
		if !req.unanswered {
			l.send(now, req, c) // the job is making another request
		}
		return false
	case quota.Settled:
		return l.settle(now, req, e.Actual)
	case quota.Observed:
		l.observe(now, req, c, e)
		return true
	}

	// The request is lost or the job has ended, so no answer will come any more.
	changed := req.unanswered
	if req.unanswered {
		l.abandon(now, req)
	}
	if e.Kind == quota.Ended {
		for _, q := range l.models {
			freed := q.forecast.closeRequest(now, &q.charges[req.id])
			changed = changed || freed
		}
		l.requests.release(req)
	}
	return changed
}

// abandon stops waiting for the answer to a request.
func (l *Learner) abandon(now quota.Instant, req *request) {
	l.arriveWithoutCounts(now, req)
	l.requests.stopWaiting(req)
	l.pacer.withdraw(req.sentAt)
	for _, q := range l.models {
		q.forecast.markLost(q.charges[req.id].number)
	}
}

// arriveWithoutCounts records the arrival of a request that has brought no counts. The server
// may have counted it, so it stays charged until a later answer covers it.
func (l *Learner) arriveWithoutCounts(now quota.Instant, req *request) {
	if !req.inFlight {
		return
	}
	l.requests.arrive(req)
	for _, q := range l.models {
		q.arrive(now, req, false)
		q.credit.addUnreported(q.charges[req.id].cost, l.requests.arrivals)
	}
}

// settle replaces what a job was charged with its actual cost, and reports whether that frees credit.
func (l *Learner) settle(now quota.Instant, req *request, actual quota.Cost) (freed bool) {
	req.costs = admit.WithCost(req.costs, actual)
	for _, q := range l.models {
		if !quota.SameUnit(q.reading.Unit, actual.Unit) {
			continue
		}
		if req.inFlight {
			change := q.reprice(now, req, actual.N)
			freed = freed || change < 0
		} else if actual.N > q.charges[req.id].cost {
			// After the answer, only the server can say whether it gave anything back, so the
			// charge can only rise. The extra counts as an arrival of its own, with no counts.
			l.requests.arrivals++
			extra := q.reprice(now, req, actual.N)
			q.credit.addUnreported(extra, l.requests.arrivals)
		}
	}
	return freed
}

// observe takes in an answer. A job may observe several answers although it was charged for one
// request. Only the first of them says how that request fared.
func (l *Learner) observe(now quota.Instant, req *request, c *quota.Claim, e *quota.Event) {
	report := &e.Report
	isFirst := req.unanswered
	l.lastAnswer = now
	l.requests.stopWaiting(req)

	var emptyQuota *quotaModel
	if e.Nearest {
		if report.Unmetered && !report.Throttled {
			l.models = nil
			l.statedConcurrency = 0
			l.ramp.isOff = true
		}
		emptyQuota = l.readReport(now, req, e)
		req.hadReport = true
	} else {
		l.arriveWithoutCounts(now, req) // the readings are for a tracker nearer to the job
	}

	isSetback := report.Throttled || report.Unavailable
	concernsUs := !report.Isolated && (e.Nearest || e.Paused)
	switch {
	case isSetback && concernsUs:
		if !isFirst {
			l.pacer.count(req.sentAt) // the setback withdraws a request, and this one was never counted
		}
		l.setBack(now, req, c, e, emptyQuota)
	case isSetback && isFirst:
		// It says nothing of our pace, but the request was not accepted either.
		l.pacer.withdraw(req.sentAt)
	case isFirst:
		l.accept(now, req, e)
	}
}

// accept takes in an answer that is no setback.
func (l *Learner) accept(now quota.Instant, req *request, e *quota.Event) {
	l.promises = promises{}
	l.pacer.accept(now, req.sentAt, &l.requests)
	if l.pacer.falseAlarm {
		l.ramp = l.rampBeforeBlockage
		l.pacer.falseAlarm = false
	}
	covered := l.requestsCovered(req, e)
	if l.pacer.blockages > 0 {
		covered = noCount // there is a limit that neither the counts nor the user have told of
	} else if len(l.Documented) > 0 || l.statedConcurrency > 0 {
		l.ramp.isOff = true
	}
	l.ramp.accept(now.Sub(req.sentAt), l.requests.unanswered+1, covered)
}

// requestsCovered returns how many more requests like req the counts allow, or noCount.
func (l *Learner) requestsCovered(req *request, e *quota.Event) int64 {
	const unbounded = maxAmount + 1
	least := int64(unbounded)
	for _, q := range l.models {
		if q.hasCounts {
			eachCosts := max(q.depletion.fall(q.charges[req.id].cost), 1)
			least = min(least, clampAmount(q.credit.left())/eachCosts)
		}
	}
	if e.Nearest {
		if least == unbounded {
			return noCount
		}
		return least
	}

	// A tracker nearer to the job decides its pace. This one's ramp only has to keep ahead of that.
	for _, r := range e.Report.Readings {
		if r.HasRemaining {
			least = min(least, clampAmount(r.Remaining))
		}
	}
	if least == unbounded {
		return doublingWidth * maxRivals // this takes the ramp to the width at which it doubles
	}
	return least
}

// setBack takes in a refusal or a failure. emptyQuota is the quota that explains it, or nil.
func (l *Learner) setBack(now quota.Instant, req *request, c *quota.Claim, e *quota.Event, emptyQuota *quotaModel) {
	report := &e.Report
	s := setback{sentAt: req.sentAt, heardAt: now, refused: report.Throttled, unavailable: report.Unavailable}

	// The reset of an empty quota names a wait too. If the quota has a model, the model times it.
	namesReset := emptyQuota == nil && slices.ContainsFunc(report.Readings, isEmptyUntilReset)
	namesWait := report.Throttled && (report.RetryAfter > 0 || namesReset)
	if namesWait {
		s.namedWait = e.Resume.Sub(now)
		l.pause(now, e.Resume)
		if emptyQuota != nil {
			emptyQuota.learnFromNamedWait(now, e.Resume)
		}
	}

	knowsRefill := emptyQuota != nil && emptyQuota.knowsRefill()
	if namesWait || knowsRefill {
		gap := l.promises.add(&s)
		l.resumeAt = max(l.resumeAt, now.Add(gap))
	}

	if knowsRefill {
		// The model knows how long to wait, so the pacer has nothing to learn.
		l.pacer.withdraw(req.sentAt)
		l.ramp.halve()
	} else {
		s.backlogged = c.Waiting > 0 || now < l.lastBacklog.Add(refusalTime)
		// A server that gives counts has its own way to refuse, so its bare 503 is probably an outage.
		s.probablyOutage = s.unavailable && !namesWait && l.hasCounts()
		if s.probablyOutage && !s.backlogged {
			s.refused = false
		}
		isOnlyEvidence := !l.pacer.hasBeenServed && l.requests.unanswered == 0
		s.conclusive = namesWait || emptyQuota != nil || isOnlyEvidence
		beganBlockage := l.pacer.setBack(&s, &l.requests)
		if beganBlockage {
			l.rampBeforeBlockage = l.ramp
			l.ramp = newRamp()
			l.pacedQuota = emptyQuota
		}
	}

	// If the server named no wait, the nearest tracker chooses how long the refusal pauses its scope.
	if namesWait || !e.Nearest {
		return
	}
	if report.Global {
		// The refusal concerns other quotas too, and only a pause reaches them.
		e.Resume = min(e.Resume, now.Add(outageProbeWait))
	} else {
		// A pause can fail a job ahead of its deadline, so it must not include a wait that is a guess.
		e.Resume = l.HeldUntil(now)
	}
}

// hasCounts reports whether the server has given counts for some quota.
func (l *Learner) hasCounts() bool {
	return slices.ContainsFunc(l.models, func(q *quotaModel) bool { return q.hasCounts })
}

func isEmptyUntilReset(r quota.Reading) bool { return r.HasReset && r.HasRemaining && r.Remaining <= 0 }

// A pause is lengthened at random, so that clients that were refused together do not come back
// together. It is never shortened, as quota.Jitter would, because the server asked for all of it.
const (
	pauseJitter      = 0.02             // the most that is added, as a part of the pause
	maxJitteredPause = 10 * time.Second // a longer pause gets no more than this one does
)

// pause obeys a wait that the server named.
func (l *Learner) pause(now, until quota.Instant) {
	l.pauseEnd = max(l.pauseEnd, until)
	if until > l.resumeAt {
		jitter := scaleWait(min(until.Sub(now), maxJitteredPause), pauseJitter*rand.Float64())
		l.resumeAt = until.Add(jitter)
	}
}
