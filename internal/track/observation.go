package track

import (
	"time"

	"github.com/sluice/sluice/quota"
)

// observation is one reading, together with what is known of the request that brought it.
type observation struct {
	charge // of the request to this quota

	sentAt, heardAt quota.Instant // when the request left, and when its answer came
	sentAfter       uint64        // the number of the latest arrival when it left
	arrival         uint64        // the number of its own arrival
	refused         bool

	// unordered means that it is unknown which requests were counted before this one. That is so
	// for an adopted request, and for the second answer that one job observes.
	unordered bool

	// concurrentCost is the cost of all our requests that were in flight at some time during this
	// one, itself included. The server may have counted any of them before it.
	concurrentCost int64

	limit        int64 // 0 if it is unknown
	left         int64
	windowLength time.Duration // as stated or documented; 0 if it is unknown
	documented   bool          // the user has stated this limit, so the caller keeps to it already
	calendar     *calendar     // nil unless that limit has one

	// showsRefill means that more is left than an answer which was counted earlier allowed for.
	showsRefill bool

	hasReset bool
	reset    quota.Instant
	rounding time.Duration // the true reset may be this much earlier than reset

	// A reset in whole seconds has one of two forms. A delay is rounded up, so the true reset is
	// no later than stated. A timestamp may be rounded either way.
	isRoundedDelay    bool
	isCoarseTimestamp bool
}

func (o *observation) roundTrip() time.Duration { return o.heardAt.Sub(o.sentAt) }

// usedBefore returns how much of the quota was used by something other than our concurrent
// requests. If it is 0 or less, those requests found the quota whole.
func (o *observation) usedBefore() int64 { return o.limit - o.left - o.concurrentCost }

// readCounts fills in the limit, what is left and the window's length, from the reading and the
// documented limits. It reports whether they tell how much is left.
func (o *observation) readCounts(r *quota.Reading, documented []quota.Limit, readingTime time.Time) bool {
	o.windowLength = clampWait(r.Window)
	if r.HasLimit {
		o.limit = clampAmount(r.Limit)
	} else if r.HasRemaining && r.HasUsed {
		o.limit = clampAmount(r.Remaining) + clampAmount(r.Used)
	}
	for _, d := range documented {
		sameLength := hasLength(d, o.windowLength)
		windowFits := o.windowLength == 0 || sameLength
		switch {
		case o.limit == d.Count && windowFits:
			o.windowLength = d.Per
			o.documented = true
			o.calendar = calendarOf(d, o.heardAt, readingTime)
		case o.limit == 0 && !r.HasRemaining && sameLength:
			o.limit = clampAmount(d.Count) // the reading says only how much is used, as Binance's does
			o.calendar = calendarOf(d, o.heardAt, readingTime)
		}
	}
	if r.HasRemaining {
		o.left = clampAmount(r.Remaining)
		return true
	}
	o.left = clampAmount(o.limit - clampAmount(r.Used))
	return o.limit > 0 && r.HasUsed
}

// windowStart returns the moment after which a spend still counts, in a window of known length.
func (o *observation) windowStart() quota.Instant {
	if o.calendar == nil {
		return o.heardAt.Add(-o.windowLength)
	}
	start, _ := o.calendar.windowAt(o.heardAt)
	return start - 1
}

// readReset fills in the reset. readingTime is the present on the clock that the reading uses.
func (o *observation) readReset(r *quota.Reading, readingTime time.Time) {
	o.hasReset = r.HasReset
	o.reset = o.heardAt.Add(clampWait(r.ResetAt.Sub(readingTime)))
	o.rounding = clampWait(r.Rounding)
	o.isRoundedDelay = r.RoundedUp
	o.isCoarseTimestamp = !r.RoundedUp && o.rounding >= headerRounding
}

// untilReset returns the time from when the request was counted to the reset. The request is
// taken to have been counted as soon as it was sent, however long its answer took.
func (o *observation) untilReset() time.Duration {
	if o.isRoundedDelay {
		return o.reset.Sub(o.heardAt) // the delay as the server stated it
	}
	return clampWait(o.reset.Sub(o.sentAt))
}

// windowLeft returns how much of its window was probably left when the request was sent. With no
// reset to go by, the request is taken to have fallen in the middle.
func (o *observation) windowLeft() time.Duration {
	if o.hasReset {
		return o.untilReset() - o.rounding
	}
	return max(o.windowLength/2, lapseTime)
}
