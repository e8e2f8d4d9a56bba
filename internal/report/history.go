package report

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// A History covers five minutes, which shows several windows of a quota per minute.
const (
	IntervalLength = 5 * time.Second
	intervalsKept  = 60
)

// Counts is what happened in one interval.
type Counts struct{ Started, Refused uint64 }

// History counts starts and refusals by interval. It needs no timer, since it catches up whenever it is used.
// It is not safe for concurrent use, and the times that it is given must not go back.
type History struct {
	intervals  [intervalsKept]Counts // oldest first; the last is the current one
	currentEnd quota.Instant
}

// NewHistory returns a History whose first interval begins now.
func NewHistory(now quota.Instant) *History { return &History{currentEnd: now.Add(IntervalLength)} }

// At returns the counts of the interval that now falls in, for the caller to add to.
func (h *History) At(now quota.Instant) *Counts {
	if now >= h.currentEnd {
		h.catchUp(now)
	}
	return &h.intervals[intervalsKept-1]
}

func (h *History) catchUp(now quota.Instant) {
	ended := now.Sub(h.currentEnd)/IntervalLength + 1
	kept := copy(h.intervals[:], h.intervals[min(ended, intervalsKept):])
	clear(h.intervals[kept:])
	h.currentEnd = h.currentEnd.Add(ended * IntervalLength)
}

// Read returns every interval, oldest first, and how long ago the last of them began.
func (h *History) Read(now quota.Instant) (intervals [intervalsKept]Counts, lastAge time.Duration) {
	h.At(now)
	return h.intervals, IntervalLength - h.currentEnd.Sub(now)
}
