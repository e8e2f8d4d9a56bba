package hdr

// This file reads the times in headers. A server may write one as a delay ("20", "1m30s"), as a
// Unix timestamp, or as a date. Each becomes a wait from the present.

import (
	"strings"
	"time"
)

// These thresholds tell a delay from a timestamp by its size alone.
const (
	// A number of seconds below minUnixSeconds is a delay. As a timestamp it would be before 2001.
	minUnixSeconds = 1_000_000_000

	// minUnixMilliseconds is the same moment in milliseconds. As seconds it would be 30,000 years away.
	minUnixMilliseconds = 1000 * minUnixSeconds

	// absurdDelaySeconds is about three years. No server means a delay that long.
	absurdDelaySeconds = 100_000_000
)

// wait is a time from now. It is never negative. The zero wait is absent, which is what a
// missing or unreadable time gives.
type wait struct {
	length   time.Duration
	rounding time.Duration // what the last digit that the server wrote is worth
	isDelay  bool          // the server wrote a delay, and not a timestamp or a date
	present  bool
}

// serverClock turns the server's times into waits.
type serverClock struct {
	now  time.Time // our own time when the response arrived
	date string    // the Date header, which is parsed only if a timestamp or a date needs it
}

// parseWait reads a number in the given format, a duration such as "1m30s", or a date.
func (c *serverClock) parseWait(s string, format ResetFormat) wait {
	if s == "" {
		return wait{}
	}
	if n, _ := parseSaturating(s); n.present {
		return c.waitForNumber(n, format)
	}
	if isDigits(s[:1]) && strings.Contains("smhSMH", s[len(s)-1:]) {
		return parseDuration(strings.ToLower(s))
	}
	if date, rounding, ok := parseDate(s); ok {
		return wait{length: c.until(date), rounding: rounding, present: true}
	}
	return wait{}
}

// waitForNumber returns the wait that a bare number stands for in the given format.
func (c *serverClock) waitForNumber(n decimal, format ResetFormat) wait {
	if !n.isAmount() {
		return wait{}
	}
	if format == ByValue {
		format = c.formatOf(n.whole)
	}
	unit := time.Second
	if format == Milliseconds || format == UnixMilliseconds {
		unit = time.Millisecond
	}
	w := wait{
		length:   n.times(unit),
		rounding: lastDigitWorth(unit, n.places),
		isDelay:  format == Seconds || format == Milliseconds,
		present:  true,
	}
	if !w.isDelay {
		w.length = c.until(sinceEpoch(w.length))
	}
	return w
}

// formatOf chooses the format of a reset by its size.
func (c *serverClock) formatOf(n int64) ResetFormat {
	switch {
	case n < minUnixSeconds && !c.isCurrentTimestamp(n):
		return Seconds
	case n < minUnixMilliseconds && !c.isCurrentTimestamp(n/1000):
		return UnixSeconds
	}
	return UnixMilliseconds
}

// isCurrentTimestamp reports whether seconds is absurd as a delay, and within a year of now as a
// Unix time. This matters in tests: the clock of testing/synctest starts in 2000, so its
// timestamps are below minUnixSeconds.
func (c *serverClock) isCurrentTimestamp(seconds int64) bool {
	return seconds >= absurdDelaySeconds && time.Unix(seconds, 0).Sub(c.now).Abs() < year
}

func sinceEpoch(d time.Duration) time.Time { return time.Unix(0, int64(d)) }

// until returns the wait until a moment on the server's clock. It measures from the Date header,
// which cancels any difference between the two clocks. Date has only whole seconds, though, so
// our own clock is used when it shows the same second.
func (c *serverClock) until(t time.Time) time.Duration {
	from := c.now
	date, ok := parseHTTPDate(c.date)
	if !ok && c.date != "" { // it is in a rarer form, or a proxy has made a list of it
		date, _, ok = parseDate(firstEntry(c.date))
	}
	if ok && date.Unix() != c.now.Unix() {
		from = date
	}
	return max(t.Sub(from), 0)
}

// longestRetryWait returns the longest wait in a Retry-After header, which may have been repeated.
func (c *serverClock) longestRetryWait(list string, format ResetFormat) (longest time.Duration, found bool) {
	for n := 0; n < maxReadings && list != ""; n++ {
		w := c.parseRetryWait(nextEntry(&list), format)
		longest = max(longest, w.length)
		found = found || w.present
	}
	return longest, found
}

// parseRetryWait is parseWait for a value that ought to be a delay. Some servers send a timestamp
// anyway, so an absurd delay is read as one if that puts it within a day of now.
func (c *serverClock) parseRetryWait(s string, format ResetFormat) wait {
	w := c.parseWait(s, format)
	absurd := w.isDelay && w.length >= absurdDelaySeconds*time.Second
	if timestamp := sinceEpoch(w.length); absurd && timestamp.Sub(c.now).Abs() < day {
		w.length = c.until(timestamp)
	}
	return w
}

// parseDuration reads a delay as Go prints it, such as "4m19.2s" or "120ms".
func parseDuration(s string) wait {
	length, err := time.ParseDuration(s)
	if err != nil {
		return wait{}
	}
	// The rounding is that of the last number, such as the 19.2 of "4m19.2s".
	numbers, unitName := cutTrailing(s, "hmsunµμ")
	unit, _ := time.ParseDuration("1" + unitName)
	beforeDigits, lastDigits := cutTrailing(numbers, digits)
	places := 0
	if strings.HasSuffix(beforeDigits, ".") {
		places = len(lastDigits)
	}
	// A server that writes "1m" means 60 seconds, and not "about a minute".
	rounding := min(lastDigitWorth(unit, places), time.Second)
	return wait{length: length, rounding: rounding, isDelay: true, present: true}
}
