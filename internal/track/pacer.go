package track

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/quota"
)

// pacer finds what a server allows from its setbacks alone. It weighs each setback, holds jobs
// during the blockage that setbacks add up to, and draws a lesson when the blockage clears.
type pacer struct {
	noise       noiseFilter
	blockage    blockage
	schedule    schedule
	concurrency concurrencyCap

	// accepted records when requests left. Each counts as accepted from the moment that it leaves,
	// and is withdrawn if it is set back.
	accepted history

	// These describe the current run.
	run           int64         // how many requests have been accepted in it
	runBeganAt    quota.Instant // when the last blockage cleared, or the first request left
	lastBlockedAt quota.Instant // the last moment before it at which the server had no room
	idle          time.Duration // for how much of it there was nothing to send

	firstSentAt quota.Instant // when the first request left, or Forever
	blockages   int           // how many there have been, less the false alarms

	hasBeenServed  bool // some request has been accepted
	refusesPlainly bool // the server's limit refuses with a 429 or the like, so its 503 is an outage

	// falseAlarm means that the last blockage proved to be made of strays. The learner clears it
	// once it has restored the ramp.
	falseAlarm bool

	// meanEstimate is a running mean of the requests' estimated costs, and learnedEstimate is
	// what it was when the schedule was last corrected.
	meanEstimate, learnedEstimate float64
}

func newPacer() pacer {
	return pacer{
		firstSentAt: quota.Forever,
		noise:       noiseFilter{flakyUntil: quota.Always, noisyUntil: quota.Always},
		blockage:    blockage{knownAt: quota.Always, probeSentAt: quota.Forever, latest: setback{heardAt: quota.Always}},
	}
}

// advance clears a blockage whose probe has gone unanswered for long enough to count as accepted.
func (p *pacer) advance(now quota.Instant) {
	if b := &p.blockage; b.active && now >= b.probePassesAt() {
		p.clearBlockage(b.probeSentAt)
	}
}

// holdJob holds a job for the blockage or the schedule, and for the cap on concurrency.
func (p *pacer) holdJob(h *hold, c *quota.Claim, requests *requestTable) {
	b, s := &p.blockage, &p.schedule
	until := s.nextRequestAt(&p.accepted)
	isFirm := s.isProven()
	if b.active {
		until = b.nextRequestAt()
		if c.Slotless {
			until = b.probeDue // the work may be part of the probe's own job, so it must not wait for the probe
		}
		isFirm = isFirm && s.expectsBlockageOf(until.Sub(b.beganAt))
	}
	if isFirm {
		h.firmUntil(until)
	} else {
		h.guessUntil(until)
	}
	if !c.Slotless {
		h.guessUntil(p.concurrency.nextRequestAt(requests))
	}
}

// usage describes the schedule as a rolling window. It is zero if there is no schedule.
func (p *pacer) usage(now quota.Instant) quota.Usage {
	size := p.schedule.size
	if size == 0 {
		return quota.Usage{}
	}
	period := max(p.schedule.periodAt(now), time.Microsecond)
	usage := quota.Usage{Limit: quota.Limit{Count: size, Per: period}, Capacity: size, Refill: quota.RefillAsSpent}
	usage.Used = min(p.accepted.since(now.Add(-period)), size)
	if usage.Used > 0 {
		usage.Left = p.accepted.timeOfLast(usage.Used).Add(period).Sub(now)
		usage.UntilEmpty = p.accepted.timeOfLast(1).Add(period).Sub(now)
	}
	if p.blockage.active { // nothing leaves before the next probe, so the window shows as full until then
		usage.Used = size
		usage.Left = max(p.blockage.probeDue.Sub(now), 0)
		usage.UntilEmpty = max(usage.UntilEmpty, usage.Left)
	}
	return usage
}

