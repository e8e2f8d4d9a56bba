package saved

import (
	"math/bits"
	"slices"
	"time"

	"github.com/sluice/sluice/quota"
)

// This file dates the spends of counters that know only a total: fixed and calendar windows, and buckets.

// spreadParts is how many spends an even spread is made of. Each is dated by the end of its part of the
// time, so it comes back late by at most this fraction of the new limit's span. state.lua has it too.
const spreadParts = 32

// SpendsFor returns the history as spends, oldest first, for a limit that remembers a spend for span.
//
// A total is dated as late as it can have been spent, which is safe. But for a limit with a shorter span than
// the counter's period, that would put a month's work into one minute. Such a limit is told that the total
// was spent evenly, and gets only the part that falls within span of now.
func (h History) SpendsFor(now quota.Instant, span time.Duration) []quota.Spend {
	spends := h.Timed()
	if h.Kind.IsBucket() && h.Used > 0 {
		spends = []quota.Spend{{At: h.At, N: h.Used}}
	}
	if h.Kind == Rolling || span >= h.Per || len(spends) == 0 {
		return spends
	}
	began := h.totalBegan(spends)
	var dated []quota.Spend
	for _, s := range spends {
		switch {
		case s.N == 0: // it marks the opening of the old window, which says nothing of a shorter one
		case h.isTotal(s, began):
			dated = append(dated, spreadEvenly(s, began, now.Add(-span))...)
		default:
			dated = append(dated, s)
		}
	}
	slices.SortStableFunc(dated, oldestFirst)
	return dated
}

// totalBegan returns when the counter's total is taken to have begun to build up.
func (h History) totalBegan(spends []quota.Spend) quota.Instant {
	switch h.Kind {
	case Drip: // at its latest drip, or the take that left it no longer full
		return h.At.Add(min(h.Left, h.Per) - h.Per)
	case Rate: // A debt grows only while spending outruns the refill, so it is spread no thinner than that.
		return h.At.Add(-time.Duration(scale(int64(h.Per), min(h.Used, h.Count), h.Count)))
	}
	return spends[0].At // the mark of the window's opening
}

// isTotal reports whether a spend stands for all that was spent since began. The others have their own
// times: requests that were in flight, and those that came after a fixed window may have closed.
func (h History) isTotal(s quota.Spend, began quota.Instant) bool {
	inFlight := s.At > h.At
	afterWindow := h.Kind == Fixed && s.At >= began.Add(h.Per)
	return !inFlight && !afterWindow
}

// spreadEvenly spreads a total from began until its own time, and returns the parts that come after since.
func spreadEvenly(total quota.Spend, began, since quota.Instant) (parts []quota.Spend) {
	if total.At <= since {
		return nil
	}
	if total.At <= began {
		return []quota.Spend{total}
	}
	spentBy := func(t quota.Instant) int64 { return scale(total.N, int64(t.Sub(began)), int64(total.At.Sub(began))) }
	from := max(began, since)
	counted := spentBy(from)
	for i := range int64(spreadParts) {
		at := from.Add(time.Duration(scale(int64(total.At.Sub(from)), i+1, spreadParts)))
		if n := spentBy(at) - counted; n > 0 {
			parts = append(parts, quota.Spend{At: at, N: n})
			counted += n
		}
	}
	return parts
}

// scale returns n * part / whole, rounded down. None may be negative, and part must not exceed whole.
func scale(n, part, whole int64) int64 {
	high, low := bits.Mul64(uint64(n), uint64(part))
	quotient, _ := bits.Div64(high, low, uint64(whole))
	return int64(quotient)
}
