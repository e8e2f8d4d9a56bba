package track

import "github.com/sluice/sluice/quota"

// refunds is the part of a forecast that deals with a server which books a request's whole estimate
// at the start, and gives back the unused part at the end. Between those two moments the request is
// open. Most of such a bucket comes back when requests end, which is far sooner than the refill
// would bring it.
type refunds struct {
	seen    bool          // the bucket has gained more than its refill could give
	open    int64         // the cost of our open requests
	lastEnd quota.Instant // when one last ended

	// withNoneOpen is what the latest count would have been if none of our requests had been open.
	withNoneOpen level
}

// minBookingFactor is the least calibration factor at which the server may be booking whole
// estimates. Below it, the counts have been falling by much less than the estimates.
const minBookingFactor = 0.5

// watchForRefunds takes in an observation, before it moves the baseline to next.
func (f *forecast) watchForRefunds(o *observation, next level) {
	r := &f.refunds
	if f.calibration.factor > minBookingFactor && f.outrunsRefill(next) {
		r.seen = true
		f.calibration.factor = 1
	}
	if o.sentAt < r.withNoneOpen.at {
		return
	}
	left := o.left + o.openBefore
	// The request's own cost is added back only if its answer was quick. A slow answer may come at
	// the end of the request, and include the refund already.
	if !o.refused && o.roundTrip() < refusalTime {
		left += o.cost
	}
	r.withNoneOpen = level{at: o.sentAt, left: left}
}

// outrunsRefill reports whether a bucket has gained far more since the baseline than its refill gives.
func (f *forecast) outrunsRefill(next level) bool {
	from := level{at: f.baseline.at, left: max(f.baseline.left, 0)}
	return f.isBucket() && isOverAQuarter(next.left-f.leftAt(from, next.at), f.limit)
}

// level returns what is left, given that the requests which have ended have had their refunds.
// What those requests really used is unknown. It is taken to equal the refill up to the end of the
// last of them, so the refill is counted only from then.
func (r *refunds) level() level {
	return level{at: max(r.withNoneOpen.at, r.lastEnd), left: r.withNoneOpen.left - r.open}
}

// margin returns how much to keep back from level. A few requests that seemed open to us may
// already have had their refunds in the count, and level would then return their cost twice.
func (r *refunds) margin() int64 {
	const openPerEnded = 8 // one in so many is assumed to have ended
	return r.open / openPerEnded
}

// openRequest records that a request with that charge is open.
func (f *forecast) openRequest(c *charge) {
	c.open = c.cost
	c.openBefore = f.refunds.open
	f.refunds.open += c.open
}

// closeRequest records that the server has finished with a request, and reports whether that may
// have freed some of the quota.
func (f *forecast) closeRequest(now quota.Instant, c *charge) (freed bool) {
	if c.open == 0 {
		return false
	}
	r := &f.refunds
	r.open -= c.open
	r.lastEnd = now
	c.open = 0
	if r.level().left > f.limit {
		r.withNoneOpen = level{at: now, left: f.limit + r.open} // a refund cannot overfill the bucket
	}
	return r.seen
}
