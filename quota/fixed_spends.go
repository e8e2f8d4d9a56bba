package quota

// This file carries what a Fixed window has counted over to another window, as a restart or a
// change of limit needs. A list of spends has no field for when the window opened, so that is
// written as marks: spends of nothing, at the front of the list.

// Spends returns what still counts, oldest first. The list begins with a mark, which is an empty
// spend, at the window's opening. If that moment is uncertain there are two marks, at the earliest
// and the latest that it can have been.
//
// The requests that end with the window make one spend, dated by the latest of their arrivals.
// Those in flight are dated by the end of their margin, which may be in the future.
func (f *Fixed) Spends(now Instant) []Spend {
	f.advance(now)
	if f.used() == 0 && !f.isOpen(now) {
		return nil
	}
	earliest := min(f.instant(f.start), f.lastArrival)
	latest := earliest
	switch {
	case !f.hasEnd:
		latest = min(f.flight.arrivalOf(1), now.Add(f.flight.margin))
	case f.end > f.sureUntil:
		latest = earliest.Add(f.end.Sub(f.sureUntil))
	}
	spends := []Spend{{At: earliest}}
	if latest > earliest {
		spends = append(spends, Spend{At: latest})
	}
	for s := range f.arrived.all {
		arrival := f.lastArrival
		if s.At > f.end {
			arrival = f.instant(s.At).Add(-f.limit.Per)
		}
		spends = append(spends, Spend{arrival, s.N})
	}
	// A change of the margin or of the wall clock can put the flight before what has arrived.
	return inOrder(spends, f.flight.appendSpends(nil, now))
}

// Load adds spends, which are oldest first, to a window that has none. If they do not begin
// with the marks that [Fixed.Spends] writes, they open windows as they would have when they were made.
func (f *Fixed) Load(now Instant, spends []Spend) {
	marks := 0
	for marks < len(spends) && spends[marks].N == 0 {
		marks++
	}
	if marks > 0 {
		f.open(min(spends[0].At, now))
	}
	if marks > 0 && f.limit.Calendar == nil {
		latestOpening := min(spends[marks-1].At, now.Add(f.flight.margin))
		f.hasEnd = true
		f.end = f.wall(latestOpening).Add(f.limit.Per)
		f.lastArrival = latestOpening
	}
	for _, s := range spends[marks:] {
		at := min(s.At, now)
		f.arrived.dropThrough(f.wall(at))
		if marks == 0 {
			f.openIfIdle(at)
		}
		f.flight.load(now, s, f)
	}
}

// Merge adds spends, which must be of one window that is still open, to a window
// that may be in use. The one that opened first decides when they end.
func (f *Fixed) Merge(now Instant, spends []Spend) {
	if len(spends) == 0 {
		return
	}
	unsent := f.flight.unsent // it has no time yet, so it must not become a spend
	f.flight.unsent = 0
	all := inOrder(f.Spends(now), spends)
	*f = Fixed{Skew: f.Skew, limit: f.limit, flight: flight{margin: f.flight.margin}}
	f.Load(now, all)
	f.flight.unsent = unsent
}
