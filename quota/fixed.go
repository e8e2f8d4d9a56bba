package quota

import "time"

// Fixed is a window that empties all at once: at a calendar boundary, or Per after its first
// request. The zero Fixed is ready for Set, and has no margin until [Fixed.SetMargin].
//
// A request counts from its start until the end of the last window that it can have reached.
// With a calendar, that is the period in which it arrives.
//
// Without a calendar, the server's window opens when the first request reaches it: some time
// between that request's start and the first arrival. If those are at 0 s and 0.2 s and Per is
// a minute, the server's window surely lasts until 60 s and is surely over at 60.2 s. So the
// requests that arrive before 60 s stop counting at 60.2 s. One that arrives later may have
// opened the server's next window, and from then on there is no telling where the server's
// windows begin. So later requests count for Per each, as in a [Rolling] window, which is safe
// wherever they begin. Once nothing counts, the next request opens a window afresh.
type Fixed struct {
	// Skew is how far the wall clock has moved ahead of the instants passed in,
	// as after the machine has slept. Only calendar windows should have any.
	Skew time.Duration

	limit   Limit
	flight  flight
	arrived ledger // by when each stops counting, on the wall clock

	// These describe the latest window, if hasOpened is set. They are on the wall clock. In the
	// example above, start is 0 s, sureUntil is 60 s and end is 60.2 s.
	hasOpened bool
	hasEnd    bool    // false until something has arrived in the window
	start     Instant // the server's window opened no sooner than this
	sureUntil Instant // it closes no sooner than this
	end       Instant // and no later than this

	// lastArrival is the latest arrival among the requests that stop counting at end. The ledger
	// holds those as one entry, so their own times are lost. It is not on the wall clock.
	lastArrival Instant
}

// Set changes the limit, which must be valid. An open window keeps its end.
func (f *Fixed) Set(limit Limit) { f.limit = limit }

// SetMargin sets the longest that a request is taken to need to reach the server.
func (f *Fixed) SetMargin(margin time.Duration) { f.flight.margin = margin }

// wall converts an instant to the wall clock.
func (f *Fixed) wall(t Instant) Instant { return t.Add(f.Skew) }

// instant converts a moment on the wall clock back.
func (f *Fixed) instant(wall Instant) Instant {
	if wall == Forever {
		return Forever
	}
	return wall.Add(-f.Skew)
}

func (f *Fixed) used() int64 { return f.flight.total() + f.arrived.sum }

// advance brings the window up to now: margins run out, and expired arrivals stop counting.
func (f *Fixed) advance(now Instant) {
	f.flight.advance(now, f)
	f.arrived.dropThrough(f.wall(now))
}

// isOpen reports whether the latest window may still be open at t.
func (f *Fixed) isOpen(t Instant) bool { return f.hasOpened && f.wall(t) < max(f.sureUntil, f.end) }

// open begins the window of a request that starts at t.
func (f *Fixed) open(t Instant) {
	f.hasOpened = true
	f.hasEnd = f.limit.Calendar != nil
	f.start, f.sureUntil = f.limit.WindowAt(f.wall(t))
	f.end = f.sureUntil
	f.lastArrival = t
}

// openIfIdle begins a window for a request that starts at t, if every earlier one is surely over.
func (f *Fixed) openIfIdle(t Instant) {
	if f.used() == 0 && !f.isOpen(t) {
		f.open(t)
	}
}

// expiry returns when a request that arrives at a moment stops counting, on the wall clock.
func (f *Fixed) expiry(arrival Instant) Instant {
	wall := f.wall(arrival)
	inWindow := f.hasOpened && f.start <= wall && wall < f.sureUntil
	switch {
	case arrival == Forever:
		return Forever
	case inWindow && f.hasEnd:
		return f.end
	case inWindow: // nothing has arrived yet, and the first request that does will set the end
		wall = min(wall, f.wall(f.flight.arrivalOf(1)))
	}
	_, end := f.limit.WindowAt(wall)
	return end
}

