package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// briefGap is the gap while a promise may still come true. It bounds how late the refill is found.
const briefGap = 50 * time.Millisecond

// promises follows the refusals that promise a time when there will be room, by naming a wait or by
// their counts. The learner takes the server's word for that time, and does not back off. If the
// time is always "now", or a few milliseconds away, that would send requests as fast as the network
// allows. So a gap follows each such refusal.
//
// The gap is brief at first, because a server that rounds down says "now" all through the last
// second of a window. Once refusals have outlasted that second, the promise has proved false, and
// the gap is a whole second.
//
// The zero value means that no promise has been made since a request was last accepted.
type promises struct {
	made    bool
	heardAt quota.Instant // when the latest promise came that brought news

	// testedFor is how long brief gaps, and the requests between them, have taken since the first
	// promise. It leaves out longer waits, which may end just as the last second begins.
	testedFor time.Duration
}

// add takes in a refusal that makes a promise, and returns the gap that must follow it.
func (p *promises) add(s *setback) time.Duration {
	switch {
	case !p.made:
		*p = promises{made: true, heardAt: s.heardAt}
	case s.sentAt >= p.heardAt: // a request that left sooner is no test of the promise
		p.heardAt = s.heardAt
		p.testedFor = min(p.testedFor+briefGap+s.roundTrip(), maxWait)
	}

	switch {
	case p.testedFor > headerRounding:
		return headerRounding
	case p.testedFor == 0 && s.namedWait > 0:
		return 0 // a fast quota may well have room in a few milliseconds, and that wait is a gap already
	}
	return briefGap
}
