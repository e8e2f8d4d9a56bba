package track

// This file draws a lesson from a blockage that has cleared. It makes the schedule, or corrects it.

import (
	"time"

	"github.com/sluice/sluice/quota"
)

const (
	// runsInSum is about how many runs requestSum holds: 1 + 1/2 + 1/4 and so on.
	runsInSum = 2

	// longRun is the length beyond which a run is too long to be a handful of lucky requests.
	longRun = 2 * enoughEvidence

	// unrelatedRuns is the factor by which a run must exceed the previous one for the two blockages
	// to be put down to different causes.
	unrelatedRuns = 4

	// windowJitter is added to a window of whole seconds, for differences in how long requests take to arrive.
	windowJitter = 50 * time.Millisecond
)

// drawLesson learns a cap or a schedule from the blockage, which cleared at the given time.
func (p *pacer) drawLesson(clearedAt quota.Instant) {
	b, s := &p.blockage, &p.schedule
	c := p.lastCycle(clearedAt)
	isInHistory := c.firstSentAt != quota.Always && c.repeatedSentAt != quota.Always
	switch {
	case b.suspectedCap > 0 && b.roomWasMade:
		p.concurrency.start(b.suspectedCap, clearedAt)
	case b.latest.refused && c.run > 0 && isInHistory:
		s.learn(&c)
	}
	s.lastClearedAt = clearedAt
	s.learnerAge = clearedAt.Sub(p.firstSentAt)
	p.learnedEstimate = p.meanEstimate
	paceIsUseless := p.noise.rejectsPace(s, clearedAt)
	if paceIsUseless {
		*s = schedule{}
	}
	p.beginRun(clearedAt, c.lastBlockedAt)
}

// learn makes or corrects the schedule after a cycle.
func (s *schedule) learn(c *cycle) {
	if s.size == 0 && c.mostlyIdle && c.run > longRun {
		return // the run shows how much there was to send, and not how much was allowed
	}
	s.blockages++
	switch {
	case s.size == 0:
		s.begin(c)
	case s.size > 1:
		s.correctWindow(c)
	case c.looksLikeAWindow() && c.run > longRun && !c.unavailable:
		s.becomeWindow(c)
	default:
		s.measureEvenPace(c)
	}
}

// begin makes a schedule if there is enough evidence of a limit. One blockage may have been an
// outage, unless it was a plain refusal of a burst with jobs queued. Two blockages show a limit if
// they came after equal runs, or if the second was brief.
func (s *schedule) begin(c *cycle) {
	equalRuns := nearlyReaches(min(c.run, s.unconfirmedRun), max(c.run, s.unconfirmedRun))
	refusedBacklog := c.backlogged && !c.unavailable
	standsAlone := s.unconfirmedRun == 0 || c.run > unrelatedRuns*s.unconfirmedRun
	unprovenBurst := c.runWasABurst() && s.blockages < enoughEvidence
	mayBeOutage := !c.blockageWasBrief() && (c.unavailable || unprovenBurst)
	switch {
	case c.runWasABurst() && (equalRuns || refusedBacklog):
		s.becomeWindow(c)
		s.tryingHalf = true
	case standsAlone, mayBeOutage:
		s.unconfirmedRun = c.run
		s.safePeriod = 0
		s.boundPeriod(c, c.firstSentAt)
	default:
		s.isShallow = equalRuns
		s.measureEvenPace(c)
	}
}

// correctWindow learns from a blockage that came while the schedule was a window.
func (s *schedule) correctWindow(c *cycle) {
	blockedFor := c.lastBlockedAt.Sub(c.blockageBeganAt)
	blockedLong := blockedFor > s.safePeriod/2
	nearlyFull := nearlyReaches(c.run, s.size)

	// A window of tokens runs out a little early after a few large requests.
	ranOutEarly := c.namedWait && blockedLong && c.inLastPeriod < s.size && nearlyReaches(c.inLastPeriod, s.size)

	// If the period has served several windows, a blockage that far outlasts it is a lockout. If
	// it has not, the blockage is one only on a server that is known to lock out.
	isLockout := s.lockout > 0
	if c.run >= enoughEvidence*s.size {
		isLockout = !s.expectsBlockageOf(blockedFor)
	}

	smallerWindow := c.run < s.size && c.run > enoughEvidence && c.looksLikeAWindow()
	limitIsLower := smallerWindow && (!nearlyFull || blockedLong)
	countsAsFull := nearlyFull && (s.hadFullRun || !c.blockageWasBrief())

	switch {
	case ranOutEarly:
		s.size = c.inLastPeriod
	case isLockout:
		s.learnLockout(c)
	case limitIsLower:
		s.becomeWindow(c)
	case c.run >= s.size, countsAsFull:
		s.hadFullRun = true
		s.tryingHalf = false
		s.boundPeriod(c, c.repeatedSentAt)
	case s.hadFullRun:
		// One short run may be the network's doing, so the window gets another chance.
		s.hadFullRun = false
		s.tryingHalf = false
		s.boundPeriod(c, c.repeatedSentAt)
	default:
		s.measureEvenPace(c) // the runs keep falling short, so there is no window
	}
}