// arrive implements [arrivals]. With a calendar, an arrival opens its period. Without one, the
// first arrival in a window sets the window's end.
func (f *Fixed) arrive(at Instant, n int64) {
	if n == 0 {
		return
	}
	if f.limit.Calendar != nil && !f.isOpen(at) {
		f.open(at)
	}
	if !f.hasEnd {
		f.hasEnd = true
		f.end = f.wall(at).Add(f.limit.Per)
	}
	expiry := f.expiry(at)
	if expiry <= f.end {
		f.lastArrival = max(f.lastArrival, at)
	}
	f.arrived.push(expiry, n)
}

func (f *Fixed) withdraw(at Instant, n int64) int64 { return f.arrived.withdraw(f.expiry(at), n) }

// freed returns when n of what counts, which must be positive, will have stopped counting.
func (f *Fixed) freed(n int64) Instant {
	if n <= f.arrived.sum {
		return f.instant(f.arrived.reach(n))
	}
	return f.instant(f.expiry(f.flight.arrivalOf(n - f.arrived.sum)))
}

// Ready returns the first moment from now on at which n, which must not exceed
// the count, is sure to fit. That is [Forever] while unsent requests are in the way.
func (f *Fixed) Ready(now Instant, n int64) Instant {
	f.advance(now)
	short := f.used() - (f.limit.Count - n)
	if short <= 0 {
		return now
	}
	return f.freed(short)
}

// Take charges a claim.
func (f *Fixed) Take(now Instant, c *Claim) {
	f.advance(now)
	if c.Cost > 0 {
		f.openIfIdle(now)
		f.flight.add(now, c.Sent, c.Seen, c.Cost, f)
	}
}

// Update follows a claim's progress, and reports whether that may let a waiting job start
// sooner. A refund counts only while the claim does.
func (f *Fixed) Update(now Instant, c *Claim, e *Event) bool {
	f.advance(now)
	// Both events say that the request did not leave when c.Sent says, so it is counted afresh.
	leavesLate := (e.Kind == Unsent || e.Kind == Sent) && c.Cost > 0
	if leavesLate || e.Change > 0 {
		f.openIfIdle(now)
	}
	changed := f.flight.update(now, c, e, f)
	if leavesLate && f.endRestsOn(c) {
		f.postponeEnd()
	}
	return changed
}

// endRestsOn reports whether the window's end was timed from this claim's arrival, and that
// arrival was only presumed, because the claim's margin ran out.
func (f *Fixed) endRestsOn(c *Claim) bool {
	presumed := c.Sent.Add(f.flight.margin)
	timedByArrival := f.hasEnd && f.limit.Calendar == nil
	return timedByArrival && presumed < c.Seen && f.wall(presumed).Add(f.limit.Per) == f.end
}

// postponeEnd times the window anew, because the request that was presumed to have arrived first
// had not even left. The window is timed from lastArrival instead, which is safe, since no other
// arrival was later. If nothing else has arrived, the next arrival will set the end.
func (f *Fixed) postponeEnd() {
	others := f.arrived.withdraw(f.end, f.arrived.sum)
	if others == 0 {
		f.hasEnd = false
		f.end = f.sureUntil
		return
	}
	f.end = f.wall(f.lastArrival).Add(f.limit.Per)
	f.arrived.insert(f.end, others)
}

// Usage returns the window's state.
func (f *Fixed) Usage(now Instant) Usage {
	f.advance(now)
	u := Usage{Limit: f.limit, Capacity: f.limit.Count, Used: f.used(), Margin: f.flight.margin}
	var start, end Instant
	switch {
	case f.isOpen(now) && f.hasEnd:
		start, end = f.start, f.end
	case f.limit.Calendar != nil:
		start, end = f.limit.WindowAt(f.wall(now))
	case f.used() > f.flight.unsent:
		end = f.wall(f.freed(1))
		start = min(end.Add(-f.limit.Per), f.wall(now))
	default:
		return u
	}
	u.Start = start.Time()
	u.Left = end.Sub(f.wall(now))
	return u
}

// Recovered returns a moment by which the window will be empty, if nothing more is sent.
func (f *Fixed) Recovered(now Instant) Instant {
	f.advance(now)
	last := f.wall(now)
	if f.isOpen(now) {
		last = max(f.sureUntil, f.end)
	}
	if f.arrived.sum > 0 {
		last = max(last, f.arrived.newest().At)
	}
	if f.flight.total() > 0 {
		last = max(last, f.expiry(now.Add(f.flight.margin)))
	}
	return f.instant(last)
}
