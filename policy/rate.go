package policy

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/quota"
)

// Rate is the smooth bucket: a burst at once, then evenly spaced.
//
// A span of length Per can hold Count plus the burst, so for a limit that an API
// documents, use [Windows].
type Rate struct {
	base
	pace quota.Pace
	rule bucketRule
}

var rateKind = bucketKind("rate")

var errNotSmooth = errors.New("limit is a fixed or calendar window, which only Windows can keep")

// NewRate returns a full bucket of size burst that refills at limit, which
// must not be a fixed or calendar one.
//
// Timers fire about a millisecond late, so above 500 a second the burst must
// hold a few milliseconds' worth for the whole rate to be reached.
func NewRate(limit quota.Limit, burst int64) *Rate {
	must("NewRate", validRate(limit, burst))
	r := new(Rate)
	r.pace.Set(quota.Always, limit, burst)
	r.rule.bucket = &r.pace
	r.init(rateKind, &r.rule)
	return r
}

// Set changes the rate and the burst, keeping what has been spent.
func (r *Rate) Set(limit quota.Limit, burst int64) error {
	return r.set(validRate(limit, burst), func(now quota.Instant) { r.pace.Set(now, limit, burst) })
}

func validRate(limit quota.Limit, burst int64) error {
	if limit.Fixed || limit.Calendar != nil || limit.Per == quota.Month {
		return errNotSmooth
	}
	return cmp.Or(limit.Validate(), positive("burst", burst))
}
