package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// monthVariation covers the difference between [quota.Month] and the length of any real month.
const monthVariation = 60 * time.Hour

// hasLength reports whether a window that the server says is so long may be that of a limit.
func hasLength(limit quota.Limit, length time.Duration) bool {
	tolerance := headerRounding
	if limit.Per == quota.Month {
		tolerance = monthVariation
	}
	return (length - limit.Per).Abs() < tolerance
}

// calendar is a documented calendar limit. It tells when a quota refills if the server does not,
// and that the quota's window does not slide.
type calendar struct {
	limit quota.Limit
	skew  time.Duration // how far the wall clock is ahead of the learner's instants
}

// calendarOf returns a limit's calendar, or nil if it has none. wall is now on the wall clock.
func calendarOf(limit quota.Limit, now quota.Instant, wall time.Time) *calendar {
	if limit.Calendar == nil {
		return nil
	}
	return &calendar{limit: limit, skew: wall.Sub(now.Time())}
}

func (c *calendar) windowAt(t quota.Instant) (start, end quota.Instant) {
	start, end = c.limit.WindowAt(t.Add(c.skew))
	return start.Add(-c.skew), end.Add(-c.skew)
}