// send records a request that leaves after an idle time in which there was nothing to send.
func (p *pacer) send(now quota.Instant, req *request, idle time.Duration) {
	if p.firstSentAt == quota.Forever {
		p.firstSentAt = now
		p.beginRun(now, now)
	}
	p.watchEstimates(req.costs)
	switch {
	case !p.blockage.active:
		// Time in which the schedule would have held the request anyway does not count as idle.
		sinceDue := clampWait(now.Sub(p.schedule.nextRequestAt(&p.accepted)))
		p.idle = clampWait(p.idle + min(idle, sinceDue))
		p.schedule.send(p.run)
	case !req.adopted:
		p.blockage.probeSentAt = min(p.blockage.probeSentAt, now)
	}
	p.count(now)
}

// watchEstimates drops the schedule once requests are less than half the size of those that it was
// learned from. A schedule counts requests, so if the server's limit is on tokens, it would hold
// small requests back for nothing.
func (p *pacer) watchEstimates(costs []quota.Cost) {
	var estimate float64
	for _, cost := range costs {
		if cost.Estimated {
			estimate += float64(clampAmount(cost.N))
		}
	}
	p.meanEstimate = decay*cmp.Or(p.meanEstimate, estimate) + (1-decay)*estimate
	if p.meanEstimate < p.learnedEstimate/2 && !p.blockage.active {
		p.schedule = schedule{}
		p.learnedEstimate = 0
		p.run = 0
	}
}

// count records a request as accepted, until it is withdrawn.
func (p *pacer) count(sentAt quota.Instant) {
	p.accepted.add(sentAt, 1)
	p.run++
	if p.blockage.active && sentAt >= p.blockage.knownAt {
		p.blockage.probes++
	}
	if size := p.schedule.size; size > 0 {
		// The next lesson looks back over the whole run or two windows, and one more allows for probes.
		p.accepted.keepLast(max(p.run, 2*size) + size)
	}
}

// withdraw takes back a request that the server did not accept.
func (p *pacer) withdraw(sentAt quota.Instant) {
	b := &p.blockage
	p.accepted.removeOne(sentAt)
	// Once a blockage has cleared, a request from before it belongs to a run that is over.
	sentSinceBlockage := sentAt >= b.knownAt
	if b.active || sentSinceBlockage {
		p.run = max(p.run-1, 0)
	}
	if b.active && sentSinceBlockage {
		b.probes = max(b.probes-1, 0)
	}
	if sentAt == b.probeSentAt {
		b.probeSentAt = quota.Forever
	}
}

// accept records that a request which left at sentAt has had an answer that is no setback.
func (p *pacer) accept(now, sentAt quota.Instant, requests *requestTable) {
	p.hasBeenServed = true
	p.concurrency.accept(sentAt)
	b := &p.blockage
	if !b.active {
		return
	}
	switch {
	case sentAt >= b.latest.heardAt:
		p.clearBlockage(sentAt)
	case sentAt >= b.knownAt:
		// This probe got through, but one that went with it did not. So there has been a new, short
		// run, and that setback began a new blockage.
		p.beginRun(sentAt, sentAt)
		b.beganAt = b.latest.sentAt
		b.knownAt = b.latest.heardAt
		b.probes = 0
	default:
		b.addOldAnswer(now, requests)
	}
}

// beginRun starts a new run, whose first requests are the probes that got through.
func (p *pacer) beginRun(at, lastBlockedAt quota.Instant) {
	p.run = p.blockage.probes
	p.runBeganAt = at
	p.lastBlockedAt = lastBlockedAt
	p.idle = 0
}

