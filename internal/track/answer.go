package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// answer is one reading, with what is known of the request that drew it.
type answer struct {
	charge
	overlap     int64  // our cost that may have been counted along with it, its own included
	order, came uint64 // the number of landings when it was sent, and of its own
	sentAt, now quota.Instant
	refused     bool
	adopted     bool // what had landed before it was counted is unknown
	documented  bool // the user has stated this limit, which spaces requests by itself
	refilled    bool // it shows more left than an answer that was counted before it

	limit, left int64         // the limit is 0 if it is unknown
	period      time.Duration // the window's length, if it was stated or documented

	hasReset bool
	reset    quota.Instant
	rounding time.Duration // of the reset, which may be late by that much
	coarse   bool          // it is a timestamp in whole seconds, so it may be early too
	delay    bool          // it is a delay, rounded up
}

func (a *answer) trip() time.Duration { return a.now.Sub(a.sentAt) }

// others returns how much of the quota our requests of the moment cannot explain.
func (a *answer) others() int64 { return a.limit - a.left - a.overlap }

// readCounts fills in the limit, what is left and the period. It reports whether the
// reading says what is left.
func (a *answer) readCounts(r *quota.Reading, documented []quota.Limit) bool {
	a.period = clampWait(r.Window)
	if r.HasLimit {
		a.limit = amount(r.Limit)
	} else if r.HasRemaining && r.HasUsed {
		a.limit = amount(r.Remaining) + amount(r.Used)
	}
	for _, d := range documented {
		sameWindow := (a.period - d.Per).Abs() < time.Second // a header rounds it
		switch {
		case a.limit == d.Count && (a.period == 0 || sameWindow):
			a.period, a.documented = d.Per, true
		case a.limit == 0 && !r.HasRemaining && a.period == d.Per:
			a.limit = amount(d.Count)
		}
	}
	if r.HasRemaining {
		a.left = amount(r.Remaining)
		return true
	}
	a.left = amount(a.limit - amount(r.Used))
	return a.limit > 0 && r.HasUsed
}

// readReset places the reset of a reading that was received at t.
func (a *answer) readReset(r *quota.Reading, t time.Time) {
	a.hasReset = r.HasReset
	a.reset = a.now.Add(clampWait(r.ResetAt.Sub(t)))
	a.rounding = clampWait(r.Rounding)
	a.delay = r.RoundedUp
	a.coarse = !r.RoundedUp && a.rounding >= time.Second
}
