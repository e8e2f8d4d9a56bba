package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// schedule repeats what the server has been seen to accept. It allows size requests in any one
// period: each request goes one period after the request that was size places before it. There are
// two forms.
//
//   - For a window, size is the run that the window allowed, and the period is its length.
//   - For a limit that comes back a little at a time, size is 1. That is an even pace.
//
// The zero value is no schedule, and holds no job.
//
// The true period is known only to lie between shortPeriod and safePeriod. Each blockage narrows
// that range or moves it (lesson.go).
type schedule struct {
	size      int64 // 0 while there is no schedule
	blockages int   // how many it has learned from

	// unconfirmedRun is the run before the last blockage, while there is no schedule yet. If the next
	// run is as long, that is evidence of a limit.
	unconfirmedRun int64

	shortPeriod time.Duration // a period that was too short
	safePeriod  time.Duration // a period that was long enough
	holdFor     time.Duration // the least time before a period under shortPeriod is tried

	lastClearedAt quota.Instant // when the last blockage cleared
	learnerAge    time.Duration // the time from the learner's first request until then

	// These are for a window. A lockout is a blockage that is a penalty for going too fast, and so
	// lasts much longer than the window.
	hadFullRun bool          // a run of size has been accepted since the last shorter run
	tryingHalf bool          // half of safePeriod is in use, in case the first blockage was a lockout
	halvedAt   int64         // the length of the run when the half last proved safe
	lockout    time.Duration // how long a lockout lasts, if the server is known to have one

	// These are for an even pace.
	timeSum, requestSum float64       // of the cycles so far, each counting half as much as the next
	fastestPeriod       time.Duration // the least safePeriod that those sums have given

	// isShallow means that the quota is so small that it fills up during a brief blockage. What it
	// would have gained after that is lost.
	isShallow bool
}

const (
	// agePart is the part of the learner's age that is added to the time before a faster period is
	// tried. A limit that has stood for a day is unlikely to rise in the next minute.
	agePart = 0.05

	// minProbeSteps sets how finely probes search the range of the period. The least step between two
	// of them is the usual growth of a wait, divided by this.
	minProbeSteps = 5
)

// isProven reports whether enough blockages have agreed with the schedule for it to be more than a guess.
func (s *schedule) isProven() bool { return s.size > 0 && s.blockages >= enoughEvidence }

// expectsBlockageOf reports whether the schedule explains a blockage that has lasted so long. One
// of two periods or more has some other cause.
func (s *schedule) expectsBlockageOf(length time.Duration) bool { return length < 2*s.safePeriod }

// expectsBlockageAfter reports whether a blockage after so long a run is no surprise.
// pressingOnLimit means that jobs are queued for a server that is known to have a limit.
func (s *schedule) expectsBlockageAfter(run int64, pressingOnLimit bool) bool {
	if s.size > 0 {
		return true
	}
	if s.unconfirmedRun == 0 || run > s.unconfirmedRun+1 {
		return false
	}
	return pressingOnLimit || nearlyReaches(run, s.unconfirmedRun)
}

// evenGap returns the safe time between requests if the schedule is an even pace, and otherwise 0.
func (s *schedule) evenGap() time.Duration {
	if s.size == 1 {
		return s.safePeriod
	}
	return 0
}

// nextRequestAt returns when the next request is due, or Always if the schedule does not hold it.
func (s *schedule) nextRequestAt(accepted *history) quota.Instant {
	if s.size == 0 {
		return quota.Always
	}
	repeated := accepted.timeOfLast(s.size)
	if repeated == quota.Always {
		return quota.Always
	}
	return repeated.Add(s.periodAt(repeated.Add(s.safePeriod)))
}

// periodAt returns the period to use at a given time. It follows a cubic curve, as TCP's CUBIC does
// (RFC 9438). After a blockage it moves quickly from safePeriod towards shortPeriod, stays near that
// for a while, and then shrinks ever faster until there is another blockage.
//
// The curve follows time and not the number of requests. Otherwise the slower of two rivals would
// also speed up more slowly, and would never catch up.
func (s *schedule) periodAt(at quota.Instant) time.Duration {
	if s.tryingHalf {
		return s.safePeriod / 2
	}
	timeToShort := max(enoughEvidence*s.safePeriod, s.holdFor, refusalTime) + scaleWait(s.learnerAge, agePart)
	toGo := 1 - float64(clampWait(at.Sub(s.lastClearedAt)))/float64(timeToShort)
	curve := toGo * toGo * toGo // 1 at first, 0 at timeToShort, and negative after that
	if curve > 0 {
		return s.shortPeriod + scaleWait(s.safePeriod-s.shortPeriod, curve)
	}
	return scaleWait(s.shortPeriod, 1/(1-curve))
}

// send records a request that leaves after a run of so many.
func (s *schedule) send(run int64) {
	if run >= s.size {
		s.hadFullRun = true
	}
	// If another size of requests has been accepted at half of the period, the half is safe, and
	// half of that is tried next.
	if s.tryingHalf && run >= max(2*s.size, s.halvedAt+s.size) {
		s.halvedAt = run
		s.safePeriod /= 2
		s.shortPeriod = s.safePeriod / 2
		s.tryingHalf = s.safePeriod > 0
	}
}

// probeWait returns how long to wait for the next probe, in a blockage that has lasted for blockedFor.
// growth is the part of that time which is added if nothing better is known.
func (s *schedule) probeWait(now quota.Instant, blockedFor time.Duration, growth float64, accepted *history) time.Duration {
	usualWait := scaleWait(blockedFor, growth)
	size := max(s.size, s.unconfirmedRun)
	switch {
	case s.size == 1:
		return max(usualWait, s.safePeriod)
	case blockedFor < s.lockout/2:
		return s.lockout - blockedFor
	case size <= 1 || accepted.timeOfLast(size) == quota.Always:
		return max(usualWait, firstProbeWait)
	}

	// The window should open when the repeated request is between shortPeriod and safePeriod old.
	// Each probe halves what is left of that range, until the steps become too small to matter.
	age := now.Sub(accepted.timeOfLast(size))
	toSafe := s.safePeriod - age
	minStep := scaleWait(s.safePeriod, growth/minProbeSteps)
	switch {
	case toSafe > 2*minStep:
		rangeLeft := min(toSafe, s.safePeriod-s.shortPeriod)
		return toSafe - rangeLeft/2
	case toSafe > 0:
		return toSafe
	}
	// safePeriod was not safe after all. Each probe now doubles the distance from it.
	pastSafe := min(-toSafe, scaleWait(age, growth))
	return max(pastSafe, minStep, min(usualWait, firstProbeWait))
}
