package policy

import (
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/quota"
)

// bucket is the counter of a Rate or a Drip: a [quota.Pace] or a [quota.Bucket].
type bucket interface {
	Capacity() int64
	Limit() quota.Limit
	Ready(now quota.Instant, n int64) quota.Instant
	Take(now quota.Instant, n int64)
	Charge(now quota.Instant, n int64)
	Refund(now, since quota.Instant, n int64)
	Finish(since quota.Instant)
	Owe(now quota.Instant, u quota.Usage)
	Usage(now quota.Instant) quota.Usage
}

// bucketRule is the rule of a Rate or a Drip.
type bucketRule struct{ bucket bucket }

// bucketKind returns the kind of a policy whose rule is a bucketRule. It has both of the short
// cuts that [admit.Kind] describes.
func bucketKind(name string) *admit.Kind {
	return &admit.Kind{Name: name, Fits: bucketHasOne, Spend: spendOneFromBucket}
}

func bucketHasOne(r admit.Rule, now quota.Instant) bool {
	return r.(*bucketRule).bucket.Ready(now, 1) == now
}

func spendOneFromBucket(r admit.Rule, now quota.Instant) bool {
	b := r.(*bucketRule).bucket
	if b.Ready(now, 1) > now {
		return false
	}
	b.Charge(now, 1)
	return true
}

func (r *bucketRule) Check(now quota.Instant, c *quota.Claim) quota.Verdict {
	b := r.bucket
	if c.Cost > b.Capacity() {
		return admit.TooCostly(c.Cost, b.Capacity(), b.Limit())
	}
	ready := b.Ready(now, c.Cost)
	if ready == now || c.Cost == 0 { // a job that costs nothing passes even an overdrawn bucket
		return quota.Verdict{}
	}
	return quota.Verdict{Answer: quota.NotBefore, At: ready, Limit: b.Limit()}
}

func (r *bucketRule) Take(now quota.Instant, c *quota.Claim) { r.bucket.Take(now, c.Cost) }

func (r *bucketRule) Update(now quota.Instant, c *quota.Claim, e *quota.Event) bool {
	switch {
	case e.Kind == quota.Ended:
		r.bucket.Finish(c.Start)
	case e.Change > 0:
		r.bucket.Charge(now, e.Change)
	case e.Change < 0:
		r.bucket.Refund(now, c.Start, -e.Change)
	}
	return e.Change != 0
}

func (r *bucketRule) State(now quota.Instant) quota.State {
	full := r.bucket.Ready(now, r.bucket.Capacity())
	return quota.State{Usage: []quota.Usage{r.Usage(now, 0)}, Recovery: full.Sub(now)}
}

// Usages and Usage implement [admit.UsageReader].
func (r *bucketRule) Usages() int                                { return 1 }
func (r *bucketRule) Usage(now quota.Instant, _ int) quota.Usage { return r.bucket.Usage(now) }
