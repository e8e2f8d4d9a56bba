package quota

import "time"

// firstMonday is 5 January 1970, in days after the Unix epoch. Periods of several days are
// counted from it, so that a week begins on Monday.
const firstMonday = 4

// WindowAt returns the window that a first request at t belongs to: the calendar
// period around t, or else the one that begins at t. The limit must be valid.
func (l Limit) WindowAt(t Instant) (start, end Instant) {
	if l.Calendar == nil {
		return t, t.Add(l.Per)
	}
	if l.Per == Month {
		return l.monthAt(t, 0)
	}
	year, month, date := t.Time().In(l.Calendar).Date()
	midnight := func(daysLater int) Instant { return firstInstant(year, month, date+daysLater, l.Calendar) }

	if l.Per < day {
		// Periods run from midnight, so a change of the clocks affects only the day's last one.
		today := midnight(0)
		start = today.Add(t.Sub(today).Truncate(l.Per))
		return start, min(start.Add(l.Per), midnight(1))
	}
	periodDays := int(l.Per / day)
	sinceEpoch := time.Date(year, month, date, 0, 0, 0, 0, time.UTC).Unix() / int64(day/time.Second)
	daysPassed := (int(sinceEpoch) - firstMonday) % periodDays
	if daysPassed < 0 {
		daysPassed += periodDays
	}
	return min(midnight(-daysPassed), t), midnight(periodDays - daysPassed)
}

// monthAt returns the window of a monthly limit that comes so many months after the one around t.
func (l Limit) monthAt(t Instant, monthsLater int) (start, end Instant) {
	year, month, _ := t.Time().In(l.Calendar).Date()
	if t < l.billingStart(year, month) {
		month--
	}
	month += time.Month(monthsLater)
	return l.billingStart(year, month), l.billingStart(year, month+1)
}

// billingStart returns when the billing day of a month begins. Each month's is worked out from
// BillingDay and not from the month before, so a short month does not move the later ones.
func (l Limit) billingStart(year int, month time.Month) Instant {
	lastDate := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return firstInstant(year, month, min(max(l.BillingDay, 1), lastDate), l.Calendar)
}

// firstInstant returns when a date begins, even where the clocks skip or repeat its midnight, or skip all of it.
// For a date that an Instant cannot hold, it returns [Always] or [Forever].
func firstInstant(year int, month time.Month, date int, zone *time.Location) Instant {
	t := time.Date(year, month, date, 0, 0, 0, 0, zone)
	// For a midnight that does not exist, time.Date may give a moment of the day before. The
	// date then begins when the clocks change.
	gotYear, gotMonth, gotDate := t.Date()
	got := time.Date(gotYear, gotMonth, gotDate, 0, 0, 0, 0, time.UTC)
	asked := time.Date(year, month, date, 0, 0, 0, 0, time.UTC)
	if got.Before(asked) {
		_, t = t.ZoneBounds()
	}
	// For a midnight that comes twice, time.Date may give the second, at which the clocks go back.
	justBefore := t.Add(-time.Nanosecond)
	if justBefore.Day() == t.Day() {
		_, oldOffset := justBefore.Zone()
		t = asked.Add(-time.Duration(oldOffset) * time.Second)
	}
	return Instant(t.Sub(time.Unix(0, 0)))
}