// setBack takes in a setback, and reports whether it began a blockage.
func (p *pacer) setBack(s *setback, requests *requestTable) (began bool) {
	b := &p.blockage
	p.withdraw(s.sentAt)
	if s.unavailable && p.refusesPlainly {
		s.refused = false
	}
	b.setbacks++
	if s.sentAt < b.latest.heardAt {
		// The request left before the latest setback was heard, so it brings no news. It only shows
		// that the server was working on fewer requests than it seemed.
		if !b.roomWasMade {
			b.suspectedCap = min(b.suspectedCap, requests.unanswered)
		}
		return false
	}

	if !b.active {
		weight, isEnough := p.noise.weigh(s, p.expectsBlockage(s), &p.accepted)
		if !isEnough {
			return false
		}
		capExplainsIt := s.refused && p.concurrency.explains(s, requests)
		if capExplainsIt {
			return false
		}
		*b = blockage{
			active: true, backlogged: s.backlogged, setbacks: weight,
			beganAt: s.sentAt, knownAt: s.heardAt, probeSentAt: quota.Forever,
		}
		p.blockages++
		began = true
	}
	b.addSetback(s, requests)
	hasSchedule := p.schedule.size > 0
	if hasSchedule || p.concurrency.isRuledOut() {
		b.suspectedCap = 0
	}
	if hasSchedule && !s.unavailable {
		p.refusesPlainly = true
	}
	b.probeDue = s.heardAt.Add(p.probeWait(s))
	return began
}

// expectsBlockage reports whether a setback has come where the pacer has learned of a limit.
func (p *pacer) expectsBlockage(s *setback) bool {
	pressingOnLimit := s.backlogged && p.noise.limitSeen
	return p.concurrency.size > 0 || p.schedule.expectsBlockageAfter(p.run, pressingOnLimit)
}

// balancedRun is the length of run at which each probe adds half to the time already waited.
const balancedRun = 25

// probeWait returns how long to wait after a setback before the next probe.
func (p *pacer) probeWait(s *setback) time.Duration {
	if s.namedWait > 0 {
		return max(s.namedWait, p.schedule.evenGap())
	}

	// Each probe adds a part, growth, to the time already waited. An early probe costs one refusal,
	// and a late one delays a whole run. So the longer the run, the smaller that part is.
	run := max(p.run, p.schedule.size)
	growth := 1 / (1 + math.Sqrt(float64(run)/balancedRun))
	blockedFor := s.heardAt.Sub(p.blockage.beganAt)
	wait := max(scaleWait(blockedFor, growth), firstProbeWait)
	if s.refused {
		wait = p.schedule.probeWait(s.heardAt, blockedFor, growth, &p.accepted)
		// A few round trips let a little quota build up, so that jitter does not draw the next refusal.
		wait = max(wait, min(setbackTrips*s.roundTrip(), firstProbeWait))
	}

	expected := s.refused && p.schedule.expectsBlockageOf(blockedFor)
	switch {
	case !p.hasBeenServed, s.unavailable && !expected:
		wait = min(wait, outageProbeWait)
	case !expected:
		wait = min(wait, max(maxProbeWait, p.schedule.evenGap()))
	}
	// The jitter keeps rivals from probing in step. It is far smaller than quota.Jitter's, because the
	// times of the probes are what measures the window.
	return scaleWait(wait, 1-testBudget*growth*rand.Float64())
}

// clearBlockage ends the blockage, because a request that left at the given time got through.
func (p *pacer) clearBlockage(at quota.Instant) {
	b := &p.blockage
	// Only now is it known what became of the requests that were in flight when the blockage began.
	// If enough were accepted to make up for its setbacks, and the first probe got through, they were strays.
	acceptedAmong := float64(p.accepted.since(p.noise.weighedUpTo) - b.probes)
	madeUpFor := acceptedAmong*p.noise.worthAgainstRefusals(b.knownAt) >= b.setbacks
	firstProbePassed := b.latest.heardAt == b.knownAt
	p.falseAlarm = firstProbePassed && b.setbacks > 1 && madeUpFor
	if p.falseAlarm {
		p.noise.noteStrays(at)
		p.blockages--
	} else {
		p.noise.noteBlockage(b, acceptedAmong)
		p.drawLesson(at)
	}
	b.active = false
	b.probeSentAt = quota.Forever
}
