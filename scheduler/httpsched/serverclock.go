package httpsched

import (
	"time"

	"github.com/sluice/sluice/scheduler/httpsched/internal/vendors"
)

const (
	// dateTolerance is how much the lag of a server's Date may vary. It covers the fraction of a
	// second that Date drops, and a server that updates the header lazily.
	dateTolerance = 3 * time.Second

	// maxUnconfirmedLag is how far behind ours a server's clock may seem, on the word of a single
	// response. A Date that is older than that is more likely to come from a cache.
	maxUnconfirmedLag = 2 * time.Minute

	// A part of a signature's life is kept for the trip to the server: a fifth, or maxTrip if
	// that is less.
	tripDivisor = 5
	maxTrip     = 10 * time.Second
)

// serverClock follows a host's clock through the Date headers of its responses. It has two
// uses: to tell when a signature expires, and to spot a cache that does not add Age.
type serverClock struct {
	latest  dateSample // of the latest response without Age
	usual   dateSample // of the latest response with counts that was taken to be fresh
	suspect dateSample // of the latest response with counts that was taken to be a cache's

	firstExpired time.Time // when the first signature that had expired on entering was made
}

// dateSample is a response's Date, and when its request was under way by our clock. The zero
// value stands for no response.
type dateSample struct{ date, sent, received time.Time }

// minLag and maxLag bound how far the Date is behind our clock, since the server wrote it at
// some moment between sent and received. They are negative for a server that is ahead.
func (s dateSample) minLag() time.Duration { return s.sent.Sub(s.date) }
func (s dateSample) maxLag() time.Duration { return s.received.Sub(s.date) }

// provenLag returns how far the server's clock is behind ours. It is 0 unless the sample proves
// a difference. Then it errs towards a server that is ahead, whose signatures expire sooner.
func (s dateSample) provenLag() time.Duration {
	if s.date.IsZero() {
		return 0
	}
	least := s.sent.Sub(s.date.Add(time.Second)) // Date drops the fraction, so the server's time may be a second later
	if least < 0 && s.maxLag() >= 0 {
		return 0
	}
	return least
}

// observe takes in a response's Date. If that shows the response to come from a cache, it marks
// the outcome as cached and drops its counts, which say nothing of the present.
func (c *serverClock) observe(o *outcome) {
	if o.date.IsZero() {
		return
	}
	s := dateSample{date: o.date, sent: o.sent, received: o.received}
	if !o.cached {
		c.latest = s
	}
	if !o.hasCounts() {
		return
	}
	if c.looksFresh(s) {
		c.usual = s
		return
	}
	c.suspect = s
	o.cached = true
	o.report.Readings = nil
	o.report.Bucket = ""
}

// looksFresh reports whether a Date lags no more than the server's usually does. A greater lag
// is believed the second time, if the Date has moved on and the lag has not. A cache's Date
// stands still, so that can only be a clock that is slow.
func (c *serverClock) looksFresh(s dateSample) bool {
	expected := maxUnconfirmedLag
	if !c.usual.date.IsZero() {
		expected = c.usual.maxLag() + dateTolerance
	}
	ticking := s.date.After(c.suspect.date) && (s.minLag()-c.suspect.minLag()).Abs() < dateTolerance
	return s.minLag() <= expected || ticking
}

// sendBy returns the last moment, on our clock, at which a signed request may leave. The time
// in the signature is taken to be on the server's clock.
func (c *serverClock) sendBy(s vendors.Signature, now time.Time) time.Time {
	made := s.Made.Add(c.latest.provenLag())
	expiredForServer := now.Sub(made) >= s.Life
	freshForUs := now.Sub(s.Made) < s.Life
	if expiredForServer && freshForUs {
		// Signing it again would not help, so it is sent. The server may allow more than is
		// documented, and otherwise its response tells the signer what is wrong.
		made = s.Made
	}
	signerLags := c.checkSignerLag(s, made, now)
	if made.After(now) || signerLags {
		made = now
	}
	left := max(made.Add(s.Life).Sub(now), 0)
	trip := min(s.Life/tripDivisor, maxTrip, left/2)
	return now.Add(left - trip)
}

// checkSignerLag reports whether a signature looks expired only because the signer's clock is
// behind ours. A Date would show that, but there is none until some request has been sent. So
// it takes the first such signature to have expired, and notes its time. If the caller signs
// again and the newer signature looks expired too, it is the clocks that differ.
func (c *serverClock) checkSignerLag(s vendors.Signature, made, now time.Time) bool {
	if !c.latest.date.IsZero() || now.Sub(made) < s.Life {
		return false
	}
	if c.firstExpired.IsZero() {
		c.firstExpired = made
	}
	return made.Sub(c.firstExpired) > shortWait
}
