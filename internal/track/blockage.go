package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// setback is a failure, or a refusal whose end no quota model can predict.
type setback struct {
	sentAt, heardAt quota.Instant
	namedWait       time.Duration // the wait that the server asked for, or 0

	// A bare 503 sets both of these, since it may be either.
	refused     bool // a limit may be the cause
	unavailable bool // an outage may be the cause

	probablyOutage bool // it may be either, but an outage is more likely
	backlogged     bool // jobs were queued, so we were sending as fast as we were allowed
	conclusive     bool // it cannot be a stray, so it starts a blockage by itself
}

func (s *setback) roundTrip() time.Duration { return s.heardAt.Sub(s.sentAt) }

// acceptanceTime returns how long a request must go unanswered before it is taken to have been
// accepted, given how quickly this setback came back. A setback that came after a long hang would
// make that endless, so it is capped.
func (s *setback) acceptanceTime() time.Duration {
	return min(scaleWait(s.roundTrip(), acceptanceTrips), maxProbeWait)
}

const (
	// acceptanceTrips is how many times as long as a setback a request must take to count as accepted.
	acceptanceTrips = 3

	// firstProbeWait is how long after a blockage begins the first probe goes.
	firstProbeWait = 500 * time.Millisecond

	// outageProbeWait is the longest time between probes of a host that may be down. Such probes do
	// no harm, and the host should be noticed soon after it is back.
	outageProbeWait = 10 * time.Second

	// maxProbeWait is the longest time between probes of a host that refuses.
	maxProbeWait = 10 * time.Minute

	// minProbeSilence is the least time for which a probe's answer is awaited. It covers the jitter
	// of a nearby host, whose round trip is next to nothing.
	minProbeSilence = 50 * time.Millisecond
)

// blockage is a time in which the server accepts nothing. It begins when setbacks mount up, and
// clears when a probe gets through. Its fields describe the last blockage until the next begins.
type blockage struct {
	active     bool
	backlogged bool // as in the setback that began it

	beganAt quota.Instant // when the request whose setback began it was sent
	knownAt quota.Instant // when that setback was heard

	latest   setback // the latest that brought news: its request left after the one before was heard
	setbacks float64 // the weight of the setbacks that began it, plus one for each since

	probeDue    quota.Instant // when the next probe may go
	probeSentAt quota.Instant // when the probe that is unanswered left, or Forever
	probes      int64         // how many requests have left since knownAt, less those that were set back

	// suspectedCap is how many requests the server was working on when it refused, if that suggests
	// a cap on concurrency. Otherwise it is 0. roomWasMade means that it has since answered one of them.
	suspectedCap int64
	roomWasMade  bool
}

// lastBlockedAt returns the latest moment at which the server is known to have had no room. A wait
// that it names extends that, less the second by which the wait may have been rounded up.
func (b *blockage) lastBlockedAt() quota.Instant {
	return b.latest.sentAt.Add(clampWait(b.latest.namedWait - headerRounding))
}

// probePassesAt returns when the lack of an answer shows that the probe has been accepted. After a
// long blockage the probe is given longer, since the delay is then small beside the time already lost.
func (b *blockage) probePassesAt() quota.Instant {
	affordable := min(scaleWait(b.probeSentAt.Sub(b.beganAt), testBudget), refusalTime)
	return b.probeSentAt.Add(max(affordable, b.latest.acceptanceTime(), minProbeSilence))
}

// nextRequestAt returns when the next request may go.
func (b *blockage) nextRequestAt() quota.Instant {
	if b.probeSentAt == quota.Forever {
		return b.probeDue
	}
	return b.probePassesAt()
}

// addSetback records a setback that brings news.
func (b *blockage) addSetback(s *setback, requests *requestTable) {
	b.latest = *s
	switch {
	case b.roomWasMade:
		b.suspectedCap = 0 // the server refuses with fewer requests in flight too
	case s.refused && suggestsCap(s, requests):
		b.suspectedCap = requests.unanswered
	}
}

// addOldAnswer records the answer to a request that left before the blockage was known. Under a cap
// on concurrency that makes room. So once about a quarter of those requests have been answered, the
// probe goes without waiting for its time.
func (b *blockage) addOldAnswer(now quota.Instant, requests *requestTable) {
	if b.suspectedCap == 0 || b.probeSentAt != quota.Forever {
		return
	}
	b.roomWasMade = true
	if !nearlyReaches(requests.unanswered-1, b.suspectedCap) {
		b.probeDue = now
	}
}
