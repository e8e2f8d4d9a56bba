package quota

import (
	"slices"
	"time"
)

// Rolling is an exact rolling window. Servers count arrivals, not starts, so a job counts
// from its start until Per after its request's arrival. The zero Rolling is ready for Set.
type Rolling struct {
	limit   Limit
	flight  flight
	arrived ledger // by arrival
}

// Set changes the limit, which must be valid, and the margin.
func (r *Rolling) Set(limit Limit, margin time.Duration) {
	r.limit = limit
	r.flight.margin = margin
}

// These three implement [arrivals].

func (r *Rolling) used() int64                        { return r.flight.total() + r.arrived.sum }
func (r *Rolling) arrive(at Instant, n int64)         { r.arrived.push(at, n) }
func (r *Rolling) withdraw(at Instant, n int64) int64 { return r.arrived.withdraw(at, n) }

// advance brings the window up to now: margins run out, and old arrivals stop counting.
func (r *Rolling) advance(now Instant) {
	r.flight.advance(now, r)
	r.arrived.dropThrough(now.Add(-r.limit.Per))
}

// arrivalOf returns the moment by which n of what counts, which must be positive, has or will have arrived.
func (r *Rolling) arrivalOf(n int64) Instant {
	if n <= r.arrived.sum {
		return r.arrived.reach(n)
	}
	return r.flight.arrivalOf(n - r.arrived.sum)
}

// Ready returns the first moment from now on at which n, which must not exceed
// the count, is sure to fit. That is [Forever] while unsent requests are in the way.
func (r *Rolling) Ready(now Instant, n int64) Instant {
	r.advance(now)
	short := r.used() - (r.limit.Count - n)
	if short <= 0 {
		return now
	}
	return r.arrivalOf(short).Add(r.limit.Per)
}

// Take charges a claim. Ready must have been called at the same moment.
func (r *Rolling) Take(now Instant, c *Claim) { r.flight.add(now, c.Sent, c.Seen, c.Cost, r) }

// Update follows a claim's progress, and reports whether that may let a waiting
// job start sooner.
func (r *Rolling) Update(now Instant, c *Claim, e *Event) bool {
	r.advance(now)
	return r.flight.update(now, c, e, r)
}

// Usage returns the window's state.
func (r *Rolling) Usage(now Instant) Usage {
	r.advance(now)
	u := Usage{
		Limit: r.limit, Capacity: r.limit.Count, Used: r.used(), Margin: r.flight.margin,
		Refill: RefillAsSpent, UntilEmpty: r.Recovered(now).Sub(now),
	}
	switch {
	case r.arrived.sum > 0:
		u.Start = r.arrived.reach(1).Time()
	case r.flight.sent.sum > 0:
		u.Start = r.flight.sent.reach(1).Time()
	default:
		return u
	}
	u.Left = r.arrivalOf(1).Add(r.limit.Per).Sub(now)
	return u
}

// Recovered returns a moment by which the window will be empty, if nothing more is sent.
func (r *Rolling) Recovered(now Instant) Instant {
	r.advance(now)
	switch {
	case r.flight.total() > 0:
		return now.Add(r.flight.margin).Add(r.limit.Per)
	case r.arrived.sum > 0:
		return r.arrived.newest().At.Add(r.limit.Per)
	}
	return now
}

// Spends returns what still counts, oldest first. Requests that are on their way
// count from the end of their margin, which may be in the future.
func (r *Rolling) Spends(now Instant) []Spend {
	r.advance(now)
	spends := make([]Spend, 0, r.arrived.size+r.flight.sent.size+1)
	spends = slices.AppendSeq(spends, r.arrived.all)
	return r.flight.appendSpends(spends, now)
}

// Load adds spends, which are oldest first, to a window that has none.
func (r *Rolling) Load(now Instant, spends []Spend) {
	for _, s := range spends {
		if s.At.Add(r.limit.Per) > now {
			r.flight.load(now, s, r)
		}
	}
}

// Merge adds spends to a window that may be in use.
func (r *Rolling) Merge(now Instant, spends []Spend) {
	unsent := r.flight.unsent // it has no time yet, so it must not become a spend
	r.flight.unsent = 0
	all := inOrder(r.Spends(now), spends)
	r.flight = flight{margin: r.flight.margin, unsent: unsent}
	r.arrived = ledger{}
	r.Load(now, all)
}
