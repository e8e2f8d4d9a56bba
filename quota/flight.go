package quota

import (
	"math"
	"time"
)

// flight holds a window's requests from when they are charged until they arrive. They count
// against the limit all that time. On arrival they pass to the window, which decides how
// much longer they count.
type flight struct {
	margin time.Duration
	unsent int64  // the cost of the requests that have not left
	sent   ledger // the others, by when each left
}

// arrivals is the part of a window that counts the requests which have arrived.
type arrivals interface {
	// used returns all that the window counts, its flight included.
	used() int64

	// arrive counts n from a moment of arrival.
	arrive(at Instant, n int64)

	// withdraw removes up to n of what arrived at a moment, and returns how much still counted.
	withdraw(at Instant, n int64) int64
}

func (f *flight) total() int64 { return f.unsent + f.sent.sum }

// arrival returns the moment by which a request has surely reached the server. It is
// Forever for one that has neither left nor been seen.
func (f *flight) arrival(sent, seen Instant) Instant { return min(seen, sent.Add(f.margin)) }

// advance hands over the requests whose margin has run out.
func (f *flight) advance(now Instant, to arrivals) {
	for f.sent.due(now.Add(-f.margin)) {
		s := f.sent.pop()
		to.arrive(s.At.Add(f.margin), s.N)
	}
}

// add charges n for a request. sent and seen are as in a [Claim].
func (f *flight) add(now, sent, seen Instant, n int64, to arrivals) {
	n = min(n, math.MaxInt64-to.used())
	switch {
	case f.arrival(sent, seen) <= now:
		to.arrive(now, n)
	case sent == Forever:
		f.unsent += n
	default:
		f.sent.insert(sent, n)
	}
}

// remove takes off up to n of a claim, wherever it is counted, and returns how much still counted.
func (f *flight) remove(now Instant, c *Claim, n int64, from arrivals) int64 {
	arrival := f.arrival(c.Sent, c.Seen)
	switch {
	case arrival <= now:
		return from.withdraw(arrival, n)
	case c.Sent == Forever:
		n = min(n, f.unsent)
		f.unsent -= n
		return n
	}
	return f.sent.withdraw(c.Sent, n)
}

// update follows a claim's progress, and reports whether that may let a waiting job start sooner.
// The claim still has its old Sent and Seen, so remove finds it where it was counted before e.
func (f *flight) update(now Instant, c *Claim, e *Event, to arrivals) bool {
	switch e.Kind {
	case Unsent:
		f.remove(now, c, c.Cost, to)
		f.add(now, Forever, Forever, c.Cost, to)
	case Sent:
		f.remove(now, c, c.Cost, to)
		f.add(now, now, Forever, c.Cost, to)
		return true
	case Settled:
		if e.Change < 0 {
			return f.remove(now, c, -e.Change, to) > 0
		}
		f.add(now, c.Sent, c.Seen, e.Change, to)
	case Observed, Lost, Ended:
		if f.arrival(c.Sent, c.Seen) > now {
			to.arrive(now, f.remove(now, c, c.Cost, to))
			return true
		}
	}
	return false
}

// arrivalOf returns the moment by which n of the flight, which must be positive, will have
// arrived. That is Forever if it takes requests that have not left.
func (f *flight) arrivalOf(n int64) Instant {
	if n > f.sent.sum {
		return Forever
	}
	return f.sent.reach(n).Add(f.margin)
}

// appendSpends appends the flight, dated by the ends of its margins. Requests that have not
// left are taken to leave now.
func (f *flight) appendSpends(spends []Spend, now Instant) []Spend {
	for s := range f.sent.all {
		spends = append(spends, Spend{s.At.Add(f.margin), s.N})
	}
	if f.unsent > 0 {
		spends = append(spends, Spend{now.Add(f.margin), f.unsent})
	}
	return spends
}

// load adds a spend. One that is dated after now is still on its way.
func (f *flight) load(now Instant, s Spend, to arrivals) {
	n := min(s.N, math.MaxInt64-to.used())
	if s.At > now {
		f.sent.push(min(s.At.Add(-f.margin), now), n)
	} else {
		to.arrive(s.At, n)
	}
}