// becomeWindow takes the cycle's run for the size of a window.
func (s *schedule) becomeWindow(c *cycle) {
	window := schedule{size: c.run, blockages: s.blockages}
	if s.size == 0 {
		window.safePeriod = s.safePeriod // the unconfirmed run has measured it once already
	}
	*s = window
	s.boundPeriod(c, c.firstSentAt)
}

// boundPeriod sets the range of the period from the age of the request that left at sentAt. At the
// last moment of the blockage that age was too short, and when the blockage cleared it was enough.
func (s *schedule) boundPeriod(c *cycle, sentAt quota.Instant) {
	s.shortPeriod = max(clampWait(c.lastBlockedAt.Sub(sentAt)), 1)
	enough := clampWait(c.clearedAt.Sub(sentAt))
	isDisproved := s.safePeriod <= s.shortPeriod
	if isDisproved || enough < s.safePeriod {
		s.safePeriod = max(enough, s.shortPeriod)
	}

	// A named wait is rounded up, and most windows are whole seconds. So if the range holds a whole
	// number of seconds, that is taken to be the period.
	truncated := s.safePeriod.Truncate(time.Second)
	if c.namedWait && truncated > max(s.shortPeriod, time.Second) {
		s.safePeriod = min(s.safePeriod, truncated+windowJitter)
		s.shortPeriod = s.safePeriod
	}
}

// learnLockout learns from a lockout. Its length says nothing about the period, only that the one in
// use was too short. The schedule backs off by a step, and stays there for long enough that lockouts
// take no more than testBudget of the time.
func (s *schedule) learnLockout(c *cycle) {
	tried := min(clampWait(c.blockageBeganAt.Sub(c.repeatedSentAt)), s.safePeriod)
	s.lockout = clampWait(c.clearedAt.Sub(c.blockageBeganAt))
	s.tryingHalf = false
	s.holdFor = scaleWait(s.lockout, 1/testBudget)
	s.safePeriod = max(s.safePeriod, scaleWait(tried, stepFactor))
	s.shortPeriod = (tried + s.safePeriod) / 2
}

// measureEvenPace makes the schedule an even pace, or corrects that pace. The server had nothing left
// at either blockage, so what it accepted between them is all that it gave in that time.
func (s *schedule) measureEvenPace(c *cycle) {
	previous := s.safePeriod
	tried := s.periodAt(c.blockageBeganAt) // the period that was refused
	length := clampWait(c.length())
	if s.size != 1 {
		*s = schedule{size: 1, fastestPeriod: maxWait, isShallow: s.isShallow}
		previous = 0
		tried = divideWait(c.blockageBeganAt.Sub(c.runBeganAt), c.run)
	} else if c.mostlyIdle {
		// Idle time makes the server look slower than it is, so this cycle may slow the pace by one step only.
		length = min(length, scaleWait(s.safePeriod, stepFactor*float64(c.run)))
	}

	// The server had gained at least requestSum in timeSum, and less than one more.
	s.timeSum = s.timeSum/2 + float64(length)
	s.requestSum = s.requestSum/2 + float64(c.run)
	s.shortPeriod = time.Duration(s.timeSum/(s.requestSum+1)) + 1
	s.safePeriod = time.Duration(s.timeSum/s.requestSum) + 1
	s.fastestPeriod = min(s.fastestPeriod, s.safePeriod)

	// A pace that two measurements agree on is kept for about a cycle. With rivals they seldom agree.
	s.holdFor = 0
	if (previous - s.safePeriod).Abs() < scaleWait(s.safePeriod, testBudget+1/s.requestSum) {
		s.holdFor = time.Duration(s.timeSum / runsInSum)
	}

	// A shallow quota was full for part of the last wait, so the measured pace is too slow. The true
	// one lies between it and the pace that was refused.
	timeFull := c.clearedAt.Sub(c.lastBlockedAt) - intervalRequests*tried
	if s.isShallow && timeFull > 0 && tried < s.safePeriod {
		s.safePeriod = geometricMean(s.safePeriod, tried)
		s.shortPeriod = geometricMean(s.safePeriod, tried)
		s.holdFor = max(s.holdFor, scaleWait(timeFull, 1/testBudget))
	}
}
