package track

import (
	"math"
	"time"

	"github.com/sluice/sluice/quota"
)

const (
	// acceptanceWorth is how much of a setback each accepted request makes up for. A host may
	// therefore refuse one request in six at random without being slowed.
	acceptanceWorth = 0.2

	// These multiply the weight that it takes to begin a blockage. Failures get the higher tolerance,
	// since slowing down seldom mends them.
	flakyTolerance   = 2
	failureTolerance = 4

	// These are how long a host counts as flaky, and as noisy, after the latest evidence. The second
	// is shorter, because a noisy host that has a real limit draws many refusals.
	flakyTime = 2 * time.Minute
	noisyTime = time.Minute

	// noiseMargin is how many times its measured share of strays a noisy host is allowed, and
	// maxStrayShare caps that share at one for every two acceptances.
	noiseMargin   = 2
	maxStrayShare = 0.5

	// setbackTrips is how many round trips of a setback are allowed for others to come back too.
	setbackTrips = 2

	// noiseSlowdown is how far the pace must have fallen before the refusals are suspected of being strays.
	noiseSlowdown = stepFactor * stepFactor
)

// noiseFilter weighs setbacks against accepted requests, so that a host that fails or refuses at
// random is not taken for one that is down or has a limit. Each setback adds 1 to a weight, each
// accepted request takes a little off, and a blockage begins when the weight reaches a threshold.
//
// The threshold is higher for a host with a record of strays. A host is flaky if some of its
// refusals have lately proved to be strays. It is noisy if it has had so many that they were taken
// for a limit, and slowing down did not stop them.
type noiseFilter struct {
	weight      float64       // of the setbacks that accepted requests have not made up for
	weighedUpTo quota.Instant // the accepted requests sent up to here have been taken off the weight

	flakyUntil quota.Instant
	noisyUntil quota.Instant
	strayShare float64 // a noisy host's strays for each accepted request

	limitSeen    bool // a blockage was too solid for chance, so the server has a limit
	limitSettled bool // that is beyond doubt, or has been tested once and will not be again
}

// tolerance returns the factor by which the threshold is raised for a setback.
func (n *noiseFilter) tolerance(s *setback) float64 {
	switch {
	case !s.refused, s.probablyOutage, s.heardAt < n.noisyUntil:
		return failureTolerance
	case s.heardAt < n.flakyUntil:
		return flakyTolerance
	}
	return 1
}

// worthAgainstRefusals returns how much of a refusal each accepted request makes up for.
func (n *noiseFilter) worthAgainstRefusals(now quota.Instant) float64 {
	if now < n.noisyUntil {
		return max(acceptanceWorth, noiseMargin*n.strayShare)
	}
	return acceptanceWorth
}

// weigh adds a setback. It returns the weight that has been reached, and whether that is enough to
// begin a blockage. If it is, the weight starts again from 0. expected means that the pacer has
// learned of a limit at about this point, so that one refusal is enough.
func (n *noiseFilter) weigh(s *setback, expected bool, accepted *history) (weight float64, isEnough bool) {
	n.subtractAccepted(s, accepted)
	if n.weight == 0 {
		n.weighedUpTo = s.sentAt
	}
	n.weight++

	threshold := float64(enoughEvidence)
	if expected && s.refused {
		threshold = 1
	}
	if !s.conclusive && math.Ceil(n.weight) < threshold*n.tolerance(s) {
		return n.weight, false
	}
	weight = n.weight
	n.weight = 0
	return weight, true
}

// subtractAccepted takes the requests that were accepted before s off the weight. It counts only
// those that left well before s did, since later ones may yet be set back.
func (n *noiseFilter) subtractAccepted(s *setback, accepted *history) {
	decidedUpTo := s.sentAt.Add(-setbackTrips * s.roundTrip())
	if n.weight == 0 || decidedUpTo <= n.weighedUpTo {
		return
	}
	// At the highest tolerance one acceptance is worth 3.2 setbacks, so 3 requests in 4 may fail.
	tolerance := n.tolerance(s)
	worth := acceptanceWorth * tolerance * tolerance
	if s.refused && s.heardAt < n.noisyUntil {
		worth = n.worthAgainstRefusals(s.heardAt)
	}
	acceptances := float64(accepted.since(n.weighedUpTo) - accepted.since(decidedUpTo))
	n.weight = max(n.weight-acceptances*worth, 0)
	n.weighedUpTo = decidedUpTo
	if n.weight == 0 && s.refused {
		n.noteStrays(s.heardAt)
	}
}

// noteStrays records that some refusals have proved to be strays.
func (n *noiseFilter) noteStrays(now quota.Instant) {
	n.flakyUntil = now.Add(flakyTime)
	if now < n.noisyUntil {
		n.noisyUntil = now.Add(noisyTime)
	}
}

// noteBlockage decides whether a blockage that has cleared proves a limit. acceptedAmong is how many
// requests were accepted among its setbacks.
func (n *noiseFilter) noteBlockage(b *blockage, acceptedAmong float64) {
	// A flaky host needs more than the bare threshold.
	enough := b.setbacks >= enoughEvidence
	if b.knownAt < n.flakyUntil {
		enough = b.setbacks > enoughEvidence
	}
	isSolid := b.backlogged && enough && b.setbacks > acceptedAmong
	roseAboveNoise := b.knownAt < n.noisyUntil
	tooMuchForChance := b.latest.refused && (isSolid || roseAboveNoise)
	if tooMuchForChance || b.latest.namedWait > 0 {
		n.limitSeen = true
		n.noisyUntil = quota.Always
	}
	if b.latest.refused && b.setbacks-acceptedAmong >= 2*enoughEvidence {
		n.limitSeen = true
		n.limitSettled = true
	}
}

// rejectsPace reports whether an even pace should be dropped, because slowing down has not stopped
// the refusals. If so, it marks the host as noisy.
//
// Only speeding up again can show whether the refusals depend on the pace. That draws many refusals
// if the real cause is rivals. So where a limit has been seen, the test is made only once, and only
// when the pace has fallen further than rivals could explain.
func (n *noiseFilter) rejectsPace(s *schedule, now quota.Instant) bool {
	slowdown := float64(s.evenGap()) / float64(max(s.fastestPeriod, 1))
	if slowdown < noiseSlowdown {
		return false
	}
	if n.limitSeen {
		if n.limitSettled || slowdown < maxRivals {
			return false
		}
		n.limitSettled = true
		n.limitSeen = false
	}
	n.noisyUntil = now.Add(noisyTime)
	n.strayShare = min(runsInSum/s.requestSum, maxStrayShare) // each run ended in one refusal
	return true
}
