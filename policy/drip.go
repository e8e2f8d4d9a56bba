package policy

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/quota"
)

// Drip is a bucket that refills in steps. It needs no ticker and no stopping.
type Drip struct {
	base
	bucket quota.Bucket
	rule   bucketRule
}

var dripKind = bucketKind("drip")

// NewDrip returns a full bucket of the given capacity. Every interval, counted
// from the take that left it no longer full, perDrip comes back.
func NewDrip(capacity int64, interval time.Duration, perDrip int64) *Drip {
	must("NewDrip", validDrip(capacity, interval, perDrip))
	d := new(Drip)
	d.bucket.Set(quota.Always, capacity, interval, perDrip)
	d.rule.bucket = &d.bucket
	d.init(dripKind, &d.rule)
	return d
}

// Set changes the bucket, keeping what has been spent.
func (d *Drip) Set(capacity int64, interval time.Duration, perDrip int64) error {
	return d.set(validDrip(capacity, interval, perDrip), func(now quota.Instant) {
		d.bucket.Set(now, capacity, interval, perDrip)
	})
}

func validDrip(capacity int64, interval time.Duration, perDrip int64) error {
	if interval > 0 && interval%quota.Month == 0 {
		return errNotSmooth
	}
	return cmp.Or(positive("capacity", capacity), positive("interval", interval), positive("perDrip", perDrip))
}
