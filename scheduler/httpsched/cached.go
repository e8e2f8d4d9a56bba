package httpsched

import (
	"net/http"
	"time"
)

const (
	// dateTolerance covers the fractions that Date drops, and a server that updates it lazily.
	dateTolerance = 3 * time.Second

	// usualSkew is how far behind a server's clock may be before a second answer must confirm it.
	usualSkew = 2 * time.Minute
)

// serverClock tells a fresh answer from one that a cache has kept without adding Age: the
// Date of that one is further behind our clock than the server's usually is.
type serverClock struct {
	behind time.Duration
	known  bool

	// The latest Date that was taken for a cache's. If the next is as far behind but has
	// moved on, it is the server's clock that is slow.
	oldDate   time.Time
	oldBehind time.Duration
}

// screen drops the counts of an answer that came from a cache, since they say nothing of now.
func (c *serverClock) screen(a *answer) {
	if len(a.report.Readings) == 0 || a.date == "" {
		return
	}
	date, err := time.Parse(http.TimeFormat, a.date)
	if err != nil {
		return
	}
	behind := a.sent.Sub(date)
	expected := usualSkew
	if c.known {
		expected = c.behind + dateTolerance
	}
	ticking := date.After(c.oldDate) && (behind-c.oldBehind).Abs() < dateTolerance
	if behind <= expected || ticking {
		c.behind, c.known = a.heard.Sub(date), true
		return
	}
	c.oldDate, c.oldBehind = date, behind
	a.cached = true
	a.report.Readings, a.report.Bucket = nil, ""
}
