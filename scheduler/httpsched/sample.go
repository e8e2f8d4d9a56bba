package httpsched

import (
	"net/http"
	"time"
)

// clearDifference is a difference in counts that is too large to put down to timing.
const clearDifference = 3

// sample is the counts of one response. Comparing samples shows which routes share a quota
// that the server does not name.
type sample struct {
	route      *scope
	received   time.Time
	mayBeFree  bool   // the server may not have charged the request
	adopted    bool   // it comes from another member of the fleet, so route has nothing but its hash
	limitsHash uint64 // of the names and sizes of all the quotas that the response reports

	// These describe the first of those quotas that says how much is left.
	limit, left int64         // left is -1 if none does
	reset       time.Time     // zero if it is unknown
	resetError  time.Duration // how far off reset may be
}

func sampleOf(h hasher, route *scope, o *outcome) sample {
	s := sample{route: route, received: o.received, left: -1}
	s.mayBeFree = !o.good() || o.status == http.StatusNotModified
	for _, reading := range o.report.Readings {
		s.limitsHash += h.pair(h.of(reading.Name), uint64(reading.Limit))
		if s.left >= 0 || !reading.HasRemaining {
			continue
		}
		s.limit = max(reading.Limit, reading.Remaining)
		s.left = reading.Remaining
		s.resetError = reading.Rounding + o.received.Sub(o.sent)
		if !reading.RoundedUp {
			s.resetError += time.Second // a timestamp is read against the Date header, which is rounded too
		}
		if reading.HasReset {
			s.reset = o.received.Add(reading.ResetAt.Sub(o.parsedAt))
		} else if o.wait() > 0 {
			s.reset = o.received.Add(o.wait())
		}
	}
	return s
}

// isFrom reports whether the sample came from a response on a route.
func (s *sample) isFrom(route *scope) bool { return s.route.hash == route.hash }

// couldFollow reports whether s could be of the same quota as an earlier sample, which was
// received before the request of s was sent. Within one quota, what is left goes down with
// each request, and goes up only as fast as time can refill it.
func (s *sample) couldFollow(earlier *sample) bool {
	passed := s.received.Sub(earlier.received)
	if earlier.reset.IsZero() {
		// The speed of the refill is unknown, so only a rise that comes at once tells against it.
		return passed >= shortWait || s.left < max(earlier.left, clearDifference)
	}

	untilReset := earlier.reset.Sub(earlier.received)
	hasReset := !s.reset.IsZero()
	resetMoved := s.reset.Sub(earlier.reset)
	resetMayHavePassed := passed > untilReset-earlier.resetError
	mayBeNewWindow := !hasReset || resetMoved > earlier.resetError/2
	switch {
	case untilReset <= 0, resetMayHavePassed && mayBeNewWindow:
		return true // it may have been refilled completely
	case hasReset && resetMoved < -earlier.resetError-s.resetError:
		return false // a quota's reset never moves earlier
	case s.left < earlier.left, s.mayBeFree && s.left == earlier.left:
		return true
	}

	// Something has come back. No algorithm gives back what was used any faster than evenly up
	// to the reset. Counts are whole numbers, so a mere fraction of a request that has come back
	// may show as one; a fraction below minRefill is not believed to.
	const minRefill = 0.05
	soonestReset := max(untilReset-earlier.resetError, untilReset/4) // the error may be as large as the wait
	mostRefilled := float64(passed) / float64(soonestReset) * float64(earlier.limit-earlier.left)
	return float64(s.left-earlier.left) <= mostRefilled-minRefill
}
